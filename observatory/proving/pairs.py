"""Match each model of the patched run with its unpatched self, though a patch may wrap it or flatten its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from observatory.proving.observations import Model
from observatory.schema.gaps import FLOAT16, FLOAT32, coarsest


@dataclass
class Pair:
    index: int
    """It is its place among the models of either run."""
    old: Model
    new: Model
    sources: dict[int, int] | None
    """It maps each input of the old model to the input of the new that stands for it. It is None if the inputs have
    changed."""

    @classmethod
    def of(cls, index: int, old: Model, new: Model) -> Pair:
        return cls(index, old, new, _sources(old, new))

    @property
    def precision(self) -> str:
        """Tells how closely the two can agree. Weights that a patch has put into 8 bits leave about as much as
        float16."""
        is_rounded = self.new.integer_weights > self.old.integer_weights
        return coarsest((self.old.precision, self.new.precision, FLOAT16 if is_rounded else FLOAT32))

    @property
    def keeps_the_order(self) -> bool:
        return all(old == new for old, new in (self.sources or {}).items())

    def for_the_old(self, inputs: Sequence[Any]) -> list[Any]:
        """Returns the new model's inputs as the old one takes them. An input that the new one lacks stays as it was."""
        sources = self.sources or {}
        return [
            _as(own, inputs[sources[at]]) if at in sources else own for at, own in enumerate(self.old.example)
        ]

    def for_the_new(self, inputs: Sequence[Any]) -> list[Any]:
        targets = {new: old for old, new in (self.sources or {}).items()}
        return [
            _as(own, inputs[targets[at]]) if at in targets else own for at, own in enumerate(self.new.example)
        ]


def _sources(old: Model, new: Model) -> dict[int, int] | None:
    olds, news = (
        [at for at, it in enumerate(model.example) if isinstance(it, Tensor) or type(it) in (int, float)]
        for model in (old, new)
    )
    if old.name == new.name and len(olds) == len(news):
        return dict(zip(olds, news, strict=True))
    # A wrapper may take them in another order. Both runs were seeded alike, so equal values are the same input.
    sources: dict[int, int] = {}
    for alike in (_are_equal, _have_one_shape, _are_of_one_type, _are_scalars):
        for at in (it for it in olds if it not in sources):
            free = (
                it for it in news if it not in sources.values() and alike(old.example[at], new.example[it])
            )
            if (found := next(free, None)) is not None:
                sources[at] = found
    left = [old.example[at] for at in olds if at not in sources]
    left += [new.example[at] for at in news if at not in sources.values()]
    return None if any(isinstance(it, Tensor) for it in left) else sources


def _are_equal(one: Any, other: Any) -> bool:
    return _have_one_shape(one, other) and torch.equal(one, other)


def _have_one_shape(one: Any, other: Any) -> bool:
    are_tensors = isinstance(one, Tensor) and isinstance(other, Tensor)
    return are_tensors and (one.shape, one.dtype) == (other.shape, other.dtype)


def _are_of_one_type(one: Any, other: Any) -> bool:
    return isinstance(one, Tensor) == isinstance(other, Tensor)


def _are_scalars(one: Any, other: Any) -> bool:
    return all(not isinstance(it, Tensor) or it.numel() == 1 for it in (one, other))


def _as(usual: Any, value: Any) -> Any:
    """Returns a value in the form of `usual`, as far as that loses nothing of its meaning."""
    if not isinstance(usual, Tensor):
        return value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
    if not isinstance(value, Tensor):
        return torch.full_like(usual, value) if type(value) in (int, float) else usual
    converted = value.to(usual.dtype)
    both_float = usual.is_floating_point() and value.is_floating_point()
    is_exact = usual.is_floating_point() == value.is_floating_point() or usual.dtype == torch.bool
    return converted if both_float or (is_exact and torch.equal(converted.to(value.dtype), value)) else value
