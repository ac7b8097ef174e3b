"""Measure how far two sets of outputs are apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from observatory.schema.gaps import Channels, Gap, rank, sqnr_of

_LOST_CHANNEL_DB = 6.0
"""A channel is lost once its error is half as large as its values."""


FEW_VALUES = 8
"""Figures from fewer values than this vary too much by chance to be judged as strictly as others."""


def leaves(outputs: Any) -> list[Any]:
    """Returns the tensors and numbers in a nested result, as tensors."""
    import torch
    from torch.utils._pytree import tree_leaves

    found = (leaf for leaf in tree_leaves(outputs) if isinstance(leaf, (torch.Tensor, int, float)))
    return [torch.as_tensor(leaf).detach().cpu() for leaf in found]


def compare(
    references: Sequence[Sequence[Any]], actuals: Sequence[Sequence[Any]], names: Sequence[str] = ()
) -> list[Gap]:
    """Returns a gap for each output. Both arguments hold the `leaves` of each sample."""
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


def gap_between(reference: Any, actual: Any) -> Gap:
    """Compares one tensor with another."""
    return _gap("output", [(reference, actual)])


def _gap(name: str, pairs: list[tuple[Any, Any]]) -> Gap:
    import torch

    reshaped = ""
    for at, (want, got) in enumerate(pairs):
        # Backends have no scalars, and give a tensor of one value for one.
        if want.shape != got.shape and {want.shape, got.shape} != {(), (1,)}:
            reshaped = f"its shape is {list(got.shape)} and not {list(want.shape)}"
        if want.squeeze().shape != got.squeeze().shape:
            return Gap(name, worst_sample=at, mismatch=reshaped, reshaped=reshaped)
        if want.is_floating_point() and not got.is_floating_point():
            return Gap(name, mismatch=f"its dtype is {got.dtype} and not {want.dtype}")
    gap = Gap(name, reshaped=reshaped)
    integers = not (pairs[0][0].is_floating_point() or pairs[0][0].is_complex())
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
    if len(shape) < 2:
        return None
    for axis in {1, len(shape) - 1}:
        alike = [pair for pair in pairs if pair[0].shape[axis] == shape[axis]]
        want, error = (
            torch.cat([pair[side].transpose(0, axis).flatten(1) for pair in alike], 1) for side in (0, 1)
        )
        signal, noise = want.square().sum(1), error.square().sum(1)
        # A channel that is mostly zeros, as after a ReLU, has too few values to judge.
        judged = (want != 0).sum(1) >= max(FEW_VALUES, want.shape[1] // 2)
        lost = judged & (noise * 10 ** (_LOST_CHANNEL_DB / 10) > signal)
        if 0 < int(lost.sum()) < len(lost):
            level = sqnr_of(float(signal[lost].max()), float(signal.mean()))
            found.append(Channels(axis, int(lost.sum()), len(lost), int(lost.nonzero()[0]), level))
    return max(found, key=lambda channels: channels.lost / channels.count, default=None)
