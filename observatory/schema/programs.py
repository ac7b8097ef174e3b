"""Define the record of a `.pte`, of kind `program`, and how another lens finds it."""

from __future__ import annotations

from dataclasses import dataclass, field

PROGRAM = "program"

QNN = "QnnBackend"


@dataclass
class Value:
    """This is an input or an output. One that is no tensor has no shape."""

    dtype: str
    shape: list[int] | None = None
    """In a program, these are the upper bounds."""
    dim_order: list[int] | None = None
    """It is set only where the order is not 0, 1, 2 and so on. It is empty for strides that no order describes."""
    name: str = ""
    dynamic: list[int] = field(default_factory=list)
    """These are the dimensions that may be smaller than their bound."""

    def __str__(self) -> str:
        if self.shape is None:
            return self.dtype
        sizes = (f"≤{size}" if dim in self.dynamic else str(size) for dim, size in enumerate(self.shape))
        text = f"{self.dtype}[{', '.join(sizes)}]"
        if self.dim_order is None:
            return text
        return f"{text}, dim order {self.dim_order}" if self.dim_order else f"{text}, strided"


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
    """This is a buffer that the method changes."""

    name: str
    placeholder: str
    stored: bool
    """This says whether its initial value is in the `.pte`."""
    read: bool
    all_zero: bool


@dataclass
class Method:
    inputs: list[Value]
    outputs: list[Value]
    operators: dict[str, int]
    """This counts the calls of each kernel, by the runtime's name for it, such as `aten::add.out`."""
    backends: dict[str, int]
    arenas: list[int]
    tensors: list[PlannedTensor] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    written_inputs: int = 0
    """This says how many of its inputs it changes. Their new values come first among its outputs."""
    written_names: list[str] = field(default_factory=list)


@dataclass
class Program:
    digest: str
    """This is the SHA-256 of the `.pte`."""
    size: int
    parts: dict[str, int]
    methods: dict[str, Method]
    external: dict[str, int] = field(default_factory=dict)
    """These are the `.ptd` files that go with it, and their sizes."""
    data_digests: list[str] = field(default_factory=list)
    """These are the SHA-256 of those files."""

    @property
    def backends(self) -> set[str]:
        return {backend for method in self.methods.values() for backend in method.backends}
