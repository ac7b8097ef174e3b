"""A sample is one call of a method, with its tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.pipeline.places import CallSite

if TYPE_CHECKING:
    from torch import Tensor

MOST_CALLS = 16
"""So many calls and calibration batches are kept. Each is copied, and replayed on every form of the model."""

Outputs = list[list["Tensor"]]
"""Each sample has a list of its output tensors."""


class NotReplayable(Exception):
    """Something cannot be run again. The text completes "... was not replayed: "."""


class Omissions:
    """Holds what could not be kept, and why."""

    def __init__(self) -> None:
        self.reasons: list[str] = []
        self._told = 0

    def add(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)

    @contextlib.contextmanager
    def noted(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotReplayable as why:
            self.add(f"{what} was not replayed: {why}.")

    def take_new(self) -> list[str]:
        new, self._told = self.reasons[self._told :], len(self.reasons)
        return new


@dataclass
class Sample:
    inputs: list[Any]
    """The inputs are flat, as the runtime takes them, and as they were before the call."""
    fresh: bool = False
    """This says whether it is the first call of an instance of the model."""
    outputs: list[Any] | None = None
    """This is what the runtime or device gave, or None where the call failed or was never made."""
    inference: int = 0
    instance: int = 0
    """Calls with the same number are of one loaded program."""
    label: object = None
    method: str = "forward"
    site: CallSite | None = None
    meant: list[Any] | None = None
    """These are the inputs in the order in which the caller meant them, where that is not the program's."""
    buffers: dict[str, Tensor] | None = None
    """This is what other methods have left in the buffers that they share with this one."""


def is_sampled_call(number: int) -> bool:
    """Picks the first calls of a loop, and then the 32nd, the 64th and so on, so that a long loop costs little."""
    return number <= MOST_CALLS or number.bit_count() == 1


def lead_up(samples: Sequence[Sample], index: int) -> Sequence[Sample]:
    """Returns the calls of the same instance that came before that sample."""
    first = max((at for at in range(index + 1) if samples[at].fresh), default=0)
    return samples[first:index]


def by_instance(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Runs of consecutive calls, each of which begins with a newly loaded model."""
    series: list[list[Sample]] = []
    for sample in samples:
        if sample.fresh or not series:
            series.append([])
        series[-1].append(sample)
    return series
