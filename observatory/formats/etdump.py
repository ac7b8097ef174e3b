"""Read the timed events of an ETDump, and its intermediate values.

ExecuTorch's own reader goes through `flatc` and JSON and builds every run. This reads only those asked for.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from observatory.errors import ObservatoryError
from observatory.formats.dtypes import MOST_DIMENSIONS, dtype_of
from observatory.formats.flatbuffer import DAMAGE, FlatTable
from observatory.schema.files import IntermediateValue
from observatory.schema.plain import plain
from observatory.schema.programs import Value

_IDENTIFIER = b"ED00"
# Field numbers of the tables in ExecuTorch's etdump_schema_flatcc.fbs.
_RUNS, _RUN_NAME, _EVENTS, _PROFILE_EVENT = 1, 0, 3, 0
_NAME, _INSTRUCTION, _DELEGATE_NUMBER, _DELEGATE_NAME, _START, _END = 0, 2, 3, 4, 6, 7
_DEBUG_EVENT, _VALUE_INSTRUCTION, _VALUE, _VALUE_NUMBER, _VALUE_NAME = 2, 1, 2, 3, 4
_TENSOR, _TENSOR_LIST, _TENSORS, _SCALAR_TYPE, _SIZES, _OFFSET = 1, 2, 0, 0, 1, 3
_STATISTICS = ("min", "max", "mean", "nan", "inf")


class Event(NamedTuple):
    name: str
    instruction: int
    from_delegate: bool
    length: int


def total_lengths(run: Iterable[Event]) -> Counter[Event]:
    """Returns each event's length in a run, keyed by the event with a length of 0. One that recurs has its sum."""
    totals: Counter[Event] = Counter()
    for event in run:
        totals[event._replace(length=0)] += event.length
    return totals


def is_etdump(head: bytes) -> bool:
    return _IDENTIFIER in (head[4:8], head[8:12])


def read_runs(data: bytes, most: int) -> tuple[list[list[Event]], int]:
    """Returns the last `most` executions, and how many there are in all."""
    with _executions(data) as runs:
        return [list(_events(run)) for run in runs[-most:]], len(runs)


def read_values(data: bytes, buffer: Path | None) -> list[IntermediateValue]:
    """Returns the tensors of the last execution. Their contents are in the debug buffer, a file of its own."""
    with _executions(data) as runs:
        found = [pair for run in runs[-1:] for pair in _values(run)]
    if buffer:
        for intermediate, (offset, width) in found:
            intermediate.statistics = _statistics(buffer, offset, width, intermediate.value)
    return [intermediate for intermediate, _ in found]


@contextlib.contextmanager
def _executions(data: bytes) -> Iterator[list[FlatTable]]:
    if not is_etdump(data):
        raise ObservatoryError("it is not an ETDump")
    try:
        root = FlatTable(data, 4 if data[8:12] == _IDENTIFIER else 0)  # The runtime puts a size in front.
        yield [run for run in root.tables(_RUNS) if run.text(_RUN_NAME) == "Execute"]
    except DAMAGE:
        raise ObservatoryError("it is cut short or damaged") from None


def _events(run: FlatTable) -> Iterator[Event]:
    for event in filter(None, (entry.table(_PROFILE_EVENT) for entry in run.tables(_EVENTS))):
        number = event.number(_DELEGATE_NUMBER, "<i", -1)
        theirs = event.text(_DELEGATE_NAME) or (f"operation {number}" if number != -1 else "")
        start, end = event.number(_START, "<Q"), event.number(_END, "<Q")
        yield Event(
            theirs or event.text(_NAME), event.number(_INSTRUCTION, "<i", -1), bool(theirs), end - start
        )


def _values(run: FlatTable) -> Iterator[tuple[IntermediateValue, tuple[int, int]]]:
    """Yields each tensor with its offset in the buffer, and the width of an element."""
    for event in filter(None, (entry.table(_DEBUG_EVENT) for entry in run.tables(_EVENTS))):
        if not (value := event.table(_VALUE)):
            continue
        number = event.number(_VALUE_NUMBER, "<i", -1)
        name = event.text(_VALUE_NAME) or (f"operation {number}" if number != -1 else "")
        several = value.table(_TENSOR_LIST)
        for tensor in filter(None, several.tables(_TENSORS) if several else [value.table(_TENSOR)]):
            dtype, sizes = dtype_of(tensor.number(_SCALAR_TYPE, "<b")), tensor.numbers(_SIZES, "q")
            if len(sizes) > MOST_DIMENSIONS or min(sizes, default=0) < 0:
                raise IndexError("no tensor has this shape")
            instruction = event.number(_VALUE_INSTRUCTION, "<i", -1)
            yield (
                IntermediateValue(instruction, name, Value(dtype.name, sizes)),
                (tensor.number(_OFFSET, "<q"), dtype.width),
            )


def _statistics(buffer: Path, offset: int, width: int, value: Value) -> dict[str, float]:
    import numpy

    count, halved = math.prod(value.shape or ()), value.dtype == "bfloat16"
    if offset < 0 or not count or not (halved or value.dtype in numpy.sctypeDict):
        return {}
    if offset + count * width > buffer.stat().st_size:
        raise ObservatoryError(
            f"its values lie beyond the end of {buffer.name}, which is not its debug buffer"
        )
    array = numpy.fromfile(buffer, "uint16" if halved else value.dtype, count, offset=offset)
    if halved:  # numpy has no bfloat16, which is the upper half of a float32.
        array = (array.astype("uint32") << 16).view("float32")
    return {name: figure for name, figure in plain(array).items() if name in _STATISTICS}
