"""A failure that the script handles, and then gets past by making the call again, is only a note."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.export import EXPORT
from observatory.schema.findings import Finding
from observatory.schema.generation import GENERATION
from observatory.schema.inference import INFERENCE

_LATER_CALLS_LOOKED_AT = 200
"""A retry comes soon after its failure, and reading every later record of a long loop would be slow."""


def with_retries_as_notes(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    retry_of = functools.cache(functools.partial(_retry_of, session))

    def judged(finding: Finding) -> Finding:
        if finding.severity != "error" or finding.record is None:
            return finding
        if (retry := retry_of(session.record(finding.record).root)) is None:
            return finding
        at = f" at {retry.site}" if retry.site else ""
        detail = f"Your code handled this, and `{retry.name}` then succeeded{at}. {finding.detail}".strip()
        return replace(
            finding, severity="note", title=f"{finding.title} (a later try succeeded)", detail=detail
        )

    return list(map(judged, findings))


def success_in_a_later_cell(session: ReadableSession, failed: Record) -> Record | None:
    """Returns the same call as it succeeded in a notebook, after the cell that it ended."""
    cell = failed._body.get("cell")
    if cell is None:
        return None
    return next((it for it in _successes_after(session, failed) if it._body.get("cell") != cell), None)


def _retry_of(session: ReadableSession, failed: Record) -> Record | None:
    for record in _successes_after(session, failed):
        # In a notebook, a failure that ends its cell was not handled.
        if record._body.get("cell") == failed._body.get("cell"):
            return None if _is_the_next_of_a_series(failed, record) else record
    return None


def _successes_after(session: ReadableSession, failed: Record) -> Iterator[Record]:
    """Yields the user's later calls of the same kind, about the same model and method, that did not fail."""
    if failed.status != "failed" or failed.error is None or failed._body.get("own"):
        return
    later = session._reader.records(
        after=failed.id, kind=failed.kind, lens=failed.lens, status="ok", first=_LATER_CALLS_LOOKED_AT
    )
    subject = _subject(failed)
    for record in session._records_of(later):
        if record.parent is None and _subject(record) == subject:
            yield record


def _is_the_next_of_a_series(failed: Record, later: Record) -> bool:
    """A loop over samples that skips the one that fails has not got past it, nor has one over a device's runs."""
    if failed.kind == INFERENCE and failed.lens != "runtime":
        return True
    return failed.site == later.site and (failed.kind in (INFERENCE, GENERATION) or not _models(failed))


def _subject(record: Record) -> tuple[Any, ...]:
    """Returns what the call was about, whatever its options."""
    data = record.data if isinstance(record.data, dict) else {}
    models = _models(record)
    return (models, data.get("method")) if models else (record.name.partition(" #")[0], data.get("method"))


def _models(record: Record) -> set[str]:
    """Returns the first exports behind a record. Later ones are of graphs that were made from them."""
    related = (record, *record.children, *record.lineage())
    exports = [it for it in related if it.kind == EXPORT and not it.sources and isinstance(it.data, dict)]
    return {f"{it.data.get('model')} {it.data.get('parameters')}" for it in exports}
