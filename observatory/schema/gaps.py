"""Say how far two sets of outputs are apart, and whether their precision explains that."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

FLOAT32, FLOAT16, BFLOAT16, QUANTIZED = "float32", "float16", "bfloat16", "quantized"

HARMLESS_DB = 40.0
"""This is an error of 1%, which is what a single 8-bit rounding of the output costs."""

QUARTER_DB = 6.0
"""An error that is this much weaker than another has a quarter of its power, and so is a real part of it."""

FLOAT16_MAX = 65504.0

FLOOR_DB = {FLOAT32: 60.0, FLOAT16: 30.0, BFLOAT16: 21.0, QUANTIZED: 10.0}
"""Below its floor, an output is wrong for that precision. The finest precision comes first. A bit is 6 dB, and a float
format's floor is a little under half of its significant bits, which is far less than rounding alone leaves. For a
quantized model it is where the error reaches a third of the signal."""


@dataclass
class Channels:
    """These are slices of an output that are wrong, though they may be too small to move its SQNR."""

    axis: int
    lost: int
    count: int
    first: int
    level: float
    """This is the largest lost channel against the whole output, in dB."""


@dataclass
class Gap:
    """This compares one output with its reference over all samples, except where the reference is not finite."""

    output: str
    sqnr: float = math.nan
    cosine: float = math.nan
    psnr: float = math.nan
    mse: float = math.nan
    max_error: float = math.nan
    nan: int = 0
    inf: int = 0
    values: int = 0
    top1: float | None = None
    """This says how often the largest entry of the last dimension is the same one."""
    unequal: float | None = None
    """For integers and booleans, this is the share of the values that differ."""
    by_sample: list[float] = field(default_factory=list)
    worst_sample: int = 0
    channels: Channels | None = None
    mismatch: str = ""
    """This says why the output cannot be compared with its reference."""
    reshaped: str = ""
    """This says how its shape differs. Where only dimensions of size 1 do, the values are compared all the same."""

    def __str__(self) -> str:
        if self.mismatch or self.reshaped:
            return self.mismatch or self.reshaped
        if self.unequal is not None:
            return f"{self.unequal:.0%} of its integers differ"
        if rank(self.sqnr) == -math.inf and self.nan + self.inf:
            return f"{self.nan + self.inf:,} values are NaN or infinite"
        return "no difference" if self.sqnr == math.inf else f"SQNR {decibels(self.sqnr)}"

    @property
    def clause(self) -> str:
        """Returns the gap as a clause of a sentence about the output, such as "its accuracy is 14.7 dB"."""
        is_a_figure = not (self.mismatch or self.reshaped) and self.unequal is None
        if is_a_figure and self.sqnr == math.inf:
            return "it is exact"
        if is_a_figure and not (rank(self.sqnr) == -math.inf and self.nan + self.inf):
            return f"its accuracy is {decibels(self.sqnr)}"
        return str(self)


def decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else "NaN" if math.isnan(sqnr) else f"{sqnr:.1f} dB"


def rank(sqnr: float) -> float:
    """Returns an SQNR in a form that can be sorted and compared, in which NaN is the worst."""
    return -math.inf if math.isnan(sqnr) else sqnr


def sqnr_of(signal: float, noise: float) -> float:
    """Returns the SQNR in dB, given the sums of the squares of the signal and of the noise."""
    if noise == 0:
        return math.inf
    if math.isnan(noise):
        return math.nan
    return 10 * math.log10(ratio) if (ratio := signal / noise) > 0 else -math.inf


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=list(FLOOR_DB).index, default=FLOAT32)


def worst(gaps: Iterable[Gap]) -> Gap | None:
    return min((gap for gap in gaps if not gap.mismatch), key=lambda gap: rank(gap.sqnr), default=None)
