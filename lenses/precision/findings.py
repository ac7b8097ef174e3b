"""What a search came to."""

from __future__ import annotations

from observatory.lens import Finding, fenced
from observatory.schema.findings import Attempt
from observatory.schema.precision import ESTIMATED, Tradeoff

from . import words


def finding_of(result: Tradeoff, record: int) -> Finding:
    best = result.best
    changed = best if best and best.code else None
    others = (it for it in result.points[1:] if it.role != ESTIMATED and not result.is_met_by(it))
    return Finding(
        "precision.reached" if result.is_reached else "precision.out-of-reach",
        "note",
        "quantization",
        words.title(result),
        words.detail(result),
        f"Set this where you quantize:\n{fenced(changed.code, 'python')}" if changed else "",
        record,
        proof=words.proof(result, changed) if changed and result.is_reached and result.is_built else None,
        tried=tuple(Attempt(it.name, words.figures(result, it)) for it in others if it is not best),
    )
