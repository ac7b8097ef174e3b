"""In a notebook, a finding goes out of date when its objects have been replaced.

`notebook/variables.py` notes in the session's header what each cell did again, and what the variables hold.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, cast

from observatory.analysis.readable import ReadableSession
from observatory.analysis.retries import success_in_a_later_cell
from observatory.archive.records import Record
from observatory.schema.export import EXPORT
from observatory.schema.findings import Finding
from observatory.schema.generation import GENERATION
from observatory.schema.inference import INFERENCE
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM

_USES = (INFERENCE, GENERATION, PROGRAM, LOWERING, EXPORT)
_USES_READ = 10
"""Only the latest calls can still be using a replaced object, and a loop may have made thousands."""

NOTED_BY_CELLS = ("redone", "rebound", "held")
"""These are the fields of a session's header from which its history is read."""


def with_history_as_notes(session: ReadableSession, findings: list[Finding]) -> list[Finding]:
    """What was found in replaced objects is told once, as a note, unless they are still being used."""
    history = _History(session)
    current, past, faulty = [], {}, set()
    for finding in findings:
        call = session.record(finding.record).root if finding.record else None
        if call and history.is_history(call):
            lead = "A later call succeeded" if history.has_since_succeeded(call) else "Since replaced"
            note = dataclasses.replace(finding, severity="note", title=f"{lead}: {finding.title}")
            past[finding.code, finding.where.module] = note
            continue
        current.append(finding)
        if call and finding.severity != "note":
            faulty.add(call.id)
    standing = {(finding.code, finding.where.module) for finding in current}
    notes = [note for key, note in past.items() if key not in standing]
    return [*(_out_of_date(use, replaced, faulty) for use, replaced in history.uses[:1]), *current, *notes]


def without_history(session: ReadableSession) -> ReadableSession:
    """Returns the session, except that `find` leaves out the records of objects that have been replaced."""
    history = _History(session)
    return cast("ReadableSession", _Present(session, history)) if history.has_any() else session


class _Present:
    def __init__(self, session: ReadableSession, history: _History) -> None:
        self._session, self._history = session, history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def find(self, *args: Any, **criteria: Any) -> list[Record]:
        return [it for it in self._session.find(*args, **criteria) if not self._history.is_history(it.root)]


class _History:
    def __init__(self, session: ReadableSession) -> None:
        self._session = session
        header = session._reader.header().body
        self._redone: dict[str, dict[str, int]] = header.get("redone", {})
        self._rebound: dict[str, int] = header.get("rebound", {})
        self._held = set(header.get("held", ()))
        self.uses = list(self._late_uses()) if self.has_any() else []
        self._in_use = {call.id for use, _ in self.uses for call in _descent(use)}

    def has_any(self) -> bool:
        return bool(self._redone or self._rebound)

    def is_history(self, call: Record) -> bool:
        """Says whether what was found in this call no longer says anything about the notebook as it is now."""
        if self.has_since_succeeded(call):
            return True
        return self.has_any() and call.id not in self._in_use and self._is_past(call)

    def has_since_succeeded(self, call: Record) -> bool:
        """A call that failed made nothing that a variable could hold, so it is its success that replaces it."""
        return call.status == "failed" and success_in_a_later_cell(self._session, call) is not None

    def _is_past(self, call: Record) -> bool:
        """Says whether it, or what it was made from, has been replaced since, and no variable holds its product."""
        return call.id not in self._held and any(self._successor(it) > call.id for it in _descent(call))

    def _late_uses(self) -> Iterator[tuple[Record, list[Record]]]:
        """Yields the calls that built on others which had already been replaced, with those. Inferences come first."""
        for kind in _USES:
            for use in reversed(self._session.find(kind, last=_USES_READ)):
                if use.parent is None and not self._is_past(use):
                    replaced = [it for it in _descent(use) if 0 < self._successor(it) < use.id]
                    if replaced:
                        yield use, replaced

    def _successor(self, call: Record) -> int:
        """Returns the id of the call that took this one's place, or 0. To go on from a call is not to replace it."""
        if call.id in self._held:
            return 0
        cell, _ = call._body.get("cell") or ("", 0)
        for later in (self._rebound.get(str(call.id), 0), self._redone.get(cell, {}).get(call.kind, 0)):
            if later > call.id and call not in _descent(self._session.record(later)):
                return later
        return 0


def _descent(call: Record) -> list[Record]:
    """Returns a call of the user's and those that it was made from, newest first."""
    return list(dict.fromkeys(record.root for record in (call, *call.lineage())))


def _out_of_date(use: Record, replaced: list[Record], faulty: set[int]) -> Finding:
    """To run a sound old program beside a new one may be meant, so that is only a note."""
    old = next((call for call in replaced if call.id in faulty), replaced[0])
    what = "program" if use.kind in (INFERENCE, GENERATION, PROGRAM) else "model"
    return Finding(
        "session.out-of-date",
        "warning" if old.id in faulty else "note",
        "export",
        f"This {what} is out of date: it was made before `{old.name}` ran again",
        f"`{use.name}` used what came of the earlier `{old.name}`, at {old.site}, so it has none of the "
        "changes since.",
        f"Run every cell from the one after `{old.name}` to this one again.",
        use.id,
        use.where(),
    )
