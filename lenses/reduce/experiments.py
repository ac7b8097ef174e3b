"""Try each part of a model, to see whether it has the fault."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from observatory.pipeline.running import AdbRunner
from observatory.schema.gaps import FLOAT16, FLOAT32, FLOOR_DB, QUANTIZED

from .recipes import LoweringRecipe, Predicate


class Test(enum.Enum):
    """Says what a trial and the script do with a part of the model."""

    LOWER = "lower"
    RUN = "run"
    QUANTIZE = "quantize"
    PREDICATE = "predicate"


@dataclass(frozen=True)
class Experiment:
    """Holds all that a trial needs beside the part of the model."""

    recipe: LoweringRecipe
    test: Test
    seconds: float
    device: AdbRunner | None = None
    predicate: Predicate | None = None

    @property
    def least_sqnr(self) -> int:
        """Returns the accuracy lens's own floor, below which rounding does not explain a gap."""
        return round(FLOOR_DB[{"fp32": FLOAT32, "fp16": FLOAT16}.get(self.recipe.precision, QUANTIZED)])
