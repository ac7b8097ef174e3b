"""Define what the reduce lens stores and returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from observatory.errors import ObservatoryError
from observatory.schema.findings import Where
from observatory.schema.words import counted

REDUCTION = "reduction"
BRACKET = "bracket"


class Irreducible(ObservatoryError):
    """This finding cannot be reduced. The message says why."""


@dataclass
class Trial:
    what: str
    operators: int
    fails: bool
    """This says whether it failed in the same way as the whole model."""
    outcome: str
    seconds: float


@dataclass
class Variation:
    name: str
    value: Any
    fails: bool
    outcome: str
    seconds: float | None = None
    """It is set only where the variation ran well."""

    @property
    def runs(self) -> bool:
        return self.seconds is not None


@dataclass
class Bracket:
    found: dict[str, Any] = field(default_factory=dict)
    """This maps each thing that was varied to its value in the fault."""
    variations: list[Variation] = field(default_factory=list)

    @property
    def matters(self) -> list[str]:
        """Returns the things of which some other value runs."""
        return list(dict.fromkeys(each.name for each in self.variations if each.runs))


@dataclass
class Reduction:
    """This is the result of `session.reduce`."""

    finding: str
    """This is the finding's code."""
    title: str
    symptom: str = ""
    started_with: int = 0
    ops: list[str] = field(default_factory=list)
    """These are the operators that remain."""
    modules: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    stopped: str = ""
    """This says why the search ended early, if it did."""
    folder: str = ""
    script: str = ""
    holds_user_data: bool = False
    verified: bool = False
    """This says whether `repro.py` showed the fault in a fresh process."""
    problem: str = ""
    """This says why there is no script, or why it is not verified."""
    bracket: Bracket = field(default_factory=Bracket)
    where: Where | None = None
    """This is the place of the last operator that remains, once the model has been cut down."""
    code: str = ""
    """This is the source of what remains, if that is short."""

    def __str__(self) -> str:
        remaining = ", ".join(self.ops[:6]) + (", …" if len(self.ops) > 6 else "")
        lines = [
            f"Reduced {counted(self.started_with, 'operator')} to {len(self.ops)} in "
            f"{counted(len(self.trials), 'trial')}: {remaining}",
            f"Symptom: {self.symptom}",
            self.stopped and f"Stopped early, {self.stopped}: this is the best found so far.",
            f"What matters: {', '.join(self.bracket.matters)}." if self.bracket.matters else "",
            f"{self.folder}/repro.py shows the fault in a fresh process." if self.verified else self.problem,
            "tensors.pt beside it holds some of your weights or inputs." if self.holds_user_data else "",
        ]
        return "\n".join(filter(None, lines))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
