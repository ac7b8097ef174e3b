"""The ranking that `sensitivity` gives, and what the accuracy lens left out."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Where
from observatory.schema.gaps import decibels
from observatory.schema.words import listed

SENSITIVITY = "sensitivity"
SKIPPED = "accuracy-skipped"

_ROWS_PRINTED = 10


@dataclass
class Cost:
    """The output's SQNR when only this layer is quantized. None where it has nothing of the kind."""

    name: str
    where: Where
    weights: float | None
    activations: float | None
    both: float


@dataclass(repr=False)
class Sensitivity:
    target: float
    inputs: str
    sqnr: float | None = None
    """With everything quantized."""
    costs: list[Cost] = field(default_factory=list)
    """The most costly first."""
    keep: list[str] = field(default_factory=list)
    """The layers to give more bits, or to leave in float."""
    reached: float | None = None
    """The SQNR that was measured with the setting, on all samples."""
    checked_by: str = ""
    setting: str = ""
    unfinished: str = ""
    change: str = ""
    """The setting in words."""

    @property
    def verdict(self) -> str:
        if self.reached is None:
            return self.unfinished
        if not self.setting and self.reached >= self.target:
            return (
                f"The quantized model has {decibels(self.reached)}, so it meets {self.target:g} dB as it is."
            )
        change = self.change or (f"{listed(self.keep, 8)} in float" if self.keep else "your setting")
        short = "" if self.reached >= self.target else f", which is short of {self.target:g} dB"
        return (
            f"With {change}, the SQNR goes from {decibels(self.sqnr or 0)} to {decibels(self.reached)}{short}. "
            f"Checked by {self.checked_by}. {self.unfinished}"
        ).strip()

    def __repr__(self) -> str:
        def line(*cells: str) -> str:
            return f"{cells[0]:<{width}}" + "".join(f"{cell:>13}" for cell in cells[1:])

        shown = self.costs[:_ROWS_PRINTED]
        width = max((len(cost.name) for cost in shown), default=0) + 6
        rows = [
            line(
                cost.name,
                *("" if it is None else decibels(it) for it in (cost.weights, cost.activations, cost.both)),
            )
            for cost in shown
        ]
        title = f"SQNR of the output when one layer is quantized, on {self.inputs}"
        parts = (
            title,
            line("layer", "weights", "activations", "both"),
            *rows,
            "",
            self.verdict,
            self.setting,
        )
        return "\n".join(parts).strip()
