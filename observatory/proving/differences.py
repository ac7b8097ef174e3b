"""Tell a real difference between two models' outputs from one of rounding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from observatory.pipeline.judging.criterion import unexplained
from observatory.proving.rulings import number
from observatory.schema.gaps import FLOAT16, FLOAT32
from observatory.schema.plain import dtype_name

REORDERED = 3e-5
"""An output may move by this share of its largest value. Summing in another order moves it by about 1e-6, and GELU's
tanh form by 1e-4."""
ANOTHER_KERNEL = 1e-3
"""A program's kernels approximate otherwise, so its output may move by this share. It is the 60 dB that float32 is held
to elsewhere."""

_OF_A_USUAL_OUTPUT = 0.1
"""A tiny output is held only to the tolerance of one that is this share of the user's own."""
_MOSTLY_RIGHT, _NOTHING = 0.02, 1e-6
"""Rounding explains an error of this share, or any error in a result that cancels to less than this."""
_OWN_ROUNDINGS = 30
"""A rewrite may round this many times worse than the original does."""


@dataclass
class Difference:
    words: str
    """Completes "its output ..."."""
    before: str = ""
    after: str = ""
    is_of_form: bool = False
    """It says whether the outputs cannot even be set side by side."""


def is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def difference_between(
    old: Sequence[Tensor],
    new: Sequence[Tensor],
    tolerance: float,
    usual: Sequence[Tensor] = (),
    exact: Sequence[Tensor] = (),
    precision: str = FLOAT32,
) -> Difference | None:
    """Returns the first output of one call that differs.

    `usual` has the outputs for the user's own input. `exact` has the old model's in float64, which show how much of a
    difference its own rounding explains.
    """
    if len(old) != len(new):
        return Difference(f"has {len(new)} tensors and not {len(old)}", is_of_form=True)
    for at, (want, got) in enumerate(zip(old, new, strict=True)):
        if want.shape != got.shape and {want.shape, got.shape} != {(), (1,)}:
            return Difference(f"has the shape {list(got.shape)} and not {list(want.shape)}", is_of_form=True)
        if want.is_floating_point() and not got.is_floating_point():
            return Difference(f"is {dtype_name(got.dtype)} and not {dtype_name(want.dtype)}", is_of_form=True)
        got = got.reshape(want.shape)
        is_half = {want.dtype, got.dtype} & {torch.float16, torch.bfloat16}
        if precision != FLOAT32 or is_half:
            if gap := unexplained(want, got, FLOAT16 if precision == FLOAT32 else precision):
                return Difference(f"differs ({gap})")
            continue
        scale = _peak(usual[at]) * _OF_A_USUAL_OUTPUT if at < len(usual) else 0.0
        own = exact[at] if at < len(exact) and exact[at].shape == want.shape else None
        is_finite = own is not None and own.is_floating_point() and own.isfinite().all()
        if is_finite and not _of_values(at, own, got, tolerance * max(_peak(own), scale), None):
            continue  # The new model may keep digits that the original loses.
        if found := _of_values(at, want, got, tolerance * max(_peak(want), scale), own):
            return found
    return None


def _of_values(at: int, want: Tensor, got: Tensor, allowed: float, exact: Tensor | None) -> Difference | None:
    if not (want.is_floating_point() or want.is_complex()):
        error = (want != got).double()
        if exact is not None and not torch.equal(exact, want):
            return None  # The original's own rounding tips this decision.
        allowed = 0.0
    else:
        wide = torch.complex128 if want.is_complex() else torch.float64
        if exact is not None and _is_the_same_result(want, exact):
            allowed = max(allowed, _OWN_ROUNDINGS * _peak(want.to(wide) - exact.to(wide)))
        error = (want.to(wide) - got.to(wide)).abs().nan_to_num(torch.inf, torch.inf)
        error = error.where(want.isfinite(), 0)  # Where the original is not finite, nothing is asked.
    if not error.numel() or float(error.max()) <= allowed:
        return None
    return _at_the_worst(at, want, got, error, allowed)


def _is_the_same_result(want: Tensor, exact: Tensor) -> bool:
    """In float64 a model draws other random numbers, and then its result says nothing of rounding."""
    return _peak(want - exact) <= _MOSTLY_RIGHT * _peak(exact) or _peak(exact) < _NOTHING


def hidden_nan(old: Sequence[Tensor], new: Sequence[Tensor], tolerance: float) -> Difference | None:
    """Given a NaN, a model may spread it further than it did. It may not give an ordinary, wrong number."""
    for at, (want, got) in enumerate(zip(old, new, strict=False)):
        if want.shape == got.shape and want.is_floating_point() and want.numel():
            error = (
                (want.double() - got.double()).abs().nan_to_num(torch.inf, torch.inf).where(got.isfinite(), 0)
            )
            if float(error.max()) > (allowed := tolerance * _peak(want)):
                return _at_the_worst(at, want, got, error, allowed)
    return None


def _at_the_worst(at: int, want: Tensor, got: Tensor, error: Tensor, allowed: float) -> Difference:
    worst = int(error.flatten().argmax())
    place = [int(it) for it in torch.unravel_index(torch.tensor(worst), want.shape)]
    before, after = (f"{number(it.flatten()[worst].item())} at {place} of output {at}" for it in (want, got))
    return Difference(
        f"differs in {int((error > allowed).sum()):,} of {want.numel():,} values", before, after
    )


def _peak(values: Tensor) -> float:
    if not values.numel() or values.dtype == torch.bool:
        return 0.0
    return float(values.abs().double().nan_to_num(0, 0, 0).max())
