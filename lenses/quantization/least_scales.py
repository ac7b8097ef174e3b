"""Explain a tensor whose values are too small for the least scale that its observer may choose."""

from __future__ import annotations

import math

from observatory.lens import Where
from observatory.schema.quantization import Tensor

LEAST_SCALE = "quantization.least-scale"

_WASTED_RANGE = 4
"""A symmetric range may be twice as wide as the values, so only a wider one is the doing of `eps`."""


def is_held_at_the_least_scale(tensor: Tensor) -> bool:
    if not (tensor.scale and tensor.least_scale and tensor.observed and tensor.limits):
        return False
    (low, high), (least, most) = tensor.observed, tensor.limits
    is_wasted = 0 < (max(high, 0) - min(low, 0)) * _WASTED_RANGE < most - least
    return is_wasted and math.isclose(tensor.scale, tensor.least_scale, rel_tol=1e-3)


def least_scale_in_words(tensor: Tensor, where: Where) -> tuple[str, str, str, str]:
    assert tensor.observed and tensor.scale
    low, high = tensor.observed
    name = "the weights" if tensor.weight else f"`{tensor.node}`"
    name += f" in `{where.module}`" if where.module and tensor.input is None else ""
    return (
        LEAST_SCALE,
        f"The values of {name} are too small for the least scale that the observer allows",
        f"Calibration saw {low:.3g} to {high:.3g}. But the observer's `eps` keeps the scale at {tensor.scale:.3g}, "
        f"so they span only {(high - low) / tensor.scale:.1f} steps.",
        "Give the observer a smaller `eps`, as with `with_args(eps=2**-30)` in the quantizer's config, or bring the "
        "values to a larger size.",
    )
