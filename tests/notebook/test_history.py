"""A finding goes out of date when its objects have been replaced, and not when its cell is run."""

import re

import pytest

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
    assert re.match(r"observatory: no warnings.* · .*latency [\d.]+ ms", notebook.run(RUN, cell="run"))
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


PIPELINE = """
program = to_edge_transform_and_lower(torch.export.export(model, (x,)), partitioner=[{}]).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")
"""
SOUND = PIPELINE.format("XnnpackPartitioner()")


@pytest.mark.parametrize("cell", ["faulty", "a new cell"])
@pytest.mark.parametrize(
    ("faulty", "corrected"),
    [
        (PIPELINE.format("XnnpackPartitioner"), SOUND),
        ("torch.export.export(model, (x[:, :3],));", "torch.export.export(model, (x,));"),
        (f"{SOUND}method.execute([x.double()]);", "method.execute([x]);"),
    ],
    ids=["lowering", "export", "inference"],
)
def test_a_failure_ends_when_the_call_succeeds(notebook, faulty, corrected, cell):
    notebook.run("%observatory start accuracy.enabled=false")
    notebook.run(SETUP)
    assert "1 error" in notebook.run(faulty, cell="faulty", raises=Exception)
    notebook.run("torch.export.export(torch.nn.ReLU(), (x,));", cell="another model")
    assert alarms(notebook)
    assert notebook.run(corrected, cell=cell).startswith("observatory: no warnings any more")
    assert notebook.session.fix().verdict == "There is nothing to fix."


@pytest.mark.parametrize("cell", ["faulty", "a new cell"])
def test_what_went_unchecked_goes_with_the_model_that_it_was_about(notebook, cell):
    notebook.run(f"{SETUP}model = torch.nn.Sequential(model, torch.nn.Dropout())")
    exported = "exported = torch.export.export(model, (x,))\nprogram = to_edge_transform_and_lower(exported)"
    assert "random numbers" in notebook.run(f"{exported}.to_executorch()", cell="faulty")
    assert "not checked" not in notebook.run(f"model.eval()\n{exported}.to_executorch()", cell=cell)
    assert notebook.session.unchecked == alarms(notebook) == []
