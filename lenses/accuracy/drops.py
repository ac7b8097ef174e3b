"""Decide which rungs have dropped, and send the right search after each."""

from __future__ import annotations

import functools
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
from .replayed import Progress, ReplayedLadder, ReplayedRung, left_out_on_error
from .rounding import first_to_amplify, roundings
from .stored_biases import blame_a_bias

_ROUNDING_MARGIN_DB = 12.0
"""A simulated rounding explains a gap if it comes within two bits of it, as no two kernels round alike."""
_TOO_COARSE_DB = 20.0
"""An error of a tenth of the signal is worth a finding even where rounding alone makes it."""


def find_drops(replayed: ReplayedLadder) -> Progress:
    if any(each.is_random for each in replayed.reached):
        replayed.ladder.is_random = True
        replayed.ladder.leave_out("The model draws random numbers, so its stages were not compared.")
        return
    if not replayed.reached:
        return
    before = replayed.reached[0]
    for reached in replayed.reached[1:]:
        with left_out_on_error(
            replayed.ladder, f"The search for what the {reached.rung.name} stage changed stopped"
        ):
            if _is_only_for_the_backend(replayed, before, reached):
                replayed.ladder.skipped.append(
                    "The edge graph has a form that only the backend can run. The runtime's result is right."
                )
                continue
            yield from _examine_rung(replayed, before, reached)
        before = reached


def _is_only_for_the_backend(replayed: ReplayedLadder, before: ReplayedRung, reached: ReplayedRung) -> bool:
    """Tells whether PyTorch gets a wrong result from an edge graph of which the runtime gets a right one."""
    last = replayed.reached[-1]
    if reached.rung.name != EDGE or last.stage or not replayed.drop_between(before, reached):
        return False
    return not replayed.drop_between(before, last)


def _examine_rung(replayed: ReplayedLadder, before: ReplayedRung, reached: ReplayedRung) -> Progress:
    rung = reached.rung
    if reached.stage and reached.stage.label:
        examine_transform(replayed, before, reached)
    elif reached.stage and reached.stage.rung == CONVERTED:
        yield from examine_quantization(replayed, before, reached)
    elif drop := replayed.drop_between(before, reached):
        yield from _explain(replayed, drop, before, reached)
    elif gap := replayed.gap_beyond_rounding(rung.against_before) or replayed.gap_of_a_suspect_kernel(
        reached
    ):
        yield f"taking a closer look at the {rung.name} stage"
        _look_closer(
            replayed, Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap), before, reached
        )
    elif rung.name == EDGE and reached is replayed.reached[-1]:
        _foresee_overflow(replayed, reached)


def _look_closer(replayed: ReplayedLadder, drop: Drop, before: ReplayedRung, reached: ReplayedRung) -> None:
    """Adds a small gap as a drop only if a pass, a bias or an operator is found to make it."""
    start = before.stage.form if before.stage else None
    if isinstance(start, GraphCopy):
        blame_a_change(replayed, drop, start, before, reached, replayed.gap_beyond_rounding)
    if not drop.cause and not reached.stage and not _blame_a_stored_bias(replayed, drop, reached):
        blame_an_operator(replayed, drop)
    if drop.cause and not drop.doubt:
        replayed.add_drop(drop)


def _foresee_overflow(replayed: ReplayedLadder, edge: ReplayedRung) -> None:
    """Looks for an overflow of fp16 in an edge graph whose program has not been run."""
    precision = coarsest([edge.rung.precision, gaps.FLOAT16])
    drop = Drop(EDGE, EDGE, edge.rung.record, precision, Gap(""))
    if _blame_an_overflow(replayed, drop, edge):
        replayed.add_drop(drop)


def _blame_an_overflow(replayed: ReplayedLadder, drop: Drop, edge: ReplayedRung) -> bool:
    """Lays the drop on a value that fp16 cannot hold, and tells whether there is one that spoils the output."""
    if not (replayed.peaks and edge.stage and replayed.peaks.edge is edge.stage.form):
        return False
    found = replayed.peaks.overflow(
        replayed.samples, edge.outputs, lambda gap: bool(replayed.unexplained_gap([gap], drop.precision))
    )
    if found is None:
        return False
    drop.cause, drop.figure, drop.culprit_record = "overflow", found.peak, edge.rung.record
    drop.where = replayed.peaks.edge.where(found.index)
    if not drop.gap.output:  # No program has run, so the simulation's gap is the only one.
        drop.gap = found.gap
    return True


def _explain(replayed: ReplayedLadder, drop: Drop, before: ReplayedRung, reached: ReplayedRung) -> Progress:
    """Adds a drop unless it has an excuse, and looks for the module, pass or operator behind it."""
    start = before.stage.form if before.stage else None
    exported = reached.trail[0].graph if reached.trail else None
    if isinstance(start, ModelCopy) and _does_not_repeat_itself(replayed, start, before):
        drop.cause = "frozen"
    elif isinstance(start, ModelCopy) and exported and _has_changed_since(replayed, start, exported):
        replayed.ladder.leave_out(
            "The model was not compared with its export: something that it reads has changed since."
        )
        return
    if not drop.cause and _is_settled_by_rounding(
        replayed, drop, before if isinstance(start, GraphCopy) else reached
    ):
        return
    replayed.add_drop(drop)
    yield replayed.ladder
    yield f"looking for what the {drop.rung} stage changed"
    if isinstance(start, ModelCopy) and exported:
        at = drop.gap.worst_sample
        drop.where = across_graphs.first_changed_module(start, exported, replayed.samples, at)
        drop.cause = drop.cause or "module"
        return
    wrong = functools.partial(replayed.unexplained_gap, precision=drop.precision)
    if isinstance(start, GraphCopy) and blame_a_change(replayed, drop, start, before, reached, wrong):
        return
    if reached.stage is None:
        _blame_the_runtime(replayed, drop, before, reached)


def _is_settled_by_rounding(replayed: ReplayedLadder, drop: Drop, exact: ReplayedRung) -> bool:
    """Runs the graph of `exact` with other roundings, and tells whether that leaves nothing to look for.

    Where 16 bits are too coarse, it sets the cause and the search for the place goes on.
    """
    graph = exact.stage.form if exact.stage else None
    if not isinstance(graph, GraphCopy):
        return False
    if not (rounding := _rounding_behind(replayed, drop, graph, exact.outputs)):
        return False
    if rank(drop.gap.sqnr) >= _TOO_COARSE_DB:
        replayed.ladder.skipped.append(
            f"At the {drop.rung} stage the output differs ({drop.gap.clause}), "
            "but rounding alone does as much to this model."
        )
        return True
    if drop.precision != FLOAT32:
        drop.cause = "rounding"
        return False
    drop.cause, drop.culprit_record = "sensitive", exact.rung.record
    replayed.add_drop(drop)
    drop.where = first_to_amplify(graph, rounding, replayed.samples, drop.gap.worst_sample)
    return True


def _blame_the_runtime(
    replayed: ReplayedLadder, drop: Drop, edge: ReplayedRung, runtime: ReplayedRung
) -> None:
    """Tries the causes that PyTorch can simulate first, since the search for an operator lowers the model again."""
    if not drop.gap.reshaped and _blame_an_overflow(replayed, drop, edge):
        return
    if _blame_a_stored_bias(replayed, drop, runtime):
        return
    blame_an_operator(replayed, drop)
    if replayed.plan.shipped and not drop.cause:
        drop.shared = sorted(replayed.plan.shipped.shared)


def _blame_a_stored_bias(replayed: ReplayedLadder, drop: Drop, runtime: ReplayedRung) -> bool:
    source = replayed.plan.shipped.edge.exported.form if replayed.plan.shipped else None
    if drop.precision != QUANTIZED or drop.gap.reshaped or not isinstance(source, GraphCopy):
        return False
    if not source.fits(replayed.samples[0].inputs):
        return False
    return blame_a_bias(drop, source, replayed.samples, runtime.outputs)


def _does_not_repeat_itself(replayed: ReplayedLadder, model: ModelCopy, before: ReplayedRung) -> bool:
    """Tells whether a new instance gives other results. The model is known to draw none of torch's random numbers."""
    found = compare(before.outputs, outputs_of(model, replayed.samples))
    return any(is_unexplained(gap, model.precision) for gap in found)


def _has_changed_since(replayed: ReplayedLadder, model: ModelCopy, exported: GraphCopy) -> bool:
    """Tells whether the model now exports to another result. Its copy cannot hold all that code may read."""
    exports = replayed.plan.pipeline.of_kind(EXPORT) if replayed.plan.pipeline else []
    if (first := next((call for call in exports if call.subject is model), None)) is None:
        return False
    again = GraphCopy(Builder().evaluate(first), None, lambda it: it)
    found = compare(outputs_of(exported, replayed.samples), outputs_of(again, replayed.samples))
    return any(gap.mismatch or is_unexplained(gap, exported.precision) for gap in found)


def _rounding_behind(
    replayed: ReplayedLadder, drop: Drop, graph: GraphCopy, exact: Outputs
) -> Substitutes | None:
    """Returns a way to round with which PyTorch itself ends up about as far off, if there is one."""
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
