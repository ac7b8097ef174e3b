"""Declare what the analysis reads of a session and asks of its lenses. `observatory.Session` and `Lens` provide it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from observatory.archive.reader import Reader
from observatory.archive.records import Record
from observatory.archive.rows import RecordRow
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding
from observatory.schema.metrics import Metric, Score


class ReadingLens(Protocol):
    """Each method is given the session that the lens came from, which may offer more than the analysis reads."""

    def findings(self, session: Any) -> Iterable[Finding]: ...
    def unchecked(self, session: Any) -> Iterable[str]: ...
    def metrics(self, session: Any) -> Iterable[Metric]: ...
    def scores(self, session: Any) -> Iterable[Score]: ...


class ReadableSession(Protocol):
    name: str
    path: Path
    _reader: Reader
    _stopped: str
    """This is why its recording gave up in this process, or an empty string."""

    @property
    def status(self) -> str: ...
    @property
    def info(self) -> dict[str, Any]: ...
    @property
    def error(self) -> Failure | None: ...
    def record(self, number: int) -> Record: ...
    def count(self, kind: str | None = None, *, lens: str | None = None) -> int: ...
    def find(
        self,
        kind: str | None = None,
        *,
        lens: str | None = None,
        status: str | None = None,
        last: int | None = None,
    ) -> list[Record]: ...
    def _records_of(self, rows: list[RecordRow]) -> list[Record]: ...
    def _lenses(self) -> Mapping[str, ReadingLens]: ...
    def _findings(self) -> list[Finding]: ...
