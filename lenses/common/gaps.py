"""How far two sets of outputs are apart, and whether their precision explains that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

FLOAT32, FLOAT16, BFLOAT16, QUANTIZED = "float32", "float16", "bfloat16", "quantized"

FLOOR_DB = {FLOAT32: 60.0, FLOAT16: 30.0, BFLOAT16: 21.0, QUANTIZED: 10.0}
"""Finest first. A bit is 6 dB, and rounding alone leaves far more than these: a little under half of a float
format's significant bits. For a quantized model it is where the error reaches a third of the signal."""

TWO_ROUNDINGS_DB = 9.0
"""Two kernels that round independently differ by twice the noise of one (3 dB). One more bit is allowed."""
_BEST_ASKED_OF_INTEGER_KERNELS_DB = 20.0
"""They use lookup tables and fixed-point multipliers that PyTorch's simulation has not."""
_LOST_CHANNEL_DB = 6.0
_FEW_VALUES = 8
_FEW_VALUES_DB = 6.0
"""A handful of values may all lie near zero, which lowers their SQNR by chance."""


@dataclass
class Channels:
    """Slices of an output that are wrong, though they may be too small to move its SQNR."""

    axis: int
    lost: int
    count: int
    first: int
    level: float
    """The largest lost channel against the whole output, in dB."""


@dataclass
class Gap:
    """One output against its reference, over all samples. Where the reference is not finite, nothing is asked."""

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
    """How often the largest entry of the last dimension is the same one."""
    unequal: float | None = None
    """For integers and booleans, the share that differ."""
    by_sample: list[float] = field(default_factory=list)
    worst_sample: int = 0
    channels: Channels | None = None
    mismatch: str = ""
    """Why the two cannot be compared."""

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        if self.unequal is not None:
            return f"{self.unequal:.0%} of its integers differ"
        if rank(self.sqnr) == -math.inf and self.nan + self.inf:
            return f"{self.nan + self.inf:,} values are NaN or infinite"
        return f"SQNR {decibels(self.sqnr)}"


def decibels(sqnr: float) -> str:
    return "exact" if sqnr == math.inf else "NaN" if math.isnan(sqnr) else f"{sqnr:.1f} dB"


def rank(sqnr: float) -> float:
    """For sorting and comparing: NaN is the worst."""
    return -math.inf if math.isnan(sqnr) else sqnr


def sqnr_of(signal: float, noise: float) -> float:
    """From two sums of squares."""
    if noise == 0 or math.isnan(noise):
        return math.inf if noise == 0 else math.nan
    return 10 * math.log10(ratio) if (ratio := signal / noise) > 0 else -math.inf


def coarsest(precisions: Iterable[str]) -> str:
    return max(precisions, key=list(FLOOR_DB).index, default=FLOAT32)


def worst(gaps: Iterable[Gap]) -> Gap | None:
    return min((gap for gap in gaps if not gap.mismatch), key=lambda gap: rank(gap.sqnr), default=None)


def is_unexplained(gap: Gap, precision: str, quantization_db: float | None = None) -> bool:
    """Whether two ways of computing the same thing differ by more than `precision` explains.

    `quantization_db` is the quantized model's own SQNR against float, where that is known.
    """
    if gap.mismatch or not gap.values:
        return False
    if gap.unequal is not None:
        # Coarse arithmetic may tip an argmax or reorder a top-k, but not most of many.
        return (
            gap.unequal > 0.01
            if precision == FLOAT32
            else gap.unequal > 0.5 and gap.values >= 4 * _FEW_VALUES
        )
    floor = FLOOR_DB[precision]
    if precision == QUANTIZED and quantization_db is not None:
        floor = min(_BEST_ASKED_OF_INTEGER_KERNELS_DB, rank(quantization_db) - TWO_ROUNDINGS_DB)
    elif precision != QUANTIZED and gap.channels and gap.channels.level > -1.5 * floor:
        return True
    return rank(gap.sqnr) < floor - _FEW_VALUES_DB * (gap.values < _FEW_VALUES)


def unexplained(
    reference: Any, actual: Any, precision: str = FLOAT32, quantization_db: float | None = None
) -> Gap | None:
    """The worst output of one call that differs by more than `precision` explains. Both may be nested."""
    gaps = compare([leaves(reference)], [leaves(actual)])
    return worst(gap for gap in gaps if is_unexplained(gap, precision, quantization_db))


def leaves(outputs: Any) -> list[Any]:
    """The tensors and numbers in a nested result, as tensors."""
    import torch
    from torch.utils._pytree import tree_leaves

    found = (leaf for leaf in tree_leaves(outputs) if isinstance(leaf, (torch.Tensor, int, float)))
    return [torch.as_tensor(leaf).detach().cpu() for leaf in found]


def compare(
    references: Sequence[Sequence[Any]], actuals: Sequence[Sequence[Any]], names: Sequence[str] = ()
) -> list[Gap]:
    """A gap for each output. Both arguments hold the `leaves` of each sample."""
    count = len(references[0])
    if any(len(each) < count for each in actuals) or any(len(each) != count for each in references):
        return [Gap("outputs", mismatch=f"there are {len(actuals[0])} outputs and not {count}")]
    if len(names) != count:
        names = [f"output {index}" for index in range(count)] if count > 1 else ["output"]
    # Counted from the end: a program returns the inputs that it changed before its own outputs.
    return [
        _gap(name, [(want[back], got[back]) for want, got in zip(references, actuals, strict=True)])
        for back, name in enumerate(names, -count)
    ]


def _gap(name: str, pairs: list[tuple[Any, Any]]) -> Gap:
    import torch

    for want, got in pairs:
        if want.squeeze().shape != got.squeeze().shape:
            return Gap(name, mismatch=f"its shape is {list(got.shape)} and not {list(want.shape)}")
        if want.is_floating_point() and not got.is_floating_point():
            return Gap(name, mismatch=f"its dtype is {got.dtype} and not {want.dtype}")
    gap, integers = Gap(name), not (pairs[0][0].is_floating_point() or pairs[0][0].is_complex())
    sums, peak, agreements, finite_pairs = torch.zeros(5, dtype=torch.float64), torch.zeros(2), [], []
    for pair in pairs:
        want, got = (torch.view_as_real(each) if each.is_complex() else each for each in pair)
        want, got = want.double(), got.double().reshape(want.shape)
        gap.nan += int(got.isnan().sum())
        gap.inf += int(got.isinf().sum())
        if not integers and want.dim() and want.shape[-1] > 1 and want.numel():
            agreements.append((want.argmax(-1) == got.argmax(-1)).flatten())
        finite = want.isfinite()
        want, got = want.where(finite, 0), got.where(finite, 0)
        error = got - want
        own = torch.stack([each.sum() for each in (want**2, error**2, got**2, want * got, error != 0)])
        gap.by_sample.append(sqnr_of(float(own[0]), float(own[1])))
        gap.values += int(finite.sum())
        sums += own
        if want.numel():
            peak = peak.maximum(torch.stack([want.abs().max(), error.abs().max()]))
        finite_pairs.append((want, error))
    signal, noise, power, product, unequal = sums.tolist()
    largest, gap.max_error = peak.tolist()
    gap.sqnr, gap.mse = sqnr_of(signal, noise), noise / max(gap.values, 1)
    gap.psnr = sqnr_of(largest**2, gap.mse)
    gap.cosine = product / math.sqrt(signal * power) if signal * power else float(noise == 0)
    gap.worst_sample = min(range(len(pairs)), key=lambda index: rank(gap.by_sample[index]))
    gap.top1 = float(torch.cat(agreements).double().mean()) if agreements else None
    gap.unequal = unequal / max(gap.values, 1) if integers else None
    gap.channels = _lost_channels(finite_pairs) if noise and signal and not integers else None
    return gap


def _lost_channels(pairs: list[tuple[Any, Any]]) -> Channels | None:
    """Channels come second in images and last in sequences."""
    import torch

    shape = pairs[0][0].shape
    found = []
    for axis in {1, len(shape) - 1} if len(shape) > 1 else ():
        alike = [pair for pair in pairs if pair[0].shape[axis] == shape[axis]]
        want, error = (
            torch.cat([pair[side].transpose(0, axis).flatten(1) for pair in alike], 1) for side in (0, 1)
        )
        signal, noise = want.square().sum(1), error.square().sum(1)
        # A channel that is mostly zeros, as after a ReLU, has too few values to judge.
        judged = (want != 0).sum(1) >= max(_FEW_VALUES, want.shape[1] // 2)
        lost = judged & (noise * 10 ** (_LOST_CHANNEL_DB / 10) > signal)
        if 0 < int(lost.sum()) < len(lost):
            level = sqnr_of(float(signal[lost].max()), float(signal.mean()))
            found.append(Channels(axis, int(lost.sum()), len(lost), int(lost.nonzero()[0]), level))
    return max(found, key=lambda channels: channels.lost / channels.count, default=None)
