"""Read one session's records from its archive."""

from __future__ import annotations

import os
import weakref
from typing import Any

from observatory.archive import codec
from observatory.archive.database import Database
from observatory.archive.reader import Reader
from observatory.archive.records import Record
from observatory.archive.rows import RecordRow
from observatory.errors import ObservatoryError
from observatory.schema.failures import Failure
from observatory.schema.graph import Graph

_GRAPHS_KEPT = 8


# By archive, so that a notebook's many sessions do not each keep their own.
_graphs: weakref.WeakKeyDictionary[Database, dict[str, Graph]] = weakref.WeakKeyDictionary()


class StoredSession:
    def __init__(self, database: Database, number: int) -> None:
        self._reader = Reader(database, number)
        self._regions: dict[str, tuple[str, ...]] = {}
        self.path = database.path
        """This is the archive's file."""
        self._identity = os.path.realpath(self.path), number
        header = self._reader.header()
        self.name = header.name
        self._parent: int | None = header.body.get("parent")
        self._reader.check_complete()

    @property
    def status(self) -> str:
        """Returns ok, failed, interrupted or running. A session whose process died is interrupted."""
        header = self._reader.header()
        if header.status != "running":
            return header.status
        return "running" if self._writer_is_alive() else "interrupted"

    def _writer_is_alive(self) -> bool:
        """A subclass that can look at processes overrides this."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredSession) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def info(self) -> dict[str, Any]:
        """Returns `versions`, `platform`, `command`, `variables`, `began`, `seconds`, `confinement` and `lenses`."""
        body = self._reader.header().body
        keys = ("versions", "platform", "command", "variables", "began", "seconds", "confinement", "lenses")
        return {key: body.get(key) for key in keys}

    @property
    def error(self) -> Failure | None:
        """Returns the exception that ended it."""
        return codec.structure(Failure, self._reader.header().body.get("error"))

    def record(self, number: int) -> Record:
        for record in self._find(id=number) if number is not None else ():
            return record
        raise ObservatoryError(f"Session {self.name!r} has no record {number}.")

    def find(
        self,
        kind: str | None = None,
        *,
        lens: str | None = None,
        status: str | None = None,
        last: int | None = None,
    ) -> list[Record]:
        """Returns the records that match, oldest first. With `last`, it returns only that many of the newest."""
        if status in ("running", "interrupted") and self.status != "running":
            # A dead writer's unfinished rows still say running.
            cut = [
                it
                for each in ("running", "interrupted")
                for it in self._find(kind=kind, lens=lens, status=each)
            ]
            found = sorted((it for it in cut if it.status == status), key=lambda it: it.id)
            return found if last is None else found[max(0, len(found) - last) :]
        return self._find(kind=kind, lens=lens, status=status, last=last)

    def count(self, kind: str | None = None, *, lens: str | None = None) -> int:
        return self._reader.count(kind=kind, lens=lens)

    def _version(self) -> object:
        """Changes whenever there is something new to read."""
        status = self.status
        return self._reader.database.version() if status == "running" else (status, self.count())

    def _find(self, **criteria: Any) -> list[Record]:
        return self._records_of(self._reader.records(**criteria))

    def _records_of(self, rows: list[RecordRow]) -> list[Record]:
        died = any(row.status == "running" for row in rows) and self.status != "running"
        return [
            Record(self, row, "interrupted" if died and row.status == "running" else row.status)
            for row in rows
        ]

    def _graph(self, key: str) -> Graph:
        kept = _graphs.get(self._reader.database, {})
        graph = kept.pop(key, None)
        if graph is None:
            columns = self._reader.decode(self._reader.blob(key))
            with self._reader.database.refusing():
                try:
                    graph = Graph.from_columns(columns)
                except (AttributeError, LookupError, TypeError, ValueError):
                    raise codec.Malformed(f"graph {key} has not the shape of a graph") from None
        _graphs[self._reader.database] = dict([*kept.items(), (key, graph)][-_GRAPHS_KEPT:])
        return graph

    def _region_path(self, stored_path: str) -> tuple[str, ...]:
        if stored_path not in self._regions:
            with self._reader.database.refusing():
                path = codec.decode(stored_path)
                if not isinstance(path, list):
                    raise codec.Malformed("a region is no list of names")
                if len(path) > codec.MAX_DEPTH:
                    raise codec.Malformed(f"regions are nested more than {codec.MAX_DEPTH} deep")
            self._regions[stored_path] = tuple(map(str, path))
        return self._regions[stored_path]
