"""Observe what a model does in training, and what its other methods do. It belongs in a worker."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.keeping.surroundings import is_the_users_class
from observatory.pipeline.keeping.tensors import copies
from observatory.pipeline.running.attempt import float_module
from observatory.pipeline.running.building import with_submodule
from observatory.proving.differences import is_float
from observatory.proving.inside.arguments import leaves_of
from observatory.proving.inside.exhibits import HeldModel
from observatory.proving.inside.replies import EagerModel, note_error, widened
from observatory.proving.inside.tracing import LineTracer
from observatory.proving.observations import Behaviour, Parameter, Reply, TrainingStep
from observatory.proving.probes import masks_among
from observatory.recording.failures import failure_of

_MOST_METHODS = 12
"""Each method is called before and after the patch, and a model of the user's seldom has more."""
_VALUES_DIGESTED = 256
"""A sample tells a large tensor from another, and is quick to send."""
_LARGEST_GRADIENT = 4096
"""Only so many values of a larger gradient are compared."""
_WAYS_OUT = (Tensor.numpy, Tensor.__array__, Tensor.tolist, Tensor.item, Tensor.__float__)


def behaviour_of(
    held: HeldModel, inputs: Sequence[Sequence[Any]], changed: Sequence[str], corrections: Mapping[str, Any]
) -> Iterator[Behaviour]:
    """Yields it as it grows, since one of the user's methods may never return."""
    found, tracer = Behaviour(), LineTracer(changed)

    def start() -> EagerModel:
        model = EagerModel(held, _users_own(held))
        model.set_values(corrections)
        return model

    model = start()
    found.parameters = {name: _described(it) for name, it in model.module.named_parameters()}
    found.buffers = {name: _described(it) for name, it in model.module.named_buffers()}
    with tracer.tracing() as found.arcs:
        found.training = [_train_once(held, start(), each) for each in inputs]
        yield found
        for path, name in list(_other_methods(model.module))[:_MOST_METHODS]:
            owner = type(model.module.get_submodule(path)).__name__
            found.methods[f"{owner}.{name}"] = _call_once(start(), path, name, inputs[0])
            yield found


def exact_step(
    held: HeldModel, inputs: Sequence[Any], corrections: Mapping[str, Any]
) -> Iterator[TrainingStep]:
    """Yields one step of training in float64."""
    model = EagerModel(held, _users_own(held).double())
    model.set_values(corrections)
    yield _train_once(held, model, widened(inputs))


def _users_own(held: HeldModel) -> torch.nn.Module:
    """A change that was made to a copy for export does not harm the model that the user goes on with."""
    module = float_module(held.origin)
    return with_submodule(module, held.original[0], held.original[1].instance()) if held.original else module


class _WayOut(TorchFunctionMode):
    """It notices when a tensor's values are taken out of PyTorch."""

    was_taken = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.was_taken |= function in _WAYS_OUT
        return function(*args, **(kwargs or {}))


def _train_once(held: HeldModel, model: EagerModel, inputs: Sequence[Any]) -> TrainingStep:
    masks = masks_among(leaves_of(held.example))
    varied = [at for at, it in enumerate(inputs) if is_float(it) and at not in masks]
    try:
        model.module.train()
        weights = [it.requires_grad_() for it in model.module.parameters() if it.is_floating_point()]
        digests = list(map(_digest, weights))
        given = [it.clone().requires_grad_() if at in varied else it for at, it in enumerate(inputs)]
        torch.manual_seed(0)
        with torch.enable_grad():
            with _WayOut() as way_out:
                outputs = [it for it in model.results(model.module, copies(given)) if isinstance(it, Tensor)]
            # Uneven weights keep the gradients of a normalised output from cancelling.
            losses = [(it * _uneven(it)).sum() for it in outputs if it.requires_grad]
            if losses:
                torch.stack(losses).sum().backward()
    except Exception as error:
        return TrainingStep(error=str(failure_of(error)))
    step = TrainingStep(leaves(outputs), [_gradient_of(given[at]) for at in varied], way_out.was_taken)
    for digest, weight in zip(digests, weights, strict=True):
        values = _gradient_of(weight).flatten()
        sample = values[:: 1 + len(values) // _LARGEST_GRADIENT].clone()
        step.of_weights[digest] = step.of_weights.get(digest, 0) + sample
    return step


def _other_methods(model: torch.nn.Module) -> Iterator[tuple[str, str]]:
    """Yields the public methods that the user wrote, on the first module of each of their classes."""
    first = {type(module): path for path, module in reversed(list(model.named_modules()))}
    for kind, path in reversed(first.items()):
        own = (pair for base in kind.__mro__ if is_the_users_class(base) for pair in vars(base).items())
        names = (name for name, it in own if inspect.isfunction(it) and not name.startswith("_"))
        yield from ((path, name) for name in dict.fromkeys(names) if not hasattr(torch.nn.Module, name))


def _call_once(model: EagerModel, path: str, name: str, inputs: Sequence[Any]) -> Reply:
    """Calls a method between two inferences, so that a method that resets or switches something has its effect seen."""
    reply, method = Reply(), getattr(model.module.get_submodule(path), name)
    takes_nothing = all(it.default is not it.empty for it in inspect.signature(method).parameters.values())
    torch.manual_seed(0)
    try:
        with torch.no_grad():
            model.module.eval()
            model(inputs)
            result = leaves_of(method()) if takes_nothing else model.results(method, copies(inputs))
            reply.outputs = [leaves([it for it in result if isinstance(it, Tensor)]), model(inputs)]
    except Exception as error:
        note_error(reply, error)
    return reply


def _uneven(like: Tensor) -> Tensor:
    return torch.rand(like.shape, generator=torch.Generator().manual_seed(0)).to(like.dtype)


def _gradient_of(value: Tensor) -> Tensor:
    return torch.zeros_like(value).detach() if value.grad is None else value.grad


def _described(tensor: Tensor) -> Parameter:
    norm = float(torch.linalg.vector_norm(tensor.detach().double().nan_to_num(0, 1, 1)))
    return Parameter(tuple(tensor.shape), _digest(tensor), norm)


def _digest(weight: Tensor) -> str:
    flat = weight.detach().flatten()
    sample = flat[:: 1 + len(flat) // _VALUES_DIGESTED].float().tolist()
    return hashlib.sha256(repr((tuple(weight.shape), sample)).encode()).hexdigest()[:16]
