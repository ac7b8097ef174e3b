// Runs a .pte on the libraries of ExecuTorch's wheel. `arm.py` is the other end.
//
//   --model_path FILE     the program
//   --data_path A,B       its .ptd files
//   --libraries A,B       the libraries of kernels and backends, which register themselves as they are opened
//   --calls FILE          the calls to make, one after another on one loaded program
//   --results FILE        where their outputs go, each call's as soon as it has ended
//
// Without --calls it takes these flags of ExecuTorch's executor_runner, and logs its timings in the same words:
// --method_name, --inputs, --output_file and --num_executions.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor_ptr.h>
#include <executorch/runtime/platform/runtime.h>

using executorch::aten::ScalarType;
using executorch::extension::make_tensor_ptr;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::Error;
using executorch::runtime::EValue;
using executorch::runtime::Tag;
using Clock = std::chrono::steady_clock;
using Flags = std::map<std::string, std::string>;

namespace {

// In the files, every number has 8 bytes, and every value begins with one of these.
enum Kind : int64_t { kNone, kTensor, kInteger, kFloat, kBool };

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::exit(1);
}

void require(Error error, const char* what, const std::string& method) {
  if (error != Error::Ok) {
    ET_LOG(Error, "%s of method %s failed with status 0x%x", what, method.c_str(), unsigned(error));
    std::exit(1);
  }
}

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

Flags parse(int count, char** words) {
  Flags flags{{"num_executions", "1"}};
  for (int at = 1; at < count; ++at) {
    std::string word = words[at];
    size_t equals = word.find('=');
    if (word.rfind("--", 0) != 0 || (equals == word.npos && at + 1 == count)) fail("Not a flag with a value: " + word);
    if (equals == word.npos) {
      flags[word.substr(2)] = words[++at];
    } else {
      flags[word.substr(2, equals - 2)] = word.substr(equals + 1);
    }
  }
  return flags;
}

template <typename T = int64_t>
T read(std::istream& in) {
  T value{};
  in.read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <typename T = int64_t>
void write(std::ostream& out, std::common_type_t<T> value) {
  out.write(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename T>
std::vector<T> read_list(std::istream& in) {
  std::vector<T> items(read(in));
  for (T& item : items) item = static_cast<T>(read(in));
  return items;
}

template <typename List>
void write_list(std::ostream& out, const List& items) {
  write(out, items.size());
  for (auto item : items) write(out, item);
}

// A method keeps pointers to the tensors that it is given, so they live as long as this does.
class Values {
 public:
  // With `alloc_graph_output=False` the caller provides the memory for outputs.
  void load(Module& module, const std::string& method) {
    if (module.is_method_loaded(method)) return;
    require(module.load_method(method), "Loading", method);
    auto meta = module.method_meta(method);
    for (size_t at = 0; at < meta->num_outputs(); ++at) {
      if (meta->output_tag(at).get() != Tag::Tensor) continue;
      auto info = meta->output_tensor_meta(at);
      if (info->is_memory_planned()) continue;
      auto sizes = info->sizes();
      auto& output = tensors_.emplace_back(make_tensor_ptr(
          {sizes.begin(), sizes.end()}, allocate(info->nbytes()), {}, {}, info->scalar_type()));
      (void)module.set_output(method, *output, at);  // It refuses an output that is a constant, which needs none.
    }
  }

  EValue tensor(std::istream& in, size_t bytes, ScalarType type, std::vector<int32_t> sizes, std::vector<uint8_t> order) {
    void* data = allocate(bytes);
    if (!in.read(static_cast<char*>(data), bytes)) fail("An input has fewer bytes than its tensor.");
    return *tensors_.emplace_back(make_tensor_ptr(std::move(sizes), data, std::move(order), {}, type));
  }

  EValue next(std::istream& in) {
    switch (read(in)) {
      case kTensor: {
        auto type = static_cast<ScalarType>(read(in));
        auto sizes = read_list<int32_t>(in);
        auto order = read_list<uint8_t>(in);
        size_t bytes = read(in);
        return tensor(in, bytes, type, sizes, order);
      }
      case kInteger: return read(in);
      case kFloat: return read<double>(in);
      case kBool: return read(in) != 0;
      default: return {};
    }
  }

 private:
  // XNNPACK's kernels may read a few bytes past the end.
  void* allocate(size_t bytes) { return storage_.emplace_back(bytes + 128).data(); }

  std::deque<std::vector<char>> storage_;
  std::deque<TensorPtr> tensors_;
};

void write_value(std::ostream& out, const EValue& value) {
  if (value.isTensor()) {
    const auto& tensor = value.toTensor();
    write(out, kTensor);
    write(out, static_cast<int64_t>(tensor.scalar_type()));
    write_list(out, tensor.sizes());
    write_list(out, tensor.dim_order());
    write(out, tensor.nbytes());
    out.write(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  } else if (value.isInt()) {
    write(out, kInteger);
    write(out, value.toInt());
  } else if (value.isDouble()) {
    write(out, kFloat);
    write<double>(out, value.toDouble());
  } else if (value.isBool()) {
    write(out, kBool);
    write(out, value.toBool());
  } else {
    write(out, kNone);
  }
}

// `share_mutable_buffers=True` plans the buffers into a second arena, which all methods must then be given.
bool shares_buffers(const std::string& path) {
  Module module(path, Module::LoadMode::Mmap);
  auto names = module.method_names();
  return names.ok() && std::any_of(names->begin(), names->end(), [&](const std::string& name) {
    auto meta = module.method_meta(name);
    return meta.ok() && meta->num_memory_planned_buffers() > 1;
  });
}

void make_calls(Module& module, Flags& flags) {
  std::ifstream in(flags["calls"], std::ios::binary);
  std::ofstream out(flags["results"], std::ios::binary);
  if (!in || !out) fail("Cannot open --calls or --results.");
  Values held;
  while (in.peek() != EOF) {
    auto letters = read_list<char>(in);
    std::string method(letters.begin(), letters.end());
    std::vector<EValue> values(read(in));
    for (EValue& value : values) value = held.next(in);
    held.load(module, method);
    auto outputs = module.execute(method, values);
    require(outputs.error(), "Execution", method);
    write(out, outputs->size());
    for (const EValue& value : *outputs) write_value(out, value);
    out.flush();
  }
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void repeat_one_call(Module& module, Flags& flags) {
  Values held;
  auto start = Clock::now();
  if (module.load() != Error::Ok) fail("Failed to parse model file " + flags["model_path"]);
  const std::string method =
      flags.count("method_name") ? flags["method_name"] : module.program()->get_method_name(0).get();
  held.load(module, method);
  ET_LOG(Info, "Model loaded in %f ms.", milliseconds_since(start));

  auto meta = module.method_meta(method);
  auto files = split(flags["inputs"]);
  if (files.size() != meta->num_inputs()) fail("--inputs must name a file for each input of " + method + ".");
  std::vector<EValue> values;
  for (size_t at = 0; at < files.size(); ++at) {
    auto info = meta->input_tensor_meta(at);
    require(info.error(), "Reading an input", method);
    std::ifstream in(files[at], std::ios::binary);
    auto sizes = info->sizes();
    auto order = info->dim_order();
    values.push_back(held.tensor(
        in, info->nbytes(), info->scalar_type(), {sizes.begin(), sizes.end()}, {order.begin(), order.end()}));
  }

  const int count = std::atoi(flags["num_executions"].c_str());
  double total = 0;
  std::vector<EValue> outputs;
  for (int done = 0; done < count; ++done) {
    start = Clock::now();
    auto result = module.execute(method, values);
    double took = milliseconds_since(start);
    require(result.error(), "Execution", method);
    ET_LOG(Info, "Iteration %d of %d: %f ms", done + 1, count, took);
    total += took;
    outputs = *result;
  }
  ET_LOG(Info, "Model executed successfully %d time(s) in %f ms.", count, total);
  for (size_t at = 0; at < outputs.size() && flags.count("output_file"); ++at) {
    if (outputs[at].isTensor()) {
      const auto& tensor = outputs[at].toTensor();
      std::ofstream(flags["output_file"] + "-" + std::to_string(at) + ".bin", std::ios::binary)
          .write(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
    }
  }
}

}  // namespace

int main(int count, char** words) {
  executorch::runtime::runtime_init();
  Flags flags = parse(count, words);
  for (const std::string& library : split(flags["libraries"])) {
    if (!dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL)) fail(dlerror());
  }
  const std::string path = flags["model_path"];
  Module module(path, split(flags["data_path"]), Module::LoadMode::Mmap, nullptr, nullptr, nullptr, shares_buffers(path));
  if (flags.count("calls")) {
    make_calls(module, flags);
  } else {
    repeat_one_call(module, flags);
  }
}
