"""Give the figures of a program before and after a change, and those that got worse, for trials and proofs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.schema.findings import Figure
from observatory.schema.gaps import FLOAT32, FLOOR_DB, decibels
from observatory.schema.words import duration, size


@dataclass(frozen=True)
class Measured:
    """Holds what is known of one program. What was not measured is None."""

    verdict: Verdict
    is_built: bool
    seconds: float | None
    """This is the time of one inference."""
    arm_db: float | None = None
    integer_share: float | None = None


@dataclass(frozen=True)
class _Measure:
    name: str
    read: Callable[[Measured], float | None]
    said: Callable[[float], str]
    is_worse: Callable[[float, float], bool]
    """It is given the old value and the new. A change within the noise of two builds is not worse."""
    is_noisy: bool = False
    """This says whether a change within the noise would mislead, and so is not shown at all."""


def _accuracy(program: Measured) -> float | None:
    """Integers, and outputs that cannot be compared, have no figure in dB."""
    gap = program.verdict.gap
    return None if gap is None or gap.mismatch or gap.unequal is not None else program.verdict.sqnr


def _wrong_integers(program: Measured) -> float | None:
    return max((gap.unequal for gap in program.verdict.gaps if gap.unequal is not None), default=None)


def _in_decibels(sqnr: float) -> str:
    return "NaN" if sqnr == -math.inf else decibels(sqnr)


def _is_less_accurate(old: float, new: float) -> bool:
    return new < min(old - 1, FLOOR_DB[FLOAT32])


def _is_larger(old: float, new: float) -> bool:
    return new > 1.05 * old


def _is_a_smaller_share(old: float, new: float) -> bool:
    return new < old - 0.01


def _is_slower(old: float, new: float) -> bool:
    """On a busy machine one inference of the same program may take twice as long, or a millisecond longer."""
    return new > max(3 * old, old + 1e-3)


_MEASURES = (
    _Measure("Accuracy", _accuracy, _in_decibels, _is_less_accurate),
    _Measure("Accuracy on Arm", lambda it: it.arm_db, _in_decibels, _is_less_accurate),
    _Measure("Wrong integers", _wrong_integers, "{:.0%}".format, _is_larger),
    _Measure("Size", lambda it: it.verdict.size, size, _is_larger),
    _Measure("Planned memory", lambda it: it.verdict.memory, size, _is_larger),
    _Measure("Work on the backend", lambda it: it.verdict.delegated, "{:.0%}".format, _is_a_smaller_share),
    _Measure("Work in integers", lambda it: it.integer_share, "{:.0%}".format, _is_a_smaller_share),
    _Measure("One inference", lambda it: it.seconds, duration, _is_slower, is_noisy=True),
)


def figures_and_price(old: Measured | None, new: Measured | None) -> tuple[list[Figure], list[str]]:
    """The price has a sentence for each figure that got worse. None is a run that exported nothing."""
    figures, price = [], []
    outcomes = [_outcome(it) for it in (old, new)]
    if outcomes != ["runs", "runs"]:
        figures.append(Figure("Outcome", *outcomes))
    elif old and new and old.verdict.precision != new.verdict.precision:
        figures.append(Figure("Precision", old.verdict.precision, new.verdict.precision))
    for measure in _MEASURES:
        was, now = (measure.read(it) if it else None for it in (old, new))
        if not (was or now):
            continue
        name = measure.name
        if measure.read is _accuracy and new and new.verdict.ran_on:
            name += f" on {new.verdict.ran_on}"
        figure = Figure(name, *("n/a" if it is None else measure.said(it) for it in (was, now)))
        if was is not None and now is not None:
            if measure.is_worse(was, now):
                price.append(f"{name} goes from {figure.before} to {figure.after}.")
            elif measure.is_noisy and not measure.is_worse(now, was):
                continue
        figures.append(figure)
    return figures, price


def _outcome(program: Measured | None) -> str:
    if program is None:
        return "nothing is exported"
    verdict = program.verdict
    if verdict.ending is not Ending.RAN:
        return f"`{verdict.reached}` fails"
    if verdict.gap and (misfit := verdict.gap.mismatch or verdict.gap.reshaped):
        return f"the output does not fit, as {misfit}"
    if verdict.ran_program:
        return "runs"
    return "is lowered" if program.is_built else "is exported"
