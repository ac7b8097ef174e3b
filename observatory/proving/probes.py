"""Make inputs on which two models are compared: the user's own, and seeded variations of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from observatory.pipeline.samples import Sample
from observatory.proving.sizes import Sizes

_SCALES = (10, 0.1, 100, 1e-3, 1e-6)
_LARGE_INTEGERS = (2**24 + 1, 1_000_000_007, 2**53 + 1)
"""Above the first a float32 loses integers, and above the last a float64 does."""
_MIDDLING_INTEGERS = (1_000, 100_000)
"""These pass the ranges of 8 and of 16 bits."""
_MOST_VALUES = 2**22
"""A larger input would take minutes, so a range is probed only up to this many values."""
_MOST_LANDMARKS = 6
"""Each number that a changed line compares with costs further probes, and a long patch may have dozens."""
_LARGEST_BATCH = 8
"""A longer first dimension is more likely a sequence, which a model is free to fix."""


class Reach(enum.IntEnum):
    """It says how far an input is from what the user runs. The further, the fewer forms of the model are held to it."""

    OWN = 0
    SIZED = 1
    """The input has the user's values, in another size that they declared."""
    NEAR = 2
    FAR = 3
    """Runtimes may differ from PyTorch here through no fault of a patch, so only graphs and models are asked."""
    UNDECLARED = 4
    """The input has a size that was not declared, which only the models in PyTorch can take."""
    BAKED_IN = 5
    """It has another Python number among its arguments, where the graph has the example's as a constant."""


@dataclass
class Probe:
    description: str
    calls: list[Sample]
    """The calls are a series, of which the first meets a new instance of the model."""
    reach: Reach
    may_be_refused: bool = False
    """It says whether a patch may rule it out with `torch._check`, as it may a negative size."""
    may_spread_nan: bool = False
    """It says whether it has a NaN that the model does nothing about, and that may therefore spoil more outputs than it
    did."""
    is_optional: bool = False
    """It says whether a difference here is a price, and not a refutation."""


class Variations:
    """Makes probes from one call. The same call always gives the same probes."""

    def __init__(self, call: Sample, thresholds: Sequence[float], table_sizes: Sequence[int]) -> None:
        self._call, self._thresholds, self._table_sizes = call, thresholds, table_sizes
        self._random = torch.Generator().manual_seed(0)
        tensors = [at for at, it in enumerate(call.inputs) if isinstance(it, Tensor) and it.numel()]
        self._masks = masks_among(call.inputs)
        self._floats = [at for at in tensors if at not in self._masks and call.inputs[at].is_floating_point()]
        self._integers = [
            at
            for at in tensors
            if at not in (*self._masks, *self._floats) and not call.inputs[at].is_complex()
        ]

    def values(self) -> Iterator[Probe]:
        if self._floats:
            yield from self._of_floats()
        for at in self._integers:
            yield from self._of_integers(at)
        for at in self._masks:
            yield from self._of_a_mask(at)

    def other_numbers(self) -> Iterator[Probe]:
        for at, number in enumerate(self._call.inputs):
            if type(number) in (int, float):
                inputs = [2 * number + 1 if index == at else it for index, it in enumerate(self._call.inputs)]
                call = Sample(inputs, fresh=True, method=self._call.method)
                yield Probe(f"the number {inputs[at]:g} as input {at}", [call], Reach.BAKED_IN, True)

    def at_random(self) -> Probe:
        """Makes one more probe, for a branch that the others have not taken."""
        changed = {}
        for at in self._floats:
            scale, shift = (10 ** (self._uniform() * 6 - 4) for _ in range(2))
            noise, offset = self._noise(at) * scale, shift * (self._uniform() * 2 - 1)
            changed[at] = noise + offset if self._uniform() > 0.5 else noise
        for at in self._integers:
            changed[at] = self._between(
                at, 0, int((int(self._call.inputs[at].max()) + 2) * 2 * self._uniform())
            )
        for at in self._masks:
            changed[at] = self._draw(at) < self._uniform()
        return self._probe("values of a random scale and offset", changed, Reach.FAR, may_be_refused=True)

    def resized(self, sizes: Sizes, reach: Reach = Reach.SIZED) -> Probe | None:
        """Repeats or cuts the call's values to other sizes. It returns None where that would be too large to run."""
        changed: dict[int, Tensor] = {}
        for (at, dimension), size in sizes.items():
            value = changed.get(at, self._call.inputs[at])
            if not value.numel() or value.numel() // value.shape[dimension] * size > _MOST_VALUES:
                return None
            changed[at] = value.index_select(dimension, torch.arange(size) % value.shape[dimension])
        for at in (it for it in changed if it in self._floats):  # Or a repeated row would equal the first.
            base = self._call.inputs[at]
            changed[at] = base.flatten()[
                torch.randint(base.numel(), changed[at].shape, generator=self._random)
            ]
        shapes = " and ".join(f"input {at} of shape {list(it.shape)}" for at, it in changed.items())
        return self._probe(shapes, changed, reach)

    def undeclared_sizes(self, dynamic: set[tuple[int, int]]) -> Iterator[Probe]:
        """A model is trained on batches, and may be used on other sizes, whatever its program takes."""
        tensors = {at: it for at, it in enumerate(self._call.inputs) if isinstance(it, Tensor) and it.dim()}
        first = next(iter(tensors), None)
        for dimension, size in enumerate(tensors[first].shape if first is not None else ()):
            alike = [at for at, it in tensors.items() if it.dim() > dimension and it.shape[dimension] == size]
            is_a_batch = dimension == 0 and size <= _LARGEST_BATCH and tensors[alike[0]].dim() > 1
            other = {(at, dimension): size + 2 if is_a_batch else size + 1 for at in alike}
            if (first, dimension) in dynamic or not (probe := self.resized(other, Reach.UNDECLARED)):
                continue
            for at in (it for it in alike if is_a_batch and it in self._floats):
                rows = probe.calls[0].inputs[at]  # Unlike rows show a model that now mixes them.
                rows[0] *= 10
                rows[-1] *= 0.1
            yield replace(probe, is_optional=not is_a_batch)

    def past_a_table(self, rows: int) -> Iterator[Probe]:
        """Yields inputs that may need one row more than a table has, by their length or as an index."""
        tensors = {at: it for at, it in enumerate(self._call.inputs) if isinstance(it, Tensor)}
        lengths = {
            (at, dimension): size for at, it in tensors.items() for dimension, size in enumerate(it.shape)
        }
        for length in dict.fromkeys(size for size in lengths.values() if 1 < size <= rows):
            longer = {place: rows + 1 for place, size in lengths.items() if size == length}
            if probe := self.resized(longer, Reach.UNDECLARED):
                yield probe
        for at in (it for it in self._integers if rows <= torch.iinfo(tensors[it].dtype).max):
            yield self._probe(f"the value {rows} in input {at}", {at: self._among(at, rows)}, Reach.FAR)

    def _of_floats(self) -> Iterator[Probe]:
        def each(description: str, change: Any, reach: Reach) -> Probe:
            return self._probe(description, {at: change(self._noise(at)) for at in self._floats}, reach)

        yield each("other random values", lambda it: it, Reach.NEAR)
        yield each("negative values", lambda it: -it.abs(), Reach.NEAR)
        yield each("positive values", lambda it: it.abs(), Reach.NEAR)
        for scale in _SCALES:
            reach = Reach.NEAR if 0.1 <= scale <= 10 else Reach.FAR
            yield each(f"values {scale:g} times as large", lambda it, scale=scale: it * scale, reach)
        yield each("large negative values", lambda it: -10 * it.abs() - 10, Reach.FAR)
        yield each("values far from zero", lambda it: it + 100 * it.abs().max(), Reach.FAR)
        yield each("zeros", torch.zeros_like, Reach.FAR)
        yield each("equal values", torch.ones_like, Reach.FAR)
        yield each("values with many ties", lambda it: (2 * it / it.abs().mean()).round() / 2, Reach.FAR)
        yield each(
            "one loud value among quiet ones", lambda it: _with_one(it / 10, 50 * it.abs().max()), Reach.FAR
        )
        yield replace(each("one NaN", lambda it: _with_one(it, math.nan), Reach.FAR), may_spread_nan=True)
        for odd in (math.nan, math.inf, -math.inf) if math.inf in self._thresholds else ():
            yield each(f"one value of {odd}", lambda it, odd=odd: _with_one(it, odd), Reach.FAR)
        for limit in [it for it in self._thresholds if 0 < abs(it) < 1e9][:_MOST_LANDMARKS]:
            around = (f"values up to {2 * limit:g}", lambda it, limit=limit: it / it.abs().max() * 2 * limit)
            yield each(*around, Reach.FAR)
            yield each(
                f"values of just {limit:g}", lambda it, limit=limit: torch.full_like(it, limit), Reach.FAR
            )
        for at in self._floats if len(self._floats) > 1 else ():
            yield self._probe(f"input {at} alone 10 times as large", {at: self._noise(at) * 10}, Reach.NEAR)
            yield self._probe(f"input {at} alone zero", {at: self._noise(at) * 0}, Reach.FAR)

    def _of_integers(self, at: int) -> Iterator[Probe]:
        base, limits = self._call.inputs[at], torch.iinfo(self._call.inputs[at].dtype)
        least, most = int(base.min()), int(base.max())

        def one(description: str, values: Tensor, reach: Reach, may_be_refused: bool = True) -> Probe:
            return self._probe(f"{description} in input {at}", {at: values}, reach, may_be_refused)

        yield one("other integers of the same range", self._between(at, least, most), Reach.NEAR, False)
        lengths = [
            size for it in self._call.inputs if isinstance(it, Tensor) for size in it.shape if size > most + 1
        ]
        if lengths:  # It may be a size or an index, of which a patch must keep the whole range.
            yield one(f"the value {min(lengths) - 1}", self._among(at, min(lengths) - 1), Reach.NEAR, False)
        edges = [int(it) + step for it in self._thresholds[:3] if abs(it) < 1e9 for step in (0, 1)]
        landmarks = (0, 1, most + 1, *edges, *(size - 1 for size in self._table_sizes[:_MOST_LANDMARKS]))
        for value in (it for it in dict.fromkeys(landmarks) if limits.min <= it <= limits.max):
            yield one(f"the value {value}", self._among(at, value), Reach.NEAR)
        yield one("equal integers", torch.full_like(base, most), Reach.FAR)
        yield one("larger integers", self._between(at, 0, min(4 * most + 16, limits.max - 1)), Reach.NEAR)
        if limits.min < 0:
            yield one("negative integers", -1 - self._between(at, 0, max(most, 8)), Reach.NEAR)
        for large in (it for it in _LARGE_INTEGERS if it + 64 < limits.max):
            reach = Reach.NEAR if large < 2**31 else Reach.FAR
            yield one(f"integers from {large:,} on", self._between(at, large, large + 63), reach)
            yield one(f"integers from {-large:,} down", self._between(at, -large - 63, -large), reach)
        for size in (it for it in _MIDDLING_INTEGERS if it < limits.max):
            yield one(
                f"integers up to ±{size:,}", self._between(at, max(-size, limits.min), size), Reach.NEAR
            )
        if limits.max < _LARGE_INTEGERS[0]:
            yield one("integers of the whole range", self._between(at, limits.min, limits.max), Reach.NEAR)

    def _of_a_mask(self, at: int) -> Iterator[Probe]:
        base = self._call.inputs[at]
        positions = torch.arange(base.shape[-1]).expand(base.shape) if base.dim() else torch.zeros(())
        masks = {
            "ones": (torch.ones_like(base), Reach.NEAR),
            "padding at the end": (positions <= positions.max() // 2, Reach.NEAR),
            "scattered ones": ((self._draw(at) < 0.5) | (positions == positions.max()), Reach.NEAR),
            "zeros": (torch.zeros_like(base), Reach.FAR),
        }
        for name, (mask, reach) in masks.items():
            yield self._probe(
                f"a mask of {name} in input {at}", {at: mask}, reach, may_be_refused=name == "zeros"
            )

    def _probe(
        self, what: str, changed: dict[int, Tensor], reach: Reach, may_be_refused: bool = False
    ) -> Probe:
        inputs = list(self._call.inputs)
        for at, value in changed.items():
            if value.shape == inputs[at].shape:  # Then it keeps the strides that the program expects.
                inputs[at] = torch.empty_like(inputs[at]).copy_(value)
            else:
                inputs[at] = _like(inputs[at], value)
        return Probe(what, [Sample(inputs, fresh=True, method=self._call.method)], reach, may_be_refused)

    def _noise(self, at: int) -> Tensor:
        """Returns random values that are spread as the call's are. A constant example is given a spread of 1."""
        base = self._call.inputs[at].float().nan_to_num(0, 0, 0)
        spread = float(base.std()) if base.numel() > 1 else 0.0
        return base.mean() + torch.randn(base.shape, generator=self._random) * (spread or 1.0)

    def _between(self, at: int, least: int, most: int) -> Tensor:
        base = self._call.inputs[at]
        values = torch.randint(least, most + 1, base.shape, generator=self._random)
        is_sorted = base.dim() == 1 and bool((base[1:] >= base[:-1]).all())  # Offsets and edges must stay so.
        return values.sort().values if is_sorted else values

    def _among(self, at: int, value: int) -> Tensor:
        """Returns the call's integers, with this one in the place of the later half."""
        values = self._call.inputs[at].flatten().clone()
        values[len(values) // 2 :] = value
        return values.reshape(self._call.inputs[at].shape)

    def _draw(self, at: int) -> Tensor:
        return torch.rand(self._call.inputs[at].shape, generator=self._random)

    def _uniform(self) -> float:
        return float(torch.rand((), generator=self._random))


def masks_among(inputs: Sequence[Any]) -> list[int]:
    tensors = [at for at, it in enumerate(inputs) if isinstance(it, Tensor) and it.numel()]
    return [at for at in tensors if _is_a_mask(inputs[at], is_first=at == tensors[0])]


def _is_a_mask(value: Tensor, is_first: bool) -> bool:
    """A mask holds only zeros and ones, and a model is not wrong for what it makes of any other value."""
    if value.dtype == torch.bool:
        return True
    zeros, ones = int((value == 0).sum()), int((value == 1).sum())
    return zeros + ones == value.numel() > 2 and ones > 0 and (zeros > 0 or not is_first)


def _with_one(values: Tensor, value: Any) -> Tensor:
    values = values.clone()
    values.view(-1)[values.numel() // 3] = value
    return values


def _like(base: Tensor, value: Tensor) -> Tensor:
    is_channels_last = base.dim() == 4 and not base.is_contiguous()
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    return value.to(base.dtype).contiguous(memory_format=layout)
