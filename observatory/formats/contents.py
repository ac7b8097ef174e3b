"""Work out which bytes of a `.pte` each instruction reads, down into the delegates whose format is known."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from observatory.formats import xnnpack
from observatory.formats.flatbuffer import DAMAGE, FlatTable
from observatory.formats.plan import ExecutionPlan, StoredValue
from observatory.schema.graph import Node

# Field numbers in ExecuTorch's program.fbs.
_PLANS, _INLINE_BLOBS, _SEGMENTS, _CONSTANT_SEGMENT, _NAMED_DATA = 1, 3, 4, 5, 7
_BACKEND, _BLOB, _SPECS = 0, 1, 2
_LOCATION, _INDEX, _KEY, _SPEC, _OFFSET, _SIZE, _SEGMENT = 0, 1, 0, 1, 0, 1, 1
_SEGMENT_OF_CONSTANTS, _OFFSETS, _INLINE_DATA = 0, 1, 0

_SAMPLE = 256
"""So many bytes from the middle tell nearly all tensors of one size apart."""
_CHUNK = 2**22
"""Tensors are compared in pieces, so that a huge one takes little memory."""


class ByteSource(Protocol):
    """Gives slices of a program's bytes, so that its weights need never be read."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


@dataclass(frozen=True)
class StoredTensor:
    key: str
    """This is the same for all tensors that share their bytes."""
    size: int
    dtype: str
    shape: tuple[int, ...] | None
    """The scales of a weight inside a delegate have no shape."""
    offset: int | None = None
    """This is its offset in the `.pte`, where that is known."""
    is_external: bool = False
    """This says whether it is in a `.ptd`."""
    is_state: bool = False

    @property
    def values(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)


class CompileSpec(NamedTuple):
    key: str
    value: bytes


@dataclass
class StoredDelegate:
    backend: str
    key: str
    """This is the same for all delegates that share their bytes."""
    size: int
    """This leaves out the tensors of `steps`."""
    specs: list[CompileSpec]
    steps: list[tuple[xnnpack.XnnNode, list[StoredTensor]]] | None = None
    """Each step comes with the tensors that it reads. This is None where the backend's format cannot be read."""


@dataclass
class Instruction:
    node: Node
    """Its `handle` is the instruction's number."""
    tensors: list[StoredTensor]
    delegate: StoredDelegate | None = None


@dataclass
class Contents:
    size: int
    methods: dict[str, list[Instruction]] = field(default_factory=dict)
    unread: list[StoredTensor] = field(default_factory=list)
    """These are the constants that no instruction reads, and that no method returns."""
    named: dict[str, int] = field(default_factory=dict)
    """This has the size of each piece of named data, which delegates share, by its `StoredTensor.key`."""


def read_contents(data: ByteSource) -> Contents:
    """Damaged bytes raise one of `flatbuffer.DAMAGE`."""
    return _ContentsReader(data).contents()


def external_keys(data: ByteSource, delegates: Iterable[FlatTable]) -> list[str]:
    """Returns the names under which those delegates look for weights in a `.ptd`, where their format is known."""
    if not (known := [it for it in delegates if it.text(_BACKEND) == xnnpack.XNNPACK]):
        return []
    steps = (step for it in map(_ContentsReader(data).delegate, known) for step in it.steps or ())
    keys = (it.key for _, tensors in steps for it in tensors if it.is_external)
    return list(dict.fromkeys(key.removeprefix("external ") for key in keys))


def blob_of(delegate: FlatTable) -> tuple[bool, int]:
    """Returns whether a delegate's bytes are in a segment and not inline, and their index there."""
    place = delegate.table(_BLOB)
    return (bool(place.number(_LOCATION, "<b")), place.number(_INDEX, "<I")) if place else (False, 0)


def specs_of(delegate: FlatTable) -> list[CompileSpec]:
    return [CompileSpec(spec.text(_KEY), spec.raw(_SPEC)) for spec in delegate.tables(_SPECS)]


class _ContentsReader:
    def __init__(self, data: ByteSource) -> None:
        self._data = data
        head = data[0:32]
        has_segments = head[8:12] == b"eh00"
        tables_size, base = struct.unpack_from("<QQ", head, 16) if has_segments else (len(data), len(data))
        self._root = root = FlatTable(data[0:tables_size])
        self._segments = [
            (base + it.number(_OFFSET, "<Q"), it.number(_SIZE, "<Q")) for it in root.tables(_SEGMENTS)
        ]
        self._named = {it.text(_KEY): it.number(_SEGMENT, "<I") for it in root.tables(_NAMED_DATA)}
        self._constant_offsets: list[int] = []
        if (constants := root.table(_CONSTANT_SEGMENT)) and self._segments:
            start, _ = self._segments[constants.number(_SEGMENT_OF_CONSTANTS, "<I")]
            self._constant_offsets = [start + offset for offset in constants.numbers(_OFFSETS, "Q")]
        self._steps: dict[str, tuple[list[tuple[xnnpack.XnnNode, list[StoredTensor]]] | None, int]] = {}

    def contents(self) -> Contents:
        contents = Contents(len(self._data))
        contents.named = {f"segment {index}": self._segments[index][1] for index in self._named.values()}
        every: dict[str, StoredTensor] = {}
        read: set[str] = set()
        for plan in map(ExecutionPlan, self._root.tables(_PLANS)):
            tensors = {name: self._tensor(value) for name, value in plan.stored_values.items()}
            every |= {tensor.key: tensor for tensor in tensors.values()}
            read |= {tensors[node.name].key for node in plan.graph if node.name in tensors}
            instructions = []
            for node in plan.graph:
                if node.role in ("input", "weight", "output"):
                    continue
                names = (plan.graph[index].name for index in node.inputs)
                instruction = Instruction(node, [tensors[name] for name in names if name in tensors])
                if node.role == "delegate":
                    instruction.delegate = self.delegate(plan.delegates[plan.delegate_calls[node.handle]])
                instructions.append(instruction)
            if instructions:
                contents.methods[plan.name] = instructions
        contents.unread = [it for key, it in every.items() if key not in read and not it.is_state]
        return contents

    def _tensor(self, stored: StoredValue) -> StoredTensor:
        offset = None
        if stored.external_name:
            key = f"external {stored.external_name}"
        elif stored.is_state:
            key = f"state {stored.number}"
        else:
            key = f"constant {stored.number}"
            offset = self._constant_offsets[stored.number] if self._constant_offsets else None
        value = stored.value
        shape = tuple(value.shape or ())
        return StoredTensor(
            key, stored.size, value.dtype, shape, offset, bool(stored.external_name), stored.is_state
        )

    def delegate(self, table: FlatTable) -> StoredDelegate:
        in_segment, index = blob_of(table)
        key = f"segment {index}" if in_segment else f"inline {index}"
        size = self._segments[index][1] if in_segment else self._inline(index).length(_INLINE_DATA)
        specs = specs_of(table)
        delegate = StoredDelegate(table.text(_BACKEND), key, size, specs)
        if delegate.backend == xnnpack.XNNPACK:
            if key not in self._steps:
                self._steps[key] = self._xnnpack_steps(key, in_segment, index)
            delegate.steps, inside = self._steps[key]
            delegate.size -= inside
        return delegate

    def _inline(self, index: int) -> FlatTable:
        return self._root.item(_INLINE_BLOBS, index)

    def _xnnpack_steps(
        self, key: str, in_segment: bool, index: int
    ) -> tuple[list[tuple[xnnpack.XnnNode, list[StoredTensor]]] | None, int]:
        """Returns the steps, and the bytes of those of their tensors that lie in the delegate itself."""
        data: ByteSource = self._data if in_segment else self._inline(index).raw(_INLINE_DATA)
        start = self._segments[index][0] if in_segment else 0
        header = xnnpack.header_of(data[start : start + xnnpack.HEADER_SIZE])
        if header is None:
            return None, 0
        graph_start = start + header.graph_offset
        try:
            steps = xnnpack.read_steps(data[graph_start : graph_start + header.graph_size], header)
        except DAMAGE:
            return None, 0
        inside: dict[int, int] = {}

        def stored(constant: xnnpack.Constant) -> StoredTensor:
            name, offset, size, dtype, shape = constant
            if name in self._named:
                segment = self._named[name]
                return StoredTensor(f"segment {segment}", size, dtype, shape, self._segments[segment][0])
            if name:
                return StoredTensor(f"external {name}", size, dtype, shape, is_external=True)
            inside[offset] = size
            return StoredTensor(
                f"{key} at {offset}", size, dtype, shape, start + offset if in_segment else None
            )

        with_tensors = [(step, [stored(it) for it in step.constants]) for step in steps]
        return with_tensors, sum(inside.values())


def equal_bytes(data: ByteSource, tensors: Iterable[StoredTensor]) -> list[list[str]]:
    """Returns the keys of tensors that are stored apart and have the same bytes. Only likely pairs are read in full."""
    by_size: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for tensor in tensors:
        if tensor.offset is not None:
            by_size[tensor.size][tensor.key] = tensor.offset
    groups: list[list[str]] = []
    for size, offsets in by_size.items():
        alike: defaultdict[bytes, list[str]] = defaultdict(list)
        if len(offsets) > 1:
            for key, offset in offsets.items():
                middle = offset + size // 2
                alike[data[middle : min(middle + _SAMPLE, offset + size)]].append(key)
        for first, *others in alike.values():
            if same := [key for key in others if _are_equal(data, offsets[first], offsets[key], size)]:
                groups.append([first, *same])
    return groups


def _are_equal(data: ByteSource, one: int, other: int, size: int) -> bool:
    for start in range(0, size, _CHUNK):
        end = min(start + _CHUNK, size)
        if data[one + start : one + end] != data[other + start : other + end]:
            return False
    return True
