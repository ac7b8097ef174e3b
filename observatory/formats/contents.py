"""Which bytes of a `.pte` each instruction reads, down into the delegates whose format is known."""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from observatory.formats import xnnpack
from observatory.formats.flatbuffer import DAMAGE, Flat
from observatory.formats.plan import ExecutionPlan, StoredValue
from observatory.schema.graph import Node

# Field numbers in ExecuTorch's program.fbs.
_PLANS, _INLINE_BLOBS, _SEGMENTS, _CONSTANT_SEGMENT, _NAMED_DATA = 1, 3, 4, 5, 7
_BACKEND, _BLOB, _SPECS = 0, 1, 2
_LOCATION, _INDEX, _KEY, _SPEC, _OFFSET, _SIZE, _SEGMENT = 0, 1, 0, 1, 0, 1, 1
_SEGMENT_OF_CONSTANTS, _OFFSETS, _INLINE_DATA = 0, 1, 0

_SAMPLE = 256
_CHUNK = 2**22


class Data(Protocol):
    """A program's bytes, of which only slices are taken, so that its weights need never be read."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> bytes: ...


@dataclass(frozen=True)
class Stored:
    """A tensor's bytes."""

    key: str
    """The same for all tensors that share their bytes."""
    size: int
    dtype: str
    shape: tuple[int, ...] | None
    """None for the scales of a weight inside a delegate."""
    offset: int | None = None
    """In the `.pte`, where that is known."""
    is_external: bool = False
    """Whether it is in a `.ptd`."""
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
    """The same for all delegates that share their bytes."""
    size: int
    """Without the tensors of `steps`."""
    specs: list[CompileSpec]
    steps: list[tuple[xnnpack.XnnNode, list[Stored]]] | None = None
    """Each with the tensors that it reads. None where the backend's format cannot be read."""


@dataclass
class Instruction:
    node: Node
    """Its `handle` is the instruction's number."""
    tensors: list[Stored]
    delegate: StoredDelegate | None = None


@dataclass
class Contents:
    size: int
    methods: dict[str, list[Instruction]] = field(default_factory=dict)
    unread: list[Stored] = field(default_factory=list)
    """The constants that no instruction reads, and that no method returns."""
    named: dict[str, int] = field(default_factory=dict)
    """The size of each piece of named data, which delegates share, by its `Stored.key`."""


def read_contents(data: Data) -> Contents:
    """Damaged bytes raise one of `flatbuffer.DAMAGE`."""
    return _Reader(data).contents()


class _Reader:
    def __init__(self, data: Data) -> None:
        self._data = data
        head = data[0:32]
        has_segments = head[8:12] == b"eh00"
        tables_size, base = struct.unpack_from("<QQ", head, 16) if has_segments else (len(data), len(data))
        self._root = root = Flat(data[0:tables_size])
        self._segments = [
            (base + it.number(_OFFSET, "<Q"), it.number(_SIZE, "<Q")) for it in root.tables(_SEGMENTS)
        ]
        self._named = {it.text(_KEY): it.number(_SEGMENT, "<I") for it in root.tables(_NAMED_DATA)}
        self._constant_offsets: list[int] = []
        if (constants := root.table(_CONSTANT_SEGMENT)) and self._segments:
            start, _ = self._segments[constants.number(_SEGMENT_OF_CONSTANTS, "<I")]
            self._constant_offsets = [start + offset for offset in constants.numbers(_OFFSETS, "Q")]
        self._steps: dict[str, tuple[list[tuple[xnnpack.XnnNode, list[Stored]]] | None, int]] = {}

    def contents(self) -> Contents:
        contents = Contents(len(self._data))
        contents.named = {f"segment {index}": self._segments[index][1] for index in self._named.values()}
        every: dict[str, Stored] = {}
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
                    instruction.delegate = self._delegate(plan.delegates[plan.delegate_calls[node.handle]])
                instructions.append(instruction)
            if instructions:
                contents.methods[plan.name] = instructions
        contents.unread = [it for key, it in every.items() if key not in read and not it.is_state]
        return contents

    def _tensor(self, stored: StoredValue) -> Stored:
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
        return Stored(
            key, stored.size, value.dtype, shape, offset, bool(stored.external_name), stored.is_state
        )

    def _delegate(self, table: Flat) -> StoredDelegate:
        place = table.table(_BLOB)
        in_segment, index = (place.number(_LOCATION, "<b"), place.number(_INDEX, "<I")) if place else (0, 0)
        key = f"segment {index}" if in_segment else f"inline {index}"
        size = self._segments[index][1] if in_segment else self._inline(index).length(_INLINE_DATA)
        specs = [CompileSpec(spec.text(_KEY), spec.raw(_SPEC)) for spec in table.tables(_SPECS)]
        delegate = StoredDelegate(table.text(_BACKEND), key, size, specs)
        if delegate.backend == xnnpack.XNNPACK:
            if key not in self._steps:
                self._steps[key] = self._xnnpack_steps(key, bool(in_segment), index)
            delegate.steps, inside = self._steps[key]
            delegate.size -= inside
        return delegate

    def _inline(self, index: int) -> Flat:
        return self._root.item(_INLINE_BLOBS, index)

    def _xnnpack_steps(
        self, key: str, in_segment: bool, index: int
    ) -> tuple[list[tuple[xnnpack.XnnNode, list[Stored]]] | None, int]:
        """The steps, and the bytes of those of their tensors that lie in the delegate itself."""
        data: Data = self._data if in_segment else self._inline(index).raw(_INLINE_DATA)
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

        def stored(constant: xnnpack.Constant) -> Stored:
            name, offset, size, dtype, shape = constant
            if name in self._named:
                segment = self._named[name]
                return Stored(f"segment {segment}", size, dtype, shape, self._segments[segment][0])
            if name:
                return Stored(f"external {name}", size, dtype, shape, is_external=True)
            inside[offset] = size
            return Stored(f"{key} at {offset}", size, dtype, shape, start + offset if in_segment else None)

        with_tensors = [(step, [stored(it) for it in step.constants]) for step in steps]
        return with_tensors, sum(inside.values())


def equal_bytes(data: Data, tensors: Iterable[Stored]) -> list[list[str]]:
    """The keys of tensors that are stored apart and have the same bytes. Only likely pairs are read in full."""
    by_size: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for tensor in tensors:
        if tensor.offset is not None:
            by_size[tensor.size][tensor.key] = tensor.offset
    groups: list[list[str]] = []
    for size, offsets in by_size.items():
        alike: defaultdict[bytes, list[str]] = defaultdict(list)
        for key, offset in offsets.items() if len(offsets) > 1 else ():
            middle = offset + size // 2
            alike[data[middle : min(middle + _SAMPLE, offset + size)]].append(key)
        for first, *others in alike.values():
            if same := [key for key in others if _are_equal(data, offsets[first], offsets[key], size)]:
                groups.append([first, *same])
    return groups


def _are_equal(data: Data, one: int, other: int, size: int) -> bool:
    for start in range(0, size, _CHUNK):
        end = min(start + _CHUNK, size)
        if data[one + start : one + end] != data[other + start : other + end]:
            return False
    return True
