"""What the core itself has to report: a lens that failed, a crash, and a failure that no lens explains."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, Where

if TYPE_CHECKING:
    from observatory.sessions import Session

LENS_FAILED = "lens failure"
TARGET_MOVED = "missing hook"

_UNEXPLAINED_SHOWN = 50


def strict() -> bool:
    """In tests a lens's failure is raised, where a user would get a note."""
    return os.environ.get("OBSERVATORY_STRICT", "").lower() not in ("", "0", "false", "no", "off")


def lens_failure(lens: str, failure: object, record: int | None = None) -> Finding:
    return Finding(
        "session.lens-failed",
        "note",
        "export",
        f"The {lens} lens failed, so what it shows may be incomplete",
        f"{failure}. Your run was not affected.",
        f"Report it to the lens's authors. `{lens}.enabled=false` switches the lens off.",
        record,
    )


def recording_problems(session: Session) -> Iterator[Finding]:
    for record in session.find(LENS_FAILED):
        yield lens_failure(record.data["lens"], structure(Failure, record.data["failure"]), record.id)
    for record in session.find(TARGET_MOVED):
        yield Finding(
            "session.hook-missing",
            "note",
            "export",
            f"The {record.data['lens']} lens cannot see `{record.data['target'].rpartition(':')[2]}`",
            f"`{record.data['target']}` is not in the installed version, so its calls are not recorded.",
            "`observatory doctor` lists what this version lacks.",
            record.id,
        )


def ending(session: Session) -> Iterator[Finding]:
    """Names what was running when the process died or the user pressed Ctrl-C."""
    header = session._reader.header()
    stage = next((record.stage for record in session.find(last=1)), None) or "export"
    if why := session._stopped or header.body.get("stopped"):
        title = f"The recording stopped early: {why}"
        yield Finding(
            "session.cut-off", "note", stage, title, "The run went on, but the rest of it is not here."
        )
        return
    cut = session.find(status="interrupted")
    parents = {record.parent for record in cut}
    never_closed = header.status == "running" and session.status == "interrupted"
    innermost = [record for record in cut if record.id not in parents]
    for record in innermost:
        yield _cut_short(record, died=never_closed and record._row.status == "running")
    if never_closed and not any(record._row.status == "running" for record in innermost):
        detail = (
            "Its process ended, or its disk filled, outside any recorded call. What had finished is here."
        )
        yield Finding("session.cut-off", "note", stage, "The recording was cut off", detail)


def _cut_short(record: Record, died: bool) -> Finding:
    path = " > ".join(each.name for each in (*reversed(record.ancestors()), record))
    detail = f"This was running: {path}. Everything that had finished is in the archive."
    stage, where = record.stage or "export", _with_pass(record)
    if died:
        fix = "A segfault points at native code, and a kill often at memory. `observatory reduce` can shrink a crash."
        title = f"The process died during `{record.name}`"
        return Finding("session.crashed", "error", stage, title, detail, fix, record.id, where)
    how = "The recording ended" if record._row.status == "running" else "Interrupted"
    return Finding(
        "session.interrupted", "note", stage, f"{how} during `{record.name}`", detail, "", record.id, where
    )


def unexplained(session: Session, findings: list[Finding]) -> Iterator[Finding]:
    explained = {
        session.record(finding.record).root.id
        for finding in findings
        if finding.severity == "error" and finding.record
    }
    failed = [
        record for record in session.find(status="failed", last=_UNEXPLAINED_SHOWN) if record.parent is None
    ]
    told = {(record.kind, str(record.error)) for record in failed if record.id in explained}
    # A lens that trips inside its own step fails that step, which is no failure of the user's call.
    tripped = {
        record.data.get("lens") for record in session.find(LENS_FAILED) if isinstance(record.data, dict)
    }
    for record in failed:
        if (record.kind, str(record.error)) not in told and not (
            record.lens in tripped and record._body.get("own")
        ):
            told.add((record.kind, str(record.error)))
            title = f"`{record.name}` failed" + (f": {record.error}" if record.error else "")
            stage = record.stage or "export"
            yield Finding(
                "session.call-failed", "error", stage, title, record=record.id, where=record.where()
            )
    error = session.error
    seen = {str(record.error) for record in failed}
    if error and session.status == "failed" and str(error) not in seen and not (failed and _is_exit(error)):
        at = next(reversed(error.chain[0].frames), None)
        yield Finding(
            "session.failed",
            "error",
            next((record.stage for record in session.find(last=1)), None) or "export",
            f"The run ended with {error}",
            "It was raised outside any recorded call.",
            where=at.where if at else Where(),
            caused_by=("",),
        )


def _is_exit(error: Failure) -> bool:
    return error.chain[0].type == "SystemExit"


def _with_pass(record: Record) -> Where:
    return replace(record.where(), pass_=record.name if record.kind == "pass" else None)
