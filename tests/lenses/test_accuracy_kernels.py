"""Faults of QNN that an SQNR alone lets through. What the runtime returned is checked here without the lens."""

import pytest
import torch
from torch import nn

from tests.support import models
from tests.support.models import mended_in_1_7
from tests.support.quantizing import qnn_quantizer, quantize, sqnr

pytestmark = pytest.mark.qnn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def on_the_emulator(model, inputs, fp16):
    program = models.to_qnn(model, inputs, models.qnn_spec(fp16)).to_executorch()
    return models.load(program).execute(list(inputs))[0]


def test_a_dimension_that_is_lost_though_the_values_are_right(session):
    model, x = nn.Sequential(nn.Tanh(), nn.MaxPool3d(3, stride=2), nn.Sigmoid()), torch.randn(1, 4, 8, 8, 8)
    got = on_the_emulator(model, (x,), fp16=True)
    assert got.shape == (4, 3, 3, 3) and sqnr(model(x)[0], got) > 50
    [found] = models.alarms(session)
    assert "shape" in found.title and "[4, 3, 3, 3] and not [1, 4, 3, 3, 3]" in found.detail
    assert found.where.module == "1" and found.where.op.startswith("aten.max_pool3d")


def test_a_wrong_integer_kernel_within_the_margin_of_a_poor_quantization(session):
    model, x = nn.PReLU(3), torch.randn(2, 3, 4, 5)
    converted = quantize(model, [(x.clamp(max=1.5),)], qnn_quantizer())
    got, simulated = on_the_emulator(converted, (x,), fp16=False), converted(x)
    assert sqnr(model(x), simulated) - 9 < sqnr(simulated, got) < 20
    assert models.finding(session, "accuracy.runtime").where.op == "aten.prelu.default"


class MaskedMean(nn.Module):
    def forward(self, x, mask):
        weights = mask.unsqueeze(-1).float()
        return (x * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


@mended_in_1_7
def test_poor_calibration_and_a_wrong_kernel_are_both_named(session):
    model, x = MaskedMean(), torch.randn(2, 12, 16)
    mask = (torch.arange(12) < torch.tensor([[5], [10]])).int()
    converted = quantize(model, [(x * 0.1, mask)], qnn_quantizer())
    got, simulated = on_the_emulator(converted, (x, mask), fp16=False), converted(x, mask)
    assert sqnr(model(x, mask), simulated) < 5 and sqnr(simulated, got) < 5
    assert models.alarms(session)[0].code == "quantization.input-range"
    assert models.finding(session, "accuracy.runtime").where.op == "aten.to.dtype"


def test_poor_calibration_alone_blames_no_kernel(session):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Softmax(-1)), torch.randn(8, 16)
    on_the_emulator(quantize(model, [(x * 0.1,)], qnn_quantizer()), (x,), fp16=False)
    assert {it.stage for it in models.alarms(session)} == {"quantization"}
