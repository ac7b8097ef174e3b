"""Make the finding for one stage that loses accuracy."""

from __future__ import annotations

from dataclasses import dataclass, replace

from observatory.lens import Finding, FindingFacts, Record, Session, counted, listed
from observatory.lens_internals import exporter_of
from observatory.pipeline import backend_named
from observatory.schema.exporters import MORE_PRECISION, gentler
from observatory.schema.gaps import FLOAT16, Gap, decibels, rank
from observatory.schema.ladder import (
    CONVERTED,
    DEVICE,
    EDGE,
    RUNTIME,
    Drop,
    Ladder,
)
from observatory.schema.transforms import Transform
from observatory.schema.words import WRONG_ANSWER, headline

from .wording import (
    ASSUMPTION,
    bias_in_words,
    changes_in_words,
    form_of,
    magnifier_in_words,
    named,
    prepare_in_words,
)

WORTH_A_NOTE_DB = 20.0
"""Below this the error is a tenth of the signal, which a user wants to know of even without a fault."""
_LATER_CALL_WORSE_DB = 30.0
"""Inputs alone do not move an SQNR by five bits, so such a fall after the first call points to lost state."""
REDUCE = "`observatory reduce` shrinks this to a script for a bug report."
_EARLIER_CAUSES = ("capture.state", "capture.train-mode", "capture.dynamic", ASSUMPTION)
FAULTY_SCALES = tuple(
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
        "least-scale",
    )
)
RUNTIME_CAUSES = (
    "calling.",
    "generation.state",
    "program.initial-state-lost",
    "registry.",
    "runtime.wrong-data",
    "hazards.",
    *_EARLIER_CAUSES,
)


def finding_of_a_drop(session: Session, record: Record, ladder: Ladder, drop: Drop) -> Finding:
    finding = replace(_Explainer(session, record, ladder, drop).explain(), facts=_facts_of(drop))
    if drop.doubt:
        return replace(finding, severity="note", detail=f"{finding.detail} {drop.doubt}")
    return finding


def _facts_of(drop: Drop) -> FindingFacts:
    is_of_precision = drop.cause in ("overflow", "rounding") or drop.precision == FLOAT16
    settings = ("eps",) if drop.cause == "bias-overflow" else ()
    return FindingFacts(
        settings=("share_mutable_buffers",) if drop.shared else settings,
        dtypes=(drop.precision or FLOAT16,) if is_of_precision else (),
        loses_channels=bool(drop.gap.channels),
    )


def wrong_answer(cause: str) -> str:
    return headline(WRONG_ANSWER, cause)


def _measured(ladder: Ladder, drop: Drop) -> str:
    gap = drop.gap
    method = "" if ladder.method == "forward" else f" of `{ladder.method}`"
    text = (
        f"On {ladder.inputs}, the {gap.output}{method} from {form_of(drop.rung)} differs from that of "
        f"{form_of(drop.before)}: {gap.clause}."
    )
    if gap.channels and rank(gap.sqnr) > WORTH_A_NOTE_DB:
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


@dataclass(frozen=True)
class _Explainer:
    """Words a drop by its cause where that was found, and else by its stage."""

    session: Session
    record: Record
    ladder: Ladder
    drop: Drop

    def explain(self) -> Finding:
        by_cause = {
            "transform": self._transform,
            "prepare": self._prepare,
            "bias-overflow": self._bias,
            "bias-shared": self._bias,
            "overflow": self._overflow,
            "pass": self._pass,
            "edit": self._edit,
            "frozen": self._frozen,
            "sensitive": self._sensitive,
            "rounding": self._rounding,
        }
        if self.drop.rung == CONVERTED and self.drop.cause not in ("transform", "prepare"):
            return self._by_stage()
        return by_cause.get(self.drop.cause, self._by_stage)()

    def _finding(
        self, code: str, stage: str, title: str, detail: str, fix: str, causes: tuple[str, ...] = ()
    ) -> Finding:
        detail = f"{_measured(self.ladder, self.drop)} {detail}".strip()
        return Finding(
            f"accuracy.{code}", "warning", stage, title, detail, fix, self.record.id, self.drop.where, causes
        )

    @property
    def _place(self) -> str:
        return named(self.drop.where)

    def _first_difference(self) -> str:
        text = f"The first value to differ is that of {self._place}." if self._place else ""
        text += f" There {self.drop.difference}." if self.drop.difference else ""
        return text + changes_in_words(self.drop.changes)

    def _by_stage(self) -> Finding:
        drop, ladder, at = self.drop, self.ladder, self._place
        if drop.rung == CONVERTED:
            causes = (*FAULTY_SCALES, *_EARLIER_CAUSES)
            return self._finding("quantization", "quantization", *_quantization(self.record, drop), causes)
        if drop.rung in (RUNTIME, DEVICE):
            return self._finding("runtime", "device", *_runtime(ladder, drop), RUNTIME_CAUSES)
        if drop.rung == EDGE:
            title = wrong_answer("the edge graph does not compute what the exported one does")
            return self._finding("graph-changed", "edge", title, shortfalls(ladder), REDUCE, _EARLIER_CAUSES)
        return self._finding(
            "export",
            "export",
            wrong_answer(f"the exported graph departs from the model{f' at {at}' if at else ''}"),
            "",
            "Look there for what export freezes: state in plain attributes, a Python value that changes from "
            "call to call, or a branch on `torch.compiler.is_exporting()`.",
            _EARLIER_CAUSES,
        )

    def _transform(self) -> Finding:
        gap, transform = self.drop.gap, self.session.record(self.drop.record).read(Transform)
        return self._finding(
            "transform",
            "quantization" if transform.quantizes else "export",
            f"The source transform `{transform.label}` spoils the {gap.output}: {gap.clause}",
            f"The error begins in {self._place}." if self._place else "",
            gentler(transform),
            _EARLIER_CAUSES,
        )

    def _prepare(self) -> Finding:
        cause, detail, fix = prepare_in_words(self.drop)
        return self._finding(
            "quantization", "quantization", wrong_answer(cause), detail, fix, _EARLIER_CAUSES
        )

    def _bias(self) -> Finding:
        cause, detail, fix = bias_in_words(self.drop)
        return self._finding("runtime", "quantization", wrong_answer(cause), detail, fix)

    def _overflow(self) -> Finding:
        reach = f"The operator's values reach {self.drop.figure:.3g}, and fp16 ends at 65,504."
        finding = self._finding(
            "fp16-overflow",
            "edge",
            wrong_answer(f"{self._place or 'an operator'} overflows fp16, in which the backend computes"),
            reach,
            "Scale the values down before this operator and undo that after it, or keep it out of the "
            "delegate with `skip_node_id_set`.",
        )
        if self.drop.rung != EDGE:
            return finding
        # No backend ran, so the harm was measured by cutting the values off in PyTorch.
        gap = self.drop.gap
        harm = f"On {self.ladder.inputs}, cutting such values off at the limit spoils the {gap.output}: {gap.clause}."
        return replace(finding, detail=f"{harm} {reach}")

    def _pass(self) -> Finding:
        gap = self.drop.gap
        what = f"the shape of the {gap.output}" if gap.reshaped else "the model's results"
        title = f"The pass `{self.drop.where.pass_}` changes {what}"
        fix = "Its record shows what it changed in the graph. Correct the pass or leave it out."
        return self._finding("pass", "edge", title, self._first_difference(), fix)

    def _edit(self) -> Finding:
        drop = self.drop
        call = self.session.record(drop.culprit_record or drop.record)
        if drop.difference:
            title = wrong_answer(
                f"{self._place} was changed before `{call.name}`, and there {drop.difference}"
            )
            fix = "Set that argument back on the node, after the call that rewrites it and before this one."
        else:
            title = f"The model's results change in `{call.name}`, or just before it"
            fix = "Look for an edit of the graph by hand; `observatory.observe_pass` records a function as a pass."
        stage = "export" if call.kind == "export" else "edge"
        detail = f"No recorded pass does it. {self._first_difference()}"
        return self._finding("graph-changed", stage, title, detail, f"{fix} {REDUCE}", _EARLIER_CAUSES)

    def _frozen(self) -> Finding:
        at = self._place
        return self._finding(
            "frozen",
            "export",
            wrong_answer(f"export froze a value that changes from call to call{f', in {at}' if at else ''}"),
            "In PyTorch, two new instances of the model give different results for one input. So it reads something "
            "outside torch, such as Python's or NumPy's random numbers or the clock. The graph has the value of one "
            "call baked in as a constant.",
            "If that is meant for training, put it under `if self.training`. Otherwise pass the value in as an input.",
            _EARLIER_CAUSES,
        )

    def _sensitive(self) -> Finding:
        at = self._place
        return self._finding(
            "sensitive",
            "export",
            f"The model's result hangs on rounding{f', from {at} on' if at else ''}",
            "PyTorch itself gives as different a result when it rounds in another way, so no kernel need be at "
            "fault, and each device may give another answer.",
            "Look there for a difference of nearly equal values, or for a comparison, an `argmax` or a `floor` of a "
            "value that lies on the boundary. Give the comparison a margin, or compute the value in another way.",
            _EARLIER_CAUSES,
        )

    def _rounding(self) -> Finding:
        precision = self.drop.precision
        return self._finding(
            "rounding",
            "device" if self.drop.rung in (RUNTIME, DEVICE) else "edge",
            wrong_answer(f"{precision} is too coarse for this model"),
            f"Rounding every value to {precision} in PyTorch does as much harm. {self._first_difference()}",
            "Look for a difference of large, nearly equal values or a tiny epsilon, and keep that part in float32.",
        )


def shortfalls(ladder: Ladder) -> str:
    return " ".join((*ladder.skipped, ladder.unfinished)).strip()


def _quantization(record: Record, drop: Drop) -> tuple[str, str, str]:
    at = named(drop.where)
    hidden = rank(drop.gap.sqnr) > WORTH_A_NOTE_DB and drop.gap.channels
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
            wrong_answer(
                f"`{ladder.method}` does not see what other methods write to {listed(drop.shared, 3)}"
            ),
            "In PyTorch the methods have that buffer in common. In a program each has its own copy by default.",
            "Give `to_executorch` a config with `MemoryPlanningPass(share_mutable_buffers=True)`.",
        )
    if drop.gap.reshaped:
        return (
            f"The {drop.rung} changes the shape of the {drop.gap.output}"
            + (f", at {named(drop.where)}" if drop.cause else ""),
            f"Code that indexes or broadcasts the result will go wrong.{label}",
            f"Reshape the result, or write that step with other operators. {REDUCE}",
        )
    if drop.cause != "operator":
        return (
            wrong_answer(f"its results on the {drop.rung} differ from PyTorch's"),
            f"{shortfalls(ladder)}{label}",
            f"Check the initial values of buffers, and the order and memory layout of the inputs. {REDUCE}",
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
        wrong_answer(f"the error begins at {named(drop.where)}, which {kernel} runs"),
        "Given the same inputs as in PyTorch, that operator alone has an accuracy of "
        f"{decibels(drop.figure or 0)}.{hint}{label}",
        f"Write that step with other operators. {REDUCE}",
    )
