import importlib.util
import os
import sys

import pytest
import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.runtime import Runtime

from tests.backends.lowering import IMAGE, Step, alarms, edit_of, lower, model, options, reasons, tried

if not (importlib.util.find_spec("openvino") and importlib.util.find_spec("nncf")):
    pytest.skip("openvino and nncf are not installed", allow_module_level=True)
# Both report their use, unless that package is missing.
sys.modules["openvino_telemetry"], os.environ["NNCF_CI"] = None, "1"

from executorch.backends.openvino.partitioner import OpenvinoPartitioner  # noqa: E402
from executorch.backends.openvino.preprocess import OpenvinoBackend  # noqa: E402

CPU = CompileSpec("device", b"CPU")


def run(program):
    return Runtime.get().load_program(program.buffer).load_method("forward").execute(IMAGE)


def test_a_healthy_model_runs_and_is_held_to_float32(session):
    run(lower(model(), OpenvinoPartitioner([CPU])))
    assert not alarms(session) and options(session) == {"device": "CPU", "inference_precision": "f32"}
    control = tried(session)
    assert (control.ran_program, control.precision) == (True, "float32")


def test_a_coarser_precision_is_read_from_the_spec_and_can_be_undone(session):
    lower(model(), OpenvinoPartitioner([CPU, CompileSpec("inference_precision", b"bf16")]))
    assert tried(session).precision == "bfloat16"
    assert tried(session, edit_of(session, "OpenvinoBackend", "f32")).precision == "float32"


def test_a_refusal_has_its_reason_and_place(session):
    lower(model(Step(torch.atan)), OpenvinoPartitioner([CPU]))
    assert reasons(session) == {"2": "OpenVINO does not support this operator"}


def test_an_error_that_float16_would_excuse_is_found(session, monkeypatch):
    compile_part = OpenvinoBackend.preprocess

    def with_a_fault(program, specs):
        weights = program.state_dict
        weights["0.weight"] = torch.nn.Parameter(weights["0.weight"] * 1.005)
        return compile_part(program, specs)

    monkeypatch.setattr(OpenvinoBackend, "preprocess", staticmethod(with_a_fault))
    run(lower(model(), OpenvinoPartitioner([CPU])))
    assert [it.code.partition(".")[0] for it in alarms(session)] == ["accuracy"]
