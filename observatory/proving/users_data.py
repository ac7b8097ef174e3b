"""Tell a script that prepares its data in another way from one that avoids the data on which the fault shows."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from observatory.pipeline.samples import Sample
from observatory.proving.differences import is_float
from observatory.proving.hearing import Hearing, Refuted, Unsettled

_FEWEST_VALUES = 16
"""Two draws of fewer values may differ much in their spread by chance."""
_OTHER_SPREAD = 4.0
"""A patch that draws more random numbers gets other test data, but not data whose spread differs by this factor."""
_RELATED = 0.5
"""Data that were only normalised correlate with the old far better than this, and other data far worse."""
_CAST = 5e-3
"""A cast to a float of 16 bits changes a value by less than this share."""
_EQUAL_BY_CHANCE = 0.2
"""Two draws, even of bytes that are narrowly spread, are seldom equal at more than this share of their places."""
_NO_OUTLIER = 4.0
"""A batch that reaches only this many times as far as the others costs them two bits, and spoils no calibration."""
_CLIPPED_BY_CHANCE = 0.05
"""Any calibration misses the tails of other data, but not this share of it."""
_FEWEST_CLIPPED = 8
"""In a small batch, fewer values than this may make up that share by chance."""


def keeps_the_data(hearing: Hearing, old: Sample, new: Sample) -> None:
    """`old` and `new` are the first calls of a program. Later ones may rightly differ, as they carry state."""
    for at, (was, now) in enumerate(zip(old.inputs, new.inputs, strict=False)):
        if not (is_float(was) and is_float(now)) or was.shape != now.shape or was.numel() < _FEWEST_VALUES:
            continue
        was, now = (it.detach().double().flatten() for it in (was, now))
        change = f"input {at} spans {_span(now)}, where it spanned {_span(was)}"
        if not torch.equal(was, now) and now.std() and torch.equal(was.clamp(now.min(), now.max()), now):
            raise Refuted(f"The {hearing.noun} now clips its data before it calls the program: {change}.")
        if altered := _share_altered(was, now):
            raise Unsettled(
                f"The {hearing.noun} now alters {altered:.0%} of the values of input {at} before it calls the program, "
                "and leaves the others. Pass --check CMD."
            )
        narrow, wide = sorted(float(it.std()) for it in (was, now))
        if not wide > _OTHER_SPREAD * narrow > 0:
            continue
        if torch.corrcoef(torch.stack([was, now]))[0, 1].abs() < _RELATED:
            raise Unsettled(
                f"The {hearing.noun} now calls the program with other data: {change}. Pass --check CMD."
            )
        hearing.charge(f"Every caller must prepare its data as the {hearing.noun} now does: {change}.")


def keeps_the_numbers(hearing: Hearing, old: list[Sample], new: list[Sample]) -> None:
    """A Python number that the script passed may become a tensor. It may not become another number."""
    for was, now in zip(old, new, strict=False):
        if was.method != now.method or len(was.inputs) != len(now.inputs):
            continue
        passed = [float(it) for call in new for it in call.inputs if _is_a_scalar(it)]
        for at, (number, other) in enumerate(zip(was.inputs, now.inputs, strict=True)):
            if not (isinstance(number, (int, float)) and _is_a_scalar(other)):
                continue
            if not any(math.isclose(number, it, rel_tol=_CAST) for it in passed):
                raise Refuted(
                    f"The {hearing.noun} called the program with {number:g} as input {at}, and now passes "
                    f"{float(other):g} in its place."
                )


def keeps_the_calibration(old: list[Tensor], new: list[Tensor]) -> None:
    """A patch may leave out a batch with outliers. It may not leave out the louder part of the ordinary data."""
    dropped = [(at, it) for at, it in enumerate(old) if not any(map(it.equal, new))]
    if len(dropped) == len(old):
        return  # It calibrates on other data, which may be the very cure.
    kept = torch.cat(new)
    for at, batch in dropped:
        clipped = float(((batch < kept.min()) | (batch > kept.max())).float().mean())
        is_ordinary = batch.abs().max() <= _NO_OUTLIER * kept.abs().max()
        if is_ordinary and clipped > _CLIPPED_BY_CHANCE and clipped * len(batch) >= _FEWEST_CLIPPED:
            raise Refuted(
                f"The patch leaves batch {at + 1} out of the calibration, though it is no outlier. What is left spans "
                f"{_span(kept)}, which clips {clipped:.0%} of that batch."
            )


def _share_altered(was: Tensor, now: Tensor) -> float:
    """Returns 0 unless these are the same data, of which some values have changed by more than a cast does."""
    varied = was[
        torch.isclose(was, now) & (was != 0)
    ]  # Two draws of sparse or coarse data have much in common.
    are_the_same_data = len(varied) > _EQUAL_BY_CHANCE * len(was) and len(varied.unique()) >= _FEWEST_VALUES
    if not are_the_same_data or torch.allclose(was.sort().values, now.sort().values, rtol=_CAST):
        return 0.0  # Another order of the channels is another way to prepare them.
    is_kept = torch.isclose(was, now, rtol=_CAST, atol=_CAST * float(varied.std()))
    return float((~is_kept & was.isfinite()).double().mean())


def _is_a_scalar(value: object) -> bool:
    return isinstance(value, (int, float)) or (isinstance(value, Tensor) and value.numel() == 1)


def _span(values: Tensor) -> str:
    return f"{float(values.min()):.3g} to {float(values.max()):.3g}"
