"""Say what a finding looks like in a trial, and what would count as its cure."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.lens import Aim, Criterion, Ending, Failure, Finding, Session, Verdict
from observatory.pipeline.judging import criterion_for, raises_the_same
from observatory.pipeline.keeping import aim_of

_WELL_DELEGATED = 0.9
"""Where the control never ran, there is no share to improve on, so a cure must delegate nearly all the work."""


@dataclass(frozen=True)
class Symptom:
    """Describes what a trial must show to count as having the finding's fault."""

    aim: Aim
    failure: Failure | None = None
    """This is what the user's own call raised."""
    died: bool = False
    others: dict[str, Aim] = field(default_factory=dict)
    """This has the aim of each of the pipeline's other findings, by code."""

    def is_shown_by(self, control: Verdict, criterion: Criterion) -> bool:
        if self.died:
            return control.ending in (Ending.CRASHED, Ending.HUNG)
        if self.failure:
            return raises_the_same(control, self.failure)
        return control.ending is Ending.RAN and not criterion.is_met(control)

    def also_cured(self, control: Verdict, cured: Verdict) -> list[str]:
        def is_gone(aim: Aim) -> bool:
            if aim is Aim.BY_HAND:
                return False
            if control.ending is not Ending.RAN:
                return aim is Aim.RIGHT or (aim is Aim.FAST and (cured.delegated or 0) > _WELL_DELEGATED)
            criterion = criterion_for(aim, control)
            return criterion.is_met(cured) and not criterion.is_met(control)

        return [code for code, aim in self.others.items() if is_gone(aim)]


def symptom_of(session: Session, finding: Finding, family: list[Finding]) -> Symptom | None:
    """`family` has all the findings of its pipeline. A warning that explains a failure has that for its symptom."""
    own = aim_of(session, finding)
    if own is Aim.BY_HAND:
        return None
    others = {it.code: aim for it in family if it is not finding and (aim := aim_of(session, it))}
    for each in (finding, *(it for it in family if it.follows == finding.code)):
        call = session.record(each.record).root if each.record else None
        if call is None or call.error is None:
            continue
        if call.status == "failed":
            return Symptom(Aim.RIGHT, call.error, others=others)
        if call.status == "interrupted" and call.error.cause.type != "KeyboardInterrupt":
            return Symptom(Aim.RIGHT, died=True, others=others)
    return Symptom(own, others=others) if own else None
