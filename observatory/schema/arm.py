"""Define the record of one method's check on Arm."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Where
from observatory.schema.gaps import Gap

ARM_CHECK = "arm check"
"""The `sources` of such a record name the program that was checked."""

LOW_BIT = "low-bit"


@dataclass
class LayerResult:
    """This is one layer that was run alone, on a part of its real input."""

    where: Where
    arithmetic: str
    terms: int
    """This says how many values it adds up for each of its results."""
    on_arm: Gap
    on_host: Gap
    gain: float
    """This is the size of its results on Arm, as a share of the right size."""
    effect: float | None = None
    """This is the SQNR that its error alone is estimated to leave of the method's output."""
    is_to_blame: bool = False


@dataclass
class CoreResult:
    core: str
    label: str
    """This names the core for the user, as in "an emulated Cortex-A76"."""
    is_emulated: bool = True
    on_arm: Gap | None = None
    """This compares the output that suffers most on Arm with PyTorch's."""
    on_host: Gap | None = None
    """This compares that output on this machine's runtime, where that can run the program."""
    is_estimate: bool = False
    """This says whether `on_arm` comes from the layers' errors, and not from a run of the whole program."""
    is_wrong: bool = False
    failure: str = ""
    """This says how the program ended on this core, though it runs on this machine."""
    log: str = ""
    layers: list[LayerResult] = field(default_factory=list)

    @property
    def culprits(self) -> list[LayerResult]:
        """Returns the layers that are to blame, with the most harmful first."""
        return sorted((it for it in self.layers if it.is_to_blame), key=lambda it: it.effect or 0.0)


@dataclass
class ArmCheck:
    method: str
    arithmetic: list[str]
    """These are the kinds of arithmetic in the method that depend on the CPU: float16, bfloat16 or low-bit."""
    inputs: str = ""
    cores: list[CoreResult] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """Each of these reasons completes "... was not checked on Arm: "."""

    @property
    def faulty(self) -> CoreResult | None:
        return next((it for it in self.cores if it.failure or it.is_wrong), None)

    def leave_out(self, reason: str) -> None:
        if reason not in self.unchecked:
            self.unchecked.append(reason)
