"""Follow the layers that add up many values through PyTorch's run of a graph, and give them Arm's errors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from observatory.pipeline import Outputs, Sample
from observatory.pipeline.keeping import HALVES, GraphCopy, outputs_of
from observatory.schema.arm import LOW_BIT

from . import parts


@dataclass
class SummingLayer:
    index: int
    arithmetic: str
    terms: int
    peak: float
    part: parts.TinyProgram
    """This is cut from the call in which its results were largest."""


@dataclass(frozen=True)
class LayerError:
    """A layer's results on Arm are `gain` times the right ones, plus noise of this share of their size."""

    gain: float
    noise: float

    @classmethod
    def between(cls, right: Tensor, actual: Tensor) -> LayerError:
        is_finite = right.isfinite()
        right, actual = right[is_finite].double(), actual[is_finite].double()
        if not right.any():
            return cls(1.0, 0.0)
        gain = (right * actual).sum() / right.square().sum()
        return cls(float(gain), float((actual - gain * right).norm() / right.norm()))

    def applied(self, right: Tensor, channels: int, seed: int) -> Tensor:
        """A small channel has small errors. That matters, since a norm may later scale it up."""
        noise = torch.randn(right.shape, generator=torch.Generator().manual_seed(seed))
        others = [dim for dim in range(right.dim()) if dim != channels % right.dim()]
        power = right.float().nan_to_num(0, 0, 0).square()
        size = (power.mean(others, keepdim=True) if others else power).sqrt()
        return (right.float() * self.gain + noise * size * self.noise).to(right.dtype)


class ReferenceRun:
    """Holds PyTorch's outputs for the calls, and what its run shows of the layers."""

    def __init__(self, graph: GraphCopy, calls: Sequence[Sample]) -> None:
        self._graph, self._calls = graph, calls
        self.products = 0
        """This counts the multiply-adds of all the calls, which says how long an emulator will take."""
        self._layers: dict[int, SummingLayer] = {}
        self._quantized_shapes: dict[tuple[int, ...], int] = {}
        self.outputs = self._run(self._note)

    @property
    def layers(self) -> list[SummingLayer]:
        """Returns the layers with the longest sums first."""
        return sorted(self._layers.values(), key=lambda layer: -layer.terms)

    def outputs_with(self, errors: Mapping[int, LayerError]) -> Outputs:
        def with_its_error(index: int, _: Sequence[Any], result: Tensor) -> Tensor:
            channels = 1 if parts.name_of(self._graph.ops[index]) == "convolution" else -1
            return errors[index].applied(result, channels, seed=index) if index in errors else result

        return self._run(with_its_error)

    def _run(self, then: Callable[[int, Sequence[Any], Tensor], Tensor]) -> Outputs:
        def call(index: int, /, *args: Any, **kwargs: Any) -> Tensor:
            return then(index, args, summed_in_float32(self._graph.ops[index].target, *args, **kwargs))

        graph = self._graph
        watched = (at for at, op in enumerate(graph.ops) if parts.adds_up(op) and at not in graph.fixed)
        return outputs_of(graph, self._calls, {index: functools.partial(call, index) for index in watched})

    def _note(self, index: int, args: Sequence[Any], result: Tensor) -> Tensor:
        if not result.numel() or not result.is_floating_point():
            return result
        op = self._graph.ops[index]
        terms, peak = parts.terms_of(op, args, result), float(result.abs().max())
        self.products += terms * result.numel()
        arithmetic = self._arithmetic_of(index, args, result)
        if arithmetic and (index not in self._layers or peak > self._layers[index].peak):
            part = parts.part_of(self._graph, op, args, result)
            self._layers[index] = SummingLayer(index, arithmetic, terms, peak, part)
        return result

    def _arithmetic_of(self, index: int, args: Sequence[Any], result: Tensor) -> str:
        """Names a layer's kind of arithmetic, or returns an empty string if the layer need not be run."""
        op = self._graph.ops[index]
        if not parts.has_quantized_weight(self._graph, op):
            return HALVES.get(result.dtype, "")
        if parts.name_of(op) != "linear" or not op.backend:
            return ""
        # Integer sums are exact whatever their values, so one layer stands for all of its shape.
        return LOW_BIT if self._quantized_shapes.setdefault(tuple(args[1].shape), index) == index else ""


def summed_in_float32(target: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """PyTorch's own float16 kernels sum in float32 too, but take much longer on most CPUs."""
    dtype = getattr(args[0], "dtype", None)
    if dtype not in HALVES or kwargs.get("dtype"):
        return target(*args, **kwargs)
    widened = (it.float() if getattr(it, "dtype", None) == dtype else it for it in args)
    return target(*widened, **kwargs).to(dtype)
