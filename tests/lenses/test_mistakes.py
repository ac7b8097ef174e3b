"""What a wrong kernel computed instead, and why a backend's pass refused an operator."""

import pytest
import torch
from torch import nn

from observatory.lenses.accuracy.mistakes import mistake_behind
from observatory.pipeline.keeping.ops import CALL, Op
from tests.support.models import Apply, finding, load, to_xnnpack
from tests.support.quantizing import quantize, xnnpack_quantizer


def test_an_ignored_argument_and_a_wrong_order_are_told_from_noise():
    x, op = torch.randn(4, 6), Op("elu", CALL, torch.ops.aten.elu.default)
    assert "ignores `alpha=0.2`" in mistake_behind(op, (x, 0.2), {}, nn.functional.elu(x))
    assert "another order" in mistake_behind(op, (x, 0.2), {}, nn.functional.elu(x, 0.2).T.reshape(4, 6))
    assert not mistake_behind(op, (x, 0.2), {}, torch.randn(4, 6))


def test_arguments_that_are_ignored_together():
    x, op = torch.randn(4, 4), Op("addmm", CALL, torch.ops.aten.addmm.default)
    assert "ignores `beta=0.3, alpha=2`" in mistake_behind(
        op, (x, x, x), {"beta": 0.3, "alpha": 2}, x + x @ x
    )


def test_a_softmax_along_the_wrong_axis(session):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Softmax(-1)).eval(), torch.randn(1, 3, 5, 6)
    [got] = load(to_xnnpack(torch.export.export(model, (x,))).to_executorch()).execute([x])
    if not torch.allclose(got, model[0](x).softmax(1), atol=1e-5):
        pytest.skip("This XNNPACK does not take the softmax over the channels.")
    detail = finding(session, "accuracy.runtime").detail
    assert "what PyTorch gives for `dim=1`" in detail and "channels-last" in detail


def test_a_layout_that_needs_another_rank(session):
    model = nn.Sequential(nn.Linear(4, 4), nn.PReLU()).eval()
    with pytest.raises(Exception, match="ChannelsLast"):
        to_xnnpack(torch.export.export(model, (torch.randn(1, 3, 4),)))
    assert "has rank 3" in finding(session, "passes.raised").detail


def test_an_offset_is_blamed_only_where_it_is_large():
    x, op = torch.randn(1, 2, 64), Op("norm", CALL, torch.ops.aten.group_norm.default)
    assert "offset" in mistake_behind(op, (x + 5000, 2), {}, torch.randn(1, 2, 64))
    assert not mistake_behind(op, (x + 5, 2), {}, torch.randn(1, 2, 64))


def test_a_rounded_value_that_goes_on_to_a_logarithm(session):
    torch.manual_seed(0)
    model, x = nn.Sequential(Apply(lambda x: (x * x + 1e-6).log()), nn.Linear(48, 4)), torch.randn(16, 48)
    converted = quantize(model.eval(), [(x,)], xnnpack_quantizer())
    load(to_xnnpack(torch.export.export(converted, (x,))).to_executorch()).execute([x])
    assert "goes on to `aten.log.default`" in finding(session, "accuracy.quantization").detail


def test_a_failed_lowering_says_what_the_operator_was_given(session):
    with pytest.raises(Exception, match="mismatched dtypes"):
        to_xnnpack(torch.export.export(Apply(lambda x: torch.fft.rfft(x).abs()), (torch.randn(2, 8),)))
    found = finding(session, "lowering.failed")
    assert "complex64[2,5]" in found.detail and "view_as_real" in found.fix
