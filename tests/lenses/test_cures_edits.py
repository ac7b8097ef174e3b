"""Each kind of edit, from a faulty script to a patch. `fix` writes one only if the patched script then runs clean."""

import pytest

from tests.support import processes

HEAD = """\
import collections, dataclasses
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)
model, x = torch.nn.Linear(32, 8).eval(), torch.randn(4, 32)
quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
"""
PREPARE = "prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)\nprepared(x)\n"
LOWER = "to_edge_transform_and_lower(torch.export.export({}, (x,)), partitioner=[XnnpackPartitioner()]).to_executorch()"
RUN = "loaded = Runtime.get().load_program(program.buffer)\nloaded.load_method('forward').execute([{}])"
WRAPPED = "class Wrapped(torch.nn.Module):\n    def forward(self, {}):\n        return {}\n"

FAULTS = {
    "a class for its instance": (
        LOWER.format("model").replace("Partitioner()", "Partitioner"),
        "not an instance",
        "[XnnpackPartitioner()]",
    ),
    "a misspelt method": (
        "backends = {'encodes': [XnnpackPartitioner()]}\n"
        "to_edge_transform_and_lower({'encode': torch.export.export(model, (x,))}, partitioner=backends)",
        "the method is called `encode`",
        'backends = {"encode": ',
    ),
    "a misspelt module": (
        "model = torch.nn.Sequential(collections.OrderedDict(encoder=model))\n"
        "quantizer = XNNPACKQuantizer().set_module_name('encoders', get_symmetric_quantization_config())\n"
        f"{PREPARE}convert_pt2e(prepared)",
        "the name of no module",
        'set_module_name("encoder", ',
    ),
    "weights in channels-last": (
        "model, x = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), torch.randn(1, 3, 5, 5)\n"
        + LOWER.format("model"),
        "weights are in channels-last",
        "model.to(memory_format=torch.contiguous_format)",
    ),
    "a 3-D convolution on the CPU": (
        f"model, x = torch.nn.Conv3d(3, 16, 3), torch.randn(1, 3, 4, 9, 9)\n{LOWER.format('model')}",
        "1D + 2D Conv",
        "def conv3d_as_a_sum_of_conv2d(",
    ),
    "a program for its module": (
        PREPARE.replace(".module()", ""),
        "takes a module",
        "(x,)).module(), quantizer)",
    ),
    "observers exported": (
        PREPARE + LOWER.format("prepared"),
        "with its observers",
        "export(convert_pt2e(prepared), ",
    ),
    "the float model lowered": (
        f"{PREPARE}small = convert_pt2e(prepared)\n{LOWER.format('model')}",
        "float model was lowered",
        "export(small, (x,))",
    ),
    "a quantizer with no config": (
        f"quantizer = XNNPACKQuantizer()\n{PREPARE}convert_pt2e(prepared)",
        "no config",
        "\nquantizer.set_global(",
    ),
    "an observer on integers": (
        WRAPPED.format("x", "torch.cat([x, x])") + f"model, x = Wrapped(), torch.arange(4)\n{PREPARE}",
        "Calibration failed at `aten.cat.default`",
        "node.target != torch.ops.aten.cat.default",
    ),
    "weights alone quantized": (
        "from torchao.quantization import IntxWeightOnlyConfig, quantize_\n"
        f"quantize_(model, IntxWeightOnlyConfig())\n{LOWER.format('model')}",
        "does not take the linears",
        "quantize_(model, Int8DynamicActivationIntxWeightConfig(",
    ),
    "a layer that is called twice": (
        "layer = torch.nn.Linear(32, 32)\nmodel = torch.nn.Sequential(layer, torch.nn.ReLU(), layer).eval()\n"
        f"{PREPARE}program = {LOWER.format('convert_pt2e(prepared)')}\n{RUN.format('x')}",
        "shared by several calls",
        "prepare_pt2e(untied(",
    ),
    "a weight that is computed": (
        f"torch.nn.utils.parametrizations.weight_norm(model)\n{LOWER.format('model')}",
        "static param",
        "constant_prop_pass(",
    ),
    "a number that export fixed": (
        WRAPPED.format("x, gain", "x * gain")
        + f"program = to_edge(torch.export.export(Wrapped(), (x, 0.5))).to_executorch()\n{RUN.format('x, 2.0')}",
        "a constant that the export fixed",
        "(x, torch.tensor(0.5))",
    ),
    "too few dynamic shapes": (
        WRAPPED.format("x, y", "x + y.sum()")
        + "torch.export.export(Wrapped(), (x, -x), dynamic_shapes={'x': {0: torch.export.Dim('rows')}})",
        "one entry for each",
        '"y": None',
    ),
    "a dataclass returned": (
        f"@dataclasses.dataclass\nclass Out:\n    y: torch.Tensor\n{WRAPPED.format('x', 'Out(x + 1)')}"
        "to_edge(torch.export.export(Wrapped(), (x,))).to_executorch()",
        "the dataclass `Out`",
        "register_dataclass(Out, ",
    ),
    "a number for a tensor": (
        WRAPPED.format("x, gain", "x * gain")
        + "program = to_edge(torch.export.export(Wrapped(), (x, torch.tensor(1.0)))).to_executorch()\n"
        + RUN.format("x, 2.0"),
        "Input 1",
        "torch.as_tensor(2.0, ",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named_and_the_script_is_patched(fault, tmp_path):
    body, cause, patch = FAULTS[fault]
    (script := tmp_path / "app.py").write_text(f"{HEAD}{body}\n")
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0 and cause in " ".join(run.stdout.split()), run.stdout
    assert patch in script.read_text(), run.stdout


LANGUAGE_MODEL = """\
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(vocab_size=96, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
model, ids = LlamaForCausalLM(config).eval(), torch.randint(96, (1, 8))
exported = torch.export.export(model, (ids,), dynamic_shapes={"input_ids": None})
program = to_edge(exported).to_executorch()
"""


@pytest.mark.slow
def test_a_librarys_model_is_called_through_a_wrapper_and_stays_as_it_is(tmp_path):
    (script := tmp_path / "app.py").write_text(f"{HEAD}{LANGUAGE_MODEL}{RUN.format('ids')}\n")
    run = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert "return self.model(input_ids, use_cache=False)" in script.read_text()
    assert "export(ForExport(model), " in script.read_text()
