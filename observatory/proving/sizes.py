"""Describe the sizes that a method takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Sizes = Mapping[tuple[int, int], int]
"""This has sizes by input and dimension."""

_ASSUMED_LEAST = 2
"""Export takes every dynamic size to be at least this, though a program runs with 1 too."""


@dataclass(frozen=True)
class DynamicSize:
    """This is one dimension of one input. Its size is `step * n + offset`, where all sizes of one `root` share their
    n."""

    input: int
    dimension: int
    root: str
    least: int
    most: int | None
    step: int = 1
    offset: int = 0

    @property
    def place(self) -> tuple[int, int]:
        return self.input, self.dimension

    def root_value(self, size: int) -> int:
        return (size - self.offset) // self.step


def other_sizes(
    ranges: Sequence[DynamicSize], example: Sequence[Any], beside: Sequence[int]
) -> Iterator[Sizes]:
    """Yields, for each root in turn, the ends of its range, sizes around the example's, and those just above
    `beside`."""
    together: dict[tuple[int, int], int] = {}
    for root in dict.fromkeys(it.root for it in ranges):
        own = [it for it in ranges if it.root == root]
        first = own[0]
        usual = first.root_value(example[first.input].shape[first.dimension])
        least = max(it.root_value(max(it.least, 1) + it.step - 1) for it in own)
        most = min((it.root_value(it.most) for it in own if it.most is not None), default=2 * usual + 1)
        middle = (least + most) // 2
        wanted = (least, most, usual + 1, usual - 1, least + 1, usual + 2, usual - 3, most - 1, middle | 1)
        above = (first.root_value(size) + 1 for size in beside)
        values = [it for it in dict.fromkeys((*wanted, *above)) if least <= it <= most and it != usual]
        for value in values:
            yield {it.place: it.step * value + it.offset for it in own}
        if values:
            nearest = min(values, key=lambda it: abs(it - usual))
            together |= {it.place: it.step * nearest + it.offset for it in own}
    if len({it.root for it in ranges}) > 1 and together:
        yield together


def refusal_of(ranges: Sequence[DynamicSize], example: Sequence[Any], inputs: Sequence[Any]) -> str:
    """Says why a method with these ranges does not take these inputs. The text is empty if the method does take
    them."""
    dynamic = {it.place: it for it in ranges}
    roots: dict[str, int] = {}
    for index, (usual, given) in enumerate(zip(example, inputs, strict=True)):
        if not hasattr(usual, "shape") or not hasattr(given, "shape") or usual.dim() != given.dim():
            continue
        for dimension, size in enumerate(given.shape):
            where = f"in dimension {dimension} of input {index}"
            if (allowed := dynamic.get((index, dimension))) is None:
                if size != usual.shape[dimension]:
                    return f"takes only the size {usual.shape[dimension]} {where}"
            elif allowed.most is not None and size > allowed.most:
                return f"takes at most {allowed.most} {where}"
            elif size < allowed.least and allowed.least > _ASSUMED_LEAST:
                return f"takes at least {allowed.least} {where}"
            elif (size - allowed.offset) % allowed.step:
                return f"takes only steps of {allowed.step} {where}"
            elif roots.setdefault(allowed.root, allowed.root_value(size)) != allowed.root_value(size):
                return f"ties the size {where} to that of another dimension"
    return ""
