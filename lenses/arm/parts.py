"""Cut a layer down to about a thousand of its results. Each keeps its whole sum, since that is what a CPU can lose."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from observatory.pipeline.keeping import CALL, WEIGHT, GraphCopy, Op, Ref

_SIDE = 32
_RESULTS = _SIDE * _SIDE
"""So many results are enough to measure an error within about half a decibel."""
_CHANNELS = 16
"""A convolution keeps this many channels, and takes the rest of its results from different positions."""
_MOST_REDUCED = 2**20
"""A reduction keeps at most this many input values, which emulation gets through in a moment."""

_PRODUCTS = {"linear": (0, 1), "mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2)}
"""These are the places of their two matrices among the arguments."""
_REDUCTIONS = ("mean", "sum", "avg_pool2d", "_adaptive_avg_pool2d", "_softmax", "_log_softmax")


@dataclass
class TinyProgram:
    """Holds a cut-down layer, which is run as `compute(*inputs, *weights)`."""

    compute: Callable[..., Tensor]
    inputs: list[Tensor]
    weights: list[Tensor] = field(default_factory=list)


class SideBySide(torch.nn.Module):
    """Runs many parts side by side, so that one lowering and one start of the emulator serve them all."""

    def __init__(self, parts: Sequence[TinyProgram]) -> None:
        super().__init__()
        self._parts = parts
        for number, part in enumerate(parts):
            for at, weight in enumerate(part.weights):
                self.register_parameter(f"weight_{number}_{at}", torch.nn.Parameter(weight, False))

    def forward(self, *given: Tensor) -> list[Tensor]:
        inputs, weights = iter(given), iter(self._parameters.values())
        return [
            part.compute(*(next(inputs) for _ in part.inputs), *(next(weights) for _ in part.weights))
            for part in self._parts
        ]


def name_of(op: Op) -> str:
    return str(op.schema.name).removeprefix("aten::") if op.schema else ""


def adds_up(op: Op) -> bool:
    return name_of(op) in ("convolution", *_PRODUCTS, *_REDUCTIONS)


def has_quantized_weight(graph: GraphCopy, op: Op) -> bool:
    return any(graph.ops[it].role == "dequantize" and it in graph.fixed for it in op.sources)


def terms_of(op: Op, args: Sequence[Any], result: Tensor) -> int:
    """Returns how many values go into each result."""
    name = name_of(op)
    if name == "convolution":
        weight, transposed, groups = args[1], args[6], args[8]
        channels = weight.shape[0] // groups if transposed else weight.shape[1]
        return int(channels * math.prod(weight.shape[2:]))
    if name in _PRODUCTS:
        return int(args[_PRODUCTS[name][0]].shape[-1])
    if name.endswith("softmax"):
        return int(args[0].shape[args[1]]) if args[0].dim() else 1
    return int(args[0].numel() // result.numel())


def part_of(graph: GraphCopy, op: Op, args: Sequence[Any], result: Tensor) -> TinyProgram:
    """Cuts a layer down. `args` and `result` are the layer's own in one call."""
    name = name_of(op)
    if name in _PRODUCTS and has_quantized_weight(graph, op):
        return _of_a_quantized_product(graph, op, args)
    is_fixed = [isinstance(it, Ref) and it.index in graph.fixed for it in op.args]
    if name == "convolution":
        return _with_arguments(op, _convolution(args, result), is_fixed)
    if name not in _PRODUCTS:
        return _with_arguments(op, [_reduced(op, args), *args[1:]], is_fixed)
    return _with_arguments(op, _product(name, args, result), is_fixed)


def _aten(op: Op) -> Callable[..., Tensor]:
    """Returns the operator that an edge operator wraps, which can be exported again."""
    target: Callable[..., Tensor] = (
        op.target._op if hasattr(op.target, "_equivalent_out_variant_op") else op.target
    )
    return target


def _with_arguments(op: Op, args: list[Any], is_fixed: list[bool]) -> TinyProgram:
    """A weight stays a weight, since XNNPACK has other kernels for one that is an input."""
    tensors = [at for at, value in enumerate(args) if isinstance(value, Tensor)]
    weights = [at for at in tensors if is_fixed[at]]
    inputs = [at for at in tensors if not is_fixed[at]]
    copies = {at: args[at].clone(memory_format=torch.contiguous_format) for at in tensors}
    others = [None if at in copies else value for at, value in enumerate(args)]

    def compute(*values: Tensor) -> Tensor:
        given = dict(zip([*inputs, *weights], values, strict=True))
        return _aten(op)(*(given.get(at, value) for at, value in enumerate(others)), **op.kwargs)

    return TinyProgram(compute, [copies[at] for at in inputs], [copies[at] for at in weights])


def _representative_indices(result: Tensor, dim: int, count: int) -> Tensor:
    """Picks slices of every magnitude, and always the one with the largest value, which overflows first."""
    peaks = result.abs().movedim(dim, 0).reshape(result.shape[dim], -1).amax(1)
    order = peaks.float().argsort(descending=True)
    return order[torch.linspace(0, len(order) - 1, min(count, len(order))).round().long()]


def _convolution(args: Sequence[Any], result: Tensor) -> list[Any]:
    given, weight, bias, strides, paddings, dilations, transposed, output_padding, groups = args
    dims = given.dim() - 2
    side = round((_RESULTS // _CHANNELS) ** (1 / dims))
    sample, _, *peak = map(int, torch.unravel_index(result.abs().argmax(), result.shape))
    given = given[sample : sample + 1]
    if groups == 1:
        channels = _representative_indices(result, 1, _CHANNELS)
        weight, bias = (
            weight.index_select(int(transposed), channels),
            None if bias is None else bias[channels],
        )
    for dim in range(dims):
        # One number may stand for all dimensions.
        stride, padding, dilation = (it[dim % len(it)] for it in (strides, paddings, dilations))
        if transposed:
            length = min(side, given.shape[dim + 2])
            start = min(max(peak[dim] // stride - length // 2, 0), given.shape[dim + 2] - length)
        else:
            count = min(side, result.shape[dim + 2])
            start = min(max(peak[dim] - count // 2, 0), result.shape[dim + 2] - count) * stride
            length = (count - 1) * stride + (weight.shape[dim + 2] - 1) * dilation + 1
            given = torch.nn.functional.pad(given, [0, 0] * (dims - dim - 1) + [padding, padding])
        given = given.narrow(dim + 2, start, length)
    return [given, weight, bias, strides, [0] * dims, dilations, transposed, output_padding, groups]


def _product(name: str, args: Sequence[Any], result: Tensor) -> list[Any]:
    left, right = (args[at] for at in _PRODUCTS[name])
    if name == "bmm":
        batch = int(_representative_indices(result, 0, 1))
        left, right, result = left[batch], right[batch], result[batch]
    left, result = left.reshape(-1, left.shape[-1]), result.reshape(-1, result.shape[-1])
    rows = _representative_indices(result, 0, _SIDE)
    columns = _representative_indices(result, 1, _RESULTS // len(rows))
    if name == "linear":
        return [left[rows], right[columns], *(None if it is None else it[columns] for it in args[2:])]
    left, right = left[rows], right[:, columns]
    if name == "addmm":
        added = args[0].expand(result.shape)
        return [added[0, columns] if args[0].dim() < 2 else added[rows][:, columns], left, right]
    return [left[None], right[None]] if name == "bmm" else [left, right]


def _reduced(op: Op, args: Sequence[Any]) -> Tensor:
    """Returns a reduction's input with fewer slices along the dimensions that are not summed."""
    given: Tensor = args[0]
    dims = [-2, -1] if "pool" in name_of(op) else op.arguments.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(given.dim())
    summed = {dim % max(given.dim(), 1) for dim in dims}
    for dim in (dim for dim in range(given.dim()) if dim not in summed):
        count = max(1, given.shape[dim] * _MOST_REDUCED // given.numel())
        given = given.index_select(dim, _representative_indices(given, dim, count))
    return given


def _of_a_quantized_product(graph: GraphCopy, op: Op, args: Sequence[Any]) -> TinyProgram:
    """Keeps the operators that quantize the input and hold the weights, by which XNNPACK knows its kernel."""
    given, columns = args[0], args[1].shape[0]
    given = given[(slice(1),) * (given.dim() - 2) + (slice(_SIDE),)] if given.dim() > 1 else given
    weights: dict[int, Tensor] = {}
    steps: set[int] = set()

    def gather(index: int) -> None:
        source = graph.ops[index]
        if source.kind == WEIGHT and index in graph.fixed:
            is_by_column = source.target.shape[:1] == (columns,)
            weights[index] = (source.target[:_SIDE] if is_by_column else source.target).clone()
        elif source.kind == CALL and (index in graph.fixed or _quantizes(graph, source)):
            steps.add(index)
            for earlier in source.sources:
                gather(earlier)

    for index in op.sources:
        gather(index)
    calls = [*((index, graph.ops[index]) for index in sorted(steps)), (-1, op)]

    def compute(activation: Tensor, *held: Tensor) -> Tensor:
        values = dict(zip(weights, held, strict=True))

        def value_of(argument: Any) -> Any:
            return values.get(argument.index, activation) if isinstance(argument, Ref) else argument

        for index, call in calls:
            positional, keywords = map_aggregate((call.args, call.kwargs), value_of)
            values[index] = _aten(call)(*positional, **keywords)
        return values[-1]

    return TinyProgram(compute, [given.clone(memory_format=torch.contiguous_format)], list(weights.values()))


def _quantizes(graph: GraphCopy, op: Op) -> bool:
    """Says whether it is a step in quantizing an activation: the rounding itself, or the choice of its scale."""
    if op.role or "choose_qparams" in name_of(op):
        return True
    return not op.schema and len(op.sources) == 1 and "choose_qparams" in name_of(graph.ops[op.sources[0]])
