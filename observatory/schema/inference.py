"""Define the record of one inference, on the host or on a device."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from observatory.schema.programs import Value

MISSING_KERNEL = re.compile(r"Missing operator: \[\d+\] (\S+)")
"""This is what the runtime logs for each kernel that a load does not find."""

LOAD = "load"
INFERENCE = "inference"
OUTPUT_CHECK = "output check"


@dataclass
class Inference:
    """This is the data of a record of kind `inference`. A lens may extend it. Its output is the record's log."""

    target: str = "host"
    method: str = ""
    program: int | None = None
    """This is the `program` record whose bytes it ran."""
    digest: str = ""
    label: str = ""
    """This says what stood in for a phone, such as "HTP emulator" or "simulated"."""
    command: str = ""
    exit_code: int | None = None
    signal: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    latency_ms: float | None = None
    """This is the latency of the model alone, as the runner reports it."""
    figures: dict[str, float] = field(default_factory=dict)
    """These are the runner's other timings and rates, each with its unit in its name."""


@dataclass
class OutputCheck:
    """This records what is wrong with a method's outputs, as far as that shows without a reference."""

    method: str
    program: int | None = None
    not_finite: int | None = None
    """This is the first output that was NaN or infinite."""
    nan: bool = False
    same_for: int = 0
    """This says how many different inputs have all given one output. It goes back to 0 once another output is seen."""
    zeros: bool = False
