import math

import numpy
import pytest
import torch

from observatory.pipeline.judging.criterion import unexplained
from observatory.pipeline.judging.measure import compare


def noisy(values, decibels):
    return values + torch.randn_like(values) * values.std() * 10 ** (-decibels / 20)


@pytest.fixture
def values():
    torch.manual_seed(0)
    return torch.randn(2, 6, 50)


def test_figures_equal_numpys(values):
    wanted, got = [values, values * 2], [noisy(values, 30), noisy(values * 2, 5)]
    [gap] = compare([[it] for it in wanted], [[it] for it in got])
    a, b = (numpy.concatenate([it.numpy() for it in side]).astype("float64") for side in (wanted, got))
    assert gap.sqnr == pytest.approx(10 * numpy.log10((a**2).sum() / ((a - b) ** 2).sum()))
    assert gap.cosine == pytest.approx((a * b).sum() / numpy.linalg.norm(a) / numpy.linalg.norm(b))
    assert gap.mse == pytest.approx(((a - b) ** 2).mean())
    assert gap.psnr == pytest.approx(10 * numpy.log10(abs(a).max() ** 2 / ((a - b) ** 2).mean()))
    assert gap.max_error == pytest.approx(abs(a - b).max())
    assert gap.top1 == pytest.approx((a.argmax(-1) == b.argmax(-1)).mean())
    assert gap.worst_sample == 1


@pytest.mark.parametrize(
    ("precision", "fine", "wrong"), [("float32", 70, 50), ("float16", 40, 20), ("quantized", 15, 5)]
)
def test_each_precision_explains_its_own_rounding(values, precision, fine, wrong):
    assert unexplained(values, noisy(values, fine), precision) is None
    assert unexplained(values, noisy(values, wrong), precision).sqnr == pytest.approx(wrong, abs=1)


def test_integer_kernels_are_judged_against_the_quantization_noise(values):
    assert unexplained(values, noisy(values, 14), "quantized", quantization_db=17) is None
    assert unexplained(values, noisy(values, 14), "quantized", quantization_db=40)


def test_nan_stays_nan(values):
    broken = values.clone()
    broken[0, 0, :2] = torch.tensor([math.nan, math.inf])
    gap = unexplained(values, broken)
    assert math.isnan(gap.sqnr)
    assert (gap.nan, gap.inf) == (1, 1)
    assert unexplained(broken, broken) is None


def test_a_lost_channel_shows_behind_a_good_sqnr(values):
    values[:, 4] *= 0.02
    erased = values.clone()
    erased[:, 4] = 0
    gap = unexplained(values, erased, "float16")
    assert gap.sqnr > 40
    assert (gap.channels.axis, gap.channels.lost, gap.channels.first) == (1, 1, 4)


def test_nested_and_integer_outputs(values):
    ids = torch.arange(10)
    assert unexplained({"a": values, "b": [ids, None]}, [values, ids.int()]) is None
    assert unexplained({"a": values, "b": [ids]}, [values, ids.flip(0)]).unequal == 1


def test_a_lost_dimension_of_size_1_counts_but_a_scalar_may_come_back_as_one_value(values):
    gap = unexplained(values[:1], values[0])
    assert (str(gap), gap.sqnr) == ("its shape is [6, 50] and not [1, 6, 50]", math.inf)
    assert unexplained(values.sum(), values.sum()[None]) is None


def test_other_shapes_are_not_compared(values):
    [gap] = compare([[values]], [[values[0]]])
    assert "[6, 50] and not [2, 6, 50]" in gap.mismatch
