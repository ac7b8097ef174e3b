"""Plan the experiments that should show a finding's fault again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from observatory.lens import Ending, Finding, Pipeline, Record, Session, Verdict, pipeline_of
from observatory.lens_internals import calls_behind
from observatory.pipeline import Sample, by_instance
from observatory.pipeline.judging import raises_the_same
from observatory.pipeline.keeping import has_tracker, tracker_of
from observatory.pipeline.running import AdbRunner, stages_in
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE
from observatory.schema.reduction import Irreducible

from .cases import FailingCase
from .experiments import Experiment, Test
from .recipes import LoweringRecipe, Predicate

_NUMERICAL = ("accuracy.", "quantization.")
_CALLS_TRIED = 3
"""Each recorded call that is tried costs a trial of the whole model."""


class ReductionPlan(NamedTuple):
    choices: list[tuple[FailingCase, Experiment]]
    """There is one choice for each method and input that the finding may be about, the likeliest first."""
    shows_the_fault: Callable[[Verdict], bool]


def plan(
    session: Session, finding: Finding, predicate: Predicate | None, device: AdbRunner | None, seconds: float
) -> ReductionPlan:
    if finding.record is None:
        raise Irreducible("It is about no recorded call.")
    record = session.record(finding.record)
    family, tracker = _family(session, record), tracker_of(session) if has_tracker(session) else None
    if any(it.lens == "adb" for it in family) or (finding.code.startswith("hazards.") and not predicate):
        device = device or (tracker.device if tracker else None)
    test, shows_the_fault = _choose_test(finding, record, predicate, device)
    kept = tracker.copies.by_record if tracker else {}
    exports = [(export.id, method) for export, method in _exports(family) if export.id in kept]
    pipeline = pipeline_of(session, record)
    if not (tracker and exports and pipeline):
        raise Irreducible(
            "Its export failed, was not recorded, or is older than those that are kept. There is no graph to cut."
        )
    stages = {
        method: kept[export]["forward"]
        for export, method in exports
        if _became_method(pipeline, export, method, exports)
    }
    graphs: dict[str, Any] = {method: stage.form for method, stage in stages.items()}
    examples = {method: stage.example or [] for method, stage in stages.items()}
    case_of = functools.partial(FailingCase, graphs, examples)
    lowering = pipeline if pipeline.lowering and pipeline.lowering.name.startswith("to_edge") else None
    shared = tracker.shared_buffers(pipeline)
    choices = []
    for method in stages:
        prepare = next((it for it in stages_in(pipeline.methods[method]) if it.kind == PREPARE), None)
        if test is not Test.PREDICATE and not (prepare if test is Test.QUANTIZE else lowering):
            raise Irreducible("The calls that led to it were not recorded in a form that can be repeated.")
        experiment = Experiment(LoweringRecipe(prepare, lowering), test, seconds, device, predicate)
        recorded = (
            _recorded_calls(pipeline, method, graphs, shared) if test in (Test.RUN, Test.QUANTIZE) else []
        )
        cases = [case_of(calls, shared) for calls in recorded]
        cases.insert(_CALLS_TRIED, case_of([Sample(examples[method], method=method)]))
        choices += [(case, experiment) for case in cases]
    return ReductionPlan(choices, shows_the_fault)


def _became_method(pipeline: Pipeline, export: int, method: str, exports: list[tuple[int, str]]) -> bool:
    """Says whether that export became that method. A lowering that exports by itself takes its methods in order."""
    if method not in pipeline.methods:
        return False
    if own := [call.record for call in stages_in(pipeline.methods[method]) if call.kind == EXPORT]:
        return export == own[0]
    nested = sorted({at for at, _ in exports} - {call.record for call in pipeline.stages})
    waiting = [name for name, given in pipeline.methods.items() if not stages_in(given)]
    return (export, method) in zip(nested, waiting, strict=False)


def _recorded_calls(
    pipeline: Pipeline, method: str, graphs: dict[str, Any], shared: frozenset[str]
) -> list[list[Sample]]:
    """Some faults show only on what was given to `execute`, and some only after the calls before it."""
    calls = [
        call
        for call in pipeline.inferences
        if call.method in graphs and graphs[call.method].fits(call.inputs)
    ]
    own = [call for call in calls if call.method == method]
    found = [[call] for call in (*own[-1:], *own[:-1])[:_CALLS_TRIED]]
    if own and (shared or graphs[method].state):
        series = next(each for each in by_instance(calls) if any(call is own[-1] for call in each))
        before = [
            call
            for call in series
            if call.inference <= own[-1].inference and (shared or call.method == method)
        ]
        if len(before) > 1:
            found.append(before)
    return found


def _choose_test(
    finding: Finding, record: Record, predicate: Predicate | None, device: AdbRunner | None
) -> tuple[Test, Callable[[Verdict], bool]]:
    def dies(verdict: Verdict) -> bool:
        return verdict.ending in (Ending.CRASHED, Ending.HUNG)

    def differs(verdict: Verdict) -> bool:
        return verdict.ending is Ending.RAN and not verdict.sound

    test = {"device": Test.RUN, "quantization": Test.QUANTIZE}.get(record.stage or "", Test.LOWER)
    if predicate:
        return Test.PREDICATE, lambda verdict: dies(verdict) or differs(verdict)
    if device:
        return Test.RUN, lambda verdict: not verdict.sound and verdict.ending is not Ending.NOT_TRIED
    if record.root.status == "interrupted" or record.status == "interrupted":
        return test, dies
    if error := record.root.error:
        return test, lambda verdict: verdict.ending is Ending.RAISED and raises_the_same(verdict, error)
    if finding.code.startswith(_NUMERICAL):
        return Test.QUANTIZE if finding.stage == "quantization" else Test.RUN, differs
    raise Irreducible(
        "Nothing failed on this machine. Pass `device=` or `predicate=` to say how a trial is to be judged."
    )


def _family(session: Session, record: Record) -> list[Record]:
    """Returns the user's calls on the way to a record, and on from it to a program, oldest first."""
    family = calls_behind(record)
    if not any(it.kind == PROGRAM for it in family):
        newest = max((it.id for it in family if it.kind in (EXPORT, CONVERT, LOWERING)), default=0)
        for program in reversed(session.find(PROGRAM) + session.find(LOWERING)):
            if program.parent is None and newest in (it.id for it in program.lineage()):
                if program.kind == PROGRAM:
                    return _family(session, program)
                family |= {program, *program.lineage()}
                break
    return sorted(family, key=lambda it: it.id)


def _exports(family: list[Record]) -> list[tuple[Record, str]]:
    """Returns each export of a model that did not come from an earlier export, with the method that it became."""
    lowering = next((it for it in family if it.kind == LOWERING), None)
    nested = [child for child in lowering.children if child.kind == EXPORT] if lowering else []
    exports = [
        it
        for it in (*family, *nested)
        if it.kind == EXPORT and not any(old.kind == EXPORT for old in it.lineage())
    ]
    methods = list(lowering.graphs or lowering.before) if lowering else []
    return [(export, method) for export in exports for method in methods or ["forward"]]
