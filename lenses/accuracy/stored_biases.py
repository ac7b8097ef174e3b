"""Find a bias that the backend stores wrongly.

A bias that is float in the graph is made int32 by the backend, with the input's scale times the weight's.
That goes wrong where it does not fit, and where two calls with different input scales share it. Either is named only
if PyTorch, given the biases that would then be read back, computes what the runtime did.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from observatory.pipeline import Outputs, Sample
from observatory.pipeline.judging import compare
from observatory.pipeline.keeping import CALL, WEIGHT, GraphCopy, Op, Ref, outputs_of
from observatory.schema.gaps import rank
from observatory.schema.ladder import Drop

_INT32 = 2.0**31
_EXPLAINS_DB = 10.0
"""The simulation must account for nine tenths of the error."""


@dataclass(eq=False)
class _BiasUse:
    """Describes one operator's use of a float bias, with the step in which the backend stores it."""

    index: int
    bias: int
    values: torch.Tensor
    step: torch.Tensor

    @property
    def integers(self) -> torch.Tensor:
        return (self.values / self.step).round()


StoredBiases = dict[_BiasUse, torch.Tensor]
"""This has, for each use, the integers that it would really add."""


def blame_a_bias(drop: Drop, graph: GraphCopy, samples: list[Sample], runtime: Outputs) -> bool:
    """Lays the drop on a bias of the quantized `graph` if that explains the runtime's outputs, and tells if so."""
    for cause, biases in _suspicions(list(_uses(graph))):
        substitutes = {
            use.index: _with_bias(graph.ops[use.index], use.step, it) for use, it in biases.items()
        }
        found = compare(runtime, outputs_of(graph, samples, substitutes))
        if (agreement := min(rank(gap.sqnr) for gap in found)) > max(rank(drop.gap.sqnr), 0) + _EXPLAINS_DB:
            drop.cause, drop.where, drop.figure = cause, graph.where(min(substitutes)), agreement
            return True
    return False


def _uses(graph: GraphCopy) -> Iterator[_BiasUse]:
    for index, op in enumerate(graph.ops):
        given = op.arguments if op.kind == CALL and op.schema else {}
        operands = [given.get(name) for name in ("input", "weight", "bias")]
        refs = [it.index for it in operands if isinstance(it, Ref)]
        if len(refs) < len(operands) or graph.ops[refs[2]].kind != WEIGHT:
            continue
        of_input, of_weight, values = (
            _scale(graph, refs[0]),
            _scale(graph, refs[1]),
            graph.ops[refs[2]].target,
        )
        if (
            of_input is not None
            and of_weight is not None
            and (of_input * of_weight).numel() in (1, len(values))
        ):
            yield _BiasUse(index, refs[2], values.double(), (of_input * of_weight).flatten())


def _scale(graph: GraphCopy, index: int) -> torch.Tensor | None:
    """Returns the scale of a dequantize node, if that is fixed."""
    op = graph.ops[index]
    if op.role != "dequantize":
        return None
    scale = op.args[1]
    if isinstance(scale, Ref) and graph.ops[scale.index].kind == WEIGHT:
        scale = graph.ops[scale.index].target
    return torch.as_tensor(scale, dtype=torch.float64) if isinstance(scale, (float, torch.Tensor)) else None


def _suspicions(uses: list[_BiasUse]) -> Iterator[tuple[str, StoredBiases]]:
    """Yields each way in which the biases may be stored wrongly, with the name of that cause."""
    if beyond := [it for it in uses if (it.integers.abs() >= _INT32).any()]:
        # Cast to int32, a float that is too large becomes the nearest integer on Arm, and the least on x86.
        yield "bias-overflow", {it: it.integers.clamp(-_INT32, _INT32 - 1) for it in beyond}
        yield "bias-overflow", {it: it.integers.where(it.integers.abs() < _INT32, -_INT32) for it in beyond}
    for in_order in (uses, uses[::-1]):
        first: dict[int, _BiasUse] = {}
        borrowed = {}
        for use in in_order:
            owner = first.setdefault(use.bias, use)
            if not torch.equal(owner.step, use.step):
                borrowed[use] = owner.integers
        if borrowed:
            yield "bias-shared", borrowed


def _with_bias(op: Op, step: torch.Tensor, integers: torch.Tensor) -> Callable[..., Any]:
    """Returns the operator as an integer kernel computes it, with a sum that wraps round at 32 bits."""
    names = [argument.name for argument in op.schema.arguments]

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        products = op.target(**{**given, "bias": None})
        by_channel = (-1, *[1] * (given["weight"].dim() - 2))
        total = (products / step.reshape(by_channel)).round() + integers.reshape(by_channel)
        return (((total + _INT32) % (2 * _INT32) - _INT32) * step.reshape(by_channel)).to(products.dtype)

    return call
