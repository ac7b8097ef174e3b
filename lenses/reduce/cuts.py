"""A part of a model with all that it needs to run. Made in the worker, as it runs the model's operators."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch

from .model import GETITEM, Held, Model, Op, Ref, mapped


@dataclass(frozen=True)
class Given:
    """A tensor that a cut takes from outside."""

    role: str
    value: torch.Tensor
    real: bool = True
    """False where seeded random values of the same spread stand in for `value`."""

    def random_source(self) -> str:
        if _layout_of(self.value) == torch.channels_last:
            return f"({self._random_values()}).contiguous(memory_format=torch.channels_last)"
        return self._random_values()

    def _random_values(self) -> str:
        value, shape = self.value, tuple(self.value.shape)
        if value.dtype == torch.bool:
            return f"torch.rand({shape}) < {value.float().mean().item():.2f}"
        if not value.is_floating_point():
            low, high = (int(value.min()), int(value.max())) if value.numel() else (0, 0)
            return f"torch.randint({low}, {high + 1}, {shape}, dtype={value.dtype})"
        finite = value[value.isfinite()].double()
        dtype = "" if value.dtype == torch.float32 else f", dtype={value.dtype}"
        if not finite.numel():
            return f"torch.randn({shape}{dtype})"
        if finite.min() >= 0:  # A variance, or what a ReLU left, must not turn negative.
            return f"torch.empty({shape}{dtype}).uniform_({finite.min():.2g}, {finite.max():.2g})"
        return f"torch.randn({shape}{dtype}) * {finite.square().mean().sqrt():.2g}"


@dataclass(frozen=True)
class Cut:
    ops: list[Op]
    given: dict[str, Given]
    results: list[str]

    @property
    def operators(self) -> list[str]:
        return [op.label for op in self.ops if op.function != GETITEM]

    def with_random(self, *roles: str) -> Cut:
        return replace(
            self, given={name: replace(it, real=it.role not in roles) for name, it in self.given.items()}
        )

    def real_tensors(self) -> dict[str, torch.Tensor]:
        return {name: given.value for name, given in self.given.items() if given.real}


def cut_out(model: Model, units: Collection[str]) -> Cut:
    """Runs the model up to the last of `units`, so that each edge into them has its real value."""
    kept = set(units)
    kept.update(op.name for op in model.ops if op.function == GETITEM and op.args[0].name in kept)
    last_use = {name: op.name for op in model.ops for name in op.needs()}
    sources = {op.name: op for op in model.ops}
    values = dict(model.constants)
    ops: list[Op] = []
    given: dict[str, Given] = {}
    tensors: set[str] = set()

    def across_the_cut(leaf: Any) -> Any:
        if not isinstance(leaf, Ref) or leaf.name in kept:
            return leaf
        if not isinstance(value := values[leaf.name], torch.Tensor):
            return value  # A size, or the like, becomes a constant.
        role = "input" if leaf.name in sources else model.tensors[leaf.name].role
        given.setdefault(leaf.name, Given(role, value.clone(memory_format=_layout_of(value))))
        return leaf

    torch.manual_seed(0)
    with torch.no_grad():
        for op in model.ops:
            if len(ops) == len(kept):
                break
            values.update({name: _value(model.tensors[name]) for name in op.needs() if name not in values})
            if op.name in kept:
                ops.append(
                    replace(
                        op, args=mapped(op.args, across_the_cut), kwargs=mapped(op.kwargs, across_the_cut)
                    )
                )
            values[op.name] = op.run(values)
            tensors.update([op.name] * isinstance(values[op.name], torch.Tensor))
            for name in op.needs():
                if last_use[name] == op.name:
                    values.pop(name, None)
    wanted = {name for op in model.ops if op.name not in kept for name in op.needs()} | set(model.results)
    results = [op.name for op in ops if op.name in tensors and (op.name in wanted or op.name not in last_use)]
    return Cut(ops, given, results)


def _layout_of(tensor: torch.Tensor) -> torch.memory_format:
    channels_last = not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
    return torch.channels_last if channels_last else torch.contiguous_format


def _value(held: Held) -> torch.Tensor:
    tensor = held.get()
    if tensor is not None and not tensor.is_meta:
        return tensor.detach().cpu()
    # The user has let go of it, and it was too large to keep.
    return (
        torch.rand(held.shape, dtype=held.dtype)
        if held.dtype.is_floating_point
        else torch.zeros(held.shape, dtype=held.dtype)
    )
