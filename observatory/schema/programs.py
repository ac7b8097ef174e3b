"""The record of a `.pte`, of kind `program`, and how another lens finds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass

PROGRAM = "program"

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
    written_inputs: int = 0
    """How many of its inputs it changes. Their new values come first among its outputs."""
    written_names: list[str] = field(default_factory=list)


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
