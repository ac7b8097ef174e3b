"""Present a search's result as the fix that users get."""

from __future__ import annotations

from dataclasses import dataclass, field

from observatory.lens import Pipeline
from observatory.patching.fixes import Fix, fix_for
from observatory.pipeline.editing import Change
from observatory.schema.cures import Cure, Investigation
from observatory.schema.judgements import Account
from observatory.schema.precision import Tradeoff

from . import words
from .findings import finding_of


@dataclass(repr=False)
class Recommendation(Fix):
    """It is false where the target was not reached, or needs no change. `code` then has the best that was found."""

    tradeoff: Tradeoff = field(kw_only=True)

    @property
    def code(self) -> str:
        """Returns the setting, to paste where the model is quantized."""
        return self.tradeoff.best.code if self.tradeoff.best else ""

    @property
    def verdict(self) -> str:
        return str(self._account)

    @property
    def _account(self) -> Account:
        assert self.finding
        headline = f"{self.finding.title}."
        if self.tradeoff.senseless:
            return Account(headline, remarks=[("Why", self.finding.detail)])
        remarks = words.remarks(self.tradeoff)
        if judgement := self.judgement:
            if judgement.price:
                remarks.append(("Price", " ".join(judgement.price)))
            remarks.append(("Verdict", str(judgement)))
            remarks += (("Not checked", gap) for gap in judgement.unchecked)
        elif self:
            remarks.append(("Verdict", "It is tried, and not proved until your patched source has run."))
        return Account(headline, words.before_and_after(self.tradeoff), remarks)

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
        investigation.cure = Cure(finding.proof, "", supposes=best.supposes if best else "")
        patches = fix_for(finding, investigation, change, pipeline).patches
    return Recommendation(finding, investigation, patches, tradeoff=result)
