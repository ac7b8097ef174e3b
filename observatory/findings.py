"""A diagnosis: what went wrong, where in the model, and what to do."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from observatory.printable import printable

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
STAGES = ("export", "quantization", "edge", "device")


@dataclass(frozen=True)
class Where:
    """A place in the user's model. What is not known is None."""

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
class Finding:
    """In `title`, `detail` and `fix`, backticks mark code."""

    code: str
    """`LENS.what-happened`."""
    severity: Severity
    stage: str
    """Where the cause is: export, quantization, edge or device."""
    title: str
    detail: str = ""
    fix: str = ""
    record: int | None = None
    where: Where = Where()
    caused_by: tuple[str, ...] = ()
    """Codes, or their beginnings, of findings that would explain this one and so are listed before it."""

    def __post_init__(self) -> None:
        if self.severity not in SEVERITIES:
            raise ValueError(
                f"A finding's severity is one of {', '.join(SEVERITIES)}, not {self.severity!r}."
            )
        if self.stage not in STAGES:
            raise ValueError(f"A finding's stage is one of {', '.join(STAGES)}, not {self.stage!r}.")
        if not isinstance(self.where, Where):
            raise TypeError(f"A finding's where is a Where, not {self.where!r}.")
        causes = (self.caused_by,) if isinstance(self.caused_by, str) else tuple(self.caused_by)
        object.__setattr__(self, "caused_by", causes)

    def __str__(self) -> str:
        lines = (f"{self.severity}: {self.title} [{self.code}]", str(self.where), self.detail)
        return printable("\n  ".join(filter(None, (*lines, self.fix and f"Fix: {self.fix}"))))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def to_json(self) -> dict[str, Any]:
        names = ("code", "severity", "stage", "title", "detail", "fix", "record")
        return {**{name: getattr(self, name) for name in names}, "where": self.where.to_json()}
