"""Define what the adb lens stores."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from observatory.schema.inference import Inference

DEVICE = "device"
TRANSFER = "transfer"
"""This is a group of `COMMAND` records. For a pull, `live` has `runs` and `etdumps`."""
COMMAND = "command"

THERMAL_STATUSES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")


@dataclass
class Heat:
    status: int | None = None
    """This is an index into `THERMAL_STATUSES`."""
    degrees: dict[str, float] = field(default_factory=dict)
    """This gives the temperature of the hottest sensor of each kind, in Celsius."""

    def __str__(self) -> str:
        parts = [f"{sensor} {degrees:.1f} °C" for sensor, degrees in self.degrees.items()]
        if self.status is not None:
            parts.append(f"throttling: {THERMAL_STATUSES[min(self.status, 6)]}")
        return ", ".join(parts) or "unavailable"


@dataclass
class Identity:
    """This is a record of kind `device`. Text that could not be read is empty."""

    serial: str = ""
    maker: str = ""
    model: str = ""
    soc: str = ""
    android: str = ""
    simulated: bool = False
    heat: Heat = field(default_factory=Heat)


@dataclass
class LogExcerpt:
    """These are the lines of a device log that fall within one run."""

    text: str = ""
    unavailable: str = ""
    """This says why the log could not be read."""
    lines_not_stored: int = 0
    """This counts the lines that are not known to be a run's, and so may be private."""


def _unread() -> LogExcerpt:
    return LogExcerpt(unavailable="the run did not get far enough")


@dataclass
class DeviceInference(Inference):
    runner: str = ""
    model: str = ""
    """This is the path of the `.pte` on the device."""
    soc: str = ""
    compiled_for: list[str] = field(default_factory=list)
    context: int | None = None
    """This is a language model's context length, as its `.pte` gives it."""
    link_lost: str = ""
    """This says how it is known that the run was cut off."""
    lines_not_stored: int = 0
    """This counts the lines of output that are not known to be ExecuTorch's, the shell's or a crash's."""
    expects_outputs: bool = False
    has_inputs: bool = False
    outputs_written: int | None = None
    before: Heat = field(default_factory=Heat)
    after: Heat = field(default_factory=Heat)
    logcat: LogExcerpt = field(default_factory=_unread)
    dmesg: LogExcerpt = field(default_factory=_unread)


@dataclass
class Command:
    """This is an adb call that runs no model. Only its error messages are logged: the rest may be the user's data."""

    command: str
    verb: str
    exit_code: int | None = None
    bytes: int | None = None
    inference: int | None = None
    """For a pull, this is the run whose results it asks for."""
    stale: list[str] = field(default_factory=list)
    """These are pulled files which that run did not write."""
    decoded: list[dict[str, Any]] = field(default_factory=list)
    """These are statistics of the first outputs."""
    undecoded: str = ""
    """This says why some outputs could not be paired with their inputs."""
