"""Describe what came of a trial."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field
from typing import Any

from observatory.pipeline import simple_adb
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
    """Holds how one trial ended, and what was measured of it."""

    ending: Ending = Ending.RAN
    sound: bool = False
    """This says whether the trial met the criterion."""
    reached: str = ""
    """This is the call that was made last."""
    progress: int = 0
    """This counts the stages and inferences that the trial got through."""
    failure: Failure | None = None
    signal: str = ""
    log: str = ""
    precision: str = FLOAT32
    gaps: list[Gap] = field(default_factory=list)
    """These compare each output of the last form that could be run with the float model's."""
    quantization_gaps: list[Gap] = field(default_factory=list)
    """These compare the quantized graph with the float model."""
    runtime_gaps: list[Gap] = field(default_factory=list)
    """These compare the program with the quantized graph."""
    scores: Any = None
    """This is what the pipeline's `scorer` returned."""
    ran_program: bool = False
    size: int | None = None
    memory: int | None = None
    """This many bytes are planned for the largest method."""
    delegated: float | None = None
    """This share of the work runs in delegates."""
    partitions: int = 0
    latency: float | None = None
    """One inference takes this many seconds on this machine."""
    seconds: float = 0.0
    static: tuple[str, ...] = ()
    """These are the program's methods that take only one size of input."""
    ran_on: str = ""
    """This is the runner's `place`, where it has one, such as "an emulated Cortex-A76"."""
    program: tuple[bytes, dict[str, bytes]] | None = field(default=None, repr=False)
    """This has the `.pte`, and its `.ptd` files by name, if the pipeline asks for them."""

    @property
    def gap(self) -> Gap | None:
        """Returns the gap of the worst output."""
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
    """Says whether both are sound, or else both go wrong in the same way."""

    def marks(verdict: Verdict) -> tuple[object, ...]:
        if verdict.failure is None:
            return verdict.sound, verdict.ending, verdict.signal
        return verdict.sound, signature_of(verdict.failure), _device_error(verdict)

    return marks(one) == marks(other)


def raises_the_same(verdict: Verdict, failure: Failure) -> bool:
    return verdict.failure is not None and signature_of(verdict.failure) == signature_of(failure)


def _device_error(verdict: Verdict) -> str:
    """SimpleADB raises the same exception for every failure, and the code is only in the output."""
    on_a_device = verdict.failure and verdict.failure.cause.message.startswith(simple_adb.FAILURES)
    return found[1] if on_a_device and (found := _ERROR_CODE.search(verdict.log)) else ""


def signature_of(failure: Failure) -> tuple[str, ...]:
    """Returns the exception's type, the function that raised it, and any error code."""
    cause = failure.cause
    if code := _ERROR_CODE.search(cause.message):
        return cause.type, code[1].replace(":", "")  # The runtime has several Python front doors.
    at = cause.frames[-1] if cause.frames else None
    return cause.type, f"{at.function}:{at.line}" if at and not _is_native(failure) else ""


def _is_native(failure: Failure) -> bool:
    """Says whether the runtime's bindings raised it. They have no frames of their own."""
    frames = failure.cause.frames
    return not frames or bool(
        re.search(r"\b(execute|forward|run_method|_method|load_\w+)\(", frames[-1].code)
    )
