"""Which differences between two models' outputs are only rounding."""

import pytest
import torch

from observatory.proving.differences import REORDERED, difference_between

READINGS = 1e7 + torch.arange(8.0)


def variance_by_squares(x):
    return (x * x).mean() - x.mean() ** 2


@pytest.mark.parametrize("new, differs", [(5.25, False), (5.3, True), (torch.nan, True)])
def test_a_model_may_keep_digits_that_the_original_loses(new, differs):
    """The variance of eight successive integers is 63 / 12."""
    old, exact = variance_by_squares(READINGS), variance_by_squares(READINGS.double())
    assert abs(old - exact) > 1
    found = difference_between([old], [torch.tensor(new)], REORDERED, usual=[], exact=[exact])
    assert (found is not None) == differs
