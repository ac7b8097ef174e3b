"""In the worker, run the samples up the ladder, and compare each rung with the first and the one before."""

from __future__ import annotations

import functools
from dataclasses import replace

import torch

from observatory.pipeline import NotReplayable, Outputs
from observatory.pipeline.judging import compare, leaves
from observatory.pipeline.keeping import GraphCopy, Intermediate, ModelCopy, Stage, outputs_of
from observatory.pipeline.running import (
    Built,
    Substitutes,
    build_program,
    call_in_slices,
    in_pytorch,
    runner_of,
)
from observatory.schema.gaps import FLOAT32, worst
from observatory.schema.ladder import CONVERTED, EDGE, Histogram, Rung

from . import across_runtime
from .across_sizes import broken_assumption
from .drops import find_drops
from .plans import ReplayPlan
from .quantizers import quantizers_of, switched_off
from .replayed import Progress, ReplayedLadder, ReplayedRung, left_out_on_error

_BINS = 40
"""This many show a distribution's shape, and are too few to give away the values."""


class LadderReplay:
    """Does the work of one accuracy check. Calling it yields its progress."""

    def __init__(self, plan: ReplayPlan) -> None:
        self.plan, self.samples, self.ladder = plan, plan.samples, plan.ladder
        self.reached: list[ReplayedRung] = []
        self.names: list[str] = []
        self.peaks: across_runtime.Float16Peaks | None = None

    def __call__(self) -> Progress:
        torch.set_grad_enabled(False)
        trail: list[Intermediate] = []
        if self.plan.siblings:
            with left_out_on_error(self.ladder, "The buffers that its methods share were not followed"):
                self._follow_shared_buffers()
        for stage in self.plan.chain:
            trail += stage.trail
            if isinstance(stage.form, GraphCopy):
                trail.append(Intermediate(stage.record, stage.name, stage.form))
            if stage in self.plan.rungs:
                yield f"running the {stage.label or stage.rung} model"
                with left_out_on_error(
                    self.ladder, f"The {stage.label or stage.rung} model was not replayed"
                ):
                    self._reach(stage, trail)
                    trail = []
                yield self.ladder
        if self.plan.shipped:
            with left_out_on_error(self.ladder, "The program was not run"):
                self._reach_runtime()
        if self.reached:
            self.ladder.not_finite = sum(
                int(it.isnan().sum()) for each in self.reached[0].outputs for it in each
            )
            self.ladder.histogram = self._histogram()
            self.ladder.sqnr = self.reached[-1].rung.sqnr
        yield self.ladder
        yield from find_drops(ReplayedLadder(self.plan, self.reached, self.names, self.peaks))
        yield self.ladder
        if not self.ladder.is_random and any(stage.assumptions for stage in self.plan.chain):
            yield "testing what export assumed about sizes"
            with left_out_on_error(self.ladder, "What export assumed about sizes was not tested"):
                self.ladder.broken = broken_assumption(self.plan)
            yield self.ladder

    def _follow_shared_buffers(self) -> None:
        """Runs all methods' calls in order, and gives each sample the buffers as the others left them."""
        assert self.plan.pipeline and self.plan.shipped
        calls = [call for call in self.plan.pipeline.inferences if call.outputs is not None]
        starts = {method: edge.exported.form.start for method, edge in self.plan.siblings.items()}
        found = {
            call.inference: state
            for call, (state, _) in zip(
                calls, in_pytorch(starts, self.plan.shipped.shared, calls), strict=True
            )
        }
        for sample in self.samples:
            sample.buffers = found[sample.inference]

    def _reach(self, stage: Stage, trail: list[Intermediate]) -> None:
        """Runs the samples through the model as one stage left it, and adds its rung."""
        form = stage.form
        # A module takes anything, so its export says what it was meant for.
        graphs = (each.form for each in self.plan.chain if isinstance(each.form, GraphCopy))
        signed = form if isinstance(form, GraphCopy) else next(graphs, form)
        if not all(signed.fits(sample.inputs) for sample in self.samples):
            raise NotReplayable("it takes inputs of other shapes or dtypes")
        if not self.reached and stage.rung == CONVERTED and isinstance(form, GraphCopy):
            exact = outputs_of(form, self.samples, switched_off(quantizers_of(form)))
            self._add(ReplayedRung(Rung("float", stage.record, FLOAT32), exact, stage))
        substitutes = []
        if stage.rung == EDGE and isinstance(form, GraphCopy):
            self.peaks = across_runtime.Float16Peaks(form)
            watched = self.peaks.watched()
            if len(self.samples) == 1:  # A healthy edge graph is then run only once.
                watched.update(_uncached_weights(form))
            substitutes.append(watched)
        random_state = torch.get_rng_state()
        outputs = outputs_of(form, self.samples, *substitutes)
        is_random = not torch.equal(random_state, torch.get_rng_state())
        torch.set_rng_state(random_state)
        if not self.names and isinstance(form, ModelCopy):
            self.names = form.output_names
        name = stage.rung
        if any(each.rung.name == name for each in self.reached):
            name = f"re-{name}"
        rung = Rung(stage.label or name, stage.record, form.precision)
        self._add(ReplayedRung(rung, outputs, stage, is_random, trail))

    def _reach_runtime(self) -> None:
        """Adds the last rung from the outputs of the user's own calls, or else runs the program."""
        shipped = self.plan.shipped
        assert shipped and isinstance(shipped.edge.form, GraphCopy)
        if self.samples[0].outputs is not None:
            outputs = [leaves(sample.outputs) for sample in self.samples]
        else:
            pte = shipped.runnable_pte
            built = Built(pte) if pte else build_program(self.plan.pipeline)
            built.graphs[shipped.edge.method] = shipped.edge.form
            calls = [replace(sample, method=shipped.edge.method) for sample in self.samples]
            runner = (self.plan.pipeline and self.plan.pipeline.runner) or runner_of(built.pte)
            outputs = list(runner.run(built, calls))
        precision = shipped.edge.form.runtime_precision
        record = self.samples[0].inference or shipped.record
        self._add(
            ReplayedRung(
                Rung(self.plan.target, record, precision, self.plan.label), outputs, trail=shipped.trail
            )
        )

    def _add(self, new: ReplayedRung) -> None:
        if self.reached:
            new.rung.against_first = compare(self.reached[0].outputs, new.outputs, self.names)
            if len(self.reached) == 1:
                new.rung.against_before = new.rung.against_first
            else:
                new.rung.against_before = compare(self.reached[-1].outputs, new.outputs, self.names)
            for gap in (gap for gap in new.rung.against_before if gap.mismatch):
                self.ladder.leave_out(f"The {new.rung.name} {gap.output} was not compared: {gap.mismatch}.")
        if self.plan.metric:
            with left_out_on_error(self.ladder, f"The {new.rung.name} model was not scored"):
                new.rung.score = self.plan.metric(new.outputs, [sample.label for sample in self.samples])
        self.reached.append(new)
        self.ladder.rungs.append(new.rung)

    def _histogram(self) -> Histogram | None:
        """Counts the values of the worst output, at the first rung and at the last."""
        found = self.reached[-1].rung.against_first
        if (gap := worst(found)) is None:
            return None
        from_the_end = found.index(gap) - len(found)
        both = [_finite_values(it.outputs, from_the_end) for it in (self.reached[0], self.reached[-1])]
        if len(both[0]) < _BINS:
            return None  # Of so few values, a histogram would be the values.
        low, high = map(float, torch.aminmax(torch.cat(both)))
        centres = [low + (high - low) * (at + 0.5) / _BINS for at in range(_BINS)]
        reference, actual = (torch.histc(values, _BINS, low, high).long().tolist() for values in both)
        return Histogram(gap.output, centres, reference, actual)


def _finite_values(outputs: Outputs, index: int) -> torch.Tensor:
    values = torch.cat([sample[index].flatten() for sample in outputs])
    values = values[values.isfinite()]
    return (values.real if values.is_complex() else values).double()


def _uncached_weights(graph: GraphCopy) -> Substitutes:
    """Keeps an interpreter from storing the quantized weights for a next run. It always calls a substitute."""
    ops = {index: graph.ops[index] for index in graph.fixed}
    return {index: functools.partial(call_in_slices, op) for index, op in ops.items() if op.role}
