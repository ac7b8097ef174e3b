"""Shrink a fault to a script that a maintainer can run."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Budget,
    Finding,
    Lens,
    ObservatoryError,
    Record,
    Session,
    View,
    action,
)
from observatory.lens_internals import say, say_progress, seconds_behind, slowness_of
from observatory.pipeline.keeping import PIPELINE_KEPT, may_start_trials
from observatory.pipeline.running import AdbRunner
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.reduction import BRACKET, REDUCTION, Bracket, Irreducible, Reduction

from . import output
from .plans import ReductionPlan, plan
from .recipes import Predicate
from .views import views_of

if TYPE_CHECKING:
    from .reducer import Reducer

__all__ = ["Irreducible", "ReduceLens", "Reduction"]

Variations = Mapping[str, Sequence[Any]]

_SYMPTOMS = (
    *("lowering.failed", "passes.raised", "runtime.failed", "session.call-failed"),
    *("accuracy.runtime", "accuracy.graph-changed", "accuracy.unexplained"),
)
"""These are the findings that may say only what went wrong, and not why."""
_LEAST_SECONDS = 20.0
"""Even the trials of a tiny model take a few seconds each."""
_TIMES_THE_RUN = 5
"""Halving a model again and again costs a few times as much as one whole run."""
_TRIALS_UNASKED = 20
"""Halving finds one operator among a thousand in this many trials."""


class ReduceLens(Lens):
    """Repeats a pipeline on ever smaller parts of its model."""

    name = "reduce"
    needs = (PIPELINE_KEPT, EXPORT, LOWERING)
    order = 110  # A cure says more than a smaller module does, so the cures go first.

    @dataclass
    class Config:
        automatic_seconds: float = 60.0
        """A fault with no known place in the model is shrunk unasked for this long. 0 switches that off."""
        trials: int = 100
        seconds: float = 900.0
        """The search and the bracket may take this long together."""
        trial_seconds: float = 120.0
        """A trial that takes longer counts as a hang."""

    def __init__(self) -> None:
        self._tried: set[tuple[str, int | None]] = set()
        self._seen = 0

    def flush(self) -> None:
        if not (self.config.automatic_seconds and may_start_trials(self.session)):
            return
        if self._seen != self.session.count():
            first = next((it for it in self.session.findings if it.severity != "note"), None)
            if first and _has_no_known_place(first) and (first.code, first.record) not in self._tried:
                self._tried.add((first.code, first.record))
                self._shrink_unasked(first)
        self._seen = self.session.count()

    def _shrink_unasked(self, finding: Finding) -> None:
        """It writes no file, and takes time in proportion to what the user's own calls took."""
        own = seconds_behind(self.session.record(finding.record or 0))
        seconds = min(self.config.automatic_seconds, max(_LEAST_SECONDS, own * _TIMES_THE_RUN))
        if own * 2 > seconds:  # The first trial repeats the whole run, and would leave no time for a second.
            return
        try:
            experiments = plan(self.session, finding, None, None, seconds)
        except Irreducible:
            return
        if any(experiment.device for _, experiment in experiments.choices):
            return  # Nothing is run on the user's phone unasked.
        say_progress(f"shrinking {finding.code}, for up to {seconds:.0f} s. Interrupt to skip.")
        with self._reducer(finding, Budget(seconds, _TRIALS_UNASKED)) as reducer:
            try:
                if reducer.search(experiments._replace(choices=experiments.choices[:2]), finding.where):
                    self._refine(reducer, finding, None)
                    reducer.describe_remainder()
            except KeyboardInterrupt:
                reducer.note_interrupt()

    @contextlib.contextmanager
    def _reducer(self, finding: Finding, budget: Budget) -> Iterator[Reducer]:
        from .reducer import Reducer

        step = self.step(finding.stage, "reduction", Reduction(finding.code, finding.title), kind=REDUCTION)
        step.sources = [finding.record] if finding.record else []
        with step:
            yield Reducer(step, budget)

    @action
    def reduce(
        self,
        finding: Finding | Record | None = None,
        folder: str | os.PathLike[str] | None = None,
        *,
        predicate: Predicate | None = None,
        device: Any = None,
        variations: Variations | None = None,
        bracket: bool = True,
        trials: int | None = None,
        seconds: float | None = None,
        trial_seconds: float | None = None,
    ) -> Reduction:
        """Cuts the model down to the smallest part that still fails in the same way, and writes it as a script.

        Args:
            finding: By default the first that can be reduced. With a predicate, a record will do.
            folder: For `repro.py`, `summary.json` and `report.md`. By default a new one, `repro`.
            predicate: Judges each trial: true while the fault is there. Its argument has `module`, `inputs`,
                `precision`, `export()` and `lower()`.
            device: A `SimpleADB` on whose device each trial runs.
            variations: More values for the bracket, such as `{"dilation": [30]}`.
            bracket: Whether to vary the remaining operator.
        """
        target = Path(folder) if folder is not None else output.free_folder()
        output.check_folder(target)
        candidates, config = self._candidates(finding), self.config
        slowness = max(
            (slowness_of(self.session.record(it.record)) for it in candidates if it.record), default=1
        )
        budget = Budget(seconds or config.seconds * slowness, trials or config.trials)
        runner, limit = device and AdbRunner.like(device), trial_seconds or config.trial_seconds * slowness
        wanted = (variations or {}) if bracket else None
        refusals = []
        for candidate in candidates:
            try:
                experiments = plan(self.session, candidate, predicate, runner, limit)
                return self._reduce(candidate, experiments, budget, target, wanted)
            except Irreducible as why:
                refusals.append(f"Cannot reduce {candidate.code}. {why}")
        raise Irreducible("\n".join(refusals) or "There is no warning or error to reduce.")

    def files_for(self, folder: Path) -> tuple[Reduction, dict[str, bytes | None]]:
        """Reduces in a confined run, which cannot write `folder`. A file that is not to be there is None."""
        output.check_folder(folder)
        with tempfile.TemporaryDirectory() as scratch:
            result = self.session.reduce(folder=scratch)
            result.folder = str(folder)
            return result, output.contents_of(Path(scratch))

    def _reduce(
        self,
        finding: Finding,
        experiments: ReductionPlan,
        budget: Budget,
        folder: Path,
        variations: Variations | None,
    ) -> Reduction:
        with self._reducer(finding, budget) as reducer:
            if reducer.search(experiments, finding.where):
                self._refine(reducer, finding, variations)
                reducer.write(folder, self.session.info["versions"])
                return reducer.result
        raise Irreducible(reducer.result.problem)  # Outside the step, or it would count as a failed call.

    def _refine(self, reducer: Reducer, finding: Finding, variations: Variations | None) -> None:
        if reducer.was_interrupted:
            return
        try:
            reducer.leave_out_user_data()
            if variations is not None and reducer.can_be_bracketed():
                self._bracket(reducer, finding, variations)
        except KeyboardInterrupt:
            reducer.note_interrupt()

    def _bracket(self, reducer: Reducer, finding: Finding, variations: Variations) -> None:
        with self.step(finding.stage, "bracket", Bracket(), kind=BRACKET) as step:
            try:
                reducer.bracket(step, variations)
            except ObservatoryError as why:
                # The search took minutes, and is not to be lost to a typing error.
                step.summary = str(why)
                say(why)

    def _candidates(self, given: Finding | Record | None) -> list[Finding]:
        if isinstance(given, Record):
            title = f"A fault after `{given.name}`"
            return [Finding("record", "note", given.stage or "edge", title, record=given.id)]
        if given is None:
            return [
                it
                for it in self.session.findings
                if it.severity != "note" or it.code == "session.interrupted"
            ]
        if not isinstance(given, Finding):
            raise ObservatoryError(f"reduce takes one of `session.findings`, or a record, not {given!r}.")
        return [given]

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(REDUCTION, last=1):
            yield from views_of(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views_of(record)


def _has_no_known_place(finding: Finding) -> bool:
    """A delegate's call stands for all the operators in it, and so names none."""
    names_an_operator = finding.where.module or "." in (finding.where.op or "")
    return finding.code in _SYMPTOMS and bool(finding.record) and not (finding.proof or names_an_operator)
