"""Read the ladders: each fault once, the losses that are no fault, and what went unchecked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from observatory.lens import Finding, Record, Session
from observatory.lens_internals import Unchecked, exporter_of, ladders
from observatory.pipeline.judging import is_unexplained
from observatory.schema.exporters import MORE_PRECISION, gentler
from observatory.schema.gaps import QUANTIZED, Gap, decibels, rank, worst
from observatory.schema.ladder import CONVERTED, DEVICE, EDGE, FROM_EXAMPLE, RUNTIME, SKIPPED, Drop, Ladder
from observatory.schema.transforms import TRANSFORM, Transform

from .drop_findings import (
    FAULTY_SCALES,
    REDUCE,
    RUNTIME_CAUSES,
    WORTH_A_NOTE_DB,
    finding_of_a_drop,
    shortfalls,
    wrong_answer,
)
from .wording import (
    ASSUMPTION,
    assumption_finding,
    form_of,
)


def accuracy_findings(session: Session) -> Iterator[Finding]:
    newest: dict[tuple[object, ...], Finding] = {}
    called: set[int] = set()  # The exports whose assumptions a real call has broken, which says the most.
    for record, ladder in ladders(session):
        for drop in ladder.drops:
            finding = finding_of_a_drop(session, record, ladder, drop)
            newest[_identity(finding, record, ladder, drop)] = finding
        if (broken := ladder.broken) and (broken.was_called or broken.export not in called):
            newest[ASSUMPTION, broken.export] = assumption_finding(
                record, session.record(broken.export), broken
            )
            if broken.was_called:
                called.add(broken.export)
        others = (*_notes(record, ladder), *_costliest_transform(session, record, ladder))
        for finding in (*others, *_left_over(record, ladder, others)):
            newest[finding.code, ladder.rungs[0].record if ladder.rungs else record.id] = finding
    yield from newest.values()
    for record in session.find(SKIPPED):
        reasons = " ".join(record.data["reasons"])
        yield Finding(
            "accuracy.skipped",
            "note",
            "export",
            "Accuracy was not checked throughout",
            reasons,
            record=record.id,
        )


def _identity(finding: Finding, record: Record, ladder: Ladder, drop: Drop) -> tuple[object, ...]:
    """Returns a key that is equal where several ladders have found the same fault, so that it is told once."""
    if drop.cause == "sensitive":  # Such a model is so at every stage.
        return finding.code, drop.where.module, drop.where.line
    made_by = record.sources[0] if drop.rung in (RUNTIME, DEVICE) else drop.culprit_record or drop.record
    method = ladder.method if drop.rung in (EDGE, RUNTIME, DEVICE) else ""
    return finding.code, finding.severity, made_by, method


def unchecked(session: Session) -> Iterator[str]:
    yield from (
        Unchecked(why, record.id) for record in session.find(SKIPPED) for why in record.data["reasons"]
    )
    for record, ladder in ladders(session):
        yield from (
            Unchecked(f"Accuracy of `{ladder.method}`: {why}", record.id)
            for why in _omissions(record, ladder)
        )


def _omissions(record: Record, ladder: Ladder) -> list[str]:
    interrupted = "It was interrupted." if record.status == "interrupted" else ""
    return [why for why in (*ladder.omissions, ladder.unfinished, interrupted) if why]


def _costliest_transform(session: Session, record: Record, ladder: Ladder) -> Iterator[Finding]:
    costs = [
        (gap.sqnr, made_by.read(Transform))
        for rung in ladder.rungs[1:]
        if (made_by := session.record(rung.record)).kind == TRANSFORM and (gap := worst(rung.against_before))
    ]
    sqnr, transform = min(costs, key=lambda it: rank(it[0]), default=(0.0, None))
    if transform and transform.quantizes and rank(sqnr) < WORTH_A_NOTE_DB and not ladder.drops:
        yield Finding(
            "accuracy.quantization-loss",
            "note",
            "quantization",
            f"The source transform `{transform.label}` leaves the output at {decibels(sqnr)}",
            f"That was measured on {ladder.inputs}. No transform loses more, and no layer stands out as faulty.",
            f"{gentler(transform)} That trades size for accuracy.",
            record.id,
        )


def _notes(record: Record, ladder: Ladder) -> Iterator[Finding]:
    def note(code: str, stage: str, title: str, detail: str, fix: str = "") -> Finding:
        return Finding(f"accuracy.{code}", "note", stage, title, detail, fix, record.id)

    if ladder.not_finite:
        title = f"The {ladder.rungs[0].name} model itself gives NaN"
        found = note(
            "nan",
            "export",
            title,
            f"On {ladder.inputs}, {ladder.not_finite:,} output values are NaN, and those were not compared.",
        )
        yield found if ladder.inputs == FROM_EXAMPLE else replace(found, severity="warning")
    if why := " ".join(_omissions(record, ladder)):
        yield note(
            "skipped",
            record.stage or "export",
            f"The accuracy of `{ladder.method}` was checked only in part",
            why,
        )
    if any(drop.rung == CONVERTED for drop in ladder.drops):
        return
    for gap in (gap for rung in ladder.rungs if rung.name == CONVERTED for gap in rung.against_before):
        if gap.unequal is None and not gap.mismatch and rank(gap.sqnr) < WORTH_A_NOTE_DB:
            detail = f"That was measured on {ladder.inputs}. No quantizer stands out as faulty."
            fix = "If that is too little, `%observatory fix 25` or `observatory fix --target-db 25` finds a setting."
            if any(it.weight and it.channels > 1 and it.limits for it in ladder.usage):
                fix = f"The weights of a layer share one scale, so first try one for each channel. {fix}"
            loss = note(
                "quantization-loss",
                "quantization",
                f"Quantization leaves the {gap.output} at {decibels(gap.sqnr)}",
                detail,
                MORE_PRECISION.get(exporter_of(record), fix),
            )
            yield replace(loss, severity="warning") if _is_bad(ladder, gap) else loss


def _is_bad(ladder: Ladder, gap: Gap) -> bool:
    """Tells whether a figure is too low for any precision. The export example does not count: it may be mere noise."""
    is_judged = ladder.inputs != FROM_EXAMPLE and not ladder.is_random
    return is_judged and gap.unequal is None and is_unexplained(gap, QUANTIZED)


def _left_over(record: Record, ladder: Ladder, told: Sequence[Finding]) -> Iterator[Finding]:
    """Yields a finding for a bad figure for which no stage could be blamed."""
    if ladder.drops or len(ladder.rungs) < 2 or any(it.code.endswith("quantization-loss") for it in told):
        return
    first, last = ladder.rungs[0], ladder.rungs[-1]
    if gap := worst(it for it in last.against_first if not it.reshaped and _is_bad(ladder, it)):
        yield Finding(
            "accuracy.unexplained",
            "warning",
            record.stage or "export",
            wrong_answer(f"{gap.clause}, and no single stage could be blamed"),
            f"On {ladder.inputs}, the {gap.output} from {form_of(last.name)} is far from that of "
            f"{form_of(first.name)}. {shortfalls(ladder)}".strip(),
            f"`observatory show --lens accuracy` has the error at each stage. {REDUCE}",
            record.id,
            caused_by=(*FAULTY_SCALES, *RUNTIME_CAUSES),
        )
