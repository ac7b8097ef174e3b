"""Find the quantization that a search is about, and the mixer and the knobs that suit it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from observatory.lens import Graph, Invocation, ObservatoryError, Pipeline, Session
from observatory.lens_internals import layer_tables
from observatory.pipeline import Sample, backend_of_package
from observatory.pipeline.editing import Knobs, Level, TunableLayer
from observatory.pipeline.keeping import GraphCopy, ModelCopy, Stage, Tracker, swapped_modules, tracker_of
from observatory.pipeline.running import Builder, stages_in
from observatory.schema.graph import family_of
from observatory.schema.ladder import CONVERTED
from observatory.schema.layers import Layers
from observatory.schema.programs import PROGRAM, Program
from observatory.schema.quantization import PREPARE, QUANTIZE
from observatory.schema.work import delegated_share, work

from .goals import Goal
from .graph_mixer import GraphMixer
from .mixers import Mixer
from .module_mixer import ModuleMixer


@dataclass
class OwnProgram:
    """This is what the user's run recorded of the program that it made."""

    size: int
    partitions: int
    delegated: float
    backends: set[str]
    table: Layers | None
    pte: bytes | None
    """It is None where the program was too large to keep, or is not whole without its `.ptd` files."""

    @classmethod
    def of(cls, session: Session, tracker: Tracker, pipeline: Pipeline | None) -> OwnProgram | None:
        if not (pipeline and pipeline.last.kind == PROGRAM and pipeline.last.succeeded):
            return None
        record = session.record(pipeline.last.record or 0)
        program = record.read(Program)
        pte = next((it.pte for it in tracker.shipped.values() if it.record == record.id), None)
        return cls(
            program.size + sum(program.external.values()),
            sum(sum(method.backends.values()) for method in program.methods.values()),
            delegated_share(record.graphs.values()),
            program.backends,
            next((table for _, table in layer_tables(session) if table.program == record.id), None),
            None if program.external else pte,
        )


@dataclass
class ModelToTune:
    top: Stage
    """It is the last stage that the model went through."""
    pipeline: Pipeline | None
    program: OwnProgram | None = None

    def __post_init__(self) -> None:
        self._opened: tuple[Mixer, Knobs] | None = None

    @classmethod
    def newest_quantized(cls, session: Session, method: str | None) -> ModelToTune:
        tracker = tracker_of(session)
        with contextlib.suppress(ObservatoryError):
            top = tracker.copies.newest(method)
            pipeline = tracker.pipeline_after(top.record)
            # It has no rung if only a part of the model was given.
            if pipeline and pipeline.of_kind(QUANTIZE):
                return cls(top, pipeline, OwnProgram.of(session, tracker, pipeline))
        top = tracker.copies.newest(method, CONVERTED)
        pipeline = tracker.pipeline_after(top.record)
        return cls(top, pipeline, OwnProgram.of(session, tracker, pipeline))

    @classmethod
    def newest_program(cls, session: Session, method: str | None) -> ModelToTune:
        """Returns the model of the newest program, which may be float."""
        tracker = tracker_of(session)
        shipped = [it for it in tracker.shipped.values() if method in (None, it.edge.method)]
        pipeline = tracker.pipeline_after(shipped[-1].record) if shipped else None
        if (program := OwnProgram.of(session, tracker, pipeline)) is None:
            which = "a program" if method is None else f"a program with the method {method!r}"
            reasons = tracker.omissions.reasons or ["Lower the model, and call `to_executorch()` first."]
            raise ObservatoryError(" ".join((f"A target for size or time needs {which}.", *reasons)))
        return cls(shipped[-1].edge, pipeline, program)

    @property
    def is_quantized(self) -> bool:
        was_converted = any(stage.rung == CONVERTED for stage in self.top.chain())
        return was_converted or bool(self.pipeline and self.pipeline.of_kind(QUANTIZE))

    def is_mostly(self, operator: str) -> bool:
        """Tells whether operators of this kind do more than half of the work of the layers that have weights."""
        graph = self._graph
        weighted = [it for it in graph if it.role == "op" and family_of(it.op).startswith(("linear", "conv"))]
        own = sum(work(graph, it) for it in weighted if family_of(it.op) == operator)
        return own > sum(work(graph, it) for it in weighted) / 2

    @property
    def method(self) -> str:
        return self.top.method if self.pipeline and self.top.method in self.pipeline.methods else "forward"

    @property
    def quantized(self) -> Stage:
        chain = self.top.chain()
        return next((stage for stage in reversed(chain) if stage.rung == CONVERTED), chain[0])

    @property
    def painted(self) -> Stage:
        """Returns the first stage that has a graph of the quantized model, on which each setting is painted."""
        chain = self.top.chain()
        return next(it for it in chain[chain.index(self.quantized) :] if isinstance(it.form, GraphCopy))

    @property
    def _graph(self) -> Graph:
        form = self.painted.form
        assert isinstance(form, GraphCopy)
        return form.recorded

    @property
    def _call(self) -> Invocation | None:
        """Returns the call that quantized the model, or None where that cannot be made again: training is not
        repeated."""
        if not self.pipeline or self.quantized.trained:
            return None
        stages = stages_in(self.pipeline.methods.get(self.method))
        if isinstance(self.quantized.form, ModelCopy):
            return next((it for it in reversed(stages) if it.kind == QUANTIZE), None)
        call = next((it for it in stages if it.record == self.quantized.record), None)
        return call if any(it.kind == PREPARE for it in stages_in(call)) else None

    @property
    def can_be_rebuilt(self) -> bool:
        return self.pipeline is not None and (self._call is not None or not self.is_quantized)

    def run_on(self, goal: Goal) -> Pipeline | None:
        if not (self.pipeline and self.can_be_rebuilt):
            return None
        calls = [*goal.samples.searched, *goal.samples.held_out]
        if len(goal.methods) == 1:
            calls = [replace(it, method=self.method) for it in calls]
        return replace(self.pipeline, inferences=tuple(calls), scorer=goal.scores)

    def knobs(self, goal: Goal) -> Knobs | None:
        """Returns None for a float model. This makes the user's quantizer, so it belongs in a worker."""
        if not (self._call and self.pipeline):
            return None
        if isinstance(self.quantized.form, GraphCopy):
            return _knobs_of_graph(self._call, self.pipeline)
        return self.opened(goal)[1]

    def opened(self, goal: Goal) -> tuple[Mixer, Knobs]:
        """This quantizes, so it belongs in a worker."""
        if self._opened:
            return self._opened
        torch.set_grad_enabled(False)
        form, call, pipeline = self.quantized.form, self._call, self.pipeline
        sample = next(it for it in goal.samples.searched if it.method == self.top.method)
        if isinstance(form, GraphCopy):
            mixer: Mixer = GraphMixer(call, pipeline, form, sample)
            knobs = _knobs_of_graph(call, pipeline) if call and pipeline else Knobs(Invocation(dict))
        elif call and pipeline:
            mixer, knobs = _for_modules(call, pipeline, form, sample)
        else:
            raise ObservatoryError("its call of `quantize_` was not kept")
        if not mixer.layers:
            raise ObservatoryError("no layer of the model is quantized")
        self._opened = mixer, knobs
        return self._opened

    def opened_copy(self, edited: Pipeline, goal: Goal, bits: int) -> tuple[Mixer, Knobs]:
        """Opens a pipeline in which a recipe quantizes a copy of the model. Its layers can only go back to float."""
        call = next(it for it in stages_in(edited.methods[self.method]) if it.record is None)
        knobs = Knobs(call)
        knobs.present = Level(f"int{bits}", 8, bits)
        return ModuleMixer(call, edited, self.top.models[-1], goal.samples.searched[0]), knobs

    def nodes_of(self, layers: Sequence[TunableLayer]) -> dict[str, list[str]]:
        graph = self._graph
        return {
            layer.name: [it for it in layer.nodes if graph.find(it)]
            or [it.id for it in graph if it.role == "op" and it.module == (layer.where.module or "")]
            for layer in layers
        }


def _knobs_of_graph(convert: Invocation, pipeline: Pipeline) -> Knobs:
    prepare = [it for it in stages_in(convert) if it.kind == PREPARE][-1]
    quantizer = Builder().evaluate(prepare.value("quantizer"))
    backends = filter(None, (backend_of_package(kind.__module__) for kind in type(quantizer).__mro__))
    return next((it.knobs(prepare, quantizer, pipeline) for it in backends), None) or Knobs(prepare)


def _for_modules(
    last: Invocation, pipeline: Pipeline, exported: ModelCopy, sample: Sample
) -> tuple[Mixer, Knobs]:
    """Opens the call of `quantize_` that changes the most layers, where there are several."""
    from .torchao_knobs import TorchaoKnobs

    def layers(call: Invocation) -> int:
        return len(swapped_modules(Builder().evaluate(call.subject), Builder().evaluate(call)))

    method = next(given for given in pipeline.methods.values() if last in stages_in(given))
    calls = [it for it in stages_in(method) if it.kind == QUANTIZE]
    call = max(reversed(calls), key=layers) if len(calls) > 1 else last
    mixer = ModuleMixer(call, pipeline, exported, sample)
    config = Builder().evaluate(call.value("config"))
    return mixer, TorchaoKnobs(call, config, pipeline.backends, mixer.layers, mixer.paths)
