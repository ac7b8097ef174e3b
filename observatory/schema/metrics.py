"""A figure or setting by which two sessions can be compared."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    section: str
    """The table that it goes in, such as "Size"."""
    name: str
    value: float | str
    better: Literal["lower", "higher"] | None = None
    """Where set, `observatory check --baseline` fails on a move the other way."""
    tolerance: float = 0.0
    """How far it may move the wrong way, in its own unit, before that is a regression."""

    def regressed_from(self, baseline: Metric) -> bool:
        now, then = self.value, baseline.value
        if self.better is None or isinstance(now, str) or isinstance(then, str):
            return False
        if math.isnan(now):
            return not math.isnan(then)
        return (now - then if self.better == "lower" else then - now) > baseline.tolerance
