"""Define the record of one method's accuracy from stage to stage, of kind `ladder`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from observatory.schema.export import Guard
from observatory.schema.findings import Where
from observatory.schema.gaps import Gap, decibels, worst

LADDER = "ladder"
SKIPPED = "accuracy-skipped"

EAGER, EXPORTED, CONVERTED, EDGE, RUNTIME, DEVICE = (
    "eager",
    "exported",
    "quantized",
    "edge",
    "runtime",
    "device",
)
TRANSFORMED = "transformed"
"""This is the kind of rung that a source transform makes if it does not quantize. The rung has the transform's name."""
FROM_EXAMPLE = "the export example"


@dataclass
class Rung:
    name: str
    record: int
    precision: str
    label: str = ""
    """This says what stood in for a phone."""
    against_first: list[Gap] = field(default_factory=list)
    against_before: list[Gap] = field(default_factory=list)
    score: float | None = None
    """This is the rung's score by the user's labels and metric."""

    @property
    def sqnr(self) -> float | None:
        """Returns the SQNR of the rung's worst output against the first rung."""
        gap = worst(self.against_first)
        return gap.sqnr if gap else None


@dataclass
class Usage:
    """This records what one quantizer does to the float model's values."""

    tensor: str
    """This is the node whose value it quantizes."""
    where: Where
    weight: bool
    bits: int
    limits: tuple[float, float] | None = None
    """This is the range that the quantizer can represent, if it has one fixed scale."""
    step: float = 0.0
    values: int = 0
    low: float = math.inf
    high: float = -math.inf
    typical: float = 0.0
    """This is the median magnitude of the values that are not zero."""
    sqnr: float = math.inf
    clipped: float = 0.0
    clipping_share: float = 0.0
    """This says how much of its error comes from clipping."""
    erased: float = 0.0
    """This is the share of values that are not zero, and become zero."""
    masked: float = 0.0
    """This is the share of values that lie together, far below all others."""
    levels: int | None = None
    channels: int = 0
    poor_channels: int = 0
    """This counts the channels of a weight in which less than half of the bits carry signal."""
    steep_reader: str = ""
    """This is an operator such as a logarithm that takes the rounded value, or its sum with a constant."""
    name: str = ""
    """For a weight, this is its name in the state dict."""
    misread: int = 0
    """This says how many values of a weight do not fit its integers, and read back as something else."""
    largest_misread: tuple[float, float] | None = None
    """This is the largest misread value, and what it reads back as."""


@dataclass
class Culprit:
    """This is a quantizer, with those that share its scale, whose removal wins accuracy back."""

    fault: str
    """This is one of misread, per-tensor, shared, clipped, mask and outliers; or empty."""
    usage: Usage
    alone: float
    """This is the output's SQNR when nothing but this is quantized."""
    without: float
    """This is the output's SQNR without this culprit and those before it."""
    branch: Usage | None = None
    """This is the small one of the tensors that share the scale."""
    remedied: float | None = None
    """This is the output's SQNR when nothing else is quantized, and the fault's remedy is applied to this one."""


@dataclass
class Fold:
    """This is an operator that was merged into the weights of the one before it."""

    folded: Where
    into: Where
    reader: Where | None = None
    """This is another operator that reads the result of `into`, and at which the error begins."""
    shares_weights: bool = False
    """This says whether another operator uses the same weights."""


@dataclass
class Changes:
    """This records what a step did to the graph and the weights, around the first operator whose value was lost."""

    removed: list[Where] = field(default_factory=list)
    added: list[Where] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    fold: Fold | None = None


@dataclass
class BrokenAssumption:
    """This is a size that breaks what export assumed, and at which the program is therefore not the model."""

    guard: Guard
    export: int
    sizes: str
    """This gives the sizes in words."""
    outcome: str
    """This says how the exported graph departs from the model there. It is empty if only the bound is too low."""
    was_called: bool
    """This says whether the script made a call of that size. If not, it is only in the declared range."""
    ignored: str = ""
    """Where the assumption is that two inputs are one tensor, this is the one that the program does not read."""
    bound: int | None = None
    asked: int | None = None
    """Where the size is above the program's `bound`, this is the largest that the user asked for."""


@dataclass
class Layer:
    where: Where
    own: float
    """This is the SQNR of the layer's output when its inputs are exact."""
    accumulated: float | None = None


@dataclass
class Drop:
    """This is a rung that is further from the one before it than its precision explains."""

    rung: str
    before: str
    record: int
    """This is the call that made the rung."""
    precision: str
    gap: Gap
    cause: str = ""
    """This is one of module, frozen, transform, quantizer, prepare, pass, edit, operator, overflow, rounding,
    sensitive, bias-overflow and bias-shared; or empty."""
    where: Where = field(default_factory=Where)
    culprit_record: int | None = None
    backend: str = ""
    figure: float | None = None
    """This is the SQNR of the operator by itself, the magnitude that overflows, or how well a simulation agrees."""
    culprits: list[Culprit] = field(default_factory=list)
    doubt: str = ""
    """This says why the drop may say nothing about real use."""
    difference: str = ""
    """These are the arguments of the first operator to differ that are not what they were."""
    shared: list[str] = field(default_factory=list)
    """These are the buffers that the method has in common with others in PyTorch."""
    changes: Changes | None = None
    mistake: str = ""
    """This says what a wrong kernel computed instead, in a sentence."""


@dataclass
class Histogram:
    output: str
    centres: list[float]
    reference: list[int]
    actual: list[int]


@dataclass(repr=False)
class Ladder:
    method: str
    inputs: str
    """This says where the samples came from, in words."""
    samples: int
    dropped: str = ""
    """This is the first rung in `drops`."""
    sqnr: float | None = None
    """This is the SQNR of the first drop. Without a drop, it is that of the last rung against the first."""
    rungs: list[Rung] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unfinished: str = ""
    metric: str = ""
    not_finite: int = 0
    """This says how many of the first rung's output values are NaN."""
    usage: list[Usage] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    layers_record: int | None = None
    """This is the record whose graph has the layers' nodes."""
    histogram: Histogram | None = None
    omissions: list[str] = field(default_factory=list)
    """These are the entries of `skipped` for which a check is missing. The others are only remarks."""
    broken: BrokenAssumption | None = None
    is_random: bool = False
    """This says whether the model draws random numbers, so that its rungs cannot be compared."""

    def leave_out(self, why: str) -> None:
        self.skipped.append(why)
        self.omissions = [*self.omissions, why]  # A copy of a ladder shares its lists.

    def __repr__(self) -> str:
        def line(rung: Rung) -> str:
            sqnr = "reference" if rung is self.rungs[0] else "" if rung.sqnr is None else decibels(rung.sqnr)
            score = "" if rung.score is None else f"  {self.metric} {rung.score:.4g}"
            dropped = "  dropped" if any(drop.rung == rung.name for drop in self.drops) else ""
            return f"  {rung.name:<{width}} {sqnr:>10}{score}{dropped}"

        width = max([10, *(len(rung.name) for rung in self.rungs)])
        title = f"Accuracy of {self.method} on {self.inputs}"
        return "\n".join(filter(None, (title, *map(line, self.rungs), *self.skipped, self.unfinished)))
