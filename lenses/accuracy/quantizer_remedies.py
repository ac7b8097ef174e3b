"""Simulate the remedy for each fault of a quantizer. If the fault is named rightly, its remedy must help."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .quantizers import QuantizeNode

_LEVELS_OF_A_TYPICAL_VALUE = 64
"""A step this much finer than a typical value gives it what a sound 8-bit quantizer would."""


def remedied(fault: str, group: Sequence[QuantizeNode]) -> dict[int, Callable[..., Any]]:
    """Returns what to run in place of the quantize nodes, while their dequantize nodes are switched off."""
    low, high = min(each.usage.low for each in group), max(each.usage.high for each in group)
    usages = [it for each in group for it in (each.usage, *each.branches.values())]
    fine = min((it.typical for it in usages if it.typical), default=high - low) / _LEVELS_OF_A_TYPICAL_VALUE

    def rounding(quantizer: QuantizeNode) -> Callable[..., Any]:
        usage = quantizer.usage
        levels = 2**usage.bits - 1

        def rounded(values: Any, *_: Any, **__: Any) -> Any:
            if fault == "per-tensor":
                peaks = values.reshape(len(values), -1).abs().amax(1).clamp_min(torch.finfo().tiny)
                step = (peaks * 2 / levels).reshape(-1, *[1] * (values.dim() - 1))
            elif fault == "clipped":
                step = (max(high, 0) - min(low, 0)) / levels
            else:  # The other faults all say that the range is right and the step too coarse.
                step = fine
                if usage.limits:
                    values = values.clamp(usage.limits[0] - usage.step, usage.limits[1] + usage.step)
            return (values / step).round() * step

        return rounded

    return {each.index: rounding(each) for each in group}
