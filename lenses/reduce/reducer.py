"""Carry out one reduction: search, bracket, and write the result out.

Unlike the other searches, this loop stays in the user's process and only its trials run in workers. So an interrupt
ends one trial, and the smallest part so far can still be written.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from observatory.lens import Budget, Ending, Step, Verdict, Where, confined, counted
from observatory.lens_internals import say_progress
from observatory.pipeline.editing import NoSourceForm
from observatory.pipeline.judging import end_alike
from observatory.schema.reduction import Bracket, Irreducible, Reduction, Trial, Variation

from . import output
from .cuts import Cut, cut_out
from .model_text import model_text
from .plans import ReductionPlan
from .search import smaller_and_smaller
from .trials import in_words, run_trial
from .variations import variables_of

_MOST_OPERATORS_BRACKETED = 3
"""Every argument of every operator is varied in trials of its own, so a larger part would take too long."""
_MOST_OPERATORS_SHOWN = 8
"""A finding shows the source of what is left only while that can be read at a glance."""


class _BudgetSpent(Exception):
    pass


class Reducer:
    """Holds one reduction's smallest part so far, and stores each trial in its record."""

    def __init__(self, step: Step, budget: Budget) -> None:
        self.result: Reduction = step.data
        self.was_interrupted = False
        self._step, self._budget = step, budget

    def search(self, plan: ReductionPlan, where: Where) -> bool:
        """Reproduces the fault and shrinks the model. Where it cannot, it returns False and the result says why."""
        try:
            self._reproduce(plan)
            self._shrink(where)
        except Irreducible as why:
            self.result.problem, self._step.summary = str(why), "not reducible"
            return False
        self._step.summary = f"{counted(self.result.started_with, 'operator')} → {len(self.result.ops)}"
        return True

    def _reproduce(self, plan: ReductionPlan) -> None:
        """Settles on the first choice that fails as the finding says."""
        for case, experiment in plan.choices:
            self._case, self._experiment, self._units = case, experiment, case.units()
            self._symptom = self._try(
                "the whole model", len(self._units), self._cutter(self._units), plan.shows_the_fault
            )
            if plan.shows_the_fault(self._symptom):
                self.result.started_with = len(case.operators)
                self.result.symptom = in_words(self._symptom)
                return
        raise Irreducible(
            "The fault does not recur when the recorded graph is put through the same calls; it "
            f"{in_words(self._symptom)}. "
            "It may need dynamic shapes, module names, or code between the recorded calls."
        )

    def _shrink(self, where: Where) -> None:
        def fails(units: list[str]) -> bool:
            if self._budget.is_spent:
                raise _BudgetSpent
            return self._still_fails(counted(len(units), "operator"), len(units), self._cutter(units))

        try:
            for units in smaller_and_smaller(self._units, fails, self._case.suspects(where)):
                self._units = units
        except _BudgetSpent:
            self.result.stopped = "as the budget was spent"
        except KeyboardInterrupt:
            self.note_interrupt()
        made = confined(lambda: [cut_out(self._case, self._units)], self._experiment.seconds)
        if not made.results:
            raise Irreducible(f"The remaining operators could not be cut out: {made}.")
        self._cut: Cut = made.results[0]
        self.result.ops = self._cut.operators
        self.result.modules = list(
            dict.fromkeys(op.module for call in self._cut.calls for op in call.ops if op.module)
        )

    def describe_remainder(self) -> None:
        """Gives the result the place and the source of what is left, which the finding shows."""
        remaining = [unit for unit in self._units if unit in self._case.operators]
        if not remaining or 1 < self.result.started_with == len(remaining):
            return
        method, _, name = remaining[-1].partition(":")
        node = self._case.graphs[method].recorded.find(name)
        self.result.where = node.where if node else Where()
        if len(remaining) <= _MOST_OPERATORS_SHOWN:
            with contextlib.suppress(NoSourceForm):
                self.result.code = model_text(self._cut)

    def note_interrupt(self) -> None:
        self.result.stopped, self.was_interrupted = "by an interrupt", True

    def leave_out_user_data(self) -> None:
        roles = {given.role for call in self._cut.calls for given in call.given.values()}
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
        return not self._cut.earlier and len(self._units) <= _MOST_OPERATORS_BRACKETED

    def bracket(self, step: Step, wanted: Mapping[str, Sequence[Any]]) -> None:
        bracket: Bracket = step.data
        self.result.bracket = bracket
        for variable in variables_of(self._cut, self._experiment, wanted):
            for value in variable.others:
                if self._budget.seconds_left <= 0:
                    step.summary = "cut short: the budget was spent"
                    return
                cut, experiment = variable.vary(value)
                verdict = run_trial(functools.partial(_itself, cut), experiment)
                say_progress(f"{variable.name} = {value}: {in_words(verdict)}")
                if verdict.ending is not Ending.NOT_TRIED or value in wanted.get(variable.name, ()):
                    bracket.found[variable.name] = variable.found
                    seconds = (verdict.latency or verdict.seconds) if verdict.sound else None
                    fails = end_alike(verdict, self._symptom)
                    bracket.variations.append(
                        Variation(variable.name, value, fails, in_words(verdict), seconds)
                    )
                    step.save()
        step.summary = f"matters: {', '.join(bracket.matters) or 'none of these'}"

    def write(self, folder: Path, versions: Mapping[str, str]) -> None:
        output.write(folder, self.result, self._cut, self._experiment, self._symptom)
        try:
            if self.result.script and not self.was_interrupted:
                say_progress("running repro.py in a fresh process")
                output.verify(folder, self.result, self._experiment, self._symptom)
        finally:
            output.describe(folder, self.result, versions)

    def _cutter(self, units: list[str]) -> Callable[[], Cut]:
        return functools.partial(cut_out, self._case, units)

    def _still_fails(self, what: str, operators: int, make_cut: Callable[[], Cut]) -> bool:
        is_the_fault = functools.partial(end_alike, self._symptom)
        return is_the_fault(self._try(what, operators, make_cut, is_the_fault))

    def _try(
        self, what: str, operators: int, make_cut: Callable[[], Cut], is_the_fault: Callable[[Verdict], bool]
    ) -> Verdict:
        start = time.monotonic()
        self._budget.used += 1
        verdict = run_trial(make_cut, self._experiment)
        self.result.trials.append(
            Trial(what, operators, is_the_fault(verdict), in_words(verdict), time.monotonic() - start)
        )
        self._step.save()
        say_progress(f"trial {len(self.result.trials)}, {what}: {in_words(verdict)}")
        return verdict


def _itself(cut: Cut) -> Cut:
    return cut
