"""Run one form of a run's models on the judge's inputs. It changes the user's objects, so it belongs in a worker."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch._export.utils import _compiling_state_context
from torch.overrides import TorchFunctionMode

from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.keeping.models import RunningModel, model_copy_in, shared_buffers
from observatory.pipeline.keeping.tensors import copies, same
from observatory.pipeline.running.attempt import float_module
from observatory.pipeline.running.runners import in_pytorch
from observatory.pipeline.samples import Sample
from observatory.proving.differences import is_float
from observatory.proving.inside.arguments import leaves_of, with_leaves
from observatory.proving.inside.exhibits import HeldModel
from observatory.proving.inside.tracing import LineTracer
from observatory.proving.observations import Form, Reply
from observatory.recording.failures import failure_of


class EagerModel(RunningModel):
    """Takes and gives flat values, whatever the classes of the model's own arguments and results."""

    def __init__(self, held: HeldModel, module: torch.nn.Module, reply: Reply | None = None) -> None:
        super().__init__(module, None, model_copy_in(held.origin.model), sparing=False)
        self._example, self._reply = held.example, reply or Reply()

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        given = copies(inputs)
        outputs = [value.clone() for value in leaves(self.results(self.module, given))]
        pairs = ((was, now) for was, now in zip(inputs, given, strict=True) if isinstance(was, Tensor))
        self._reply.overwrites_an_input |= not all(same(was, now) for was, now in pairs)
        return outputs

    def results(self, function: Any, inputs: Sequence[Any]) -> list[Any]:
        """Returns the leaves of what the model, or another of its methods, makes of the inputs."""
        if self._origin:
            self._origin.restore_surroundings()
        args, kwargs = with_leaves(self._example, inputs)
        with torch.compiler.set_stance("force_eager"):
            return leaves_of(function(*args, **kwargs))


def replies(
    models: Mapping[str, HeldModel],
    form: Form,
    series: Sequence[Sequence[Sample]],
    changed: Sequence[str],
    corrections: Mapping[str, Any],
) -> Iterator[Reply]:
    """Yields a reply for each series. `models` are by the names that the calls use, and `corrections` replace
    the model's own values."""
    torch.set_grad_enabled(False)
    tracer = LineTracer(changed if form not in (Form.GRAPH, Form.PROGRAM) else ())
    for calls in series:
        torch.manual_seed(0)
        reply = Reply()
        try:
            with tracer.tracing() as reply.arcs, _conditions_of(form):
                reply.outputs.extend(_outputs(models, form, calls, corrections, reply))
        except Exception as error:
            note_error(reply, error)
        yield reply


def note_error(reply: Reply, error: Exception) -> None:
    functions = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    reply.error = str(failure_of(error))
    reply.is_a_check = any(it.startswith("_check") for it in functions) or "Runtime assertion" in str(error)


def _outputs(
    models: Mapping[str, HeldModel],
    form: Form,
    calls: Sequence[Sample],
    corrections: Mapping[str, Any],
    reply: Reply,
) -> Iterator[list[Tensor]]:
    program = models[calls[0].method].program
    if form is Form.PROGRAM:
        assert program.runner
        return program.runner.run(
            program.built, [replace(it, method=models[it.method].method) for it in calls]
        )
    own = {name: it for name, it in models.items() if it.program is program}
    starts: dict[str, Any]
    if form is Form.GRAPH:
        starts = {name: it.graph.start for name, it in own.items() if it.graph}
    else:
        starts = {name: functools.partial(_eager, it, form, corrections, reply) for name, it in own.items()}
    if form is Form.WIDENED:
        calls = [replace(it, inputs=widened(it.inputs)) for it in calls]
    shared = shared_buffers([model_copy_in(it.origin.model) for it in own.values()])
    return (outputs for _, outputs in in_pytorch(starts, shared, calls))


def _eager(held: HeldModel, form: Form, corrections: Mapping[str, Any], reply: Reply) -> EagerModel:
    module = float_module(held.origin)
    if form in (Form.EVALUATING, Form.WIDENED):
        for each in module.modules():
            each.training = False
    model = EagerModel(held, module.double() if form is Form.WIDENED else module, reply)
    model.set_values(corrections)
    return model


def widened(inputs: Sequence[Any]) -> list[Any]:
    return [it.double() if is_float(it) else it for it in inputs]


def _conditions_of(form: Form) -> contextlib.AbstractContextManager[object]:
    conditions: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if form is Form.EXPORTING:
        conditions = _compiling_state_context()  # This is how export itself makes `is_exporting()` true.
    elif form in (Form.EVALUATING, Form.WIDENED):
        conditions = _WithoutDropout()
    return conditions


class _WithoutDropout(TorchFunctionMode):
    """It switches off even the dropout that a model applies whatever its mode, which is a fault that gets patched."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if "dropout" in name and "training" in kwargs:
            kwargs["training"] = False
        elif name == "scaled_dot_product_attention":
            kwargs.pop("dropout_p", None)
        return function(*args, **kwargs)
