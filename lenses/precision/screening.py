"""Score an edited pipeline in PyTorch, without its last export and its lowering, which take most of a trial."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from observatory.lens import Invocation, Pipeline
from observatory.pipeline import Outputs, mapped, rewritten
from observatory.pipeline.keeping import RunningModel, model_copy_in, shared_buffers, twin_of
from observatory.pipeline.running import Builder, in_pytorch, prepare_worker, stages_in
from observatory.schema.export import EXPORT
from observatory.schema.quantization import QUANTIZE

from .goals import Goal, Scores


class Screen:
    """Scores settings in PyTorch. It runs the user's model, so it belongs in a worker."""

    def __init__(self, pipeline: Pipeline, goal: Goal) -> None:
        prepare_worker(pipeline)
        self._goal, self._calls = goal, pipeline.inferences
        self._origins = {method: pipeline.origin(method) for method in {it.method for it in self._calls}}
        self._shared = shared_buffers([model_copy_in(it.model) for it in self._origins.values()])
        self._exports: dict[Invocation, Any] = {}

    @functools.cached_property
    def exact(self) -> Outputs:
        """Returns the float model's outputs."""

        def in_float(call: Invocation) -> Any:
            return call.subject if call.kind == QUANTIZE else call

        return self._outputs({method: rewritten(it.model, in_float) for method, it in self._origins.items()})

    def scores(self, edited: Pipeline) -> Scores:
        models = {method: _before_its_export(edited.methods[method]) for method in self._origins}
        needed = stages_in(models)
        self._exports = {call: program for call, program in self._exports.items() if call in needed}
        return self._goal.scores(self.exact, self._outputs(models))

    def _outputs(self, models: Mapping[str, Any]) -> Outputs:
        starts = {method: functools.partial(self._start, method, model) for method, model in models.items()}
        with torch.no_grad():
            return [outputs for _, outputs in in_pytorch(starts, self._shared, self._calls)]

    def _start(self, method: str, model: Any) -> RunningModel:
        builder = Builder()
        # A module shares its buffers with the export that it came from, so one with state needs its own.
        if not self._goal.samples.have_state:
            for export in filter(_is_the_first_export, stages_in(model)):
                if export not in self._exports:
                    self._exports[export] = Builder().evaluate(export)
                builder.results[export] = self._exports[export]
        made = builder.evaluate(rewritten(model, with_own_quantizer))
        origin = self._origins[method]
        spec = pytree.tree_structure((tuple(builder.evaluate(origin.args)), builder.evaluate(origin.kwargs)))
        return RunningModel(
            made if isinstance(made, torch.nn.Module) else made.module(), spec, model_copy_in(model)
        )


def _is_the_first_export(stage: Invocation) -> bool:
    return [it for it in stages_in(stage) if it.kind == EXPORT] == [stage]


def _before_its_export(given: Any) -> Any:
    return given.subject if isinstance(given, Invocation) and given.kind == EXPORT else given


def with_own_quantizer(call: Invocation) -> Invocation:
    """A recipe, or a quantizer whose making was not seen, is one live object, which each setting would change."""
    arguments = mapped(
        call.arguments, lambda it: twin_of(it, lambda same: same) if hasattr(it, "annotate") else it
    )
    return call if arguments is call.arguments else call.with_arguments(**arguments)
