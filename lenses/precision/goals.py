"""What is to be reached, on which samples, and which of them are kept out of the search."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from observatory.lens import ObservatoryError, counted
from observatory.pipeline import Outputs, Sample
from observatory.pipeline.judging import compare
from observatory.pipeline.keeping import Scorer, Stage, same
from observatory.schema.gaps import rank, worst

from .on_a_device import DeviceTimer

_FEWEST_TO_SPLIT = 6
_ENOUGH_HELD_OUT = 4
_ENOUGH_DECISIONS = 30


class Scores(NamedTuple):
    searched: float
    held_out: float | None
    sqnr: float


@dataclass
class Samples:
    searched: list[Sample]
    held_out: list[Sample]
    """For a model with state, they are the calls that follow the searched ones."""
    searched_are: str
    held_out_are: str = ""
    caveats: list[str] = field(default_factory=list)
    have_state: bool = False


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
        if not self.by_agreement or count >= _ENOUGH_DECISIONS:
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


def supplied_samples(samples: list[Sample], top: Stage) -> Samples:
    return _split(samples, "sample", top)


def own_samples(top: Stage, inferences: Sequence[Sample]) -> Samples:
    """The program's calls are the best there are. An export example is often noise, and so comes last."""
    fits = top.exported.form.fits
    calls = [
        replace(it, meant=None)
        for it in inferences
        if it.method == top.method and it.outputs is not None and fits(it.inputs)
    ]
    batches = [Sample(it) for stage in top.chain() for it in stage.batches if fits(it)]
    if not _has_state(top):
        calls, batches = _distinct(calls), _distinct(batches)
    unseen = [it for it in calls if not _is_among(it, batches)]
    if len(calls) >= _FEWEST_TO_SPLIT or (
        calls and (_has_state(top) or len(batches) <= len(calls) - len(unseen))
    ):
        samples = _split(calls, "inference", top)
    elif unseen and batches:
        samples = _samples(batches, "calibration batch", unseen, "inference", top)
    elif batches:
        samples = _split(batches, "calibration batch", top)
    elif example := next((stage.example for stage in reversed(top.chain()) if stage.example), None):
        samples = _split([Sample(example)], "export example", top)
    else:
        raise ObservatoryError("No inputs are known for this model; pass `samples`.")
    if any(_is_among(it, batches) for it in samples.held_out):
        samples.caveats.append(
            "The quantizer was calibrated on the held-out samples too, which flatters them."
        )
    return samples


def samples_of_methods(tops: Sequence[Stage], inferences: Sequence[Sample], share_state: bool) -> Samples:
    """Chooses samples for several methods of one program. One that was never called is judged as it would be by
    itself."""
    if len(tops) == 1:
        return own_samples(tops[0], inferences)
    calls = [replace(it, meant=None) for it in inferences if it.outputs is not None]
    have_state = share_state or any(map(_has_state, tops))
    for top in tops:
        if all(call.method != top.method for call in calls):
            calls += own_samples(top, ()).searched
    if not have_state:
        calls = [replace(it, fresh=False) for it in calls]
    held = set()
    if len(calls) >= _FEWEST_TO_SPLIT:
        last_third, every_third = range(len(calls) - len(calls) // 3, len(calls)), range(2, len(calls), 3)
        held = set(last_third if have_state else every_third)
    searched = [it for at, it in enumerate(calls) if at not in held]
    samples = Samples(searched, [calls[at] for at in sorted(held)], counted(len(searched), "call"))
    samples.have_state = have_state
    return _described(samples, "call")


def _has_state(top: Stage) -> bool:
    return any(stage.carries_state or stage.is_stateful for stage in top.chain())


def _split(samples: list[Sample], noun: str, top: Stage) -> Samples:
    """Every third is held out, since samples often come sorted."""
    if len(samples) < _FEWEST_TO_SPLIT:
        return _samples(samples, noun, [], noun, top)
    if _has_state(top):
        count = len(samples) - len(samples) // 3
        return _samples(samples[:count], noun, samples[count:], noun, top)
    return _samples([it for at, it in enumerate(samples) if at % 3 != 2], noun, samples[2::3], noun, top)


def _samples(
    searched: list[Sample], noun: str, held_out: list[Sample], held_noun: str, top: Stage
) -> Samples:
    has_state, count = _has_state(top), len(searched)
    calls = [
        replace(it, method=top.method, fresh=not at or (it.fresh and has_state))
        for at, it in enumerate((*searched, *held_out))
    ]
    samples = Samples(calls[:count], calls[count:], counted(count, noun), have_state=has_state)
    return _described(samples, held_noun)


def _described(samples: Samples, held_noun: str) -> Samples:
    held_out = samples.held_out
    if not held_out:
        samples.caveats.append(
            f"With {samples.searched_are} there are too few samples to keep any out of the search, so other inputs "
            f"may fare worse. Give it {_FEWEST_TO_SPLIT} or more."
        )
        return samples
    samples.held_out_are = counted(len(held_out), held_noun)
    if len(held_out) < _ENOUGH_HELD_OUT:
        samples.caveats.append(f"The held-out figure rests on only {samples.held_out_are}.")
    return samples


def _distinct(samples: list[Sample]) -> list[Sample]:
    return [it for at, it in enumerate(samples) if not _is_among(it, samples[:at])]


def _is_among(sample: Sample, others: Sequence[Sample]) -> bool:
    def equal(one: Any, other: Any) -> bool:
        return same(one, other) if torch.is_tensor(one) and torch.is_tensor(other) else one is other

    return any(all(map(equal, sample.inputs, other.inputs)) for other in others)
