"""The record of a `.pte`, of kind `program`, and how another lens finds it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from os import PathLike

from observatory.lens import Node, Record, Session

PROGRAM = "program"
"""Its step's `live["manager"]` is the ExecutorchProgramManager."""

QNN = "QnnBackend"


@dataclass
class Value:
    """An input or an output. One that is no tensor has no shape."""

    dtype: str
    shape: list[int] | None = None
    """In a program, the upper bounds."""
    dim_order: list[int] | None = None
    """Set only where it is not 0, 1, 2 and so on. Empty for strides that no order describes."""
    name: str = ""
    dynamic: list[int] = field(default_factory=list)
    """The dimensions that may be smaller than their bound."""

    def __str__(self) -> str:
        if self.shape is None:
            return self.dtype
        sizes = (f"≤{size}" if dim in self.dynamic else str(size) for dim, size in enumerate(self.shape))
        layout = (
            ""
            if self.dim_order is None
            else f", dim order {self.dim_order}"
            if self.dim_order
            else ", strided"
        )
        return f"{self.dtype}[{', '.join(sizes)}]{layout}"


@dataclass
class PlannedTensor:
    node: str
    module: str
    arena: int
    offset: int
    size: int
    first: int
    last: int


@dataclass
class Buffer:
    """One that the method changes."""

    name: str
    placeholder: str
    stored: bool
    """Whether its initial value is in the `.pte`."""
    read: bool
    all_zero: bool


@dataclass
class Method:
    inputs: list[Value]
    outputs: list[Value]
    operators: dict[str, int]
    """Kernel names as the runtime has them, such as `aten::add.out`, with how often each is called."""
    backends: dict[str, int]
    arenas: list[int]
    tensors: list[PlannedTensor] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)


@dataclass
class Program:
    digest: str
    """SHA-256 of the `.pte`."""
    size: int
    parts: dict[str, int]
    methods: dict[str, Method]
    external: dict[str, int] = field(default_factory=dict)
    """The `.ptd` files that go with it, and their sizes."""

    @property
    def backends(self) -> set[str]:
        return {backend for method in self.methods.values() for backend in method.backends}


def digest_of(pte: bytes | bytearray | memoryview | str | PathLike[str]) -> str:
    """Empty for a file that cannot be read."""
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


def program_with(session: Session, digest: str) -> Record | None:
    """The newest `to_executorch` of the session that made these very bytes."""
    made = reversed(session.find(PROGRAM, status="ok")) if digest else ()
    return next((record for record in made if record.data.get("digest") == digest), None)


def nodes_calling(program: Record, kernel: str) -> Iterator[Node]:
    """The nodes of a program's graphs that call a kernel such as `aten::add.out`."""
    op = kernel.replace("::", ".")
    for graph in program.graphs.values():
        yield from (node for node in graph if node.op in (op, f"{op}.default"))
