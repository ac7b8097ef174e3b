"""Define what the profile lens stores."""

from __future__ import annotations

from dataclasses import dataclass, field

PROFILE = "profile"
CPU = "CPU"


@dataclass
class Operator:
    """This is one kernel outside the delegates, or one operation that a delegate reports, with its median times."""

    name: str
    backend: str
    instruction: int
    ms: float
    cycles: float | None = None
    """Where a backend counts these, `ms` is their share of the accelerator's time."""
    op: str = ""
    node: str = ""
    module: str = ""


@dataclass
class DelegateCall:
    backend: str
    instruction: int
    ms: float
    node: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    """This says what else the backend reports, each with its unit in its name."""


@dataclass
class Profile:
    source: str
    inference: int | None = None
    program: int | None = None
    method: str = ""
    label: str = ""
    """This says what stood in for a phone."""
    problem: str = ""
    """This says why there are no figures."""
    timed_out: bool = False
    runs: int = 0
    runs_used: int = 0
    total_ms: float = 0.0
    operators: list[Operator] = field(default_factory=list)
    delegates: list[DelegateCall] = field(default_factory=list)

    @property
    def kernels(self) -> list[Operator]:
        return [operator for operator in self.operators if operator.backend == CPU]

    @property
    def outside_ms(self) -> float:
        """Returns the time of the kernels that run outside any delegate."""
        return sum(operator.ms for operator in self.kernels)

    @property
    def parts(self) -> list[Operator | DelegateCall]:
        """Returns the instructions that ran, in order."""
        parts: list[Operator | DelegateCall] = [*self.kernels, *self.delegates]
        return sorted(parts, key=lambda part: part.instruction)

    def inside(self, call: DelegateCall) -> list[Operator]:
        return [it for it in self.operators if it.instruction == call.instruction and it.backend != CPU]

    def share(self, ms: float) -> float:
        """Returns a time as a percentage of the whole run."""
        return round(100 * ms / self.total_ms, 1) if self.total_ms else 0.0
