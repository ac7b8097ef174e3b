"""The record of a search for a quantization setting, and of each setting that it met."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.schema.gaps import decibels, rank
from observatory.schema.sensitivity import Cost

TRADEOFF = "tradeoff"
SETTING = "setting"

SQNR, AGREEMENT = "SQNR", "top-1 agreement"
PRESENT, TRIED, THROUGHOUT, ESTIMATED = "your setting", "tried", "higher precision throughout", "estimated"


@dataclass
class Point:
    """One setting, with what was measured of it."""

    name: str
    role: str
    score: float | None = None
    """On the samples that the search used."""
    held_out: float | None = None
    sqnr: float | None = None
    """On all samples, whatever the metric."""
    sqnr_in_pytorch: float | None = None
    """Of the quantized graph, where the program was run too."""
    share: float = 0.0
    """Of the work, in layers above the user's precision."""
    cost: float = 1.0
    """The mean of the weights' bits and of the work's bits, each against the user's setting."""
    size: int | None = None
    partitions: int | None = None
    delegated: float | None = None
    latency: float | None = None
    refused: str = ""
    """Why it is no answer, whatever its score."""
    raised: dict[str, str] = field(default_factory=dict)
    """Each layer's level, where that is above the user's."""
    code: str = ""

    @property
    def least(self) -> float:
        return min((rank(it) for it in (self.score, self.held_out) if it is not None), default=-float("inf"))


@dataclass
class Tradeoff:
    target: float
    metric: str
    inputs: str
    held_out: str = ""
    """The samples that were kept out of the search."""
    caveats: list[str] = field(default_factory=list)
    checked_by: str = ""
    is_built: bool = False
    """Whether trials built its settings. A model that was trained with its quantizers cannot be built again."""
    level: str = ""
    """The user's own."""
    layers: dict[str, list[str]] = field(default_factory=dict)
    """For each quantized layer, its nodes in the graph that is painted."""
    costs: list[Cost] = field(default_factory=list)
    """The most costly first."""
    points: list[Point] = field(default_factory=list)
    """The user's own setting comes first."""
    limit: str = ""
    """What keeps the target out of reach."""
    stopped: str = ""

    def is_met_by(self, point: Point) -> bool:
        return not point.refused and point.least >= self.target

    @property
    def best(self) -> Point | None:
        """The cheapest that was tried and meets the target, or else the one that comes nearest."""
        tried = [it for it in self.points if it.role != ESTIMATED and not it.refused]
        if enough := [it for it in tried if self.is_met_by(it)]:
            return min(enough, key=lambda it: (round(it.cost, 3), it.role == THROUGHOUT))
        return max(tried, key=lambda it: it.least, default=None)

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
