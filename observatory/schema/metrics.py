"""The figures by which a session is summed up, and by which two are compared."""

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
    noisy: bool = False
    """It varies from run to run. Two differ only beyond the tolerance, and only if `better` is set on both."""

    def regressed_from(self, baseline: Metric) -> bool:
        now, then = self.value, baseline.value
        if self.better is None or isinstance(now, str) or isinstance(then, str):
            return False
        if math.isnan(now):
            return not math.isnan(then)
        return (now - then if self.better == "lower" else then - now) > baseline.tolerance


@dataclass(frozen=True)
class Score:
    """A figure for the scorecard. A click on it opens its lens's page."""

    topic: str
    """Such as "accuracy"."""
    value: str
    """In a word or two, with its unit."""
    detail: str
    record: int
    """What it was measured on. It is left out once a newer model or program has been made."""
    method: str = "forward"
    alarming: bool = False
    caveat: str = ""
    """What must be said wherever the value is, such as that it is an emulator's."""

    @property
    def name(self) -> str:
        return self.topic if self.method == "forward" else f"{self.topic} of {self.method}"

    def __str__(self) -> str:
        return f"{self.name} {self.value}" + (f" ({self.caveat})" if self.caveat else "")
