"""Add one session to an archive, as it happens."""

from __future__ import annotations

from typing import Any

from observatory.archive import codec
from observatory.archive.database import Database
from observatory.archive.reader import Reader
from observatory.archive.rows import RecordRow, SessionRow
from observatory.archive.tail import tail_path

LOG_HEAD = LOG_TAIL = 8 * 2**20
_LOG_CHUNK = 2**16
_INLINE_CHARACTERS = 1024
_COMMITTED_SINGLY = 64


class Writer:
    def __init__(self, database: Database, session: SessionRow) -> None:
        """Takes the next free id, and numbers the name if another session has it."""
        self._database = database
        self._repeats = 0
        with database.transaction():
            taken = dict(database.read("SELECT id, name FROM sessions"))
            self.session = max(taken, default=0) + 1
            self.name = _free_name(codec.storable(session.name), set(taken.values()))
            self.update(session.status, session.body)

    def update(self, status: str, body: dict[str, Any]) -> None:
        self._database.put("sessions", (self.session, self.name, status, codec.encode(body)))

    def record(self, row: RecordRow) -> None:
        self._database.put("records", (self.session, *row))

    def repeat(self, row: tuple[Any, ...]) -> None:
        """Stores the columns of a `RecordRow` that is one of many. Past the first few, they go to the tail."""
        self._repeats += 1
        if self._repeats > _COMMITTED_SINGLY:
            self._database.append((self.session, *row))
        else:
            self._database.put("records", (self.session, *row))

    def settle(self) -> None:
        """Leaves the archive one file that has everything."""
        self._repeats = 0
        self._database.end_tail(self.session)

    def blob(self, text: str) -> str:
        key = codec.key_of(text)
        self._database.put_blob(key, text)
        return key

    def body(self, fields: dict[str, Any]) -> str:
        """Returns a record's body, with its data moved to a blob if the whole is large."""
        text = codec.encode(fields)
        if len(text) <= _INLINE_CHARACTERS or "data" not in fields:
            return text
        rest = {name: value for name, value in fields.items() if name != "data"}
        if not codec.is_readable(text):
            return codec.encode(
                {**rest, "data": {"left out": f"{len(text):,} bytes, more than a record holds"}}
            )
        return codec.encode({**rest, "data_blob": self.blob(codec.encode(fields["data"]))})

    def log(self, record: int, start: int, text: str) -> None:
        """Stores text from position `start` of a record's log, and drops the middle of a log past the cap."""
        for offset in range(0, len(text), _LOG_CHUNK):
            self._database.put(
                "logs", (self.session, record, start + offset, text[offset : offset + _LOG_CHUNK])
            )
        if (end := start + len(text)) > LOG_HEAD + LOG_TAIL:
            self._database.write(
                "DELETE FROM logs WHERE session = ? AND record = ? AND start >= ? AND start < ?",
                (self.session, record, LOG_HEAD, end - LOG_TAIL),
            )


def note_signal(reader: Reader, signal: str) -> None:
    """Adds what a session could not write itself: the signal that killed its process."""
    name, status, body = reader.header()
    row = (reader.session, name, "interrupted" if status == "ok" else status)
    reader.database.put("sessions", (*row, codec.encode({**body, "signal": signal})))
    tail_path(reader.database.path, reader.session).unlink(missing_ok=True)  # Opening took it in.


def copy_session(source: Reader, target: Database, session: SessionRow) -> int:
    """Adds `source`'s records to `target` under the row `session`, and returns its id there."""
    rows, logs = source.records(), source.log_chunks()
    bodies = [session.body, *(source.body(row.body) for row in rows)]
    keys = {body["data_blob"] for body in bodies if "data_blob" in body}
    keys.update(
        key for body in bodies for side in ("graphs", "before") for key in body.get(side, {}).values()
    )
    with target.transaction():
        writer = Writer(target, session)
        for key in keys:
            writer.blob(source.blob(key))
        for row in rows:
            writer.record(row)
        for chunk in logs:
            target.put("logs", (writer.session, *chunk))
    return writer.session


def _free_name(name: str, taken: set[str]) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name} ({number})"
    return free
