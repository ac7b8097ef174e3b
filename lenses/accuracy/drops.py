"""Decide which rungs have dropped, and send the right search after each."""

from __future__ import annotations

import math
from dataclasses import replace

from observatory.pipeline import Outputs
from observatory.pipeline.judging import compare, is_unexplained
from observatory.pipeline.keeping import GraphCopy, ModelCopy, outputs_of
from observatory.pipeline.running import Builder, Substitutes
from observatory.schema import gaps
from observatory.schema.export import EXPORT
from observatory.schema.gaps import FLOAT32, QUANTIZED, Gap, coarsest, rank, worst
from observatory.schema.ladder import CONVERTED, EDGE, Drop

from . import across_graphs
from .blame import blame_a_change, blame_an_operator
from .intended_changes import examine_quantization, examine_transform
from .replayed import Progress, Reached, ReplayedLadder, attempt
from .rounding import first_to_amplify, roundings
from .stored_biases import blame_a_bias

_ROUNDING_MARGIN_DB = 12.0
_TOO_COARSE_DB = 20.0


def find_drops(replayed: ReplayedLadder) -> Progress:
    if any(each.is_random for each in replayed.reached):
        replayed.ladder.is_random = True
        replayed.ladder.leave_out("The model draws random numbers, so its stages were not compared.")
        return
    before = replayed.reached[0] if replayed.reached else None
    for reached in replayed.reached[1:]:
        assert before
        with attempt(replayed.ladder, f"The search for what the {reached.rung.name} stage changed stopped"):
            if _is_misread(replayed, before, reached):
                replayed.ladder.skipped.append(
                    "The edge graph has a form that only the backend can run. The runtime's result is right."
                )
                continue
            yield from _examine_rung(replayed, before, reached)
        before = reached


def _is_misread(replayed: ReplayedLadder, before: Reached, reached: Reached) -> bool:
    last = replayed.reached[-1]
    if reached.rung.name != EDGE or last.stage or not replayed.drop_between(before, reached):
        return False
    return not replayed.drop_between(before, last)


def _examine_rung(replayed: ReplayedLadder, before: Reached, reached: Reached) -> Progress:
    rung = reached.rung
    if reached.stage and reached.stage.label:
        examine_transform(replayed, before, reached)
    elif reached.stage and reached.stage.rung == CONVERTED:
        yield from examine_quantization(replayed, before, reached)
    elif drop := replayed.drop_between(before, reached):
        yield from _dig(replayed, drop, before, reached)
    elif gap := replayed.odd(rung.against_before) or replayed.suspect(reached):
        yield f"taking a closer look at the {rung.name} stage"
        _look_closer(
            replayed, Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap), before, reached
        )
    elif rung.name == EDGE and reached is replayed.reached[-1]:
        _foresee_overflow(replayed, reached)


def _look_closer(replayed: ReplayedLadder, drop: Drop, before: Reached, reached: Reached) -> None:
    start = before.stage and before.stage.form
    if isinstance(start, GraphCopy):
        blame_a_change(replayed, drop, start, before, reached, replayed.odd)
    if not drop.cause and not reached.stage and not _is_from_a_bias(replayed, drop, reached):
        blame_an_operator(replayed, drop)
    if drop.cause and not drop.doubt:
        replayed.note(drop)


def _foresee_overflow(replayed: ReplayedLadder, edge: Reached) -> None:
    precision = coarsest([edge.rung.precision, gaps.FLOAT16])
    drop = Drop(EDGE, EDGE, edge.rung.record, precision, Gap(""))
    if _overflows(replayed, drop, edge):
        replayed.note(drop)


def _overflows(replayed: ReplayedLadder, drop: Drop, edge: Reached) -> bool:
    if not (replayed.peaks and edge.stage and replayed.peaks.edge is edge.stage.form):
        return False
    found = replayed.peaks.overflow(
        replayed.samples, edge.outputs, lambda gap: bool(replayed.dropped([gap], drop.precision))
    )
    if found:
        drop.cause, drop.where, drop.figure = "overflow", replayed.peaks.edge.where(found.index), found.peak
        drop.gap, drop.culprit_record = drop.gap if drop.gap.output else found.gap, edge.rung.record
    return bool(found)


def _dig(replayed: ReplayedLadder, drop: Drop, before: Reached, reached: Reached) -> Progress:
    start, at = before.stage and before.stage.form, drop.gap.worst_sample
    if (
        isinstance(start, ModelCopy)
        and reached.trail
        and _has_changed_since(replayed, start, reached.trail[0].graph)
    ):
        replayed.ladder.leave_out(
            "The model was not compared with its export: something that it reads has changed since."
        )
        return
    graph = start if isinstance(start, GraphCopy) else reached.stage and reached.stage.form
    exact = before if isinstance(start, GraphCopy) else reached
    if isinstance(graph, GraphCopy) and (rounding := _rounding_behind(replayed, drop, graph, exact.outputs)):
        if rank(drop.gap.sqnr) >= _TOO_COARSE_DB:
            replayed.ladder.skipped.append(
                f"At the {drop.rung} stage the output differs ({drop.gap.clause}), "
                "but rounding alone does as much to this model."
            )
            return
        if drop.precision == FLOAT32:
            drop.cause, drop.culprit_record = "sensitive", exact.rung.record
            replayed.note(drop)
            drop.where = first_to_amplify(graph, rounding, replayed.samples, at)
            return
        drop.cause = "rounding"
    replayed.note(drop)
    yield replayed.ladder
    yield f"looking for what the {drop.rung} stage changed"
    if isinstance(start, ModelCopy) and reached.trail:
        drop.where = across_graphs.first_changed_module(start, reached.trail[0].graph, replayed.samples, at)
        drop.cause = "module"
    elif isinstance(start, GraphCopy) and blame_a_change(
        replayed, drop, start, before, reached, lambda it: replayed.dropped(it, drop.precision)
    ):
        return
    elif not reached.stage and (drop.gap.reshaped or not _overflows(replayed, drop, before)):
        if _is_from_a_bias(replayed, drop, reached):
            return
        blame_an_operator(replayed, drop)
        drop.shared = sorted(replayed.plan.shipped.shared) if replayed.plan.shipped and not drop.cause else []


def _is_from_a_bias(replayed: ReplayedLadder, drop: Drop, runtime: Reached) -> bool:
    source = replayed.plan.shipped.edge.exported.form if replayed.plan.shipped else None
    if drop.precision != QUANTIZED or drop.gap.reshaped or not isinstance(source, GraphCopy):
        return False
    return source.fits(replayed.samples[0].inputs) and blame_a_bias(
        drop, source, replayed.samples, runtime.outputs
    )


def _has_changed_since(replayed: ReplayedLadder, model: ModelCopy, exported: GraphCopy) -> bool:
    """A copy cannot hold all that code may read. If the export comes out otherwise now, it is no reference."""
    exports = replayed.plan.pipeline.of_kind(EXPORT) if replayed.plan.pipeline else []
    if (first := next((call for call in exports if call.subject is model), None)) is None:
        return False
    again = GraphCopy(Builder().evaluate(first), None, lambda it: it)
    found = compare(outputs_of(exported, replayed.samples), outputs_of(again, replayed.samples))
    return any(gap.mismatch or is_unexplained(gap, exported.precision) for gap in found)


def _rounding_behind(
    replayed: ReplayedLadder, drop: Drop, graph: GraphCopy, exact: Outputs
) -> Substitutes | None:
    """Another way to round with which PyTorch itself ends up about as far off, if there is one."""
    if drop.precision == QUANTIZED or drop.gap.reshaped or not math.isfinite(drop.gap.sqnr):
        return None
    for rounding in roundings(graph, drop.precision):
        try:
            found = compare(exact, outputs_of(graph, replayed.samples, rounding), replayed.names)
        except Exception:
            return None  # Not every operator has a kernel for doubles.
        own = next((gap for gap in found if gap.output == drop.gap.output), None) or worst(found)
        if own is None or own.sqnr - _ROUNDING_MARGIN_DB >= drop.gap.sqnr:
            continue
        if is_unexplained(replace(own, sqnr=own.sqnr - _ROUNDING_MARGIN_DB), drop.precision):
            return rounding
    return None
