"""The timed events of an ETDump.

ExecuTorch's own reader goes through `flatc` and JSON and builds every run. This reads only those asked for.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from observatory.formats.flatbuffer import DAMAGE, Flat
from observatory.lens import ObservatoryError

_IDENTIFIER = b"ED00"
# Field numbers of the tables in ExecuTorch's etdump_schema_flatcc.fbs.
_RUNS, _RUN_NAME, _EVENTS, _PROFILE_EVENT = 1, 0, 3, 0
_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _START, _END = 0, 2, 3, 4, 6, 7


class Event(NamedTuple):
    name: str
    instruction: int
    from_delegate: bool
    length: int


def read_runs(data: bytes, most: int) -> tuple[list[list[Event]], int]:
    """The last `most` executions, and how many there are in all."""
    if _IDENTIFIER not in (data[4:8], data[8:12]):
        raise ObservatoryError("it is not an ETDump")
    try:
        root = Flat(data, 4 if data[8:12] == _IDENTIFIER else 0)  # The runtime puts a size in front.
        runs = [run for run in root.tables(_RUNS) if run.text(_RUN_NAME) == "Execute"]
        return [list(_events(run)) for run in runs[-most:]], len(runs)
    except DAMAGE:
        raise ObservatoryError("it is cut short or damaged") from None


def _events(run: Flat) -> Iterator[Event]:
    for event in filter(None, (entry.table(_PROFILE_EVENT) for entry in run.tables(_EVENTS))):
        number = event.number(_DELEGATE_NUMBER, "<i", -1)
        theirs = event.text(_DELEGATE_NAME) or (f"operation {number}" if number != -1 else "")
        start, end = event.number(_START, "<Q"), event.number(_END, "<Q")
        yield Event(
            theirs or event.text(_NAME), event.number(_INSTRUCTION, "<i", -1), bool(theirs), end - start
        )
