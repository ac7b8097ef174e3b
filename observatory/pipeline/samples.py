"""One call of a method, with its tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.pipeline.places import CallSite

if TYPE_CHECKING:
    from torch import Tensor

Outputs = list[list["Tensor"]]
"""For each sample, its output tensors."""


class NotReplayable(Exception):
    """Its text completes "... was not replayed: "."""


@dataclass
class Sample:
    inputs: list[Any]
    """Flat, as the runtime takes them, and as they were before the call."""
    fresh: bool = False
    """Whether it is the first call of an instance of the model."""
    outputs: list[Any] | None = None
    """What the runtime or device gave. None where the call failed, or was never made."""
    inference: int = 0
    instance: int = 0
    """Calls with the same number are of one loaded program."""
    label: object = None
    method: str = "forward"
    site: CallSite | None = None
    meant: list[Any] | None = None
    """The inputs in the order in which the caller meant them, where that is not the program's."""
    buffers: dict[str, Tensor] | None = None
    """What other methods have left in the buffers that they share with this one."""


def lead_up(samples: Sequence[Sample], index: int) -> Sequence[Sample]:
    """The calls of the same instance that came before that sample."""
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
