"""Define the record of a search for a quantization setting, and of each setting that it met."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.findings import Where
from observatory.schema.gaps import decibels, rank

TRADEOFF = "tradeoff"
SETTING = "setting"

SQNR, AGREEMENT = "SQNR", "top-1 agreement"
PRESENT, TRIED, THROUGHOUT, ESTIMATED = "your setting", "tried", "higher precision throughout", "estimated"

DEFAULT_DB = 30.0
"""This accuracy is asked for where the user names none. It is an error of about 3%."""
_PRICE_OF_A_LINE = 0.005
"""Someone must read and keep up each line of a patch. So twenty more lines must save a tenth of the cost."""


@dataclass
class Cost:
    """This is the output's SQNR when only this layer is quantized. It is None where it has nothing of the kind."""

    name: str
    where: Where
    weights: float | None
    activations: float | None
    both: float


@dataclass
class Point:
    """This is one setting, with what was measured of it."""

    name: str
    role: str
    score: float | None = None
    """This is measured on the samples that the search used."""
    held_out: float | None = None
    sqnr: float | None = None
    """This is measured on all samples, whatever the metric."""
    sqnr_in_pytorch: float | None = None
    """This is the figure of the quantized graph, where the program was run too."""
    share: float = 0.0
    """This share of the work is in layers above the user's precision."""
    cost: float = 1.0
    """The mean of the weights' bits and of the work's bits, each against the user's setting. With a target for size
    and none for time, it is nearly all the weights'."""
    size: int | None = None
    partitions: int | None = None
    delegated: float | None = None
    latency: float | None = None
    """It is in seconds. Where it differs from that of the user's setting by less than the noise, it is the same."""
    refused: str = ""
    """Why it is no answer, whatever its score."""
    raised: dict[str, str] = field(default_factory=dict)
    """This has each layer's level, where that is above the user's."""
    code: str = ""
    lines: int = 0
    """About how long its patch is."""
    latency_noise: float | None = None
    supposes: str = ""
    """If it is a guess about the user's data, a sentence that says what the user must supply."""

    @property
    def pytorch_sqnr(self) -> float:
        """Returns the SQNR without the backend's own error, as far as that is known."""
        sqnr = self.sqnr if self.sqnr_in_pytorch is None else self.sqnr_in_pytorch
        return -float("inf") if sqnr is None else rank(sqnr)

    @property
    def least(self) -> float:
        return min((rank(it) for it in (self.score, self.held_out) if it is not None), default=-float("inf"))


@dataclass
class Tradeoff:
    target: float
    metric: str
    inputs: str
    held_out: str = ""
    """This names the samples that were kept out of the search."""
    caveats: list[str] = field(default_factory=list)
    checked_by: str = ""
    is_built: bool = False
    """This says whether trials built its settings.

    A model that was trained with its quantizers cannot be built again.
    """
    level: str = ""
    """This is the user's own setting."""
    layers: dict[str, list[str]] = field(default_factory=dict)
    """For each quantized layer, its nodes in the graph that is painted."""
    costs: list[Cost] = field(default_factory=list)
    """The most costly layer comes first."""
    points: list[Point] = field(default_factory=list)
    """The user's own setting comes first."""
    limit: str = ""
    """This says what keeps the target out of reach."""
    stopped: str = ""
    least_db: float | None = None
    """This is a target for the SQNR, beside one for another metric."""
    most_bytes: float | None = None
    most_seconds: float | None = None
    timed_on: str = ""
    """This names the device, or what stood in for one. It is empty where times are this machine's."""
    keeps_accuracy: bool = False
    """This says whether no target for accuracy was given, so that `target` comes from what the model has."""
    is_quantized: bool = True
    """This says whether the user's own model is quantized."""
    senseless: str = ""
    """This says what was found where more bits gave a worse figure. The search ends there."""
    blamed: Where | None = None

    @property
    def has_limits(self) -> bool:
        """Says whether there is a target for size or time."""
        return self.most_bytes is not None or self.most_seconds is not None

    def is_accurate(self, point: Point) -> bool:
        has_the_sqnr = self.least_db is None or (point.sqnr is not None and point.sqnr >= self.least_db)
        return not point.refused and point.least >= self.target and has_the_sqnr

    def is_fast_enough(self, point: Point) -> bool:
        return self.most_seconds is None or (point.latency is not None and point.latency <= self.most_seconds)

    def is_within_limits(self, point: Point) -> bool:
        fits = self.most_bytes is None or (point.size is not None and point.size <= self.most_bytes)
        return fits and self.is_fast_enough(point)

    def is_met_by(self, point: Point) -> bool:
        return self.is_accurate(point) and self.is_within_limits(point)

    @property
    def tried(self) -> list[Point]:
        """Returns the settings that were built and run, and that could be an answer."""
        return [it for it in self.points if it.role != ESTIMATED and not it.refused]

    @property
    def best(self) -> Point | None:
        """Returns the cheapest tried setting that meets the targets, counting its lines, or else the nearest."""
        if enough := [it for it in self.tried if self.is_met_by(it)]:
            return min(enough, key=lambda it: (_price(it), it.role == THROUGHOUT))
        if accurate := [it for it in self.tried if self.is_accurate(it)]:
            return min(accurate, key=self._excess)
        return max(self.tried, key=lambda it: it.least, default=None)

    def _excess(self, point: Point) -> float:
        """Returns how many times its target the size or the time is, whichever is further off."""
        pairs = (point.size, self.most_bytes), (point.latency, self.most_seconds)
        return max(((figure or 0) / most for figure, most in pairs if most), default=0.0)

    @property
    def is_reached(self) -> bool:
        return self.best is not None and self.is_met_by(self.best)

    def said(self, score: float | None) -> str:
        if score is None:
            return "no figure"
        return (
            decibels(score)
            if self.metric == SQNR
            else f"{score:.1%}"
            if self.metric == AGREEMENT
            else f"{score:.4g}"
        )


def _price(point: Point) -> float:
    return round(point.cost * (1 + _PRICE_OF_A_LINE * point.lines), 3)
