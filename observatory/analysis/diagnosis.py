"""Gather every lens's findings and put them in the order in which to read them."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator

from observatory.analysis import problems
from observatory.analysis.asking import ask
from observatory.analysis.cures import with_proofs, with_trials
from observatory.analysis.endings import ending
from observatory.analysis.history import with_history_as_notes
from observatory.analysis.models import with_models_named
from observatory.analysis.programs import calls_behind, line_that_built
from observatory.analysis.readable import ReadableSession, ReadingLens
from observatory.analysis.retries import with_retries_as_notes
from observatory.analysis.shrunk import with_smallest_modules
from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.schema.findings import SEVERITIES, STAGES, Finding
from observatory.schema.plain import plain


def diagnose(session: ReadableSession) -> list[Finding]:
    failed = functools.partial(problems.lens_failure, "session")
    findings = [
        *ask(lambda: problems.recording_problems(session), Finding, failed),
        *ending(session),
    ]
    for name, lens in session._lenses().items():
        failed = functools.partial(problems.lens_failure, name)
        findings += ask(functools.partial(_checked, lens, session), Finding, failed)
    findings += problems.unexplained(session, findings)
    findings = with_retries_as_notes(session, findings)
    findings.sort(key=lambda finding: finding.record or 0)
    newest = {_identity(finding): finding for finding in findings}
    current = with_history_as_notes(session, list(newest.values()))
    current.sort(
        key=lambda it: (SEVERITIES.index(it.severity), it.is_cost, STAGES.index(it.stage), it.record or 0)
    )
    ordered = _causes_first(session, [_with_a_line(session, finding) for finding in current])
    records: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)
    for finding in (it for it in findings if it.record):
        kept = newest[_identity(finding)]
        records[kept.code, kept.record].append(finding.record or 0)
    examined = with_smallest_modules(session, with_proofs(session, with_trials(session, ordered)))
    return with_models_named(session, examined, records)


def _identity(finding: Finding) -> Hashable:
    """Returns what a finding has in common with its repeats, as in a loop. Of those only the newest is told.

    The title is compared, and never read. Nothing else tells two faults of one code at one place apart.
    """
    return finding.code, finding.where, finding.title


def _with_a_line(session: ReadableSession, finding: Finding) -> Finding:
    """No line of the user's calls a layer of a top-level Sequential, so it gets the line that built it."""
    module = finding.where.module
    if finding.where.file or not module or not finding.record:
        return finding
    file, _, line = line_that_built(session.record(finding.record), [module]).get(module, "").rpartition(":")
    if not line.isdecimal():
        return finding
    return dataclasses.replace(finding, where=dataclasses.replace(finding.where, file=file, line=int(line)))


def _checked(lens: ReadingLens, session: ReadableSession) -> Iterator[Finding]:
    for finding in lens.findings(session) or ():
        if not isinstance(finding, Finding):
            raise TypeError(f"findings() yielded a {type(finding).__name__}, not a Finding")
        if finding.record is not None and not 0 < finding.record <= session.count():
            raise ValueError(f"{finding.code} points at record {finding.record}, which does not exist")
        yield structure(Finding, plain(finding))  # A path or a numpy integer in it would not be JSON.


def _causes_first(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    @functools.cache
    def family(record: int) -> set[Record]:
        return calls_behind(session.record(record))

    def explains(cause: Finding, effect: Finding) -> bool:
        if cause.severity == "note" or not cause.code.startswith(effect.caused_by):
            return False
        if not (cause.record and effect.record):
            return True
        return not family(cause.record).isdisjoint(family(effect.record))

    groups: list[list[Finding]] = []
    waiting = dict(enumerate(findings))

    def place(index: int) -> None:
        effect = waiting.pop(index)
        if effect.caused_by:
            for other in list(waiting):
                if other in waiting and explains(waiting[other], effect):
                    place(other)
        # Without records there is no telling that the two belong together, only that they may.
        is_placed = effect.caused_by and effect.record and effect.severity != "note"
        causes = (
            it for it in groups if is_placed and any(each.record and explains(each, effect) for each in it)
        )
        if group := next(causes, None):
            group.append(dataclasses.replace(effect, follows=group[0].code))
        else:
            groups.append([effect])

    while waiting:
        place(next(iter(waiting)))
    return [finding for group in groups for finding in group]
