"""Run a `GraphCopy` one operator at a time, so that each value can be looked at or replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.keeping.ops import CALL, WEIGHT, Op, Ref
from observatory.pipeline.keeping.tensors import copies, release

if TYPE_CHECKING:
    from observatory.pipeline.keeping.graphs import GraphCopy

Substitutes = Mapping[int, Callable[..., Any]]

_PER_CHANNEL = ("quantized_decomposed::quantize_per_channel", "quantized_decomposed::dequantize_per_channel")
_VALUES_IN_A_SLICE = 2**18
"""The temporaries of this many values fit in a processor's cache, and a call's own cost is small beside them."""


class Interpreter:
    """Runs one instance of a graph. Like a loaded method, it keeps its buffers from call to call."""

    def __init__(self, graph: GraphCopy, substitutes: Substitutes) -> None:
        self.graph = graph
        self.substitutes = substitutes
        self.state = {index: graph.ops[index].target.clone() for index in graph.state}
        self.values: dict[int, Any] = {}

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        for _ in self.walk(inputs):
            pass
        return self.outputs()

    def buffers(self) -> dict[str, Tensor]:
        return {name: self.state[index] for name, index in self.graph.indexes.items() if index in self.state}

    def set_buffers(self, values: Mapping[str, Tensor]) -> None:
        indexes = self.graph.indexes
        self.state.update({indexes[name]: it.clone() for name, it in values.items() if name in indexes})

    def outputs(self) -> list[Tensor]:
        return [value.clone() for value in leaves(list(self.resolve(self.graph.outputs)))]

    def walk(self, inputs: Sequence[Any], copy_inputs: bool = True) -> Iterator[int]:
        """Yields each operator's index once `values` has its result, which the caller may replace."""
        graph, values = self.graph, self.values
        values.update(zip(graph.inputs, copies(inputs) if copy_inputs else inputs, strict=True))
        needed = {it.index for it in graph.outputs if isinstance(it, Ref)}
        needed.update(result for _, result in graph.updates)
        for index, op in enumerate(graph.ops):
            if op.kind == WEIGHT:
                values[index] = self.state.get(index, op.target)
            elif op.kind == CALL:
                values[index] = self.evaluate(index)
            if op.rounding:
                values[index] = _rounded(values[index], *op.rounding)
            yield index
            for source in op.sources:
                if graph.users[source][-1] == index and source not in needed:
                    release(values.pop(source, None))
        self.state.update({buffer: values[result] for buffer, result in graph.updates})

    def resolve(self, arguments: Any) -> Any:
        def value(item: Any) -> Any:
            if isinstance(item, Ref):
                return self.values[item.index]
            return torch.device("cpu") if isinstance(item, torch.device) else item

        return map_aggregate(arguments, value)

    def evaluate(self, index: int) -> Any:
        graph, op = self.graph, self.graph.ops[index]
        if index in self.substitutes:
            return self.substitutes[index](*self.resolve(op.args), **self.resolve(op.kwargs))
        if index in graph.constants:
            return graph.constants[index]
        args, kwargs = self.resolve(op.args), self.resolve(op.kwargs)
        if not (op.role and index in graph.fixed and self._is_as_given(op)):
            return op.target(*args, **kwargs)
        result = call_in_slices(op, *args, **kwargs)
        if type(result) is torch.Tensor:  # Quantizing the weights anew would take most of each call.
            graph.constants[index] = result
        return result

    def _is_as_given(self, op: Op) -> bool:
        ops = self.graph.ops
        return all(ops[source].kind == WEIGHT or source in self.graph.constants for source in op.sources)


def call_in_slices(op: Op, *args: Any, **kwargs: Any) -> Any:
    """Quantizes or dequantizes a weight, a few channels at a time where it has a scale for each.

    The result is the same, but PyTorch's own kernel takes temporaries of up to five times the float weight's size.
    """
    if op.schema is None or op.schema.name not in _PER_CHANNEL or len(args) < 4:
        return op.target(*args, **kwargs)
    weight, scales, zero_points, axis, *rest = args
    is_large = weight.numel() > _VALUES_IN_A_SLICE and weight.is_contiguous()
    if not is_large or axis != 0 or any(it is not None and len(it) != len(weight) for it in args[1:3]):
        return op.target(*args, **kwargs)
    rows, slices = max(1, _VALUES_IN_A_SLICE // weight[0].numel()), []
    for start in range(0, len(weight), rows):
        parts = (it if it is None else it[start : start + rows] for it in (weight, scales, zero_points))
        slices.append(op.target(*parts, axis, *rest, **kwargs))
    return torch.cat(slices)


def _rounded(value: Any, scale: float, zero_point: int, least: int, most: int) -> Any:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    return (value / scale).round_().clamp_(least - zero_point, most - zero_point).mul_(scale)
