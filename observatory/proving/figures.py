"""The figures of a program before and after a patch, and those of them that got worse."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from observatory.analysis.layers import changed_rows
from observatory.pipeline.judging.verdicts import Ending
from observatory.proving.observations import Program
from observatory.schema.gaps import FLOAT32, FLOOR_DB, decibels
from observatory.schema.judgements import Figure, Judgement
from observatory.schema.words import duration, size


@dataclass(frozen=True)
class _Measure:
    name: str
    read: Callable[[Program], float | None]
    said: Callable[[float], str]
    is_worse: Callable[[float, float], bool]
    """It is given the old value and the new. A change within the noise of two builds is not worse."""


def _seconds(program: Program) -> float | None:
    times = program.layers.times.values() if program.layers else ()
    return sum(it.total_ms for it in times) / 1e3 if times else None


def _share_in_integers(program: Program) -> float | None:
    return program.layers.integer_share if program.layers and program.wishes.integers else None


def _is_less_accurate(old: float, new: float) -> bool:
    return new < min(old - 1, FLOOR_DB[FLOAT32])


def _is_larger(old: float, new: float) -> bool:
    return new > 1.05 * old


def _is_a_smaller_share(old: float, new: float) -> bool:
    return new < old - 0.01


_MEASURES = (
    _Measure("Accuracy", lambda it: it.verdict.sqnr, decibels, _is_less_accurate),
    _Measure("Accuracy on Arm", lambda it: it.arm_db, decibels, _is_less_accurate),
    _Measure("Size", lambda it: it.verdict.size, size, _is_larger),
    _Measure("Planned memory", lambda it: it.verdict.memory, size, _is_larger),
    _Measure("Work on the backend", lambda it: it.verdict.delegated, "{:.0%}".format, _is_a_smaller_share),
    _Measure("Work in integers", _share_in_integers, "{:.0%}".format, _is_a_smaller_share),
    _Measure("One inference", _seconds, duration, lambda old, new: new > 1.5 * old),
)


def add_figures(judgement: Judgement, old: Program | None, new: Program | None) -> None:
    outcomes = [_outcome(it) for it in (old, new)]
    if outcomes != ["runs", "runs"]:
        judgement.figures.append(Figure("Outcome", *outcomes))
    for measure in _MEASURES:
        was, now = (measure.read(it) if it else None for it in (old, new))
        if not (was or now):
            continue
        said = ["none" if it is None else "NaN" if it == -math.inf else measure.said(it) for it in (was, now)]
        judgement.figures.append(Figure(measure.name, *said))
        if was is not None and now is not None and measure.is_worse(was, now):
            judgement.price.append(f"{measure.name}: {said[0]} → {said[1]}.")
    if old and new and old.layers and new.layers and (table := changed_rows(old.layers, new.layers)).rows:
        judgement.layers = table


def _outcome(program: Program | None) -> str:
    if program is None:
        return "nothing is exported"
    if program.verdict.ending is not Ending.RAN:
        return f"`{program.verdict.reached}` fails"
    if program.verdict.ran_program:
        return "runs"
    return "is lowered" if program.is_built else "is exported"
