"""A finding says what went wrong, where in the model, and what to do."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from observatory.schema.printable import printable

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
STAGES = ("export", "quantization", "edge", "device")


@dataclass(frozen=True)
class Where:
    """This is a place in the user's model. What is not known is None."""

    module: str | None = None
    op: str | None = None
    node: str | None = None
    pass_: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ", ".join(part for part in (self.module, self.op, self.pass_, source) if part)

    def to_json(self) -> dict[str, Any]:
        return {name.rstrip("_"): value for name, value in dataclasses.asdict(self).items()}


@dataclass(frozen=True)
class Excerpt:
    """This is the source around a finding's line."""

    file: str
    line: int
    first: int
    """This is the number of the first line of `code`."""
    code: str


@dataclass(frozen=True)
class Figure:
    """This is one measure of a program, in words, without a change and with it."""

    name: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.name}: {self.before} → {self.after}"


def those_that_changed(figures: list[Figure]) -> tuple[Figure, ...]:
    """A finding has room for only these."""
    return tuple(it for it in figures if it.before != it.after)


@dataclass(frozen=True)
class Proof:
    """This is the evidence for a fix: a trial in which the fault was gone, and then perhaps a proof of its patch."""

    change: str
    before: str
    after: str
    price: str = ""
    """This says what the change makes worse."""
    label: Literal["proved", "tried"] = "tried"
    """It is "proved" only once the patched source has run, and all four questions hold."""
    scope: str = ""
    """This says what a proof covered, or why there is none."""
    figures: tuple[Figure, ...] = ()
    """These are the figures that the change moved.

    Where there are any, they are shown in place of `before` and `after`.
    """

    @property
    def rows(self) -> tuple[Figure, ...]:
        """Returns its table of before and after."""
        return self.figures or (Figure("Outcome", self.before, self.after),)

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """Returns what is said under the table, each with its heading."""
        said = (("Price", self.price), ("Proof" if self.label == "proved" else "Not proved", self.scope))
        return [(heading, text) for heading, text in said if text]

    def __str__(self) -> str:
        return "\n".join((*map(str, self.rows), *(f"{heading}: {text}" for heading, text in self.remarks)))


@dataclass(frozen=True)
class Attempt:
    """This is a change that was tried, and is no cure."""

    change: str
    outcome: str


@dataclass(frozen=True)
class FindingFacts:
    """Holds what a finding has established, as data.

    The search for a cure reads this, and never the finding's words.
    """

    settings: tuple[str, ...] = ()
    """These are the parameters that its fix sets, such as `is_per_channel`. Those are tried first."""
    dtypes: tuple[str, ...] = ()
    """These are the dtypes that have to do with the fault, such as `bfloat16`."""
    operators: tuple[str, ...] = ()
    """These are the operators that it names, beside the one at its place."""
    in_train_mode: bool = False
    """This says whether the model was exported in train mode."""
    fixes_a_size: bool = False
    """This says whether the model's code fixes a size that was to be dynamic."""
    loses_channels: bool = False
    """This says whether some channels of a tensor are lost while the others are right."""
    runs_another_program: bool = False
    """This says whether calls went to the wrong program, so that a patch may move them."""


@dataclass(frozen=True)
class Finding:
    """In `title`, `detail` and `fix`, backticks mark code."""

    code: str
    """It has the form `LENS.what-happened`."""
    severity: Severity
    stage: str
    """This says where the cause is: export, quantization, edge or device."""
    title: str
    detail: str = ""
    fix: str = ""
    record: int | None = None
    where: Where = Where()
    caused_by: tuple[str, ...] = ()
    """These are the codes, or their beginnings, of findings that would explain this one and so are listed before it."""
    proof: Proof | None = None
    """It is None where the fix is untried."""
    tried: tuple[Attempt, ...] = ()
    follows: str | None = None
    """This is the code of the finding above it, of which this one is a consequence. The session sets it."""
    is_cost: bool = False
    """This says whether it is only about size or time. Findings about wrong results are listed before it."""
    facts: FindingFacts = dataclasses.field(default_factory=FindingFacts)
    log_line: str = ""
    """This is the line of its record's log that holds the cause. The record shows it wherever it is listed."""

    def __post_init__(self) -> None:
        if self.severity not in SEVERITIES:
            raise ValueError(
                f"A finding's severity is one of {', '.join(SEVERITIES)}, not {self.severity!r}."
            )
        if self.stage not in STAGES:
            raise ValueError(f"A finding's stage is one of {', '.join(STAGES)}, not {self.stage!r}.")
        if not isinstance(self.where, Where):
            raise TypeError(f"A finding's where is a Where, not {self.where!r}.")
        if not isinstance(self.facts, FindingFacts):
            raise TypeError(f"A finding's facts are FindingFacts, not {self.facts!r}.")
        causes = (self.caused_by,) if isinstance(self.caused_by, str) else tuple(self.caused_by)
        object.__setattr__(self, "caused_by", causes)

    def __str__(self) -> str:
        lines = (f"{self.severity}: {self.title} [{self.code}]", str(self.where), self.detail)
        advice = (self.fix and f"{self.fix_label}: {self.fix}", *str(self.proof or "").splitlines())
        return printable("\n  ".join(filter(None, (*lines, *advice))))

    @property
    def label(self) -> str:
        """Says whether its fix is "proved", "tried" or "untried"."""
        return self.proof.label if self.proof else "untried"

    @property
    def fix_label(self) -> str:
        return f"Fix ({self.label})"

    @property
    def proof_label(self) -> str:
        return "Proof" if self.label == "proved" else "In a trial"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def to_json(self) -> dict[str, Any]:
        names = ("code", "severity", "stage", "title", "detail", "fix", "record", "follows", "label")
        return {
            **{name: getattr(self, name) for name in names},
            "where": self.where.to_json(),
            "proof": self.proof and dataclasses.asdict(self.proof),
            "tried": [dataclasses.asdict(attempt) for attempt in self.tried],
        }
