"""Put a trial's change, outcome and price into words."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import torch

from observatory.lens import Aim, Edit, Ending, Pipeline, Verdict, Where, listed, size
from observatory.pipeline import invocations_in
from observatory.pipeline.editing import Together
from observatory.pipeline.judging import Measured, figures_and_price
from observatory.schema.cures import Cure
from observatory.schema.export import EXPORT
from observatory.schema.findings import Proof, those_that_changed
from observatory.schema.gaps import QUANTIZED
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM
from observatory.schema.words import WRONG_ANSWER, cut_short

from .evidence import Evidence

_STAGE_OF = {EXPORT: "export", LOWERING: "edge", PROGRAM: "edge"}
_LONGEST_OUTCOME = 240
"""An exception's message may fill a page, and an outcome is one cell of a table."""
_SYMPTOMS = {
    Aim.RIGHT: WRONG_ANSWER,
    Aim.ACCURATE: "The quantized model loses accuracy",
    Aim.FAST: "The program is slower than it could be",
    Aim.SMALL: "The program takes more space than it needs",
    Aim.QUANTIZED: "The program is not quantized as was asked",
}


def particulars_of(evidence: Evidence) -> str:
    """Returns the suspect as the user's model has it, with the arguments that are not at their defaults."""
    suspects = [it for it in evidence.exported_suspects if it.op.startswith("aten.")]
    if len(suspects) != 1:  # Of several on one line, it is not known which became the faulty one.
        return ""
    [node] = suspects
    given = node.arguments
    chosen = (
        f"{it.name}={given[it.name]}"
        for it in operator.attrgetter(node.op)(torch.ops)._schema.arguments
        if given.get(it.name, it.default_value) != it.default_value and "%" not in str(given[it.name])
    )
    settings, shared = ", ".join(chosen), evidence.shared_weights
    sentences = (
        settings and f"The model calls `{node.op}` with `{settings}`.",
        shared and f"Another call shares {listed(shared, 2)}.",
    )
    return " ".join(it for it in sentences if it)


def outcome_of(verdict: Verdict, aim: Aim) -> str:
    if verdict.ending is Ending.RAN and aim is Aim.FAST and verdict.delegated is not None:
        return f"{verdict.delegated:.0%} of the work is delegated, and {verdict}"
    if verdict.ending is Ending.RAN and aim is Aim.SMALL and verdict.memory is not None:
        return f"{size(verdict.memory)} of memory are planned, and {verdict}"
    if verdict.ending is Ending.RAN and aim is Aim.QUANTIZED:
        return f"it is {'' if verdict.precision == QUANTIZED else 'not '}quantized, and {verdict}"
    return cut_short(str(verdict).rstrip("."), _LONGEST_OUTCOME)


def trigger(probe: Edit, verdict: Verdict) -> str:
    """Words a trial that is sound, or else has the very fault that the control has."""
    if verdict.sound:
        return f"With {probe} the fault is gone, but that gives up what you asked for."
    return f"With {probe} the fault is still there."


def cure_of(edits: Sequence[Edit], control: Verdict, cured: Verdict, aim: Aim, pipeline: Pipeline) -> Cure:
    whole = Together(edits)
    figures, price = figures_and_price(_measured(control), _measured(cured))
    before, after = outcome_of(control, aim), outcome_of(cured, aim)
    proof = Proof(str(whole), before, after, " ".join(price), figures=those_that_changed(figures))
    advice = " ".join(dict.fromkeys(edit.advice for edit in edits if edit.advice))
    places = (rewrite.site.place for rewrite in edits[0].source())
    where = edits[0].blames or next((place.where for place in places if place), Where())
    fix = f"{advice} It works with {whole}.".strip()
    return Cure(
        proof,
        fix,
        edits[0].cause,
        _stage_of(edits[0], pipeline),
        where,
        supposes=whole.supposes,
        key=whole.key,
        symptom=_symptom(control, aim),
    )


def _stage_of(edit: Edit, pipeline: Pipeline) -> str:
    """Returns the stage of the first call that the edit changes."""
    left = set(invocations_in(edit.apply(pipeline).last))
    first = next((stage for stage in pipeline.stages if stage not in left), None)
    return _STAGE_OF.get(first.kind, "quantization") if first else ""


def _measured(verdict: Verdict) -> Measured:
    return Measured(verdict, is_built=verdict.size is not None, seconds=verdict.latency)


def _symptom(control: Verdict, aim: Aim) -> str:
    """Returns what is wrong for the user, as the unchanged pipeline shows it."""
    if control.ending is Ending.RAN:
        return _SYMPTOMS.get(aim, "")
    verb = {Ending.CRASHED: "crashes", Ending.HUNG: "hangs"}.get(control.ending, "fails")
    return f"`{control.reached}` {verb}"
