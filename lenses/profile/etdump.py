"""The timed events of an ETDump.

ExecuTorch's own reader goes through `flatc` and JSON and builds every run. This reads only those asked for.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from observatory.lens import ObservatoryError

_IDENTIFIER = b"ED00"
# Field numbers of the tables in ExecuTorch's etdump_schema_flatcc.fbs.
_RUNS, _RUN_NAME, _EVENTS, _PROFILE_EVENT = 1, 0, 3, 0
_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _START, _END = 0, 2, 3, 4, 6, 7


class Event(NamedTuple):
    name: str
    instruction: int
    from_delegate: bool
    start: int
    length: int


def read_runs(data: bytes, most: int) -> tuple[list[list[Event]], int]:
    """The last `most` executions, and how many there are in all."""
    if _IDENTIFIER not in (data[4:8], data[8:12]):
        raise ObservatoryError("it is not an ETDump")
    base = 4 if data[8:12] == _IDENTIFIER else 0  # The runtime puts a size in front.
    try:
        root = _table(data, base + struct.unpack_from("<I", data, base)[0])
        runs = [run for run in _tables(root, _RUNS) if _text(run, _RUN_NAME) == "Execute"]
        return [list(_events(run)) for run in runs[-most:]], len(runs)
    except (struct.error, TypeError, IndexError, AssertionError):
        raise ObservatoryError("it is cut short or damaged") from None


def _events(run: Any) -> Iterator[Event]:
    for entry in _tables(run, _EVENTS):
        if at := _field(entry, _PROFILE_EVENT):
            event = _table(entry.Bytes, entry.Indirect(at))
            number = _number(event, _DELEGATE_NUMBER, "<i", -1)
            theirs = _text(event, _DELEGATE_NAME) or (f"operation {number}" if number != -1 else "")
            start, end = (_number(event, field, "<Q", 0) for field in (_START, _END))
            instruction = _number(event, _INSTRUCTION, "<i", -1)
            yield Event(theirs or _text(event, _NAME), instruction, bool(theirs), start, end - start)


def _table(data: bytes, position: int) -> Any:
    from flatbuffers.table import Table

    return Table(data, position)


def _field(table: Any, number: int) -> int:
    """Where a field lies in the buffer, or 0 if it is absent."""
    offset = table.Offset(4 + 2 * number)
    return int(offset and table.Pos + offset)


def _number(table: Any, field: int, form: str, default: int) -> int:
    at = _field(table, field)
    return int(struct.unpack_from(form, table.Bytes, at)[0]) if at else default


def _text(table: Any, field: int) -> str:
    at = _field(table, field)
    return bytes(table.String(at)).decode(errors="replace") if at else ""


def _tables(table: Any, field: int) -> Iterator[Any]:
    if at := _field(table, field):
        first = table.Vector(at - table.Pos)
        for index in range(table.VectorLen(at - table.Pos)):
            yield _table(table.Bytes, table.Indirect(first + 4 * index))
