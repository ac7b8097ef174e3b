"""Read the ladders, and make a finding of each stage that loses accuracy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from observatory.lens import Finding, FindingFacts, Record, Session, counted, listed
from observatory.pipeline import backend_named
from observatory.pipeline.judging import is_unexplained
from observatory.schema.exporters import MORE_PRECISION, exporter_of, gentler
from observatory.schema.gaps import FLOAT16, QUANTIZED, Gap, decibels, rank, worst
from observatory.schema.ladder import (
    CONVERTED,
    DEVICE,
    EDGE,
    FROM_EXAMPLE,
    RUNTIME,
    SKIPPED,
    Drop,
    Ladder,
    ladders,
)
from observatory.schema.transforms import TRANSFORM, Transform
from observatory.schema.words import WRONG_ANSWER, headline

from .wording import (
    ASSUMPTION,
    assumption_finding,
    bias_in_words,
    changes_in_words,
    form_of,
    magnifier_in_words,
    named,
    prepare_in_words,
)

_WORTH_A_NOTE_DB = 20.0
"""Below this the error is a tenth of the signal, which a user wants to know of even without a fault."""
_LATER_CALL_WORSE_DB = 30.0
"""Inputs alone do not move an SQNR by five bits, so such a fall after the first call points to lost state."""
_REDUCE = "`observatory reduce` shrinks this to a script for a bug report."
_EARLIER_CAUSES = ("capture.state", "capture.train-mode", "capture.dynamic", ASSUMPTION)
_FAULTY_SCALES = tuple(
    f"quantization.{name}"
    for name in (
        "uncalibrated",
        "input-range",
        "per-tensor",
        "shared-scale",
        "clipped",
        "outliers",
        "mask",
        "misread",
    )
)
_RUNTIME_CAUSES = (
    "calling.",
    "generation.state",
    "program.initial-state-lost",
    "registry.",
    "hazards.",
    *_EARLIER_CAUSES,
)


def accuracy_findings(session: Session) -> Iterator[Finding]:
    newest: dict[tuple[object, ...], Finding] = {}
    called: set[int] = set()  # The exports whose assumptions a real call has broken, which says the most.
    for record, ladder in ladders(session):
        for drop in ladder.drops:
            finding = replace(_explained(session, record, ladder, drop), facts=_facts_of(drop))
            if drop.doubt:
                finding = replace(finding, severity="note", detail=f"{finding.detail} {drop.doubt}")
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


def _facts_of(drop: Drop) -> FindingFacts:
    is_of_precision = drop.cause in ("overflow", "rounding") or drop.precision == FLOAT16
    settings = ("eps",) if drop.cause == "bias-overflow" else ()
    return FindingFacts(
        settings=("share_mutable_buffers",) if drop.shared else settings,
        dtypes=(drop.precision or FLOAT16,) if is_of_precision else (),
        loses_channels=bool(drop.gap.channels),
    )


def unchecked(session: Session) -> Iterator[str]:
    yield from (why for record in session.find(SKIPPED) for why in record.data["reasons"])
    for record, ladder in ladders(session):
        yield from (f"Accuracy of `{ladder.method}`: {why}" for why in _omissions(record, ladder))


def _omissions(record: Record, ladder: Ladder) -> list[str]:
    interrupted = "It was interrupted." if record.status == "interrupted" else ""
    return [why for why in (*ladder.omissions, ladder.unfinished, interrupted) if why]


def _wrong(cause: str) -> str:
    return headline(WRONG_ANSWER, cause)


def _measured(ladder: Ladder, drop: Drop) -> str:
    gap = drop.gap
    method = "" if ladder.method == "forward" else f" of `{ladder.method}`"
    text = (
        f"On {ladder.inputs}, the {gap.output}{method} from {form_of(drop.rung)} differs from that of "
        f"{form_of(drop.before)}: {gap.clause}."
    )
    if gap.channels and rank(gap.sqnr) > _WORTH_A_NOTE_DB:
        text += f" {_lost(gap)}"
    if (
        len(gap.by_sample) > 1
        and rank(gap.by_sample[0]) > rank(gap.by_sample[gap.worst_sample]) + _LATER_CALL_WORSE_DB
    ):
        worst = decibels(gap.by_sample[gap.worst_sample])
        text += f" The first call is right, but call {gap.worst_sample + 1} has an accuracy of only {worst}."
    return text


def _lost(gap: Gap) -> str:
    assert gap.channels
    lost = gap.channels
    return f"{lost.lost} of the {lost.count} channels along dimension {lost.axis} are lost, from channel {lost.first}."


def _explained(session: Session, record: Record, ladder: Ladder, drop: Drop) -> Finding:
    def finding(
        code: str, stage: str, title: str, detail: str, fix: str, causes: tuple[str, ...] = ()
    ) -> Finding:
        detail = f"{measured} {detail}".strip()
        return Finding(
            f"accuracy.{code}", "warning", stage, title, detail, fix, record.id, drop.where, causes
        )

    measured, at = _measured(ladder, drop), named(drop.where)
    first = f"The first value to differ is that of {at}." if at else ""
    first += f" There {drop.difference}." if drop.difference else ""
    first += changes_in_words(drop.changes)
    if drop.cause == "transform":
        transform = session.record(drop.record).read(Transform)
        return finding(
            "transform",
            "quantization" if transform.quantizes else "export",
            f"The source transform `{transform.label}` spoils the {drop.gap.output}: {drop.gap.clause}",
            f"The error begins in {at}." if at else "",
            gentler(transform),
            _EARLIER_CAUSES,
        )
    if drop.cause == "prepare":
        cause, detail, fix = prepare_in_words(drop)
        return finding("quantization", "quantization", _wrong(cause), detail, fix, _EARLIER_CAUSES)
    if drop.rung == CONVERTED:
        causes = (*_FAULTY_SCALES, *_EARLIER_CAUSES)
        return finding("quantization", "quantization", *_quantization(record, drop), causes)
    if drop.cause in ("bias-overflow", "bias-shared"):
        cause, detail, fix = bias_in_words(drop)
        return finding("runtime", "quantization", _wrong(cause), detail, fix)
    if drop.cause == "overflow":
        if drop.rung == EDGE:
            measured = (
                f"On {ladder.inputs}, cutting such values off at the limit spoils the {drop.gap.output}: "
                f"{drop.gap.clause}."
            )
        return finding(
            "fp16-overflow",
            "edge",
            _wrong(f"{at or 'an operator'} overflows fp16, in which the backend computes"),
            f"The operator's values reach {drop.figure:.3g}, and fp16 ends at 65,504.",
            "Scale the values down before this operator and undo that after it, or keep it out of the "
            "delegate with `skip_node_id_set`.",
        )
    if drop.cause == "pass":
        fix = "Its record shows what it changed in the graph. Correct the pass or leave it out."
        what = f"the shape of the {drop.gap.output}" if drop.gap.reshaped else "the model's results"
        return finding("pass", "edge", f"The pass `{drop.where.pass_}` changes {what}", first, fix)
    if drop.cause == "edit":
        call = session.record(drop.culprit_record or drop.record)
        title = f"The model's results change in `{call.name}`, or just before it"
        fix = (
            "Look for an edit of the graph by hand; `observatory.observe_pass` records a function as a pass. "
        )
        if drop.difference:
            title = _wrong(f"{at} was changed before `{call.name}`, and there {drop.difference}")
            fix = "Set that argument back on the node, after the call that rewrites it and before this one. "
        stage = "export" if call.kind == "export" else "edge"
        return finding(
            "graph-changed",
            stage,
            title,
            f"No recorded pass does it. {first}",
            fix + _REDUCE,
            _EARLIER_CAUSES,
        )
    if drop.cause == "sensitive":
        return finding(
            "sensitive",
            "export",
            f"The model's result hangs on rounding{f', from {at} on' if at else ''}",
            "PyTorch itself gives as different a result when it rounds in another way, so no kernel need be at "
            "fault, and each device may give another answer.",
            "Look there for a difference of nearly equal values, or for a comparison, an `argmax` or a `floor` of a "
            "value that lies on the boundary. Give the comparison a margin, or compute the value in another way.",
            _EARLIER_CAUSES,
        )
    if drop.cause == "rounding":
        title = _wrong(f"{drop.precision} is too coarse for this model")
        detail = f"Rounding every value to {drop.precision} in PyTorch does as much harm. {first}"
        fix = (
            "Look for a difference of large, nearly equal values or a tiny epsilon, and keep that part in "
            "float32."
        )
        return finding("rounding", "device" if drop.rung in (RUNTIME, DEVICE) else "edge", title, detail, fix)
    if drop.rung in (RUNTIME, DEVICE):
        return finding("runtime", "device", *_runtime(ladder, drop), _RUNTIME_CAUSES)
    if drop.rung == EDGE:
        title = _wrong("the edge graph does not compute what the exported one does")
        return finding("graph-changed", "edge", title, _shortfalls(ladder), _REDUCE, _EARLIER_CAUSES)
    return finding(
        "export",
        "export",
        _wrong(f"the exported graph departs from the model{f' at {at}' if at else ''}"),
        "",
        "Look there for what export freezes: state in plain attributes, a Python value that changes from "
        "call to call, or a branch on `torch.compiler.is_exporting()`.",
        _EARLIER_CAUSES,
    )


def _shortfalls(ladder: Ladder) -> str:
    return " ".join((*ladder.skipped, ladder.unfinished)).strip()


def _quantization(record: Record, drop: Drop) -> tuple[str, str, str]:
    at = named(drop.where)
    hidden = rank(drop.gap.sqnr) > _WORTH_A_NOTE_DB and drop.gap.channels
    title = (
        "Quantization erases channels of the output"
        if hidden
        else f"Quantization spoils the output: {drop.gap.clause}"
    )
    detail = f"The layer with the largest error of its own is {at}." if at else ""
    if drop.culprits:
        places = listed(dict.fromkeys(it.usage.where.module or it.usage.tensor for it in drop.culprits), 3)
        detail = (
            f"The loss is at {places}: with {counted(len(drop.culprits), 'tensor')} there left in float, the "
            f"accuracy is {decibels(drop.culprits[-1].without)}."
        ) + magnifier_in_words(drop.culprits)
    if hidden:
        # The output as a whole already meets the target of the search that is advised below.
        fix = "Bring those channels to the range of the others, or return them as an output of their own."
        return title, detail, fix
    search = MORE_PRECISION.get(exporter_of(record)) or (
        "Then `%observatory fix 20`, or `observatory fix --target-db 20`, finds the cheapest setting that reaches "
        "20 dB."
    )
    return title, detail, f"Mend any finding about calibration or scales first. {search}"


def _runtime(ladder: Ladder, drop: Drop) -> tuple[str, str, str]:
    label = f" The {drop.rung} is a stand-in: {ladder.rungs[-1].label}." if ladder.rungs[-1].label else ""
    if drop.shared:
        return (
            _wrong(f"`{ladder.method}` does not see what other methods write to {listed(drop.shared, 3)}"),
            "In PyTorch the methods have that buffer in common. In a program each has its own copy by default.",
            "Give `to_executorch` a config with `MemoryPlanningPass(share_mutable_buffers=True)`.",
        )
    if drop.gap.reshaped:
        return (
            f"The {drop.rung} changes the shape of the {drop.gap.output}"
            + (f", at {named(drop.where)}" if drop.cause else ""),
            f"Code that indexes or broadcasts the result will go wrong.{label}",
            f"Reshape the result, or write that step with other operators. {_REDUCE}",
        )
    if drop.cause != "operator":
        return (
            _wrong(f"its results on the {drop.rung} differ from PyTorch's"),
            f"{_shortfalls(ladder)}{label}",
            f"Check the initial values of buffers, and the order and memory layout of the inputs. {_REDUCE}",
        )
    kernel = f"the {backend_named(drop.backend).label} delegate" if drop.backend else "a portable kernel"
    hint = (
        " It computes in fp16, where a sum inside it may overflow 65,504 and tiny values become zero."
        if drop.precision == FLOAT16 and drop.backend
        else ""
    )
    if drop.mistake:
        hint = f" {drop.mistake}"
    return (
        # This says where, and not whose fault it is: a trial may yet find that the kernel was given the wrong thing.
        _wrong(f"the error begins at {named(drop.where)}, which {kernel} runs"),
        "Given the same inputs as in PyTorch, that operator alone has an accuracy of "
        f"{decibels(drop.figure or 0)}.{hint}{label}",
        f"Write that step with other operators. {_REDUCE}",
    )


def _costliest_transform(session: Session, record: Record, ladder: Ladder) -> Iterator[Finding]:
    costs = [
        (gap.sqnr, made_by.read(Transform))
        for rung in ladder.rungs[1:]
        if (made_by := session.record(rung.record)).kind == TRANSFORM and (gap := worst(rung.against_before))
    ]
    sqnr, transform = min(costs, key=lambda it: rank(it[0]), default=(0.0, None))
    if transform and transform.quantizes and rank(sqnr) < _WORTH_A_NOTE_DB and not ladder.drops:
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
        if gap.unequal is None and not gap.mismatch and rank(gap.sqnr) < _WORTH_A_NOTE_DB:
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
            _wrong(f"{gap.clause}, and no single stage could be blamed"),
            f"On {ladder.inputs}, the {gap.output} from {form_of(last.name)} is far from that of "
            f"{form_of(first.name)}. {_shortfalls(ladder)}".strip(),
            f"`observatory show --lens accuracy` has the error at each stage. {_REDUCE}",
            record.id,
            caused_by=(*_FAULTY_SCALES, *_RUNTIME_CAUSES),
        )
