"""Report what a search came to."""

from __future__ import annotations

from observatory.lens import Finding, Where, fenced
from observatory.schema.findings import Attempt
from observatory.schema.precision import ESTIMATED, Tradeoff

from . import words

SENSELESS = "precision.worse-with-more-bits"


def finding_of(result: Tradeoff, record: int) -> Finding:
    if result.senseless:
        title = "More bits make this model worse, so its loss is not from rounding"
        fix = "Mend that first. A setting that was found around it would hide the fault, and not cure it."
        where = result.blamed or Where()
        return Finding(SENSELESS, "warning", "quantization", title, result.senseless, fix, record, where)
    best = result.best
    changed = best if best and best.code else None
    others = (it for it in result.points[1:] if it.role != ESTIMATED and not result.is_met_by(it))
    advice = "Make this change" if result.has_limits else "Set this where you quantize"
    proof = words.proof(result) if changed and result.is_reached and result.is_built else None
    return Finding(
        "precision.reached" if result.is_reached else "precision.out-of-reach",
        "note",
        "quantization",
        words.title(result),
        words.detail(result, has_a_table=proof is not None),
        f"{advice}:\n{fenced(changed.code, 'python')}" if changed else "",
        record,
        proof=proof,
        tried=tuple(Attempt(it.name, words.figures(result, it)) for it in others if it is not best),
    )
