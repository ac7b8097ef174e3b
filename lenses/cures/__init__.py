"""Find a fault's cause by experiment, and hand over the change that cured it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Budget,
    Finding,
    Lens,
    ObservatoryError,
    Pipeline,
    Record,
    Session,
    Step,
    View,
    action,
    counted,
    pipeline_of,
)
from observatory.lens_internals import say_progress, seconds_behind, slowness_of
from observatory.pipeline import Sample
from observatory.pipeline.editing import Change
from observatory.pipeline.judging import wishes_of
from observatory.pipeline.keeping import PIPELINE_KEPT, has_tracker, remedies_for
from observatory.pipeline.running import GRACE_SECONDS, run_search
from observatory.schema.cures import INVESTIGATION, Investigation, Tried
from observatory.schema.judgements import PROOF, SCRIPT_OUTPUT, JudgedPatch

from .evidence import evidence_of
from .symptoms import Symptom, symptom_of
from .views import investigation_views, proof_views

if TYPE_CHECKING:
    from observatory.patching.fixes import Fix, Refutation
    from observatory.proving import Ruling

    from .search import News

_ASKED_FOR = 3
"""A search that the user asks for gets this many times the budget."""
_LONGEST_CHANGE = 80
"""A line of progress has to hold the change and its outcome."""
_MOST_CURES = 3
"""So many cures of one fault are judged before it is given up, since each proof runs the whole script."""
_NOT_RUN = (
    "The patched code itself has not been run. `observatory fix` runs it, and proves or refutes the patch."
)


@dataclass
class _Found:
    """Holds what the search for one finding's cure has come to."""

    finding: Finding
    result: Investigation
    change: Change = ()
    fix: Fix | None = None
    was_interrupted: bool = False
    was_refuted: bool = False


class CuresLens(Lens):
    """Tries edits on a copy of a faulty pipeline. A healthy one starts no trial."""

    name = "cures"
    provides = (INVESTIGATION, PROOF, SCRIPT_OUTPUT)
    needs = (PIPELINE_KEPT,)
    order = 100  # It needs the other lenses' findings, so it flushes last.

    @dataclass
    class Config:
        automatic: bool = True
        """When this is off, trials start only when `fix` is called."""
        largest_mb: float = 500.0
        """A model with more megabytes of weights waits for `fix`, as a trial takes as much memory as the user's run."""
        seconds: float = 180.0
        """The trials for one finding may take this long together."""
        cpu_seconds: float = 30.0
        """An unasked search may take this much CPU time, or half of the run's own if that is more."""
        trials: int = 24
        trial_seconds: float = 120.0
        """A trial that takes longer counts as a hang."""
        rejected: Sequence[str] = ()
        """These changes are not tried. Each is named in the words of a proof."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, int | None], _Found] = {}
        self._refutations: list[Refutation] = []
        self._seen = 0
        self._cpu_at_start = time.process_time()
        self.prove: Callable[[Fix, Pipeline | None, float], Ruling] | None = None
        """This judges a fix within so many seconds. A notebook sets it, since only a notebook can run its own cells."""
        self.name_reruns: Callable[[Fix, Pipeline | None], None] | None = None
        """A notebook sets this too. It gives a fix the cells that must run again, whether or not a proof follows."""
        self.new_fixes: list[Fix] = []
        """These fixes were found unasked. A notebook shows them under the cell, and empties the list."""

    def stop(self) -> None:
        self._found.clear()
        self._refutations.clear()
        self.prove = self.name_reruns = None

    def rule_out(self, refutation: Refutation) -> None:
        """The next search for that finding's cure goes on past this one."""
        self._refutations.append(refutation)
        self._found.pop(refutation.finding, None)

    def note_proof(self, judged: JudgedPatch, output: str = "") -> None:
        """`output` is what the patched code printed."""
        step = self.step(None, "proof of a patch", judged, kind=PROOF)
        step.sources, step.summary = [judged.record] if judged.record else [], judged.judgement.label
        step.log(output)
        step.finish()

    def note_output(self, output: str) -> None:
        """`observatory fix` shows none of what the script prints, and keeps it here."""
        step = self.step(None, "the script's output", {}, kind=SCRIPT_OUTPUT)
        step.summary = counted(len(output.splitlines()), "line")
        step.log(output)
        step.finish()

    def flush(self) -> None:
        if not self.config.automatic or not has_tracker(self.session) or self._seen == self.session.count():
            return
        for finding, pipeline, symptom in self._faults():
            if (finding.code, finding.record) in self._found:
                continue
            if why := self._why_no_trial_fits(pipeline):
                self._defer(finding, why)
            else:
                found = self._cure(finding, pipeline, symptom, is_asked_for=False)
                if found.fix and found.fix.cells:
                    self.new_fixes.append(found.fix)
                if found.was_interrupted:
                    break
        self._seen = self.session.count()

    def _why_no_trial_fits(self, pipeline: Pipeline) -> str:
        if _weight_bytes(pipeline) > self.config.largest_mb * 1e6:
            return "a trial of so large a model takes much memory"
        # On a busy machine the calls took longer than they computed.
        own = min(seconds_behind(self._last_record_of(pipeline)), self._cpu_used)
        return f"each trial would take about {own:.0f} s" if own > self._cpu_unasked else ""

    def _last_record_of(self, pipeline: Pipeline) -> Record:
        return self.session.record(pipeline.last.record or 0)

    @property
    def _cpu_used(self) -> float:
        return time.process_time() - self._cpu_at_start

    @property
    def _cpu_unasked(self) -> float:
        return max(self.config.cpu_seconds, self._cpu_used / 2)

    def _defer(self, finding: Finding, why: str) -> None:
        waits = f"waits for `observatory fix` or `session.fix()`, as {why}"
        result = Investigation(finding.code, finding.record, stopped=waits)
        self._found[finding.code, finding.record] = _Found(finding, result)
        self.record(finding.stage, "search for a cure", result, kind=INVESTIGATION)

    @action
    def fix(
        self,
        finding: Finding | None = None,
        target_db: float | None = None,
        *,
        target_top1: float | None = None,
        target_mb: float | None = None,
        target_ms: float | None = None,
        device: Any = None,
        runner: Any = None,
        files: Sequence[Any] = (),
    ) -> Fix:
        """Returns the cure for a finding, by default the first, as a patch of your source. Nothing is overwritten.

        With targets, the cure is the shortest patch with which the newest model meets them all: an SQNR, a share of
        top-1 answers that are the float model's, a size, and the time of an inference on one core of this machine.
        With `device`, `runner` and `files`, as `benchmark` takes them, the time is that of your device.
        """
        from observatory.patching.fixes import Fix

        if finding is not None and not isinstance(finding, Finding):
            raise ObservatoryError(f"fix takes one of `session.findings`, not {finding!r}.")
        targets = {"db": target_db, "top1": target_top1, "mb": target_mb, "ms": target_ms}
        if any(it is not None for it in targets.values()):
            return self._fix_for_targets(targets, {"device": device, "runner": runner, "files": files})
        best = Fix(finding or next((it for it in self.session.findings if it.severity != "note"), None))
        for fault, pipeline, symptom in self._faults(finding):
            found = self._found.get((fault.code, fault.record))
            if found is None or (not found.fix and found.result.stopped):
                found = self._cure(fault, pipeline, symptom, is_asked_for=True)
            best = found.fix or Fix(fault, found.result)
            if best.patches:
                break
        return best

    def _judge(self, fix: Fix, pipeline: Pipeline | None, seconds: float | None) -> Ruling | None:
        """In a notebook, names the cells to run again and, given `seconds`, has the patch judged and labelled."""
        if self.name_reruns and fix.patches:
            self.name_reruns(fix, pipeline)
        cure = fix.investigation and fix.investigation.cure
        if not (self.prove and fix.patches and cure) or cure.supposes or seconds is None:
            return None
        ruling = self.prove(fix, pipeline, seconds)
        cure.proof = ruling.judgement.applied_to(cure.proof) or cure.proof
        return ruling

    def _fix_for_targets(self, targets: dict[str, float | None], timed_on: dict[str, Any]) -> Fix:
        if not hasattr(self.session, "precision"):
            raise ObservatoryError("A target needs the precision lens, which is switched off.")
        fix: Fix = self.session.precision(
            targets["top1"],
            metric=None if targets["top1"] is None else "agreement",
            target_db=targets["db"],
            target_mb=targets["mb"],
            target_ms=targets["ms"],
            **timed_on,
        )
        fix.targets = targets | timed_on
        if fix.patches and fix.finding:
            self._judge_for_targets(fix, fix.finding)
        return fix

    def _judge_for_targets(self, fix: Fix, finding: Finding) -> None:
        try:
            ruling = self._judge(fix, pipeline_of(self.session, finding), math.inf)
        except KeyboardInterrupt:  # The search's result is still worth having.
            return
        if ruling and fix.investigation and fix.proof:
            fix.judgement = ruling.judgement
            self.note_proof(JudgedPatch(finding.code, finding.record, fix.proof.change, fix.judgement))
            if fix.judgement.label == "refuted":
                fix.investigation.cure, fix.patches = None, []

    def _budget(self, pipeline: Pipeline, is_asked_for: bool) -> Budget:
        config, slowness = self.config, slowness_of(self._last_record_of(pipeline))
        trial_seconds = config.trial_seconds * slowness
        if is_asked_for:
            return Budget(config.seconds * _ASKED_FOR * slowness, config.trials * _ASKED_FOR, trial_seconds)
        return Budget(config.seconds, config.trials, trial_seconds, self._cpu_unasked)

    def _faults(self, only: Finding | None = None) -> Iterator[tuple[Finding, Pipeline, Symptom]]:
        """Yields, for each pipeline, the first finding that a trial can show."""
        session, done = self.session, set()
        alarms = [it for it in session.findings if it.severity != "note" or it.code == "session.interrupted"]
        pipelines = {finding: pipeline_of(session, finding) for finding in alarms}
        for finding, pipeline in pipelines.items():
            is_wanted = (
                (finding.code, finding.record) == (only.code, only.record) if only else not finding.follows
            )
            if not is_wanted or pipeline is None or pipeline.last in done:
                continue
            family = [it for it, other in pipelines.items() if other and other.last is pipeline.last]
            if symptom := symptom_of(session, finding, family):
                done.add(pipeline.last)
                yield finding, pipeline, symptom

    def _cure(self, finding: Finding, pipeline: Pipeline, symptom: Symptom, is_asked_for: bool) -> _Found:
        for _ in range(_MOST_CURES):
            found = self._investigate(finding, pipeline, symptom, self._budget(pipeline, is_asked_for))
            if not found.was_refuted:
                break
        return found

    def _investigate(self, finding: Finding, pipeline: Pipeline, symptom: Symptom, budget: Budget) -> _Found:
        from .search import CureSearch
        from .words import particulars_of

        found = _Found(finding, Investigation(finding.code, finding.record))
        self._found[finding.code, finding.record] = found
        evidence = evidence_of(self.session, finding, symptom.aim, pipeline)
        found.result.suspect = particulars_of(evidence)
        remedies = remedies_for(self.session, finding)
        refuted = [it for it in self._refutations if it.finding == (finding.code, finding.record)]
        found.result.trials = [_as_tried(it) for it in refuted]
        rejected = frozenset((*self.config.rejected, *(it.key for it in refuted)))
        search = CureSearch(
            _with_refuting_calls(pipeline, refuted),
            symptom,
            evidence,
            remedies,
            budget,
            found.result,
            rejected,
        )
        step = self.step(finding.stage, "search for a cure", found.result, kind=INVESTIGATION)
        step.sources = [finding.record] if finding.record else []
        limit = f"{budget.cpu_seconds:.0f} s of CPU time"
        if budget.seconds < budget.cpu_seconds:
            limit = f"{budget.seconds:.0f} s"
        say_progress(f"trying cures for {finding.code}, for up to {limit}. Interrupt to skip.")
        with step:
            try:
                seconds = budget.seconds + GRACE_SECONDS
                if stop := run_search(step, search, seconds, lambda news: _take_news(news, found, step)):
                    found.result.stopped = f"stopped early: {stop}"
            except KeyboardInterrupt:
                # It was offered as the way to skip this, so it does not end the user's run.
                found.result.stopped, found.was_interrupted = "was interrupted", True
            if found.result.cure:
                from observatory.patching.fixes import fix_for

                found.fix = fix_for(found.finding, found.result, found.change, pipeline)
                self._label(found, pipeline, budget.seconds)
            step.summary = (
                f"{counted(len(found.result.trials), 'trial')}, {'cured' if found.result.cure else 'no cure'}"
            )
        return found

    def _label(self, found: _Found, pipeline: Pipeline, seconds: float) -> None:
        """A trial is not the user's code, so its cure is only tried until the patch itself has been judged."""
        fix, cure = found.fix, found.result.cure
        assert fix is not None and cure
        cure.proof = replace(cure.proof, scope=cure.supposes or (_NOT_RUN if fix.patches else ""))
        try:
            ruling = self._judge(fix, pipeline, None if found.was_interrupted else seconds)
        except KeyboardInterrupt:
            cure.proof, found.was_interrupted = replace(cure.proof, scope="Its proof was interrupted."), True
            return
        if ruling is None or ruling.judgement.label != "refuted":
            return
        refutation = fix.refuted_by(ruling.judgement.reason, ruling.refuting_calls)
        self._refutations.append(refutation)
        others = (it for it in found.result.trials if it.key != cure.key)
        found.result.trials = [*others, _as_tried(refutation)]
        found.result.cure, found.fix, found.was_refuted = None, None, True

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(INVESTIGATION, last=1):
            yield from investigation_views(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == INVESTIGATION:
            yield from investigation_views(record)
        elif record.kind == PROOF:
            yield from proof_views(record)


def _as_tried(refutation: Refutation) -> Tried:
    return Tried(
        refutation.change, f"Its patch was refuted. {refutation.why}", False, False, 0.0, refutation.key
    )


def _with_refuting_calls(pipeline: Pipeline, refutations: Sequence[Refutation]) -> Pipeline:
    """Trials also make the calls that refuted earlier cures, where the program takes them as it takes the user's."""

    if wishes_of(pipeline).integers:
        return pipeline  # It is calibrated for the user's values, and would be wrong on any others.

    def form_of(call: Sample) -> object:
        return call.method, [(getattr(it, "shape", None), getattr(it, "dtype", None)) for it in call.inputs]

    known = [form_of(it) for it in pipeline.inferences]
    fitting = (it.calls for it in refutations if all(form_of(call) in known for call in it.calls))
    return replace(
        pipeline, inferences=(*pipeline.inferences, *(call for calls in fitting for call in calls))
    )


def _weight_bytes(pipeline: Pipeline) -> int:
    from observatory.pipeline.keeping import model_copy_in

    models = filter(None, map(model_copy_in, pipeline.methods.values()))
    return sum(
        weight.numel() * weight.element_size() for model in models for weight in model.weights.values()
    )


def _take_news(news: News, found: _Found, step: Step) -> None:
    told = len(found.result.trials)
    found.result, found.change = news
    step.data = found.result
    for number, tried in enumerate(found.result.trials[told:], told + 1):
        outcome = "cured" if tried.sound and not tried.is_probe else tried.outcome
        say_progress(f"trial {number}, with {_shortened(tried.change)}: {outcome}")


def _shortened(change: str) -> str:
    """The newest edit comes last, and the outcome must still fit on the line."""
    return change if len(change) <= _LONGEST_CHANGE else f"…{change[-_LONGEST_CHANGE:].partition(' ')[2]}"
