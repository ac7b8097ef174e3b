"""Decide which rungs have dropped, and send the right search after each."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from observatory.lens import Where, failure_of
from observatory.pipeline.building import Builder
from observatory.pipeline.criterion import TWO_ROUNDINGS_DB, is_suspect, is_unexplained
from observatory.pipeline.graphs import GraphCopy
from observatory.pipeline.measure import compare
from observatory.pipeline.models import ModelCopy
from observatory.pipeline.ops import CALL
from observatory.pipeline.samples import NotReplayable, Outputs
from observatory.pipeline.stages import Intermediate, Stage, outputs_of
from observatory.schema import gaps
from observatory.schema.export import EXPORT
from observatory.schema.gaps import FLOAT32, QUANTIZED, Gap, coarsest, rank, worst
from observatory.schema.ladder import CONVERTED, EDGE, FROM_EXAMPLE, RUNTIME, Drop, Ladder, Rung

from . import across_graphs, across_quantization, across_runtime
from .plans import Plan
from .quantizers import layer_errors, switched_off

Progress = Iterator[Ladder | str]
"""The ladder as it stands, or what is being done."""

_ROUNDING_MARGIN_DB = 12.0
_TOO_COARSE_DB = 20.0


@dataclass(eq=False)
class Reached:
    rung: Rung
    outputs: Outputs
    stage: Stage | None = None
    """None for the runtime."""
    is_random: bool = False
    trail: list[Intermediate] = field(default_factory=list)
    """Every kept graph since the rung before."""


@contextlib.contextmanager
def attempt(ladder: Ladder, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        why = error if isinstance(error, NotReplayable) else failure_of(error)
        ladder.leave_out(f"{what}: {str(why).rstrip('.')}.")


class DropFinder:
    def __init__(
        self, plan: Plan, reached: list[Reached], names: list[str], peaks: across_runtime.Peaks | None
    ) -> None:
        self.plan, self.samples, self.ladder = plan, plan.samples, plan.ladder
        self.reached, self.names, self.peaks = reached, names, peaks
        self.quantization_db: dict[str, float] = {}

    def _dropped(self, found: list[Gap], precision: str) -> Gap | None:
        return worst(it for it in found if is_unexplained(it, precision, self.quantization_db.get(it.output)))

    def _odd(self, found: list[Gap]) -> Gap | None:
        """A small gap, but more than rounding makes: no proof of a fault, only a reason to look for one."""
        bounds = {
            name: min(gaps.HARMLESS_DB, it - TWO_ROUNDINGS_DB) for name, it in self.quantization_db.items()
        }
        return worst(it for it in found if it.unequal is None and it.sqnr < bounds.get(it.output, -math.inf))

    def _suspect(self, reached: Reached) -> Gap | None:
        """The same for a run of a quantized program, whose kernels can then be judged one by one."""
        if reached.stage or len(reached.rung.against_before) != len(reached.rung.against_first):
            return None
        return worst(
            gap
            for gap, total in zip(reached.rung.against_before, reached.rung.against_first, strict=True)
            if gap.output in self.quantization_db
            and is_suspect(gap, self.quantization_db[gap.output], total.sqnr)
        )

    def _drop_between(self, before: Reached, after: Reached) -> Drop | None:
        precision = coarsest([before.rung.precision, after.rung.precision])
        adjacent = self.reached[self.reached.index(after) - 1] is before
        found = after.rung.against_before if adjacent else compare(before.outputs, after.outputs, self.names)
        gap = self._dropped(found, precision)
        if after.rung.name == RUNTIME:  # A pass may mean to change a shape, but a kernel never does.
            gap = gap or next((it for it in found if it.reshaped), None)
        return Drop(after.rung.name, before.rung.name, after.rung.record, precision, gap) if gap else None

    def find(self) -> Progress:
        if any(each.is_random for each in self.reached):
            self.ladder.leave_out("The model draws random numbers, so its rungs were not judged.")
            return
        before = self.reached[0] if self.reached else None
        for reached in self.reached[1:]:
            assert before
            with attempt(self.ladder, f"The search for what the {reached.rung.name} rung changed stopped"):
                if self._is_misread(before, reached):
                    self.ladder.skipped.append(
                        "PyTorch misreads the backend's edge graph; the runtime is right."
                    )
                    continue
                yield from self._examine_rung(before, reached)
            before = reached

    def _is_misread(self, before: Reached, reached: Reached) -> bool:
        last = self.reached[-1]
        if reached.rung.name != EDGE or last.stage or not self._drop_between(before, reached):
            return False
        return not self._drop_between(before, last)

    def _examine_rung(self, before: Reached, reached: Reached) -> Progress:
        rung = reached.rung
        if reached.stage and reached.stage.label:
            self._examine_transform(before, reached)
        elif reached.stage and reached.stage.rung == CONVERTED:
            yield from self._examine_quantization(before, reached)
        elif drop := self._drop_between(before, reached):
            yield from self._dig(drop, before, reached)
        elif gap := self._odd(rung.against_before) or self._suspect(reached):
            yield f"taking a closer look at the {rung.name} rung"
            self._look_closer(Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap), before, reached)
        elif rung.name == EDGE and reached is self.reached[-1]:
            self._foresee_overflow(reached)

    def _note(self, drop: Drop) -> None:
        self.ladder.drops.append(drop)
        self.ladder.dropped, self.ladder.sqnr = self.ladder.drops[0].rung, self.ladder.drops[0].gap.sqnr

    def _examine_quantization(self, before: Reached, reached: Reached) -> Progress:
        assert reached.stage and before.stage
        found, form = reached.rung.against_before, reached.stage.form
        self.quantization_db = {gap.output: gap.sqnr for gap in reached.rung.against_first}
        if (gap := worst(it for it in found if it.unequal is None) or worst(found)) is None:
            return
        drop = Drop(CONVERTED, before.rung.name, reached.rung.record, QUANTIZED, gap)
        if isinstance(form, GraphCopy):
            yield from self._examine_quantizers(drop, form, before, reached)
        elif isinstance(before.stage.form, ModelCopy):
            self._examine_modules(drop, before.stage.form, form)

    def _examine_transform(self, before: Reached, reached: Reached) -> None:
        assert before.stage and reached.stage
        old, new, rung = before.stage.models[-1], reached.stage.models[-1], reached.rung
        if reached.stage.rung != CONVERTED:
            drop = self._drop_between(before, reached)
        elif gap := worst(rung.against_before):
            self.quantization_db = {it.output: it.sqnr for it in rung.against_first}
            drop = Drop(rung.name, before.rung.name, rung.record, QUANTIZED, gap, "transform")
            self._examine_modules(drop, old, new)
            if drop in self.ladder.drops or not across_quantization.is_garbage(gap, 4):
                return
        else:
            return
        if drop:
            drop.cause = "transform"
            self._note(drop)
            drop.where = across_graphs.first_transformed_module(old, new, self.samples, drop.gap.worst_sample)

    def _examine_modules(self, drop: Drop, original: ModelCopy, quantized: ModelCopy) -> None:
        """`quantize_` does not say how many bits it leaves, but even four give a module 20 dB of its own."""
        poor = is_unexplained(drop.gap, QUANTIZED)
        if poor or self.plan.dig:
            inputs = self.samples[drop.gap.worst_sample].inputs
            self.ladder.layers = across_quantization.module_errors(original, quantized, inputs)
        layer = min(self.ladder.layers, key=lambda it: rank(it.own), default=None)
        if (
            poor
            and layer
            and (rank(layer.own) < gaps.FLOOR_DB[QUANTIZED] or across_quantization.is_garbage(drop.gap, 4))
        ):
            drop.where = layer.where
            self._note(drop)

    def _examine_quantizers(self, drop: Drop, form: GraphCopy, before: Reached, reached: Reached) -> Progress:
        assert reached.stage and before.stage
        found, gap = reached.rung.against_before, drop.gap
        yield "measuring each quantizer"
        chosen = range(len(self.samples)) if self.plan.is_small or form.state else [gap.worst_sample]
        study = across_quantization.Study(form, [self.samples[at] for at in chosen])
        self.ladder.usage = [each.usage for each in study.quantizers]
        self.ladder.layers_record = reached.rung.record
        bits = min((each.bits for each in self.ladder.usage), default=8)
        garbage = across_quantization.is_garbage(gap, bits)
        rewritten = self._dropped(
            compare([before.outputs[at] for at in chosen], study.exact, self.names), gaps.FLOAT16
        )
        if (
            rewritten
            and isinstance(before.stage.form, GraphCopy)
            and rank(rewritten.sqnr) < rank(gap.sqnr) + 6
        ):
            drop.cause = "prepare"
            drop.where = across_graphs.first_changed_op(
                before.stage.form, form, self.samples, gap.worst_sample, switched_off(study.quantizers)
            )
        else:
            sqnr = gap.sqnr if len(chosen) > 1 else gap.by_sample[gap.worst_sample]
            drop.culprits = study.culprits(found.index(gap), sqnr, garbage)
            for output, culprit in study.erased_outputs():
                if not any(each.usage is culprit.usage for each in drop.culprits):
                    drop.gap = drop.gap if drop.culprits else found[output]
                    drop.culprits.append(culprit)
        if drop.culprits:
            drop.cause, drop.where = "quantizer", drop.culprits[0].usage.where
            if self.ladder.inputs == FROM_EXAMPLE and drop.culprits[0].fault in ("clipped", "outliers"):
                drop.doubt = "The export example was the only input, and it may be unlike real data."
            elif reached.stage.trained and not garbage:
                drop.doubt = (
                    "Training may have adapted the model to this, so its float form is no sure reference."
                )
        if drop.cause or garbage:
            self._note(drop)
        if drop.cause or garbage or self.plan.dig:
            yield self.ladder
            yield "measuring each layer"
            self.ladder.layers = list(
                layer_errors(form, study.quantizers, self.samples[gap.worst_sample].inputs)
            )

    def _look_closer(self, drop: Drop, before: Reached, reached: Reached) -> None:
        start = before.stage and before.stage.form
        if isinstance(start, GraphCopy):
            self._blame_a_change(drop, start, before, reached, self._odd)
        if not drop.cause and not reached.stage:
            self._blame_an_operator(drop)
        if drop.cause and not drop.doubt:
            self._note(drop)

    def _foresee_overflow(self, edge: Reached) -> None:
        precision = coarsest([edge.rung.precision, gaps.FLOAT16])
        drop = Drop(EDGE, EDGE, edge.rung.record, precision, Gap(""))
        if self._overflows(drop, edge):
            self._note(drop)

    def _overflows(self, drop: Drop, edge: Reached) -> bool:
        if not (self.peaks and edge.stage and self.peaks.edge is edge.stage.form):
            return False
        found = self.peaks.overflow(
            self.samples, edge.outputs, lambda gap: bool(self._dropped([gap], drop.precision))
        )
        if found:
            drop.cause, drop.where, drop.figure = "overflow", self.peaks.edge.where(found.index), found.peak
            drop.gap, drop.culprit_record = drop.gap if drop.gap.output else found.gap, edge.rung.record
        return bool(found)

    def _dig(self, drop: Drop, before: Reached, reached: Reached) -> Progress:
        start, at = before.stage and before.stage.form, drop.gap.worst_sample
        if (
            isinstance(start, ModelCopy)
            and reached.trail
            and self._has_changed_since(start, reached.trail[0].graph)
        ):
            self.ladder.leave_out(
                "The model was not compared with its export: something that it reads has changed since."
            )
            return
        graph = start if isinstance(start, GraphCopy) else reached.stage and reached.stage.form
        exact = before if isinstance(start, GraphCopy) else reached
        if isinstance(graph, GraphCopy) and self._is_rounding(drop, graph, exact.outputs):
            if drop.precision == FLOAT32 or rank(drop.gap.sqnr) >= _TOO_COARSE_DB:
                self.ladder.skipped.append(
                    f"At the {drop.rung} rung ({drop.gap}), this model amplifies rounding as much by itself."
                )
                return
            drop.cause = "rounding"
        self._note(drop)
        yield self.ladder
        yield f"looking for what the {drop.rung} rung changed"
        if isinstance(start, ModelCopy) and reached.trail:
            drop.where = across_graphs.first_changed_module(start, reached.trail[0].graph, self.samples, at)
            drop.cause = "module"
        elif isinstance(start, GraphCopy) and self._blame_a_change(
            drop, start, before, reached, lambda it: self._dropped(it, drop.precision)
        ):
            return
        elif not reached.stage and (drop.gap.reshaped or not self._overflows(drop, before)):
            self._blame_an_operator(drop)
            drop.shared = sorted(self.plan.shipped.shared) if self.plan.shipped and not drop.cause else []

    def _has_changed_since(self, model: ModelCopy, exported: GraphCopy) -> bool:
        """A copy cannot hold all that code may read. If the export comes out otherwise now, it is no reference."""
        exports = self.plan.pipeline.of_kind(EXPORT) if self.plan.pipeline else []
        if (first := next((call for call in exports if call.subject is model), None)) is None:
            return False
        again = GraphCopy(Builder().evaluate(first), None, lambda it: it)
        found = compare(outputs_of(exported, self.samples), outputs_of(again, self.samples))
        return any(gap.mismatch or is_unexplained(gap, exported.precision) for gap in found)

    def _is_rounding(self, drop: Drop, graph: GraphCopy, exact: Outputs) -> bool:
        if drop.precision == QUANTIZED or drop.gap.reshaped or not math.isfinite(drop.gap.sqnr):
            return False
        try:
            found = across_runtime.rounding_error(graph, drop.precision, self.samples, exact)
        except Exception:
            return False  # Not every operator has a kernel for doubles.
        own = worst(found)
        noticed = own and is_unexplained(replace(own, sqnr=own.sqnr - _ROUNDING_MARGIN_DB), drop.precision)
        return bool(own and noticed and own.sqnr - _ROUNDING_MARGIN_DB < drop.gap.sqnr)

    def _blame_a_change(
        self,
        drop: Drop,
        start: GraphCopy,
        before: Reached,
        reached: Reached,
        wrong: Callable[[list[Gap]], Gap | None],
    ) -> bool:
        def is_wrong(graph: GraphCopy) -> bool:
            found = compare(before.outputs, outputs_of(graph, self.samples), self.names)
            if any(gap.mismatch for gap in found):
                raise NotReplayable("its outputs have another form")
            return bool(wrong(found if drop.gap.reshaped else [replace(it, reshaped="") for it in found]))

        if (found := across_graphs.first_wrong_change(start, reached.trail, is_wrong)) is None:
            return False
        good, change = found
        drop.cause, drop.culprit_record = "pass" if change.is_pass else "edit", change.record
        drop.where = Where(pass_=change.name if change.is_pass else None)
        last = self.reached[-1]
        if change.by_backend and (last.stage or wrong(last.rung.against_before)):
            drop.doubt = (
                "A backend's pass may leave a graph that only the backend reads rightly, and no run of the "
                "program confirms this."
            )
        search = across_graphs.first_reshaped_op if drop.gap.reshaped else across_graphs.first_changed_op
        place = search(good, change.graph, self.samples, drop.gap.worst_sample)
        drop.where = replace(place, pass_=drop.where.pass_)
        drop.difference = across_graphs.changed_arguments(good, change.graph, place)
        return True

    def _blame_an_operator(self, drop: Drop) -> None:
        assert self.plan.shipped
        edge = self.plan.shipped.edge
        source = edge.exported
        if self.plan.pipeline is None:
            raise NotReplayable("the calls that lowered it were not kept")
        assert isinstance(source.form, GraphCopy) and isinstance(edge.form, GraphCopy)
        found = across_runtime.first_wrong_op(
            source.form,
            edge.form,
            self.plan.pipeline,
            [replace(it, method=edge.method) for it in self.samples],
            drop.gap,
        )
        if found is None:
            place = "" if drop.rung == RUNTIME or self.plan.pipeline.runner else " on this machine"
            self.ladder.skipped.append(
                f"Lowered again and run{place} with its intermediate values as outputs, every operator was "
                "right."
            )
            return
        drop.where, drop.culprit_record = source.form.where(found.index), source.record
        drop.backend = _backend_at(edge.form, drop.where)
        if drop.precision == gaps.FLOAT16 and found.peak > gaps.FLOAT16_MAX:
            drop.cause, drop.figure = "overflow", found.peak
        else:
            drop.cause, drop.figure = drop.cause or "operator", found.gap.sqnr


def _backend_at(edge: GraphCopy, where: Where) -> str:
    """The backend that took an operator of the exported graph; empty for the portable kernels."""
    places = ((op, edge.recorded.find(op.id)) for op in edge.ops if op.kind == CALL and not op.role)
    nearby = [
        (op, node)
        for op, node in places
        if node and (node.where.module, node.where.line) == (where.module, where.line)
    ]
    name = (where.op or "").partition(".")[2].partition(".")[0].rstrip("_")
    return next(
        (op.backend for op, node in nearby if name in node.op), nearby[0][0].backend if nearby else ""
    )
