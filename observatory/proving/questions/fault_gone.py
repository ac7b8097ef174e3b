"""Is the fault gone? The patched run must not draw the finding again, and must meet the criterion of a trial."""

from __future__ import annotations

from dataclasses import replace

from observatory.pipeline.judging.criterion import Aim, criterion_for
from observatory.pipeline.judging.verdicts import Ending
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Fault
from observatory.schema.words import duration

_QUICKER = 1.25
"""A gain that is smaller than this is within the noise of timing a small program."""
_TIMINGS = 4
"""A busy machine can double one timing, but seldom all of these, and it never shortens one."""


def fault_gone(hearing: Hearing) -> str:
    old, new = hearing.before.seen, hearing.after.seen
    ends_well(hearing)
    fault = next(iter(old.faults), None)
    cured = [it for it in old.faults if fault and (it is fault or it.finding.follows == fault.finding.code)]
    for other in new.faults:
        if any(other.is_like(it) for it in cured if it is fault or not it.is_a_cost):
            raise Refuted(f"The fault is still there: {_title(other)}")
    no_new_fault(hearing)
    if fault is None:
        if not old.ended_well:
            return f"The {hearing.noun} {old.ending}, and now runs to its end."
        return "Observatory sees no fault before the patch, so the patch is judged only for doing no harm."
    _meets_the_criterion(hearing, fault)
    for lens in ("session", fault.finding.code.partition(".")[0]):
        for gap in (it for it in new.unchecked.get(lens, ()) if it not in old.unchecked.get(lens, ())):
            raise Unsettled(f"The finding is gone, but so is the check that made it. {gap}")
    return f"It was “{_title(fault)}”"


def ends_well(hearing: Hearing) -> None:
    new = hearing.after.seen
    if not new.ended_well:
        cause = f" {_title(new.faults[0])}" if new.faults else ""
        raise Refuted(f"The patched {hearing.noun} {new.ending}.{cause}")
    if new.refusal:
        hearing.remark(
            f"The {hearing.noun} stopped at {new.stopped_at}, where it needs {new.refusal.value}. "
            "A re-run is not allowed that, so nothing after that line was run."
        )


def no_new_fault(hearing: Hearing) -> None:
    old, new = hearing.before.seen, hearing.after.seen
    for fault in new.faults:
        if any(fault.is_like(it) for it in old.faults):
            hearing.remark(f"Another finding is left: {_title(fault)}")
        elif fault.is_a_cost:
            hearing.charge(_title(fault))
        elif old.ended_well or fault.finding.severity == "error" or fault.aim in (Aim.RIGHT, Aim.QUANTIZED):
            raise Refuted(f"The patched run has another fault: {_title(fault)}")
        else:
            hearing.remark(f"The run now gets far enough to show another finding: {_title(fault)}")
    for at, program in enumerate(new.programs):
        earlier = old.programs[at].verdict if at < len(old.programs) else None
        failed_alike = earlier is not None and str(earlier) == str(program.verdict)
        is_the_faults = (
            bool(old.faults) and old.faults[0].program in (at, None) and not old.faults[0].is_a_cost
        )
        if program.verdict.ending is not Ending.RAN and (is_the_faults or not failed_alike):
            raise Refuted(f"With the patch, {program.verdict}.")


def _meets_the_criterion(hearing: Hearing, fault: Fault) -> None:
    old, new = hearing.before.seen, hearing.after.seen
    at = len(old.programs) - 1 if fault.program is None else fault.program
    if not 0 <= at < len(new.programs):
        return  # The other questions say that it is missing.
    control, verdict = old.programs[at].verdict, new.programs[at].verdict
    criterion = criterion_for(fault.aim or Aim.RIGHT, control)
    if criterion.is_met(verdict) or verdict.ending is not Ending.RAN:
        return
    if fault.aim is Aim.FAST and replace(criterion, least_delegated=0).is_met(verdict):
        # Work may also be made cheaper where it is.
        _is_quicker(hearing, at)
        return
    raise Refuted(f"The patch does not do enough: {criterion.shortfall(verdict)}.")


def _is_quicker(hearing: Hearing, program: int) -> None:
    """The two programs take turns, so that a machine which gets busier slows both alike."""
    before: list[float] = []
    after: list[float] = []
    for _ in range(_TIMINGS):
        before += hearing.before.ask("inference_seconds", program)
        after += hearing.after.ask("inference_seconds", program)
        if not (before and after):
            raise Refuted("The program is no quicker.")
    if min(before) < _QUICKER * min(after):
        raise Refuted(
            f"The program is no quicker: {duration(min(before))} before and {duration(min(after))} after."
        )


def _title(fault: Fault) -> str:
    return f"{fault.finding.title.rstrip('.')}."
