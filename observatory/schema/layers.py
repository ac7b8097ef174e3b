"""Define the table of a program's layers, of kind `layers`. It is a child of the program's record."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from observatory.schema.findings import Where

if TYPE_CHECKING:
    import pandas

LAYERS = "layers"

# A dtype that is under a tenth of a layer's bytes is a bias or a norm, and is not named.
_SHARE_NAMED = 0.1


@dataclass
class Row:
    """This is one layer of one method, or bytes and time that belong to no layer."""

    method: str
    path: str
    """This is a module's path. The operators that a module calls between its children are named as in `block.add()`."""
    module: str = ""
    module_type: str = ""
    node: str = ""
    """This is the id of its main operator in the program's graph."""
    source: str = ""
    """This is the `file:line` in the user's model."""
    stored: dict[str, int] = field(default_factory=dict)
    """This gives the layer's bytes in the file, by dtype. A weight that layers share counts for the first of them."""
    computes: list[str] = field(default_factory=list)
    """These are the dtypes of its arithmetic. It has none where the backend has fused it into a neighbour."""
    runs_on: list[str] = field(default_factory=list)
    why: str = ""
    """This says why it is not on the backend, or why its weights are in float."""
    multiply_adds: int = 0
    """This counts those of convolutions, matrix products and attention. A bare `.pte` does not say."""
    integer_multiply_adds: int = 0
    ms: float | None = None
    sqnr: float | None = None
    """This is the error that it adds to exact inputs, in dB, where the accuracy lens has measured that."""
    is_layer: bool = True

    @property
    def bytes(self) -> int:
        return sum(self.stored.values())

    @property
    def stored_as(self) -> list[str]:
        """Returns the dtypes that make up its bytes, the largest first."""
        by_size = sorted(self.stored.items(), key=lambda pair: -pair[1])
        return [dtype for dtype, count in by_size if dtype and count >= _SHARE_NAMED * self.bytes]

    def cells(self) -> dict[str, Any]:
        """Returns the row as users get it, in JSON and in a frame."""
        return {
            "method": self.method,
            "layer": self.path,
            "bytes": self.bytes,
            "ms": None if self.ms is None else round(self.ms, 4),
            "own dB": None if self.sqnr is None else round(self.sqnr, 1),
            "stored as": ", ".join(self.stored_as),
            "computes in": ", ".join(self.computes),
            "runs on": ", ".join(self.runs_on),
            "why": self.why,
            "source": self.source,
            "type": self.module_type,
            "multiply-adds": self.multiply_adds,
        }


@dataclass
class Timing:
    """This is one inference of a method. The `ms` of the method's rows add up to `total_ms`."""

    total_ms: float
    outside_ms: float
    """This is the time of the kernels that run outside any delegate."""
    source: str
    """This says where and on what inputs it was measured, in words."""


@dataclass
class FloatWeights:
    """These are layers of a quantized program whose weights are in float, for one reason."""

    reason: str
    advice: str
    on_purpose: bool
    was_quantized: bool
    """This says whether quantization did take them, and a later step turned them back into float."""
    where: Where
    """This is the place of the largest layer."""
    layers: list[str] = field(default_factory=list)
    """The largest layer comes first."""
    bytes: int = 0
    int8_bytes: int = 0
    multiply_adds: int = 0


@dataclass
class Copies:
    """This is one weight that the file has more than once."""

    names: list[str]
    """These are the model's names for the weight."""
    places: list[str]
    """For each copy, this names the layer that reads it and where that runs."""
    spare_bytes: int
    """This counts the bytes of all copies but the largest."""
    where: Where


@dataclass
class PartlyRead:
    """This is a weight or buffer of which every call reads the same part."""

    name: str
    shape: str
    values: int
    values_read: int
    """This is an upper bound."""
    spare_bytes: int
    where: Where


@dataclass
class NeedlessProducts:
    """These are the convolutions and matrix products of one method that it need not compute."""

    method: str
    multiply_adds: int
    of_multiply_adds: int
    """This counts the multiply-adds of the whole method."""
    layers: list[str]
    where: Where
    """This is the place of the largest product."""


@dataclass
class SlowWork:
    """These are like operators that run outside the delegates for one reason, or that depend on no input."""

    method: str
    op: str
    reason: str
    is_constant: bool
    where: Where
    """This is the place of the slowest operator."""
    of_ms: float
    """This is the time of the whole inference."""
    ms: float = 0.0
    layers: list[str] = field(default_factory=list)
    """The slowest layer comes first."""
    is_evident: bool = False
    """This says whether their share of the multiply-adds already shows them to be slow, as the delegation lens reports.
    """


@dataclass(repr=False)
class Layers:
    program: int
    """This is the record whose bytes and graphs these are."""
    size: int
    """This is the size of the `.pte`, with the weights in a `.ptd` beside it. The rows' bytes add up to it."""
    rows: list[Row] = field(default_factory=list)
    is_bare: bool = False
    """This says whether it was read from a `.pte` alone, so that its rows are instructions and not modules."""
    estimated: list[str] = field(default_factory=list)
    """These are the backends whose compiled form cannot be read. Their layers' bytes and dtypes come from the graph."""
    times: dict[str, Timing] = field(default_factory=dict)
    """This has an entry for each method that was timed."""
    untimed: dict[str, str] = field(default_factory=dict)
    """This says, for each method that was due to be timed and was not, why not."""
    unchecked: list[str] = field(default_factory=list)
    """These are the untimed methods that run here, and take long enough for something in them to be slow."""
    in_float: list[FloatWeights] = field(default_factory=list)
    copies: list[Copies] = field(default_factory=list)
    unread_bytes: int = 0
    """This counts the bytes of the weights that no operator reads."""
    unread: list[str] = field(default_factory=list)
    partly_read: list[PartlyRead] = field(default_factory=list)
    """The most wasteful comes first."""
    constant_products: list[NeedlessProducts] = field(default_factory=list)
    """These depend on no input."""
    discarded_products: list[NeedlessProducts] = field(default_factory=list)
    """These count the work for results that a slice then leaves out."""
    slow: list[SlowWork] = field(default_factory=list)
    """The slowest comes first. These always come from a measurement on the host."""

    @property
    def multiply_adds(self) -> int:
        return sum(row.multiply_adds for row in self.rows)

    @property
    def integer_share(self) -> float | None:
        """Returns the share of the multiply-adds that really computes in integers, or None where there are none."""
        total = self.multiply_adds
        return sum(row.integer_multiply_adds for row in self.rows) / total if total else None

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(row.method for row in self.rows if row.method))

    def to_frame(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame([row.cells() for row in self.rows])

    def __repr__(self) -> str:
        return f"<Layers: {len(self.rows)} rows, {self.size:,} bytes>"

    def _repr_html_(self) -> str:
        return str(self.to_frame().to_html(index=False, na_rep=""))
