"""Define a row of the table of known lines."""

from __future__ import annotations

from typing import NamedTuple

SAME_VERSION = (
    "Build the runtime from the ExecuTorch version that made the `.pte`, or export with the runtime's."
)
LESS_MEMORY = "Quantize the weights further, lower the context length and the shapes' bounds, or free memory."


class KnownLine(NamedTuple):
    name: str
    pattern: str
    """Its named groups fill `words` and `fix`. One that ends in `_bytes`, `_kilobytes` or `_dtype` is put in
    words. A `kernel` or `backend` also gives `{link}`, the way to build a runtime that has it."""
    words: str
    fix: str
    stage: str = "device"
    anywhere: bool = False
    """It is the system's, and so counts at any level and with no logger's prefix."""
    vague: bool = False
    """It also follows other causes, and so counts only as a run's first error."""
    about_inputs: bool = False
