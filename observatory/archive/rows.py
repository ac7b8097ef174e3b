"""Define the rows that pass between the archive and the rest of observatory."""

from __future__ import annotations

from typing import Any, NamedTuple


class SessionRow(NamedTuple):
    name: str
    status: str
    body: dict[str, Any]


class RecordRow(NamedTuple):
    """`region` and `body` are JSON, left undecoded because most rows are only counted or listed."""

    id: int
    parent: int | None
    kind: str
    lens: str
    status: str
    name: str
    region: str
    started_ns: int
    duration_ns: int | None
    body: str


class Siblings(NamedTuple):
    """Records that have one parent, kind, status and region."""

    parent: int | None
    kind: str
    region: str
    ids: list[int]
