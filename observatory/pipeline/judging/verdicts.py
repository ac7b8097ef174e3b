"""What came of a trial."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Any

from observatory.schema.failures import Failure
from observatory.schema.gaps import FLOAT32, Gap, rank, worst

_ERROR_CODE = re.compile(r"(?:\berr(?:or)?(?: code)?[ =:]+)(0x:?[0-9a-f]+|\d{4,5})\b", re.IGNORECASE)


class Ending(enum.Enum):
    RAN = "ran"
    RAISED = "raised"
    CRASHED = "crashed"
    HUNG = "hung"
    NOT_TRIED = "not tried"
    """The budget was spent, or the pipeline could not be sent to a fresh process."""


@dataclass
class Verdict:
    ending: Ending = Ending.RAN
    sound: bool = False
    """Whether it met the criterion."""
    reached: str = ""
    """The call that was made last."""
    progress: int = 0
    """How many stages and inferences it got through."""
    failure: Failure | None = None
    signal: str = ""
    log: str = ""
    precision: str = FLOAT32
    gaps: list[Gap] = field(default_factory=list)
    """Each output of the last form that could be run, against the float model's."""
    quantization_gaps: list[Gap] = field(default_factory=list)
    """The quantized graph against the float model."""
    runtime_gaps: list[Gap] = field(default_factory=list)
    """The program against the quantized graph."""
    scores: Any = None
    """From the pipeline's `scorer`."""
    ran_program: bool = False
    size: int | None = None
    memory: int | None = None
    """The bytes planned for the largest method."""
    delegated: float | None = None
    """The share of the work."""
    partitions: int = 0
    latency: float | None = None
    """Seconds for one inference, on this machine."""
    seconds: float = 0.0
    """For the whole trial."""
    static: tuple[str, ...] = ()
    """The program's methods that take only one size of input."""
    ran_on: str = ""
    """The runner's `place`, where it has one, such as "an emulated Cortex-A76"."""
    program: tuple[bytes, dict[str, bytes]] | None = field(default=None, repr=False)
    """The `.pte`, and its `.ptd` files by name, if the pipeline asks for them."""

    @property
    def gap(self) -> Gap | None:
        """The worst."""
        floats = worst(gap for gap in self.gaps if gap.unequal is None)
        return next((gap for gap in self.gaps if gap.mismatch), floats or worst(self.gaps))

    @property
    def sqnr(self) -> float | None:
        return None if self.gap is None else rank(self.gap.sqnr)

    def __str__(self) -> str:
        match self.ending:
            case Ending.RAISED:
                return f"`{self.reached}` raises {what_was_raised(self)}"
            case Ending.CRASHED:
                return f"`{self.reached}` crashes with {self.signal}"
            case Ending.HUNG:
                return f"`{self.reached}` does not end within the time-out"
            case Ending.NOT_TRIED:
                return f"it could not be tried: {self.failure}" if self.failure else "the budget was spent"
        if self.size is not None and not self.ran_program:
            return "it lowers, to a program that this machine cannot run"
        if self.gap is None:
            return f"`{self.reached}` succeeds"
        place = f" on {self.ran_on}" if self.ran_on else ""
        return f"the {'program' if self.ran_program else 'graph'} runs{place}, and {self.gap.clause}"


def what_was_raised(verdict: Verdict) -> str:
    code = _device_error(verdict)
    return f"device error {code}" if code else str(verdict.failure)


def end_alike(one: Verdict, other: Verdict) -> bool:
    """Whether both are sound, or else both go wrong in the same way."""

    def marks(verdict: Verdict) -> tuple[object, ...]:
        if verdict.failure is None:
            return verdict.sound, verdict.ending, verdict.signal
        return verdict.sound, signature_of(verdict.failure), _device_error(verdict)

    return marks(one) == marks(other)


def raises_the_same(verdict: Verdict, failure: Failure) -> bool:
    return verdict.failure is not None and signature_of(verdict.failure) == signature_of(failure)


def _device_error(verdict: Verdict) -> str:
    """SimpleADB raises the same exception for every failure, and the code is only in the output."""
    on_a_device = verdict.failure and "adb command failed" in verdict.failure.cause.message
    return found[1] if on_a_device and (found := _ERROR_CODE.search(verdict.log)) else ""


def signature_of(failure: Failure) -> tuple[str, ...]:
    """The exception's type, the function that raised it, and any error code."""
    cause = failure.cause
    if code := _ERROR_CODE.search(cause.message):
        return cause.type, code[1].replace(":", "")  # The runtime has several Python front doors.
    at = cause.frames[-1] if cause.frames else None
    return cause.type, f"{at.function}:{at.line}" if at and not _is_native(failure) else ""


def _is_native(failure: Failure) -> bool:
    """Whether the runtime's bindings raised it, which have no frames of their own."""
    frames = failure.cause.frames
    return not frames or bool(
        re.search(r"\b(execute|forward|run_method|_method|load_\w+)\(", frames[-1].code)
    )
