"""Define what one run of the user's code tells the judge. It crosses between processes, and is never stored."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any

from observatory.confinement import Refusal
from observatory.pipeline.judging.criterion import Aim
from observatory.pipeline.judging.verdicts import Verdict
from observatory.pipeline.judging.wishes import Wishes
from observatory.pipeline.samples import Sample
from observatory.proving.sizes import DynamicSize
from observatory.schema.failures import Failure
from observatory.schema.findings import Finding, Where
from observatory.schema.gaps import FLOAT32
from observatory.schema.layers import Layers

Arc = tuple[str, int, int]
"""This is a file or cell, a line that ran in it, and the line that ran next in the same call. A return leads to 0."""


@dataclass
class Fault:
    finding: Finding
    aim: Aim | None
    program: int | None
    """It is the index of the program that it is about."""

    @property
    def is_a_cost(self) -> bool:
        return self.finding.is_cost or self.aim in (Aim.FAST, Aim.SMALL)

    def is_like(self, other: Fault) -> bool:
        """A patch may move its line and rename its layer, so only the kind of fault and its program count."""
        return self.finding.code == other.finding.code and (
            self.program == other.program or None in (self.program, other.program)
        )


@dataclass
class Model:
    """This is a model that the run exported, or tried to, as one method of one program."""

    name: str
    """It is the name of its class."""
    method: str
    program: int
    example: list[Any]
    """It is the leaves of its example's arguments."""
    sizes: list[DynamicSize] = field(default_factory=list)
    """These are the sizes that its last form takes or, if export failed, those that were asked for."""
    declared: set[tuple[int, int]] = field(default_factory=set)
    """It holds the input and dimension of each size that the user called dynamic."""
    is_exported: bool = False
    has_graph: bool = False
    """It says whether a graph of it was kept that computes in float32."""
    precision: str = FLOAT32
    weights: int = 0
    integer_weights: int = 0
    """It says how many values its own code keeps in 8 bits, as a layer that was quantized by hand does."""
    is_training: bool = False
    changed_later: list[str] = field(default_factory=list)
    """It holds the parameters of the user's own model that had other values at the end of the run than at its
    export."""
    lacks_values: bool = False
    """It says whether the user loaded or set values that did not reach its program."""
    misses_a_reset: bool = False
    """It says whether the user reset its state, and went on calling the same loaded program."""
    table_sizes: list[int] = field(default_factory=list)
    """It says how many rows its weights have. An integer input may be an index into one."""


@dataclass
class ObservedProgram:
    """This is one pipeline of the run, however far it got."""

    wishes: Wishes
    verdict: Verdict
    """It says how its last form fares on the user's own calls."""
    is_built: bool = False
    runner: str = ""
    """It is where its program runs here, in words."""
    runs_on_the_host: bool = False
    calls: list[Sample] = field(default_factory=list)
    """These are the calls that were kept, without their outputs."""
    call_count: int = 0
    constant_methods: list[str] = field(default_factory=list)
    layers: Layers | None = None
    calibration: list[Any] = field(default_factory=list)
    """For each calibration batch that was kept, this has a sample of its first float tensor."""
    is_calibrated_on_its_example: bool = False
    is_trained_quantized: bool = False
    arm_db: float | None = None
    """It is the program's worst SQNR on an Arm core, where it was checked there."""


@dataclass
class Observation:
    failure: Failure | None = None
    """It is the exception that ended the run."""
    signal: str = ""
    refusal: Refusal | None = None
    """It is what confinement refused, if that is why the run ended."""
    stopped_at: Where = field(default_factory=Where)
    faults: list[Fault] = field(default_factory=list)
    """It holds the warnings and errors, a cause before its consequences."""
    unchecked: dict[str, list[str]] = field(default_factory=dict)
    """It holds what each lens left unchecked, by the lens's name. The core's own are under "session"."""
    programs: list[ObservedProgram] = field(default_factory=list)
    models: list[Model] = field(default_factory=list)
    """The models are in the order in which they were exported."""
    arcs: set[Arc] = field(default_factory=set)
    calibrations: int = 0
    """The run calibrated so many models, whether or not it lowered them."""
    training_steps: list[float] = field(default_factory=list)
    """It holds a digest of the weights after each step of an optimizer."""
    trains_in_eval_mode: bool = False
    seconds: float = 0.0

    @property
    def ended_well(self) -> bool:
        return not self.signal and (self.failure is None or self.refusal is not None)

    @property
    def ending(self) -> str:
        """Completes "the script ..." for a run that did not end well."""
        if self.signal:
            return f"dies of {self.signal}"
        return f"fails at {self.stopped_at} with {str(self.failure).rstrip('.')}"


class Form(enum.Enum):
    """These are the ways in which a run can be asked to compute a model."""

    EVALUATING = "the model in eval mode"
    AS_EXPORTED = "the model"
    WIDENED = "the model in float64"
    EXPORTING = "the model's code for export"
    GRAPH = "the exported graph"
    PROGRAM = "the program"


@dataclass
class Reply:
    """This is what one form made of one series of calls."""

    outputs: list[list[Any]] = field(default_factory=list)
    """It holds the output tensors of each call."""
    error: str = ""
    overwrites_an_input: bool = False
    is_a_check: bool = False
    """It says whether the error comes from a `torch._check` that the code makes on purpose."""
    arcs: set[Arc] = field(default_factory=set)


@dataclass(frozen=True)
class Parameter:
    shape: tuple[int, ...]
    digest: str
    """It is made of its values, which stay the same when a patch renames it."""
    norm: float
    """The norm stays the same when a patch transposes the tensor."""


@dataclass
class TrainingStep:
    """This is one pass forward and back in train mode."""

    outputs: list[Any] = field(default_factory=list)
    of_inputs: list[Any] = field(default_factory=list)
    """It holds the gradient of each input that is a float tensor, and no mask."""
    leaves_pytorch: bool = False
    """It says whether values went through NumPy or Python, which pass no gradient on."""
    of_weights: dict[str, Any] = field(default_factory=dict)
    """It holds the gradients by the digests of their parameters. Equal parameters share one, which is the sum."""
    error: str = ""

    @property
    def gradients(self) -> list[Any]:
        return [*self.of_inputs, *self.of_weights.values()]


@dataclass
class Behaviour:
    """This is what a model does apart from inference."""

    training: list[TrainingStep] = field(default_factory=list)
    """There is one step for each input."""
    parameters: dict[str, Parameter] = field(default_factory=dict)
    buffers: dict[str, Parameter] = field(default_factory=dict)
    methods: dict[str, Reply] = field(default_factory=dict)
    """It holds, by `Class.method`, the method's result and then the outputs of the next inference."""
    arcs: set[Arc] = field(default_factory=set)
