"""Report what falls to the core: a lens that failed, a crash, and a failure that no lens explains."""

from __future__ import annotations

import os
from collections.abc import Iterator

from observatory.analysis.endings import last_stage
from observatory.analysis.readable import ReadableSession
from observatory.archive.codec import structure
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, Where

LENS_FAILED = "lens failure"
TARGET_MOVED = "missing hook"

_UNEXPLAINED_SHOWN = 50
"""A loop may fail thousands of times, and its latest failures say the same as the rest."""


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


def recording_problems(session: ReadableSession) -> Iterator[Finding]:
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


def unexplained(session: ReadableSession, findings: list[Finding]) -> Iterator[Finding]:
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
        frames = error.chain[0].frames
        at = next(reversed([it for it in frames if "-packages" not in it.file] or frames), None)
        yield Finding(
            "session.failed",
            "error",
            last_stage(session),
            f"The run ended with {error}",
            "It was raised outside any recorded call.",
            where=at.where if at else Where(),
            caused_by=("",),
        )


def _is_exit(error: Failure) -> bool:
    return error.chain[0].type == "SystemExit"
