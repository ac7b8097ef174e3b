"""One reduction: search, bracket, and write the result out."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory.lens import Finding, Step, counted, isolated
from observatory.schema.reduction import Bracket, Irreducible, Reduction, Trial, Variation

from . import output
from .cuts import Cut, cut_out
from .model import Model
from .script import Experiment
from .search import smaller_and_smaller
from .source import Constructions
from .trials import INVALID, RUNS, Verdict, run_trial
from .variations import knobs_of

_MOST_OPERATORS_BRACKETED = 3


@dataclass(frozen=True)
class Budget:
    trials: int
    seconds: float


class _Spent(Exception):
    """The budget is."""


class Reducer:
    def __init__(self, step: Step, budget: Budget) -> None:
        self.result: Reduction = step.data
        self._step, self._budget = step, budget
        self._deadline = time.monotonic() + budget.seconds

    def reproduce(self, choices: list[tuple[Model, Experiment]], expected: Callable[[Verdict], bool]) -> None:
        """Settles on the first choice that fails as the finding says."""
        for model, experiment in choices:
            self._model, self._experiment, self._units = model, experiment, model.units()
            self._symptom = self._try(
                "the whole model", len(self._units), self._cutter(self._units), expected
            )
            if expected(self._symptom):
                self.result.started_with, self.result.symptom = (
                    len(self._units),
                    self.result.trials[-1].outcome,
                )
                return
        raise Irreducible(
            "The fault does not recur when the recorded graph is put through the same calls; it "
            f"{_in_words(self._symptom)}. "
            "It may need dynamic shapes, several methods or calls, module names, or code between the recorded calls."
        )

    def shrink(self, finding: Finding) -> None:
        def fails(units: list[str]) -> bool:
            if len(self.result.trials) >= self._budget.trials or time.monotonic() > self._deadline:
                raise _Spent
            return self._still_fails(counted(len(units), "operator"), len(units), self._cutter(units))

        try:
            for units in smaller_and_smaller(self._units, fails, self._suspects(finding)):
                self._units = units
        except _Spent:
            self.result.stopped = "as the budget was spent"
        except KeyboardInterrupt:
            self.result.stopped = "by an interrupt"
        made = isolated(lambda: [cut_out(self._model, self._units)], self._experiment.seconds)
        if not made.results:
            raise Irreducible(f"The remaining operators could not be cut out: {made}.")
        self._cut: Cut = made.results[0]
        self.result.ops = self._cut.operators
        self.result.modules = list(dict.fromkeys(op.module for op in self._cut.ops if op.module))

    @property
    def interrupted(self) -> bool:
        return self.result.stopped == "by an interrupt"

    def leave_out_user_data(self) -> None:
        roles = {given.role for given in self._cut.given.values()}
        attempts = {
            "random weights and inputs": roles,
            "random weights": roles - {"input"},
            "random inputs": roles & {"input"},
        }
        tried = [set[str]()]
        for what, random in attempts.items():
            if random not in tried:
                tried.append(random)
                cut = self._cut.with_random(*random)
                if self._still_fails(what, len(self._units), functools.partial(_itself, cut)):
                    self._cut = cut
                    return

    def can_be_bracketed(self) -> bool:
        return len(self._units) <= _MOST_OPERATORS_BRACKETED

    def bracket(self, step: Step, wanted: Mapping[str, Sequence[Any]]) -> None:
        bracket: Bracket = step.data
        self.result.bracket = bracket
        for knob in knobs_of(self._cut, self._experiment, wanted):
            for value in knob.others:
                if time.monotonic() > self._deadline:
                    step.summary = "cut short: the budget was spent"
                    return
                cut, experiment = knob.turn(value)
                verdict = run_trial(functools.partial(_itself, cut), experiment)
                _progress(f"{knob.name} = {value}: {_in_words(verdict)}")
                if verdict.kind != INVALID or value in wanted.get(knob.name, ()):
                    bracket.found[knob.name] = knob.found
                    seconds = verdict.seconds if verdict.kind == RUNS else None
                    bracket.variations.append(
                        Variation(
                            knob.name, value, verdict.same_as(self._symptom), _in_words(verdict), seconds
                        )
                    )
                    step.save()
        step.summary = f"matters: {', '.join(bracket.matters) or 'none of these'}"

    def write(self, folder: Path, constructions: Constructions, versions: Mapping[str, str]) -> None:
        output.write(folder, self.result, self._cut, self._experiment, self._symptom, constructions)
        try:
            if self.result.script and not self.interrupted:
                _progress("running repro.py in a fresh process")
                output.verify(folder, self.result, self._experiment, self._symptom)
        finally:
            output.describe(folder, self.result, versions)

    def _suspects(self, finding: Finding) -> list[list[str]]:
        """Where the finding points. Lowering renames operators, so they are matched by family."""
        where, units = finding.where, set(self._units)
        inside = [
            op
            for op in self._model.ops
            if op.name in units and f"{op.module}.".startswith(f"{where.module}.")
        ]
        family = (where.op or "").split(".")[1:2]
        alike = [op for op in inside if family and op.label.split(".")[1:2] == family]
        return [[op.name for op in ops] for ops in (alike, inside) if ops]

    def _cutter(self, units: list[str]) -> Callable[[], Cut]:
        return functools.partial(cut_out, self._model, units)

    def _still_fails(self, what: str, operators: int, make_cut: Callable[[], Cut]) -> bool:
        return self._try(what, operators, make_cut, self._symptom.same_as).same_as(self._symptom)

    def _try(
        self, what: str, operators: int, make_cut: Callable[[], Cut], counts: Callable[[Verdict], bool]
    ) -> Verdict:
        start = time.monotonic()
        verdict = run_trial(make_cut, self._experiment)
        self.result.trials.append(
            Trial(what, operators, counts(verdict), _in_words(verdict), time.monotonic() - start)
        )
        self._step.save()
        _progress(f"trial {len(self.result.trials)}, {what}: {_in_words(verdict)}")
        return verdict


def _itself(cut: Cut) -> Cut:
    return cut


def _in_words(verdict: Verdict) -> str:
    if verdict.kind == "holds":
        return f"fails ({verdict.text})"
    kind = "does not run in PyTorch" if verdict.kind == INVALID else verdict.kind
    return f"{kind} ({verdict.text})" if verdict.text else kind


def _progress(line: str) -> None:
    shown = "".join(character if character.isprintable() else " " for character in line)
    print(f"observatory: {shown[:150]}", file=sys.stderr, flush=True)
