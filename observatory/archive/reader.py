"""Read one session of an archive, which may still be growing."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from observatory.archive import codec, migration, shapes
from observatory.archive.database import Database
from observatory.archive.rows import RecordRow, SessionRow, Siblings
from observatory.archive.tables import IN_TROUBLE


def session_ids(database: Database, after: int = 0) -> list[int]:
    return [
        number for (number,) in database.read("SELECT id FROM sessions WHERE id > ? ORDER BY id", (after,))
    ]


class Reader:
    def __init__(self, database: Database, session: int) -> None:
        self.database = database
        self.session = session
        self._spans: dict[str, tuple[int, int]] = {}
        self._read_calls: list[migration.Call] | None = None

    def header(self) -> SessionRow:
        query = "SELECT name, status, body FROM sessions WHERE id = ?"
        name, status, body = self.database.read(query, (self.session,))[0]
        return SessionRow(
            name, status, migration.session_body(self.body(body, shapes.SESSION), self._calls())
        )

    def _calls(self) -> Iterator[migration.Call]:
        if self._read_calls is None:  # Only a session that has long ended is asked.
            query = "SELECT id, kind, body FROM records WHERE session = ? AND parent IS NULL ORDER BY id"
            rows = self.database.read(query, (self.session,))
            self._read_calls = [(number, kind, self.body(body)) for number, kind, body in rows]
        yield from self._read_calls

    def check_complete(self) -> None:
        """A session that has ended says how many records it has."""
        expected = self.header().body.get("records", 0)
        with self.database.refusing():
            if self.last_id() < expected:
                raise codec.Malformed("records are missing")

    def records(
        self, *, after: int = 0, first: int | None = None, last: int | None = None, **equal: Any
    ) -> list[RecordRow]:
        """Returns the rows whose columns equal those given, oldest first. `first` and `last` limit their number."""
        where, values = self._where(after, equal)
        order, most = ("ASC", first) if last is None else ("DESC", last)
        query = f"SELECT {', '.join(RecordRow._fields)} FROM records {where} ORDER BY id {order} LIMIT ?"
        rows = self.database.read(query, (*values, -1 if most is None else most))
        return [RecordRow._make(row) for row in (rows if last is None else reversed(rows))]

    def siblings(self) -> list[Siblings]:
        """Returns every record's id with those of its like, which is enough to choose which to show."""
        alike = "parent, kind, status, region"
        query = f"SELECT {alike}, json_group_array(id) FROM records WHERE session = ? GROUP BY {alike}"
        return [
            Siblings(parent, kind, region, sorted(json.loads(ids)))
            for parent, kind, _, region, ids in self.database.read(query, (self.session,))
        ]

    def records_among(self, ids: Iterable[int]) -> list[RecordRow]:
        query = f"SELECT {', '.join(RecordRow._fields)} FROM records WHERE session = ? AND id IN"
        rows = self.database.read(f"{query} ({','.join(map(str, ids))}) ORDER BY id", (self.session,))
        return list(map(RecordRow._make, rows))

    def first_calls(self, after: int) -> dict[str, int]:
        """Returns the id of the first top-level record of each kind."""
        query = (
            "SELECT kind, min(id) FROM records WHERE session = ? AND id > ? AND parent IS NULL GROUP BY kind"
        )
        return dict(self.database.read(query, (self.session, after)))

    def last_id(self) -> int:
        """Ids have no gaps, so this is also how many records there are."""
        return int(
            self.database.read("SELECT max(id) FROM records WHERE session = ?", (self.session,))[0][0] or 0
        )

    def count(self, *, after: int = 0, **equal: Any) -> int:
        if all(value is None for value in equal.values()):
            return max(0, self.last_id() - after)
        where, values = self._where(after, equal)
        return int(self.database.read(f"SELECT count(*) FROM records {where}", values)[0][0])

    def _where(self, after: int, equal: dict[str, Any]) -> tuple[str, tuple[Any, ...]]:
        given = {column: value for column, value in equal.items() if value is not None}
        terms = [f"{column} = ?" for column in given]
        if given.get("status") in ("failed", "interrupted"):
            # SQLite uses a partial index only where a query repeats its condition. The + keeps it off the other.
            terms = [*(term.replace("kind", "+kind") for term in terms), IN_TROUBLE]
        elif "lens" in given:
            first, last = self.lens_spans().get(given["lens"], (0, 0))
            after = max(after, first - 1)
            terms.append(f"id <= {last}")
        return " AND ".join(("WHERE session = ? AND id > ?", *terms)), (self.session, after, *given.values())

    def blob(self, key: str) -> str:
        rows = self.database.read("SELECT packed FROM blobs WHERE key = ?", (key,))
        with self.database.refusing():
            if not rows:
                raise codec.Malformed(f"blob {key} is missing")
            text = codec.inflate(rows[0][0])
            if codec.key_of(text) != key:
                raise codec.Malformed(f"blob {key} was altered")
            return text

    def decode(self, text: str) -> Any:
        with self.database.refusing():
            return codec.decode(text)

    def body(self, text: str, fields: dict[str, Any] = shapes.RECORD) -> dict[str, Any]:
        with self.database.refusing():
            return shapes.checked(codec.decode(text), fields)

    def data(self, body: dict[str, Any]) -> Any:
        """Returns the `data` of a record's or a session's body, wherever it is kept."""
        return self.decode(self.blob(body["data_blob"])) if "data_blob" in body else body.get("data", {})

    def log_chunks(self, record: int | None = None) -> list[tuple[Any, ...]]:
        only = "" if record is None else f"AND record = {record:d}"
        query = f"SELECT record, start, text FROM logs WHERE session = ? {only} ORDER BY record, start"
        return self.database.read(query, (self.session,))

    def log(self, record: int) -> str:
        parts, end = [], 0
        for _, start, text in self.log_chunks(record):
            if start > end:
                parts.append(
                    f"\n[observatory: {start - end:,} characters left out; the head and tail are kept]\n"
                )
            parts.append(text)
            end = start + len(text)
        return "".join(parts)

    def lens_spans(self) -> dict[str, tuple[int, int]]:
        """Returns each lens with the ids of its first and last record. Only new rows are read."""
        spans = dict(self._spans)
        known = max((last for _, last in spans.values()), default=0)
        query = "SELECT lens, min(id), max(id) FROM records WHERE session = ? AND id > ? GROUP BY lens"
        for lens, first, last in self.database.read(query, (self.session, known)):
            spans[lens] = spans.get(lens, (first,))[0], last
        self._spans = spans
        return spans
