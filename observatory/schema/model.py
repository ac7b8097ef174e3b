"""Define the record of values that the user gave their model, and that its program did not get."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Where

LEFT_OUT = "left out"

SKIPPED, LOADED_LATE, SET_LATE, WRITTEN_LATE, RESET = (
    "skipped",
    "loaded late",
    "set late",
    "written late",
    "reset",
)


@dataclass
class LeftOut:
    model: str
    cause: str
    """It is `SKIPPED`, `LOADED_LATE`, `SET_LATE`, `WRITTEN_LATE` or `RESET`."""
    names: list[str]
    """These are the weights or attributes, by their paths in the exported model."""
    where: Where
    """This is the line that loaded the checkpoint, that exported, or that called the program after a reset."""
    keys: list[str] = field(default_factory=list)
    """For each weight that was skipped, this has the key under which the checkpoint holds it."""
    numbers: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each attribute, this has the value that was exported and the one that it was given later."""
    gap: str = ""
    """This says how far the exported model's output is from the one that it has with those values."""
