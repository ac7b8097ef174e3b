import pytest
import torch

from observatory.schema.delegation import ON_REQUEST
from tests.backends.lowering import Step, alarms, edit_of, lower, model, options, reasons, tried

ct = pytest.importorskip("coremltools")

from executorch.backends.apple.coreml.compiler import CoreMLBackend  # noqa: E402
from executorch.backends.apple.coreml.partition import CoreMLPartitioner  # noqa: E402


def test_a_healthy_lowering_computes_in_float16_until_it_is_edited(session):
    lower(model(), CoreMLPartitioner())
    assert not alarms(session) and options(session)["model_compute_precision"] == "float16"
    assert tried(session).precision == "float16"
    assert tried(session, edit_of(session, "CoreMLBackend", "FLOAT32")).precision == "float32"
    without = tried(session, edit_of(session, "CoreMLBackend", "on the CPU", "aten.relu.default"))
    assert 0 < without.delegated < 1


def test_compile_specs_are_in_words_and_can_be_edited(session):
    specs = CoreMLBackend.generate_compile_specs(minimum_deployment_target=ct.target.iOS17)
    lower(model(), CoreMLPartitioner(compile_specs=specs))
    assert options(session)["min_deployment_target"] == "iOS17"
    assert tried(session, edit_of(session, "CoreMLBackend", "FLOAT32")).precision == "float32"


def test_each_refusal_has_its_own_reason_and_place(session):
    faulty = model(Step(lambda x: torch.add(x, x, alpha=2)), Step(torch.sigmoid), Step(lambda x: x.argmax()))
    lower(faulty, CoreMLPartitioner(skip_ops_for_coreml_delegation=["aten.sigmoid.default"]))
    said = reasons(session)
    assert "alpha != 1" in said["2"] and said["3"] == ON_REQUEST and "dim=None" in said["4"]


def test_the_converters_error_is_placed_in_the_model(session):
    with pytest.raises(Exception, match="divisor_override"):
        lower(model(torch.nn.AvgPool2d(2, divisor_override=3)), CoreMLPartitioner())
    (finding,) = alarms(session)
    assert finding.where.module == "2"
