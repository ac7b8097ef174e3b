"""Measure what rounding alone does to this model. Cancellation, a steep function or a branch can magnify it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from observatory.lens import Where
from observatory.pipeline import Sample
from observatory.pipeline.judging import gap_between
from observatory.pipeline.keeping import CALL, GraphCopy
from observatory.pipeline.running import Substitutes
from observatory.schema.gaps import FLOAT16, FLOAT16_MAX, FLOAT32, rank

from .across_graphs import interpreter_before
from .across_runtime import followed_by

_RANDOM_ROUNDINGS = 5
"""A comparison that hangs on rounding goes the other way in about half of them."""
_MOSTLY_NOISE_DB = 20.0
"""A float32 result with less than this has only one of its seven digits left."""


def roundings(graph: GraphCopy, precision: str) -> Iterator[Substitutes]:
    """Yields ways to run the graph that are as right as PyTorch's own, for a program of that precision."""
    calls = [index for index, op in enumerate(graph.ops) if op.kind == CALL and not op.is_view]
    if precision != FLOAT32:
        narrow = torch.float16 if precision == FLOAT16 else torch.bfloat16

        def rounded(_: int, value: Any) -> Any:
            return value.copy_(value.to(narrow).to(value.dtype).where(value.abs() < FLOAT16_MAX, value))

        yield followed_by(graph, calls, rounded)
        return
    calls = [index for index in calls if index not in graph.written]
    yield {index: _in_double(graph.ops[index].target) for index in calls}
    pure = [index for index in calls if graph.ops[index].schema and not graph.ops[index].schema.is_mutable]
    for seed in range(_RANDOM_ROUNDINGS):
        yield {index: _rounded_otherwise(graph.ops[index].target, seed + index * 100) for index in pure}


def _in_double(target: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        def widened(value: Any) -> Any:
            return value.double() if getattr(value, "dtype", None) == torch.float32 else value

        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), widened)
        return None if "assert" in getattr(target, "__name__", "") else target(*args, **kwargs)

    return call


def _rounded_otherwise(target: Callable[..., Any], seed: int) -> Callable[..., Any]:
    """Gives each result an error of about the size that it has in float32. An exact result stays exact."""

    def call(*args: Any, **kwargs: Any) -> Any:
        value = target(*args, **kwargs)
        if getattr(value, "dtype", None) != torch.float32:
            return value
        error = (_in_double(target)(*args, **kwargs) - value).nan_to_num(0, 0, 0)
        chance = torch.randn(value.shape, generator=torch.Generator().manual_seed(seed))
        return (value + error * (1 + 2 * chance)).float()

    return call


def first_to_amplify(graph: GraphCopy, rounding: Substitutes, samples: Sequence[Sample], at: int) -> Where:
    """Finds the first operator whose result is mostly rounding error, or is a decision that rounding turns."""
    own, other = (interpreter_before(graph, samples, at, how) for how in (None, rounding))
    for index, _ in zip(own.walk(samples[at].inputs), other.walk(samples[at].inputs), strict=True):
        one, another = own.values[index], other.values[index]
        if graph.ops[index].kind == CALL and torch.is_tensor(one) and torch.is_tensor(another):
            gap = gap_between(one, another)
            if gap.unequal or rank(gap.sqnr) < _MOSTLY_NOISE_DB:
                return graph.where(index)
    return Where()
