"""Gather every lens's findings and put them in the order in which to read them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from observatory.analysis import problems
from observatory.analysis.asking import ask
from observatory.findings import SEVERITIES, STAGES, Finding

if TYPE_CHECKING:
    from observatory.recording.lens_base import Lens
    from observatory.sessions import Session


def diagnose(session: Session) -> list[Finding]:
    findings = [*problems.recording_problems(session), *problems.ending(session)]
    for name, lens in session._lenses().items():
        findings += ask(
            functools.partial(_checked, lens, session), functools.partial(problems.lens_failure, name)
        )
    findings += problems.unexplained(session, findings)
    findings.sort(key=lambda finding: finding.record or 0)
    newest = {(finding.code, finding.title, finding.where): finding for finding in findings}
    current = _with_reruns_as_notes(session, list(newest.values()))
    current.sort(key=lambda it: (SEVERITIES.index(it.severity), STAGES.index(it.stage), it.record or 0))
    return _causes_first(session, current)


def _checked(lens: Lens, session: Session) -> Iterator[Finding]:
    count = session.count()
    for finding in lens.findings(session) or ():
        if not isinstance(finding, Finding):
            raise TypeError(f"findings() yielded a {type(finding).__name__}, not a Finding")
        if finding.record is not None and not 0 < finding.record <= max(count, session.count()):
            raise ValueError(f"{finding.code} points at record {finding.record}, which does not exist")
        yield finding


def _with_reruns_as_notes(session: Session, findings: list[Finding]) -> list[Finding]:
    """Once a cell has been run again, what its earlier run showed is history."""
    latest_runs = session._reader.header().body.get("cells", {})

    def aged(finding: Finding) -> Finding:
        if finding.severity == "note" or finding.record is None:
            return finding
        cell, run = session.record(finding.record).root._body.get("cell") or ("", 0)
        if latest_runs.get(cell, run) <= run:
            return finding
        return dataclasses.replace(
            finding, severity="note", title=f"In an earlier run of its cell: {finding.title}"
        )

    return [aged(finding) for finding in findings] if latest_runs else findings


def _causes_first(session: Session, findings: list[Finding]) -> list[Finding]:
    @functools.cache
    def family(record: int) -> set[int]:
        """The user's calls that led to a record."""
        own = session.record(record)
        return {each.root.id for start in (own, own.root) for each in (start, *start.lineage())}

    def explains(cause: Finding, effect: Finding) -> bool:
        if cause.severity == "note" or not cause.code.startswith(effect.caused_by):
            return False
        return not (cause.record and effect.record) or not family(cause.record).isdisjoint(
            family(effect.record)
        )

    ordered: list[Finding] = []
    waiting = dict(enumerate(findings))

    def place(index: int) -> None:
        effect = waiting.pop(index)
        for other in list(waiting) if effect.caused_by else ():
            if other in waiting and explains(waiting[other], effect):
                place(other)
        ordered.append(effect)

    while waiting:
        place(next(iter(waiting)))
    return ordered
