"""Choose the samples of a search, and which of them are kept out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from observatory.lens import ObservatoryError, counted
from observatory.pipeline import Sample
from observatory.pipeline.keeping import Stage, same

_FEWEST_TO_SPLIT = 6
"""A third is held out, and one sample alone would say too little."""
_ENOUGH_HELD_OUT = 4
"""With fewer, one odd sample sets the held-out figure, and the result says so."""


@dataclass
class Samples:
    searched: list[Sample]
    held_out: list[Sample]
    """For a model with state, they are the calls that follow the searched ones."""
    searched_are: str
    held_out_are: str = ""
    caveats: list[str] = field(default_factory=list)
    have_state: bool = False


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
    searched, held_out = _held_apart(calls, have_state)
    samples = Samples(searched, held_out, counted(len(searched), "call"), have_state=have_state)
    return _described(samples, "call")


def _has_state(top: Stage) -> bool:
    return any(stage.carries_state or stage.is_stateful for stage in top.chain())


def _held_apart(samples: list[Sample], have_state: bool) -> tuple[list[Sample], list[Sample]]:
    """Every third is held out, since samples often come sorted. Calls with state must stay in their order."""
    if len(samples) < _FEWEST_TO_SPLIT:
        return samples, []
    if have_state:
        count = len(samples) - len(samples) // 3
        return samples[:count], samples[count:]
    return [it for at, it in enumerate(samples) if at % 3 != 2], samples[2::3]


def _split(samples: list[Sample], noun: str, top: Stage) -> Samples:
    searched, held_out = _held_apart(samples, _has_state(top))
    return _samples(searched, noun, held_out, noun, top)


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
