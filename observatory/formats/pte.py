"""Read a `.pte` or a `.ptd` in place. The weights are never touched, so size costs nothing."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import struct
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from observatory.errors import ObservatoryError
from observatory.formats import compile_specs
from observatory.formats.contents import blob_of, external_keys, specs_of
from observatory.formats.flatbuffer import DAMAGE, FlatTable
from observatory.formats.plan import ExecutionPlan, signature_of, tensor_value
from observatory.schema.files import DataFile, DelegateInFile, Entry, ProgramFile
from observatory.schema.graph import Graph
from observatory.schema.programs import Method
from observatory.schema.words import size

Pte = bytes | bytearray | str | PathLike[str]

# Field numbers in ExecuTorch's program.fbs.
_PLANS, _INLINE_BLOBS, _SEGMENTS, _NAMED_DATA = 1, 3, 4, 7
_BACKEND, _KEY, _OFFSET, _SIZE, _SEGMENT = 0, 0, 0, 1, 1
# And in flat_tensor.fbs.
_PTD_SEGMENTS, _PTD_ENTRIES, _LAYOUT = 1, 2, 2


def is_pte(head: bytes) -> bool:
    return head[4:6] == b"ET" and head[6:8].isdigit()


def is_ptd(head: bytes) -> bool:
    return head[4:6] == b"FT" and head[6:8].isdigit()


def digest_of(pte: bytes | bytearray | memoryview | str | PathLike[str]) -> str:
    """Returns a program's SHA-256, or an empty string for a file that cannot be read."""
    if isinstance(pte, (bytes, bytearray, memoryview)):
        return hashlib.sha256(pte).hexdigest()
    digest = hashlib.sha256()
    try:
        with open(pte, "rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
    except OSError:
        return ""
    return digest.hexdigest()


def read_pte(path: Path) -> tuple[ProgramFile, dict[str, Graph]]:
    """Returns the program, without its digest, and the graph of each method's instructions."""
    with mapped(path, b"ET12") as data:
        root = FlatTable(data)
        base = struct.unpack_from("<Q", data, 24)[0] if data[8:12] == b"eh00" else len(data)
        segments = _segment_sizes(root.tables(_SEGMENTS), base, len(data))
        plans = [ExecutionPlan(table) for table in root.tables(_PLANS)]
        program = ProgramFile("", len(data), {}, {plan.name: plan.method for plan in plans})
        if not plans:
            raise ObservatoryError("it has no method")
        inline = [blob.length(0) for blob in root.tables(_INLINE_BLOBS)]
        blobs: dict[tuple[int, int], int] = {}
        for plan in plans:
            program.external_tensors |= plan.external_tensors
            if plan.constant is not None:
                program.constants[plan.name] = plan.constant
            for index, table in enumerate(plan.delegates):
                in_segment, number = blob = blob_of(table)
                blobs[blob] = segments[number] if in_segment else inline[number]
                node = plan.delegate_nodes.get(index, "")
                program.delegates.append(
                    DelegateInFile(plan.name, table.text(_BACKEND), blobs[blob], _options(table), node)
                )
        program.delegates_keys = external_keys(data, (it for plan in plans for it in plan.delegates))
        named = {entry.number(_SEGMENT, "<I") for entry in root.tables(_NAMED_DATA)}
        parts = {
            "delegate blobs": sum(blobs.values()),
            "delegates' weights": sum(segments[index] for index in named),
            "constants": sum({key: it for plan in plans for key, it in plan.constant_sizes.items()}.values()),
            "initial state": sum(
                {key: it for plan in plans for key, it in plan.state_sizes.items()}.values()
            ),
        }
    parts["instructions, tables and padding"] = max(0, program.size - sum(parts.values()))
    program.parts = {name: count for name, count in parts.items() if count}
    program.socs, program.hexagons = compile_specs.qnn_targets([it.options for it in program.delegates])
    return program, {plan.name: plan.graph for plan in plans if plan.constant is None}


def interface_of(pte: Pte) -> tuple[dict[str, Method], dict[str, Any]]:
    """Returns the inputs and outputs of each method, and the values of the constant ones. No instruction is read."""
    with contextlib.ExitStack() as stack:
        data = pte if isinstance(pte, (bytes, bytearray)) else stack.enter_context(mapped(Path(pte), b"ET12"))
        try:
            found = [signature_of(table) for table in FlatTable(data).tables(_PLANS)]
        except DAMAGE:
            raise ObservatoryError("it is cut short or damaged") from None
    constants = {name: constant for name, _, constant in found if constant is not None}
    return {name: method for name, method, _ in found if name not in constants}, constants


def read_ptd(path: Path) -> DataFile:
    with mapped(path, b"FT01") as data:
        root = FlatTable(data)
        base = struct.unpack_from("<Q", data, 32)[0]
        segments = _segment_sizes(root.tables(_PTD_SEGMENTS), base, len(data))
        entries = {}
        for entry in root.tables(_PTD_ENTRIES):
            entries[entry.text(_KEY)] = found = Entry(segments[entry.number(_SEGMENT, "<I")])
            if layout := entry.table(_LAYOUT):
                found.tensor = tensor_value(
                    layout.number(0, "<b"), layout.numbers(1, "i"), layout.numbers(2, "B")
                )
        return DataFile(len(data), entries)


@contextlib.contextmanager
def mapped(path: Path, identifier: bytes) -> Iterator[mmap.mmap]:
    with path.open("rb") as file:
        if (found := file.read(8)[4:]) != identifier:
            known = f"only {identifier.decode()} is known here"
            raise ObservatoryError(f"its format is {found.decode(errors='replace')!r}, and {known}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                yield data
            except DAMAGE:
                raise ObservatoryError("it is cut short or damaged") from None


def _segment_sizes(segments: list[FlatTable], base: int, actual: int) -> list[int]:
    spans = [(segment.number(_OFFSET, "<Q"), segment.number(_SIZE, "<Q")) for segment in segments]
    whole = max((base + offset + count for offset, count in spans if count), default=0)
    if whole > actual:
        raise ObservatoryError(
            f"it is cut short: it has {actual:,} bytes, and {size(whole - actual)} are missing"
        )
    return [count for _, count in spans]


def _options(delegate: FlatTable) -> dict[str, object]:
    options: dict[str, object] = {}
    for spec in specs_of(delegate):
        options |= compile_specs.options_in(spec.key, spec.value)
    return options
