"""A finding goes out of date when its objects have been replaced, and not when its cell is run."""

import re

SETUP = """
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import *
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
torch.manual_seed(0)
model, x = torch.nn.Linear(8, 4).eval(), torch.randn(16, 8)
quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
"""
PREPARE = "prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)\n"
UNCALIBRATED = f"{PREPARE}converted = convert_pt2e(prepared)"
CALIBRATED = f"{PREPARE}prepared(x)\nconverted = convert_pt2e(prepared)"
LOWER = """
exported = torch.export.export(converted, (x,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
"""
RUN = "loaded = Runtime.get().load_program(program.buffer)\nloaded.load_method('forward').execute([x]);"
CAUSE = "quantization.uncalibrated"


def alarms(notebook):
    return [finding.code for finding in notebook.session.findings if finding.severity != "note"]


def begin(notebook, settings="accuracy.enabled=false"):
    notebook.run(f"%observatory start {settings}")
    notebook.run(SETUP)
    notebook.run(UNCALIBRATED, cell="quantize")
    assert alarms(notebook)[0] == CAUSE


def test_warnings_stand_while_the_model_does_and_an_old_program_is_called_old(notebook):
    begin(notebook, settings="")
    found = alarms(notebook)
    notebook.run(f"{UNCALIBRATED})", cell="quantize", raises=SyntaxError)
    notebook.run("print(1)", cell="quantize")
    assert alarms(notebook) == found
    notebook.run(LOWER, cell="lower")
    notebook.run(CALIBRATED, cell="quantize")
    assert alarms(notebook) == []
    assert "This program is out of date" in notebook.run(RUN, cell="run")
    assert alarms(notebook)[:2] == ["session.out-of-date", CAUSE]
    notebook.run(LOWER, cell="lower")
    assert re.match(r"observatory: no warnings · .*latency [\d.]+ ms", notebook.run(RUN, cell="run"))
    assert alarms(notebook) == []


def test_what_counts_is_the_variable_and_not_the_cell(notebook):
    begin(notebook)
    notebook.run("kept = converted")
    notebook.run(CALIBRATED, cell="another")
    assert alarms(notebook) == [CAUSE]
    notebook.run("del kept")
    assert alarms(notebook) == []


def test_another_model_in_the_same_variables_replaces_nothing(notebook):
    begin(notebook)
    notebook.run(f"model = torch.nn.Sequential(model)\n{CALIBRATED}", cell="another")
    assert alarms(notebook) == [CAUSE]
