"""Define what is to be reached, and how outputs are scored against that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from observatory.lens import ObservatoryError, counted
from observatory.pipeline import Outputs, Sample
from observatory.pipeline.judging import compare
from observatory.pipeline.keeping import Scorer
from observatory.schema.gaps import rank, worst

from .on_a_device import DeviceTimer
from .samples import Samples

_ENOUGH_DECISIONS = 30
"""With fewer, a single decision moves the agreement by over 3%."""


class Scores(NamedTuple):
    searched: float
    held_out: float | None
    sqnr: float


@dataclass
class Goal:
    target: float
    samples: Samples
    scorer: Scorer | None = None
    """It is the user's metric."""
    by_agreement: bool = False
    least_db: float = -math.inf
    """It is a target for the SQNR, beside one for another metric."""
    timer: DeviceTimer | None = None
    """Without one, a time is measured on this machine."""

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(it.method for it in (*self.samples.searched, *self.samples.held_out)))

    @property
    def is_in_decibels(self) -> bool:
        return not (self.scorer or self.by_agreement)

    def score(self, exact: Outputs, outputs: Outputs, samples: Sequence[Sample]) -> float:
        """Returns the score of the worst method."""
        if self.scorer:
            return self.scorer(outputs, [sample.label for sample in samples])
        return _of_the_worst_method(self._agreement if self.by_agreement else sqnr, exact, outputs, samples)

    @staticmethod
    def _agreement(exact: Outputs, outputs: Outputs) -> float:
        gap = compare(exact, outputs)[0]
        if gap.top1 is None and gap.unequal is None:
            raise ObservatoryError(
                "top-1 agreement needs a first output with scores along its last dimension"
            )
        return gap.top1 if gap.top1 is not None else 1 - (gap.unequal or 0)

    def closeness(self, exact: Outputs, outputs: Outputs) -> float:
        """Returns the SQNR by which layers are ranked. A shift of all scores changes no answer, and may dwarf what
        does."""
        if self.by_agreement and exact[0][0].is_floating_point():
            exact, outputs = (
                [[it[0] - it[0].mean(-1, keepdim=True)] for it in each] for each in (exact, outputs)
            )
        return sqnr(exact, outputs)

    def scores(self, exact: Outputs, outputs: Outputs) -> Scores:
        """Scores the outputs of the searched samples, which are followed by those of the held-out ones."""
        searched, held_out = self.samples.searched, self.samples.held_out
        count = len(searched)
        return Scores(
            self.score(exact[:count], outputs[:count], searched),
            self.score(exact[count:], outputs[count:], held_out) if held_out else None,
            _of_the_worst_method(sqnr, exact, outputs, [*searched, *held_out]),
        )

    def too_few_decisions(self, exact: Outputs) -> list[str]:
        """`exact` has the outputs of the searched samples, and the others are taken to be like them."""
        each = math.prod(exact[0][0].shape[:-1])
        count = each * len(self.samples.held_out or self.samples.searched)
        if count >= _ENOUGH_DECISIONS:
            return []
        return [
            f"The agreement rests on {counted(count, 'decision')}, so one of them moves it by {1 / count:.0%}."
        ]


def _of_the_worst_method(
    measure: Callable[[Outputs, Outputs], float], exact: Outputs, outputs: Outputs, samples: Sequence[Sample]
) -> float:
    places: dict[str, list[int]] = {}
    for at, sample in enumerate(samples):
        places.setdefault(sample.method, []).append(at)
    scores = (measure([exact[at] for at in own], [outputs[at] for at in own]) for own in places.values())
    return min(scores, key=rank)


def sqnr(exact: Outputs, outputs: Outputs) -> float:
    """Returns the SQNR of the worst output."""
    gaps = compare(exact, outputs)
    gap = worst(it for it in gaps if it.unequal is None) or worst(gaps)
    return gap.sqnr if gap else math.nan
