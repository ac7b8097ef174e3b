"""Make the views that the core gives every session and record."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from observatory.analysis.failures import error_line
from observatory.archive import migration
from observatory.archive.records import Record
from observatory.schema import words
from observatory.schema.views import Code, Facts, Link, Log, Span, Timeline, View

if TYPE_CHECKING:
    from observatory.sessions import Session

_MOST_SPANS = 2000
_NOT_THE_USERS = re.compile(r"[/\\](IPython[/\\].*|observatory([/\\]__main__\.py)?)$")
"""A check that is made as a cell or a script ends has only IPython or our own command above it."""


def session_views(session: Session) -> Iterator[View]:
    info = session.info
    if session.error:
        yield Log("Exception", session.error.traceback())
    spans = [
        Span(
            it.name,
            it.started,
            it.seconds,
            it.stage or "other",
            None,
            "error" if it.status != "ok" else None,
            Link(it.id),
        )
        for it in session.find(last=_MOST_SPANS)
        if it.seconds and it.parent is None
    ]
    if spans:
        cut = f"The last {_MOST_SPANS:,} records." if session.count() > _MOST_SPANS else ""
        yield Timeline("Timeline", spans, note=cut)
    facts = {
        "Status": session.status,
        "Began": (info["began"] or "").replace("T", " "),
        "Duration": words.duration(info["seconds"]),
        "Records": session.count(),
        "Archive": session.path.name,
        "Command": shlex.join(info["command"] or ()),
        "Platform": info["platform"],
        "Re-runs of your code": info["confinement"],
        "Lenses": ", ".join(info["lenses"] or ()),
    }
    yield Facts("Session", {name: value for name, value in facts.items() if value})
    yield Facts("Versions", info["versions"] or {})
    if info["variables"]:
        yield Facts("Environment", info["variables"])


def record_facts(record: Record) -> Facts:
    site = record.site
    facts = {
        "Status": "finished" if record.status == "ok" else record.status,
        "Duration": words.duration(record.seconds),
        "Called from": str(site) if site and not _NOT_THE_USERS.search(site.file) else "",
        "Region": " / ".join(record.region),
        "Recorded by": f"the {record.lens} lens",
        "Failed at": str(record.error.where) if record.error else "",
    }
    return Facts("Record", {name: value for name, value in facts.items() if value})


def cause_view(record: Record) -> Iterator[View]:
    if line := error_line(record):
        yield Code("Cause", line)


def exception_view(record: Record) -> Iterator[View]:
    if error := record.error:
        text = error.traceback()
        starts = tuple(f"{raised.type}:" for raised in error.chain)
        levels = "".join("E" if line.startswith(starts) else "I" for line in text.split("\n"))
        yield Log("Exception", text, levels, note=str(error))


def raw_views(record: Record) -> Iterator[View]:
    """Yields the data and the log of a record whose lens has no view of it."""
    data = record.data
    yield from migration.views_of_a_retired_kind(record.lens, record.kind, data)
    if isinstance(data, dict) and all(len(str(value)) < 200 for value in data.values()):
        if data:
            yield Facts("Data", {name: _joined_if_sentences(value) for name, value in data.items()})
    else:
        yield Code("Data", json.dumps(data, indent=2, ensure_ascii=False))
    if log := record.log:
        yield Log("Log", log)


def _joined_if_sentences(value: object) -> object:
    """Any other list is shown with commas."""
    if isinstance(value, list) and value and all(isinstance(it, str) and it.endswith(".") for it in value):
        return " ".join(value)
    return value
