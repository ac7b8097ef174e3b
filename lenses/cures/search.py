"""Try edits, the most promising first, until one cures the fault.

The rules: the control comes first, and must show the symptom. An edit that moves the failure on is kept, and others are
tried on top of it. A cure that costs much of the delegation, or that guesses at the user's data, waits for a few more
trials, in case a better one comes.
"""

from __future__ import annotations

import math
import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from observatory.lens import Budget, Edit, Ending, Pipeline, Verdict, trial
from observatory.pipeline.editing import Change, Together
from observatory.pipeline.judging import criterion_for, given_up, what_was_raised, wishes_of
from observatory.pipeline.running import EagerRunner, edited
from observatory.schema.cures import Investigation, Tried
from observatory.schema.gaps import HARMLESS_DB

from . import words
from .arguments import argument_edits, ranked_backend_edit
from .evidence import LIKELY, Evidence, RankedEdit
from .forms import form_edits
from .inputs import input_edits
from .operators import blaming, operator_edits
from .recoding import model_edits
from .routes import route_edits
from .shapes import dynamic_methods, shape_edits
from .symptoms import Symptom
from .wrappers import wrapper_edits

_SOURCES = (
    form_edits,
    argument_edits,
    input_edits,
    shape_edits,
    model_edits,
    wrapper_edits,
    route_edits,
    operator_edits,
)
_MOST_GUESSES = 3
"""At most this many guesses are stacked, since their combinations would soon use up the budget."""
_TRIED_ON_TOP = 6
"""Only the best few edits are tried on top of one that made progress, so that a dead end costs little."""
_PATIENCE = 4
"""After a cure that has a drawback, this many more trials look for a better one."""
_WELL_DELEGATED = 0.9
"""A cure may move a faulty operator to the CPU, but is second best if it loses over a tenth of the delegation."""
_PROGRESS_DB = 3.0
"""An edit that halves the error's power has made progress, and others are tried on top of it."""
_SYMBOL = re.compile(r"\b[us]\d+\b")

News = tuple[Investigation, Change]
"""This is the investigation as it stands, and its cure's change to the source."""


class _Merit(NamedTuple):
    """Ranks cures. The weightiest field comes first."""

    has_a_patch: bool
    keeps_delegation: bool
    is_no_guess: bool
    corrects_a_setting: bool


@dataclass
class CureSearch:
    """Searches for one finding's cure. Calling it does the work, in a worker."""

    pipeline: Pipeline
    symptom: Symptom
    evidence: Evidence
    remedies: Sequence[Edit]
    """These are the edits that the lenses offer for the finding."""
    budget: Budget
    result: Investigation
    rejected: frozenset[str] = frozenset()
    """These are the keys of cures that did not hold. A user may also name one in the words of its proof."""
    _cures: list[tuple[list[Edit], Verdict]] = field(default_factory=list)
    _tried: set[str] = field(default_factory=set)
    _first_cure_at: int = 0

    def __call__(self) -> Iterator[News]:
        self.budget.trials += 1  # The control is not counted.
        self._control = trial(self.pipeline, budget=self.budget)
        self._criterion = criterion_for(self.symptom.aim, self._control)
        self.result.control = str(self._control)
        self.result.control_is_sound = self._criterion.is_met(self._control)
        self.result.reproduced = self.symptom.is_shown_by(self._control, self._criterion)
        yield self.result, ()
        if not self.result.reproduced:
            return
        if self.budget.is_spent:
            self.result.stopped = "ran out of time or trials"
            yield self.result, ()
            return
        evidence = self.evidence.after(self._control, is_control=True)
        candidates = [
            *(RankedEdit(it, math.inf) for it in self.remedies),
            *ranked_edits(self.pipeline, evidence),
        ]
        if self._also_fails_in_pytorch():
            candidates = [*input_edits(self.pipeline, evidence), *shape_edits(self.pipeline, evidence)]
            candidates = [it for it in candidates if it.promise >= LIKELY]
        elif evidence.facts.in_train_mode and self._control.ending is Ending.RAN:
            # The model itself is random, so a trial of any later stage would only measure the dice.
            candidates = [it for it in candidates if it.promise >= LIKELY]
        probes = [it.edit for it in candidates if it.edit.is_probe]
        self.budget.trials -= len(probes)  # They come last, and must not find the budget spent.
        reserved = min(len(probes) * self.budget.cpu_used, self.budget.cpu_seconds / 4)
        self.budget.cpu_used += reserved
        yield from self._explore([], self._control, candidates, evidence)
        was_cut_short = self.budget.is_spent
        self.budget.trials += len(probes)
        self.budget.cpu_used -= reserved
        if not self._cures:
            self.result.stopped = "ran out of time or trials" if was_cut_short else ""
            for probe in probes:
                verdict = yield from self._try([probe])
                if verdict and (verdict.sound or self._has_the_same_fault(probe, verdict)):
                    self.result.triggers.append(words.trigger(probe, verdict))
        yield self._news()

    def _has_the_same_fault(self, probe: Edit, verdict: Verdict) -> bool:
        """A trial that fails in another way, or at another call, says nothing about the symptom."""
        if not self.symptom.is_shown_by(verdict, self._criterion) or verdict.reached != self._control.reached:
            return False
        if not verdict.ran_program or verdict.ending is Ending.RAN:
            return True
        return _calls_made(verdict, probe.apply(self.pipeline)) == _calls_made(self._control, self.pipeline)

    def _also_fails_in_pytorch(self) -> bool:
        """If the model itself fails on the same calls, nothing between it and the runtime is to blame."""
        if not (self._control.failure and self._control.ran_program and self.pipeline.inferences):
            return False
        in_pytorch = trial(replace(self.pipeline, runner=EagerRunner()), budget=self.budget)
        if in_pytorch.failure is None or in_pytorch.progress != self._control.progress:
            return False
        self.result.triggers.append(
            f"PyTorch fails on the same call, with {in_pytorch.failure}. So the lowering is not at fault."
        )
        return True

    def _explore(
        self, base: list[RankedEdit], before: Verdict, candidates: list[RankedEdit], evidence: Evidence
    ) -> Iterator[News]:
        for candidate in (it for it in candidates if not it.edit.is_probe):
            if self._should_stop():
                return
            chosen = [*base, candidate]
            edits, guesses = [it.edit for it in chosen], sum(not it.clears_an_obstacle for it in chosen)
            if self._is_rejected(edits):
                edits = [it.otherwise or it.edit for it in chosen]
            verdict = yield from self._try(edits)
            if verdict is None or verdict.sound or guesses == _MOST_GUESSES:
                continue
            if _is_progress(before, verdict, candidate, evidence):
                next_evidence = evidence.after(verdict, is_control=False)
                others = ranked_edits(edited(self.pipeline, edits), next_evidence)
                fresh = [it for it in others if not any(_undoes(it.edit, edit) for edit in edits)]
                yield from self._explore(chosen, verdict, fresh[:_TRIED_ON_TOP], next_evidence)

    def _is_rejected(self, edits: list[Edit]) -> bool:
        whole = Together(edits)
        return whole.key in self.rejected or str(whole) in self.rejected

    def _try(self, edits: list[Edit]) -> Generator[News, None, Verdict | None]:
        whole = Together(edits)
        key = whole.key
        if key in self._tried or self._is_rejected(edits):
            return None
        self._tried.add(key)
        try:
            verdict = trial(self.pipeline, edits, self._criterion, self.budget)
        except Exception:  # The edit does not apply, as when an input has not the form that it converts.
            return None
        if verdict.ending is Ending.NOT_TRIED:
            return None
        gives_up = edits[-1].is_probe or (verdict.sound and self._gives_up(verdict, edits))
        outcome = words.outcome_of(verdict, self.symptom.aim)
        self.result.trials.append(Tried(str(whole), outcome, verdict.sound, gives_up, verdict.seconds, key))
        if verdict.sound and not gives_up:
            self._first_cure_at = self._first_cure_at or self.budget.used
            self._cures.append((edits, verdict))
        elif verdict.sound and not edits[-1].is_probe:
            self.result.triggers.append(words.trigger(whole, verdict))
        yield self._news()
        return verdict

    def _gives_up(self, verdict: Verdict, edits: list[Edit]) -> bool:
        is_workaround = any(edit.is_workaround for edit in edits)
        lost = given_up(wishes_of(self.pipeline), self._control, verdict, is_workaround)
        return bool(lost) or self._gives_up_dynamic_shapes(verdict)

    def _gives_up_dynamic_shapes(self, verdict: Verdict) -> bool:
        newly_static = set(verdict.static) - set(self._control.static)
        return bool(newly_static & dynamic_methods(self.pipeline))

    def _merit(self, cure: tuple[list[Edit], Verdict]) -> _Merit:
        """Ranks a cure. Of equals the first is taken, which the evidence favoured."""
        edits, verdict = cure
        wanted = _WELL_DELEGATED * (1 if self._control.delegated is None else self._control.delegated)
        return _Merit(
            has_a_patch=all(edit.source() for edit in edits),
            keeps_delegation=not verdict.partitions or (verdict.delegated or 0) >= wanted,
            is_no_guess=not any(it.supposes for it in edits),
            corrects_a_setting=not any(it.is_workaround for it in edits),
        )

    def _should_stop(self) -> bool:
        if self.budget.is_spent:
            return True
        is_good = any(
            it.has_a_patch and it.keeps_delegation and it.is_no_guess for it in map(self._merit, self._cures)
        )
        return is_good or bool(self._cures and self.budget.used >= self._first_cure_at + _PATIENCE)

    def _news(self) -> News:
        if not self._cures:
            return self.result, ()
        edits, verdict = max(self._cures, key=self._merit)
        self.result.cure = words.cure_of(edits, self._control, verdict, self.symptom.aim, self.pipeline)
        self.result.cure.also = self.symptom.also_cured(self._control, verdict)
        return self.result, Together(edits).source()


def ranked_edits(pipeline: Pipeline, evidence: Evidence) -> list[RankedEdit]:
    found = [candidate for source in _SOURCES for candidate in source(pipeline, evidence)]
    # A value that one operator spoils may have to stay out of the backend until its module is done with it.
    for suspects in (*([it] for it in evidence.lowered_suspects), evidence.lowered_module):
        own = (edit for backend in pipeline.backends for edit in backend.edits(pipeline, suspects))
        found += (ranked_backend_edit(edit, evidence) for edit in own)
    for node in evidence.lowered_bystanders:
        own = (
            it for backend in pipeline.backends for it in backend.edits(pipeline, [node]) if it.is_workaround
        )
        found += (blaming(node, it, evidence) for it in own)
    verdict, stages = evidence.verdict, pipeline.stages
    if verdict and verdict.progress < len(stages):
        found = [it for it in found if _may_reach(it.edit, pipeline, verdict.progress)]
    best: dict[str, RankedEdit] = {}
    for candidate in sorted(found, key=lambda it: -it.promise):
        best.setdefault(candidate.edit.key, candidate)
    return list(best.values())


def _calls_made(verdict: Verdict, pipeline: Pipeline) -> int:
    """Returns how many inferences a trial of this pipeline got through."""
    return verdict.progress - len(pipeline.completed().stages)


def _may_reach(edit: Edit, pipeline: Pipeline, failed: int) -> bool:
    """An edit that leaves the failing stage and all before it as they were cannot mend it."""
    try:
        changed = edit.apply(pipeline)
    except Exception:
        return False
    return changed.imports != pipeline.imports or pipeline.stages[failed] not in changed.stages


def _is_progress(before: Verdict, after: Verdict, candidate: RankedEdit, evidence: Evidence) -> bool:
    if before.ending is not Ending.RAN:
        # Two branches on data fail in the same words.
        one, other = ((_ending_of(it), evidence.code.lines_in(it.failure)) for it in (before, after))
        is_another = after.progress == before.progress and one != other
        return after.progress > before.progress or (is_another and candidate.promise >= LIKELY)
    if after.ending is not Ending.RAN:
        return candidate.promise >= LIKELY
    # From one garbage to another is no progress, however many decibels lie between.
    return (after.sqnr or 0) >= max(before.sqnr or 0, 0) + _PROGRESS_DB and (before.sqnr or 0) < HARMLESS_DB


def _ending_of(verdict: Verdict) -> tuple[object, ...]:
    """Each tracing numbers its symbols anew, so `u45` and `u49` may well be the same size."""
    return verdict.ending, verdict.signal, _SYMBOL.sub("", what_was_raised(verdict))


def _undoes(edit: Edit, earlier: Edit) -> bool:
    one, other = (getattr(each, "parameter", each.key) for each in (edit, earlier))
    return one == other
