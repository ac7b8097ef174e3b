"""The quantization that a search is about, and the mixer and the knobs that suit it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from observatory.lens import Graph, Invocation, ObservatoryError, Pipeline
from observatory.pipeline.backend import backend_of_package
from observatory.pipeline.editing.settings import Knobs, Layer
from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.models import ModelCopy, swapped_modules
from observatory.pipeline.keeping.stages import Stage
from observatory.pipeline.keeping.tracker import Tracker
from observatory.pipeline.running.building import Builder, stages_in
from observatory.pipeline.samples import Sample
from observatory.schema.ladder import CONVERTED
from observatory.schema.quantization import PREPARE, QUANTIZE

from .goals import Goal
from .graph_mixer import GraphMixer
from .mixers import Mixer
from .module_mixer import ModuleMixer


@dataclass
class Subject:
    top: Stage
    """The last stage that the quantized model went through."""
    pipeline: Pipeline | None

    @classmethod
    def newest(cls, tracker: Tracker, method: str | None) -> Subject:
        with contextlib.suppress(ObservatoryError):
            top = tracker.copies.newest(method)
            pipeline = tracker.pipeline_after(top.record)
            if pipeline and pipeline.of_kind(
                QUANTIZE
            ):  # It has no rung if only a part of the model was given.
                return cls(top, pipeline)
        top = tracker.copies.newest(method, CONVERTED)
        return cls(top, tracker.pipeline_after(top.record))

    @property
    def method(self) -> str:
        return self.top.method if self.pipeline and self.top.method in self.pipeline.methods else "forward"

    @property
    def quantized(self) -> Stage:
        chain = self.top.chain()
        return next((stage for stage in reversed(chain) if stage.rung == CONVERTED), chain[0])

    @property
    def painted(self) -> Stage:
        """The first that has a graph of the quantized model."""
        chain = self.top.chain()
        return next(it for it in chain[chain.index(self.quantized) :] if isinstance(it.form, GraphCopy))

    @property
    def _call(self) -> Invocation | None:
        """None where it cannot be made again: training is not repeated."""
        if not self.pipeline or self.quantized.trained:
            return None
        stages = stages_in(self.pipeline.methods.get(self.method))
        if isinstance(self.quantized.form, ModelCopy):
            return next((it for it in reversed(stages) if it.kind == QUANTIZE), None)
        call = next((it for it in stages if it.record == self.quantized.record), None)
        return call if any(it.kind == PREPARE for it in stages_in(call)) else None

    def run_on(self, goal: Goal) -> Pipeline | None:
        if not (self.pipeline and self._call):
            return None
        calls = (replace(it, method=self.method) for it in (*goal.samples.searched, *goal.samples.held_out))
        return replace(self.pipeline, inferences=tuple(calls), scorer=goal.scores)

    def opened(self, sample: Sample) -> tuple[Mixer, Knobs]:
        """This quantizes, so it belongs in a worker."""
        torch.set_grad_enabled(False)
        form, call, pipeline = self.quantized.form, self._call, self.pipeline
        if isinstance(form, GraphCopy):
            mixer: Mixer = GraphMixer(call, pipeline, form, sample)
            knobs = _knobs_of_graph(call, pipeline) if call and pipeline else Knobs(Invocation(dict))
        elif call and pipeline:
            mixer, knobs = _for_modules(call, pipeline, form, sample)
        else:
            raise ObservatoryError("its call of `quantize_` was not kept")
        if not mixer.layers:
            raise ObservatoryError("no layer of the model is quantized")
        return mixer, knobs

    def nodes_of(self, layers: Sequence[Layer]) -> dict[str, list[str]]:
        form = self.painted.form
        graph = form.recorded if isinstance(form, GraphCopy) else Graph([])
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
    """Of several calls, as for the embedding and then the linears, the one that quantizes the most layers."""
    from .torchao_knobs import TorchaoKnobs

    def layers(call: Invocation) -> int:
        return len(swapped_modules(Builder().evaluate(call.subject), Builder().evaluate(call)))

    method = next(given for given in pipeline.methods.values() if last in stages_in(given))
    calls = [it for it in stages_in(method) if it.kind == QUANTIZE]
    call = max(reversed(calls), key=layers) if len(calls) > 1 else last
    mixer = ModuleMixer(call, pipeline, exported, sample)
    config = Builder().evaluate(call.value("config"))
    return mixer, TorchaoKnobs(call, config, pipeline.backends, mixer.layers, mixer.paths)
