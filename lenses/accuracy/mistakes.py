"""Say what a wrong kernel computed instead, by trying the usual mistakes until one gives its result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from observatory.pipeline.judging import gap_between
from observatory.pipeline.keeping import Op

_SAME_DB = 40.0
"""This is far closer than two different computations come by chance, and within reach of a float16 kernel."""
_LARGE_OFFSET = 100.0
"""A mean of so many standard deviations costs a sum of squares four of float32's seven digits."""
_TAKES_A_VARIANCE = re.compile(r"_norm|::(var|std)")
_CHANNELS_LAST = (0, 2, 3, 1)
_FEWEST_VALUES = 8
"""Two results with fewer distinct values than this may be equal by chance."""


def mistake_behind(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], got: Any) -> str:
    """Explains `got`, the runtime's result of `op` for these arguments, in a sentence if any mistake fits."""
    if op.schema is None or op.schema.is_mutable or not got.is_floating_point():
        return ""
    if words := _lost_to_an_offset(op, args, kwargs):
        return words
    if got.unique().numel() < _FEWEST_VALUES:
        return ""
    given = {**dict(zip((it.name for it in op.schema.arguments), args, strict=False)), **kwargs}
    for others in _other_arguments(op, given):
        changed = {**given, **others}
        positional = [changed.pop(it.name) for it in op.schema.arguments[: len(args)]]
        try:
            result = op.target(*positional, **changed)
        except (RuntimeError, IndexError, ValueError):
            continue
        if _is_the_same(result, got):
            return _in_words(given, others, args[0])
    wanted = op.target(*args, **kwargs)
    if torch.is_tensor(wanted) and _is_the_same(_sorted(wanted), _sorted(got), 2 * _SAME_DB):
        return (
            "It has the right values in another order, as when a tensor is read in the wrong memory layout."
        )
    return ""


def _lost_to_an_offset(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Explains the error of an operator that takes a variance, if its input has a large offset."""
    if not (_TAKES_A_VARIANCE.search(op.schema.name) and torch.is_tensor(args[0]) and args[0].numel() > 1):
        return ""
    spread, mean = (float(it) for it in torch.std_mean(args[0].double()))
    if not abs(mean) > _LARGE_OFFSET * spread:
        return ""
    if not _is_the_same(op.target(args[0] - mean, *args[1:], **kwargs), op.target(*args, **kwargs)):
        return ""
    return (
        f"Its input has a mean of {mean:.6g} and a standard deviation of only {spread:.3g}. The likely cause is "
        "that the kernel takes the variance from a sum of squares, in which so large an offset cancels the digits "
        "that matter. PyTorch gives the same result if you subtract the offset first."
    )


def _other_arguments(op: Op, given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields each other axis, and the defaults of the arguments that a kernel might have ignored: one, and then all."""
    first: Any = next(iter(given.values()), None)
    if isinstance(given.get("dim"), int) and torch.is_tensor(first) and first.dim():
        yield from ({"dim": axis} for axis in range(first.dim()) if axis != given["dim"] % first.dim())
    defaults = {}
    for argument in op.schema.arguments:
        value = given.get(argument.name)
        is_setting = isinstance(value, (int, float, str, list))
        if is_setting and argument.has_default_value() and value != argument.default_value:
            defaults[argument.name] = argument.default_value
    yield from ({name: default} for name, default in defaults.items())
    if len(defaults) > 1:
        yield defaults


def _in_words(given: Mapping[str, Any], others: Mapping[str, Any], first: Any) -> str:
    asked, taken = given.get("dim"), others.get("dim")
    if len(others) > 1 or not isinstance(asked, int) or not isinstance(taken, int):
        used, ignored = (", ".join(f"{name}={it[name]}" for name in others) for it in (others, given))
        return f"Its result is what PyTorch gives for `{used}`, so it ignores `{ignored}`."
    words = f"It works along the wrong axis: its result is what PyTorch gives for `dim={taken}`."
    if first.dim() == len(_CHANNELS_LAST) and _CHANNELS_LAST[asked] == taken:
        words += (
            f" That is the axis which `dim={asked}` names when a tensor is kept channels-last (NHWC), as backends"
            " do around a convolution. A tensor of three dimensions has no such layout."
        )
    return words


def _sorted(value: Any) -> Any:
    return value.flatten().sort().values


def _is_the_same(result: Any, got: Any, least_db: float = _SAME_DB) -> bool:
    if not (torch.is_tensor(result) and torch.is_tensor(got)) or result.shape != got.shape:
        return False
    gap = gap_between(result, got)
    return gap.sqnr >= least_db
