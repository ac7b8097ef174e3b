import importlib.util

import pytest
import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.backends.lowering import IMAGE, Step, alarms, edit_of, lower, model, options, reasons, tried

pytest.importorskip("tosa_serializer", reason="tosa-tools is not installed")

from executorch.backends.arm import quantizer as arm
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

vela = pytest.mark.skipif(not importlib.util.find_spec("ethosu"), reason="ethos-u-vela is not installed")


def test_tosa_runs_on_the_reference_model_in_float32_beside_what_it_refuses(session):
    lower(
        model(Step(torch.sigmoid), Step(lambda x: x.topk(2).values)),
        TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP")),
    )
    assert (
        not alarms(session)
        and options(session)["tosa_spec"].endswith("+FP")
        and list(reasons(session)) == ["3"]
    )
    control = tried(session)
    assert (control.ran_program, control.precision) == (True, "float32") and control.gaps[0].sqnr > 100
    without = tried(session, edit_of(session, "TOSABackend", "on the CPU", "aten.sigmoid.default"))
    assert without.ran_program and 0 < without.delegated < control.delegated


def test_a_float_model_on_tosas_integer_profile_is_a_warning_with_arms_reason(session):
    lower(model(), TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT")))
    (finding,) = alarms(session)
    assert (finding.code, finding.where.module) == ("delegation.nothing-delegated", "0")
    assert "quantized" in finding.detail
    assert tried(session, edit_of(session, "TOSABackend", "+FP")).delegated == 1


def for_ethos_u(module):
    spec = EthosUCompileSpec("ethos-u55-128")
    quantizer = arm.EthosUQuantizer(spec)
    quantizer.set_global(arm.get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(module, IMAGE).module(), quantizer)
    prepared(*IMAGE)
    lower(convert_pt2e(prepared), EthosUPartitioner(spec))


@vela
def test_a_quantized_model_lowers_for_ethos_u_with_velas_flags_by_name(session):
    for_ethos_u(model())
    assert not alarms(session) and options(session)["--accelerator-config"] == "ethos-u55-128"
    control = tried(session)
    assert (control.ran_program, control.precision) == (False, "quantized")


@vela
def test_what_a_u55_refuses_has_its_reason_and_a_newer_npu_takes_it(session):
    for_ethos_u(
        model(torch.nn.Conv2d(4, 64, 1, stride=(1, 1)), torch.nn.Conv2d(64, 64, 2, stride=4, dilation=2))
    )
    (finding,) = alarms(session)
    assert finding.code == "delegation.costly-fallback" and finding.where.module == "3"
    assert "tride" in finding.detail
    assert tried(session, edit_of(session, "EthosUBackend", "u85")).delegated > tried(session).delegated
