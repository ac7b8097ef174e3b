"""Define the figures by which a session is summed up, and by which two are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    section: str
    """This is the table that it goes in, such as "Size"."""
    name: str
    value: float | str
    better: Literal["lower", "higher"] | None = None
    """Where this is set, `observatory check --baseline` fails on a move the other way."""
    tolerance: float = 0.0
    """This says how far it may move the wrong way, in its own unit, before that is a regression."""
    noisy: bool = False
    """A noisy metric varies from run to run. Two differ only beyond the tolerance, and only if both set `better`."""

    def regressed_from(self, baseline: Metric) -> bool:
        now, then = self.value, baseline.value
        if self.better is None or isinstance(now, str) or isinstance(then, str):
            return False
        if math.isnan(now):
            return not math.isnan(then)
        return (now - then if self.better == "lower" else then - now) > baseline.tolerance


@dataclass(frozen=True)
class Score:
    """This is a figure for the scorecard. A click on it opens its lens's page."""

    topic: str
    """The topic is a word such as "accuracy"."""
    value: str
    """This gives the figure in a word or two, with its unit."""
    detail: str
    record: int
    """This is the record that was measured. The score is left out once a newer model or program has been made."""
    method: str = "forward"
    alarming: bool = False
    caveat: str = ""
    """This says what must be said wherever the value is, such as that it is an emulator's."""

    @property
    def name(self) -> str:
        return self.topic if self.method == "forward" else f"{self.topic} of {self.method}"

    def __str__(self) -> str:
        return f"{self.name} {self.value}" + (f" ({self.caveat})" if self.caveat else "")
