"""Lay a drop on a pass, an edit or an operator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from observatory.lens import Where
from observatory.pipeline import NotReplayable
from observatory.pipeline.judging import compare
from observatory.pipeline.keeping import CALL, GraphCopy, outputs_of
from observatory.schema import gaps
from observatory.schema.gaps import Gap
from observatory.schema.graph import family_of
from observatory.schema.ladder import RUNTIME, Drop

from . import across_graphs, across_runtime
from .differences import changes_around
from .replayed import ReplayedLadder, ReplayedRung


def blame_a_change(
    replayed: ReplayedLadder,
    drop: Drop,
    start: GraphCopy,
    before: ReplayedRung,
    reached: ReplayedRung,
    wrong: Callable[[list[Gap]], Gap | None],
) -> bool:
    """Lays the drop on the pass or edit after which `wrong` finds a gap, and tells whether there is one."""

    def is_wrong(graph: GraphCopy) -> bool:
        found = compare(before.outputs, outputs_of(graph, replayed.samples), replayed.names)
        if any(gap.mismatch for gap in found):
            raise NotReplayable("its outputs have another form")
        return bool(wrong(found if drop.gap.reshaped else [replace(it, reshaped="") for it in found]))

    if (found := across_graphs.first_wrong_change(start, reached.trail, is_wrong)) is None:
        return False
    good, change = found
    drop.cause, drop.culprit_record = "pass" if change.is_pass else "edit", change.record
    drop.where = Where(pass_=change.name if change.is_pass else None)
    last = replayed.reached[-1]
    if change.by_backend and (last.stage or wrong(last.rung.against_before)):
        drop.doubt = (
            "A backend's pass may leave a graph that only the backend reads rightly, and no run of the "
            "program confirms this."
        )
    search = across_graphs.first_reshaped_op if drop.gap.reshaped else across_graphs.first_changed_op
    place = search(good, change.graph, replayed.samples, drop.gap.worst_sample)
    drop.where = replace(place, pass_=drop.where.pass_)
    drop.difference = across_graphs.changed_arguments(good, change.graph, place)
    drop.changes = changes_around(good, change.graph, place)
    return True


def blame_an_operator(replayed: ReplayedLadder, drop: Drop) -> None:
    """Lays the drop on the first operator that the runtime computes wrongly, or notes that none does."""
    assert replayed.plan.shipped
    edge = replayed.plan.shipped.edge
    source = edge.exported
    if replayed.plan.pipeline is None:
        raise NotReplayable("the calls that lowered it were not kept")
    assert isinstance(source.form, GraphCopy) and isinstance(edge.form, GraphCopy)
    found = across_runtime.first_wrong_op(
        source.form,
        edge.form,
        replayed.plan.pipeline,
        [replace(it, method=edge.method) for it in replayed.samples],
        drop.gap,
    )
    if found is None:
        place = "" if drop.rung == RUNTIME or replayed.plan.pipeline.runner else " on this machine"
        replayed.ladder.skipped.append(
            f"Each operator was checked by lowering the model again and running it{place}, and none was wrong."
        )
        return
    drop.where, drop.culprit_record = source.form.where(found.index), source.record
    drop.backend, drop.mistake = _backend_at(edge.form, drop.where), found.mistake
    if drop.precision == gaps.FLOAT16 and found.peak > gaps.FLOAT16_MAX:
        drop.cause, drop.figure = "overflow", found.peak
    else:
        drop.cause, drop.figure = drop.cause or "operator", found.gap.sqnr


def _backend_at(edge: GraphCopy, where: Where) -> str:
    """Names the backend that took an operator of the exported graph. The portable kernels have no name."""
    places = ((op, edge.recorded.find(op.id)) for op in edge.ops if op.kind == CALL and not op.role)
    nearby = [
        (op, node)
        for op, node in places
        if node and (node.where.module, node.where.line) == (where.module, where.line)
    ]
    name = family_of(where.op or "").rstrip("_")
    return next(
        (op.backend for op, node in nearby if name in node.op), nearby[0][0].backend if nearby else ""
    )
