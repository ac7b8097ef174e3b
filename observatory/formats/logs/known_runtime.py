"""List the known lines of ExecuTorch's runtime and kernels."""

from observatory.formats.logs.known_line import LESS_MEMORY, SAME_VERSION, KnownLine

_EXPORTED_SHAPE = "Give the inputs the shapes that were exported, or export again with `dynamic_shapes`."
_LARGER_BOUND = "Export with a larger `max` for that dynamic dimension, or pass a smaller input."
_COPY_AGAIN = "Copy the file again, and compare its size with the original's."

LOADING = [
    KnownLine(
        "missing-kernel",
        r"Missing operator: \[\d+\] (?P<kernel>\S+)",
        "the runtime has no kernel for `{kernel}`",
        "{link}",
    ),
    KnownLine(
        "kernel-not-found",
        r"[Kk]ernel '(?P<kernel>[^']+)' not found",
        "the runtime has no kernel for `{kernel}`",
        "{link}",
    ),
    KnownLine(
        "missing-backend",
        r"Backend (?P<backend>\w+) is not registered",
        "the runtime lacks the backend `{backend}`",
        "{link}",
    ),
    KnownLine(
        "backend-unavailable",
        r"Backend (?P<name>\w+) is not available",
        "the backend `{name}` is linked, but cannot run on this device",
        "Install that backend's driver or libraries, or lower for a backend that the device has.",
    ),
    KnownLine(
        "registered-twice",
        r"Re-registering (?P<name>[^\s,]+?)[,.](?: |$)",
        "the kernel `{name}` is registered twice",
        "Link only one operator library that has it, such as `portable_ops_lib` or "
        "`optimized_native_cpu_ops_lib`, and into only one of the process's shared libraries.",
    ),
    KnownLine(
        "too-many-kernels",
        r"number of kernels to be registered is larger than the limit (?P<limit>\d+)",
        "more kernels are linked than the {limit} for which the runtime has room",
        "Build with a larger `MAX_KERNEL_NUM`, or link fewer operator libraries.",
    ),
    KnownLine(
        "file-unreadable",
        r"^Failed to open (?P<file>.+): (?P<why>[A-Z][a-z ]+) \(\d+\)",
        "`{file}` cannot be opened ({why})",
        "Push the file there, or correct the path, and let the process read it.",
    ),
    KnownLine(
        "not-a-program",
        r"(?:Program|FlatTensor) identifier '(?P<found>.*)' != expected '(?P<expected>\w+)'",
        "it is not an ExecuTorch program or data file: its identifier is `{found}`, not `{expected}`",
        "Pass the `.pte` that `to_executorch()` wrote, and not what `torch.save` or `torch.export.save` did. "
        "A download may be a web page or a Git LFS pointer.",
    ),
    KnownLine(
        "file-cut-short",
        r"Expected file size from extended header is (?P<whole_bytes>\d+), actual .* is (?P<actual_bytes>\d+)",
        "the `.pte` is cut short: it has {actual_bytes} of {whole_bytes}",
        _COPY_AGAIN,
    ),
    KnownLine(
        "buffer-cut-short",
        r"Program size (?P<whole_bytes>\d+) from the header is larger than the (?P<actual_bytes>\d+) bytes",
        "the `.pte` is cut short: it has {actual_bytes} of {whole_bytes}",
        _COPY_AGAIN,
    ),
    KnownLine(
        "read-past-the-end",
        r"File (?P<file>.+): offset \d+ \+ size \d+ > file_size_ (?P<actual_bytes>\d+)",
        "`{file}` is cut short at {actual_bytes}",
        _COPY_AGAIN,
    ),
    KnownLine(
        "file-damaged",
        r"Failed to parse model file|data may be truncated or corrupt|Program validation failed",
        "the file is not a whole `.pte`",
        _COPY_AGAIN,
        vague=True,
    ),
    KnownLine(
        "program-too-new",
        r"schema version (?P<found>\d+) is newer than the highest this runtime supports \((?P<most>\d+)\)",
        "the file has format {found}, and the runtime is older and reads only up to {most}",
        SAME_VERSION,
    ),
    KnownLine(
        "kernel-of-another-version",
        r"Expected (?P<wanted>\d+) ?args,? (?:received|got) (?P<given>\d+)",
        "a kernel takes {wanted} arguments and the program gives it {given}",
        SAME_VERSION,
    ),
    KnownLine(
        "missing-method",
        r"No method named '(?P<method>[^']+)' in program",
        "the program has no method `{method}`",
        "Call a method that it has, or export that one too. `observatory inspect` lists a `.pte`'s methods.",
    ),
    KnownLine(
        "missing-data",
        r"no (?:external )?\.ptd (?:file|data) was provided|external_data_map is null"
        r"|Failed to get (constant data|metadata) for key",
        "weights that the program keeps in a `.ptd` file were not found",
        "Pass the `.ptd` that was written with this `.pte`, as with `--data_path` for `executor_runner` or "
        "`--data_paths` for `llama_main`.",
    ),
    KnownLine(
        "pool-too-small",
        r"Memory allocation failed: (?P<wanted_bytes>\d+)B requested.* (?P<free_bytes>\d+)B available",
        "a memory pool of the runner is too small: {wanted_bytes} were asked for, and {free_bytes} were left",
        "Give the runner's `MemoryAllocator` a larger buffer, or use `MallocMemoryAllocator`.",
    ),
    KnownLine(
        "plan-too-large",
        r"size_bytes \(\d+\) >= allocator size \((?P<given_bytes>\d+)\) for memory_id (?P<arena>\d+)",
        "the buffer for planned memory {arena} is too small at {given_bytes}",
        "Size each buffer with `MethodMeta::memory_planned_buffer_size`.",
    ),
    KnownLine(
        "cannot-lock",
        r"mlock\(\w+, (?P<wanted_bytes>\d+)\) failed",
        "{wanted_bytes} of the file could not be locked in memory",
        "Load it with `LoadMode::Mmap` or `MmapUseMlockIgnoreErrors`, which need no lock.",
    ),
    KnownLine(
        "file-too-small",
        r"(?:Program|FlatTensor) data (?:size|is|of) (?P<actual_bytes>\d+) (?:is too small|bytes.* its header)",
        "the file has only {actual_bytes}, too little for a header",
        _COPY_AGAIN,
    ),
    KnownLine(
        "data-cut-short",
        r"Expected (?P<whole_bytes>\d+) from flat_tensor header, received (?P<actual_bytes>\d+)",
        "the `.ptd` is cut short: it has {actual_bytes} of {whole_bytes}",
        _COPY_AGAIN,
    ),
    KnownLine(
        "data-of-another-program",
        r"^(?:Scalar type|Sizes|Dim|Dim order|Dim order size) mismatch\. Expected -?\d+, got -?\d+",
        "a tensor in the `.ptd` has another dtype, shape or layout than the program takes",
        "Pass the `.ptd` that was written together with this `.pte`.",
    ),
    KnownLine(
        "data-twice",
        r"Duplicate key (?P<key>\S+?)(?: in named data maps|\.$)",
        "the tensor `{key}` is in more than one of the program's files",
        "Pass each `.ptd` once, and only those that were written with this `.pte`.",
    ),
    KnownLine(
        "misaligned",
        r"(?:Program|FlatTensor) data 0x\w+ must be aligned to (?P<multiple>\d+)",
        "the buffer that holds the program is not aligned to {multiple} bytes",
        "Declare or allocate it with that alignment, as with `alignas({multiple})`, or load it from a file.",
    ),
    KnownLine(
        "program-too-old",
        r"constant_buffer path(?:, which)? is disabled",
        "the `.pte` keeps its weights in an old way, which this build of the runtime leaves out",
        "Export the model again with a current ExecuTorch.",
        "export",
    ),
    KnownLine(
        "unbounded-shape",
        r"Fully dynamic tensor shapes not yet supported",
        "a tensor has a dynamic size with no upper bound",
        "Give every `Dim` a `max`, bound sizes that depend on data with `torch._check(n <= …)`, and export again.",
        "export",
    ),
    KnownLine(
        "storage-offset",
        r"Non-zero storage offset \d+ not supported",
        "a weight or an example input is a slice of another tensor",
        "Call `.clone()` on it before the export.",
        "export",
    ),
    KnownLine(
        "too-many-dimensions",
        r"Tensor rank too large (?P<given>\d+) > (?P<limit>\d+)",
        "a tensor has {given} dimensions, and the runtime allows {limit}",
        "Merge dimensions with `reshape` around that operation, and export again.",
        "export",
    ),
    KnownLine(
        "unknown-dtype",
        r"Invalid or unsupported ScalarType (?P<number>-?\d+)",
        "the program has a dtype, number {number}, that this runtime does not know",
        SAME_VERSION,
    ),
    KnownLine(
        "no-device-allocator",
        r"No (?:device )?allocator registered for device type \d+",
        "the program keeps tensors in a GPU's memory, and the runtime has no allocator for that",
        "Link the backend that the program was lowered for, such as CUDA's, which registers one.",
    ),
    KnownLine(
        "no-temporary-memory",
        r"allocate\(\) on zero-capacity allocator|No temp allocator provided",
        "the runner gave the method no memory for temporary values",
        "Pass `MemoryManager` a `temp_allocator`, such as a `MallocMemoryAllocator`.",
    ),
    KnownLine(
        "allocation-failed",
        r"(?:(?:Malloc f|^F)ailed to allocate |et_aligned_alloc\(\d+, |Failed to map .*mmap\(\.\.\., size=)"
        r"(?P<wanted_bytes>\d+)(?: bytes$|\) failed|, )",
        "memory ran out when {wanted_bytes} were asked for",
        LESS_MEMORY,
    ),
    KnownLine(
        "method-not-loaded",
        r"(?:Cannot execute|can not be \w+) until method has been initialized",
        "the method was used although it had not loaded",
        "Check the result of `load_method`, and read the errors that it logged.",
        vague=True,
    ),
    KnownLine(
        "result-unchecked",
        r"In function CheckOk\(\), assert failed: hasValue_",
        "the runner used the result of a call that had failed, most often the load of the program or a method",
        "Check the program's path, and that it has the methods that this runner calls. `observatory inspect` "
        "lists them.",
        vague=True,
    ),
    KnownLine(
        "method-busy",
        r"Inputs can not be set mid execution|Method execution is in progress",
        "the method was called while an earlier call was running, or after one had failed half way",
        "Call it from one thread at a time, and load it again after a failure.",
        vague=True,
    ),
    KnownLine(
        "output-buffer",
        r"buffer size: (?P<given_bytes>\d+) is smaller than the largest output size: (?P<wanted_bytes>\d+)",
        "an output needs a buffer of {wanted_bytes}, and was given {given_bytes}",
        "Size it with `method_meta.output_tensor_meta(i)->nbytes()`.",
    ),
    KnownLine(
        "endless-loop",
        r"Instruction execution limit \((?P<limit>\d+)\) exceeded",
        "the method ran more than {limit} instructions, as an endless loop does",
        "Check the condition of the model's loop. If it is meant, build with a larger `ET_MAX_INSTRUCTIONS`.",
    ),
    KnownLine(
        "debug-buffer",
        r"Ran out of space to store intermediate outputs",
        "the debug buffer is too small for the intermediate values",
        "Pass a larger `debug_buffer_size`.",
    ),
]

INPUTS = [
    KnownLine(name, pattern, words, fix, about_inputs=True)
    for name, pattern, words, fix in (
        (
            "static-shape",
            r"resize a static tensor\. Expected shape (?P<expected>\(.*?\)), but received (?P<given>\(.*?\))",
            "a tensor of the fixed shape {expected} was given the shape {given}",
            _EXPORTED_SHAPE,
        ),
        (
            "static-size",
            r"resize a static tensor to a new shape at dimension (?P<dim>\d+) "
            r"old_size: (?P<size>\d+) new_size: (?P<given>\d+)",
            "a tensor whose dimension {dim} is fixed at {size} was given {given} there",
            _EXPORTED_SHAPE,
        ),
        (
            "above-the-bound",
            r"bounded tensor with (?:a maximum )?capacity (?:of )?(?P<most>\d+) elements to (?P<given>\d+)",
            "a tensor with room for {most} elements was given {given}",
            _LARGER_BOUND,
        ),
        (
            "input-above-the-bound",
            r"Input (?P<input>\d+) dimension (?P<dim>\d+) is (?P<given>\d+) but its upper bound is (?P<most>\d+)",
            "dimension {dim} of input {input} may be {most} at most, and was {given}",
            _LARGER_BOUND,
        ),
        (
            "input-strides",
            r"Input (?P<input>\d+) has strides that do not match the method's expected layout",
            "input {input} lies in memory in another order than the export's example did",
            "Call `.contiguous()` on both the example and the input, and export again.",
        ),
        (
            "rank",
            r"change the tensor rank which is immutable: old=(?P<rank>\d+), new=(?P<given>\d+)",
            "a tensor of rank {rank} was given a shape with {given} dimensions",
            "Reshape the input like the export's example. A missing batch dimension is the usual cause.",
        ),
        (
            "input-dtype",
            r"Input (?P<input>\d+) has unexpected scalar type: expected (?P<wanted>\w+) but was (?P<given>\w+)",
            "input {input} has the dtype {given}, and the program takes {wanted}",
            "Convert the input to {wanted}, or export with an example of the dtype that you pass.",
        ),
        (
            "input-dtype-by-number",
            r"(?P<input>\d+)-th input tensor's scalartype does not meet requirement: "
            r"found (?P<given_dtype>\d+) but expected (?P<wanted_dtype>\d+)",
            "input {input} has the dtype {given_dtype}, and the program takes {wanted_dtype}",
            "Convert the input to {wanted_dtype}, or export with an example of the dtype that you pass.",
        ),
        (
            "input-kind",
            r"Input (?P<input>\d+) was expected to have type (?P<wanted>\w+) but was (?P<given>\w+)",
            "input {input} is of type {given}, and the program takes {wanted}",
            "Pass what the export's example had there.",
        ),
        (
            "input-count",
            r"Invalid number of inputs provided\. Expected (?P<count>\d+), but got (?P<given>\d+)",
            "the method takes {count} inputs and was given {given}",
            "Pass one flat list, with keyword and nested inputs in the order of the export.",
        ),
        (
            "input-unset",
            r"Input (?P<input>\d+) has not been set",
            "input {input} was not set",
            "Set every input before each execution.",
        ),
        (
            "input-fixed",
            r"(?P<input>\d+)-th input of method should have the same value as the input_evalue",
            "input {input} is a constant that the export fixed, and was given another value",
            "Make it a tensor and export again, or pass the value of the export's example.",
        ),
        (
            "input-files",
            r"Input\((?P<input>\d+)\) size mismatch|Number of inputs .* mismatch",
            "the input files do not fit the program",
            "Push tensors of the dtypes and shapes that the program takes.",
        ),
        (
            "xnnpack-shapes",
            r"(?:Propagating input shapes|Reshape Input Tensor) [Ff]ailed with code: xnn_status_invalid_parameter",
            "XNNPACK cannot carry these input shapes through its part of the graph",
            "Try the shapes of the export's example. If those run, lower with "
            "`XnnpackPartitioner(per_op_mode=True)` to find the operator, and keep it on the CPU.",
        ),
        (
            "input-index",
            r"Input index \((?P<given>\d+)\) must be less than the number of inputs in method \((?P<count>\d+)\)",
            "input {given} was set, and the method takes only {count}",
            "Count the inputs from 0, in the order of the export.",
        ),
        (
            "input-without-data",
            r"Source tensor should have data_ptr not being nullptr",
            "an input tensor has no data",
            "Give it a buffer that lives until the execution has ended.",
        ),
    )
]

KERNELS = [
    KnownLine(
        "unhandled-dtype",
        r"Unhandled dtype (?P<dtype>\w+) for (?P<op>[\w:.]+)",
        "the kernel of `{op}` does not take {dtype}",
        "Cast to another dtype, such as float32, around that operation, and export again.",
        "export",
    ),
    KnownLine(
        "dtype-not-built",
        r"dtype '(?P<the_dtype>\d+)' not selected for operator (?P<op>[\w:.]+)",
        "the selective build left {the_dtype} out of the kernel of `{op}`",
        "Build the runtime again with `EXECUTORCH_SELECT_OPS_MODEL` set to this `.pte`.",
    ),
    KnownLine(
        "dim-order",
        r"input tensors have different dim orders|Expected tensor to have default .*dim order",
        "a kernel was given a memory layout (dim order) that it does not take",
        "Call `.contiguous()` on the example inputs and before that operation, and export again.",
        "export",
    ),
    KnownLine(
        "embedding-index",
        r"indices_ptr\[\d+\] (?P<index>-?\d+) >= weight\.size\(0\) (?P<rows>\d+)",
        "the index {index} is beyond an embedding of {rows} rows",
        "Use the tokenizer that belongs to this model, and pass the indices in the dtype that was exported.",
    ),
    KnownLine(
        "mixed-dtypes",
        r"Tensors do not match: dtype=\{(?P<dtypes>[\w, ]+)\}",
        "a kernel needs tensors of one dtype, and was given {dtypes}",
        "Cast them to one dtype before that operation, and export again.",
        "export",
    ),
    KnownLine(
        "not-a-tensor",
        r"EValue is not an? (?P<kind>\w+)",
        "a value was read as a {kind}, and is of another type",
        "Compare the order and the types of the inputs and outputs with those that `observatory inspect` lists.",
        vague=True,
    ),
]
