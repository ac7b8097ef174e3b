"""A search's result in the forms that users get: a finding, a fix and a ranking."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.lens import Pipeline
from observatory.patching.fixes import Fix, fix_for
from observatory.pipeline.editing.changes import Change
from observatory.schema.cures import Cure, Investigation
from observatory.schema.precision import Tradeoff
from observatory.schema.sensitivity import Sensitivity

from . import words
from .findings import finding_of


@dataclass(repr=False)
class Recommendation(Fix):
    """False where the target was not reached, or needs no change. `code` then has the best that was found."""

    tradeoff: Tradeoff = field(kw_only=True)

    @property
    def code(self) -> str:
        """The setting, to paste where the model is quantized."""
        return self.tradeoff.best.code if self.tradeoff.best else ""

    @property
    def verdict(self) -> str:
        return f"{words.title(self.tradeoff)}. {words.detail(self.tradeoff)}".strip()

    @property
    def _listing(self) -> str:
        return self.diff or self.code


def recommendation(
    result: Tradeoff, record: int, change: Change, pipeline: Pipeline | None
) -> Recommendation:
    finding, best = finding_of(result, record), result.best
    investigation = Investigation(finding.code, record, reproduced=best is not None)
    investigation.control_is_sound = best is not None and result.is_met_by(result.points[0])
    patches = []
    if finding.proof and pipeline:
        investigation.cure = Cure(finding.proof, "")
        patches = fix_for(finding, investigation, change, pipeline).patches
    return Recommendation(finding, investigation, patches, tradeoff=result)


def sensitivity(result: Tradeoff) -> Sensitivity:
    inputs = result.inputs + (f", with {result.held_out} held out" if result.held_out else "")
    ranking = Sensitivity(result.target, inputs, costs=result.costs, checked_by=result.checked_by)
    if (best := result.best) is None:
        ranking.unfinished = f"{words.title(result)}."
        return ranking
    ranking.sqnr, ranking.reached = result.points[0].sqnr, best.sqnr
    ranking.keep = [cost.name for cost in result.costs if cost.name in best.raised]
    ranking.change, ranking.setting = best.name if best.code else "", best.code
    ranking.unfinished = result.stopped and f"The search {result.stopped}."
    return ranking
