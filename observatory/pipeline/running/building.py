"""Make the calls that invocations stand for. This runs the user's code, so it belongs in a worker."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Sequence
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from observatory.pipeline.containers import members_of, with_members
from observatory.pipeline.invocations import Invocation, Snippet, invocations_in, leaves_in
from observatory.pipeline.running.runners import Built
from observatory.pipeline.samples import NotReplayable

if TYPE_CHECKING:
    from torch.nn import Module

    from observatory.pipeline.pipeline import Pipeline

_LEAVE_THEIR_INPUT_ALONE = frozenset({"export", "module", "to_edge", "to_edge_transform_and_lower"})


class Builder:
    """Remembers results, so that no call is made twice."""

    def __init__(self) -> None:
        self.results: dict[Invocation, Any] = {}

    def evaluate(self, value: Any, clones: dict[int, Any] | None = None) -> Any:
        import torch

        from observatory.pipeline.keeping.models import ModelCopy

        clones = {} if clones is None else clones
        if isinstance(value, Invocation):
            if value not in self.results:
                self.results[value] = self._make(value)
            return self.results[value]
        if isinstance(value, Snippet):
            return value.evaluated()
        if isinstance(value, ModelCopy):
            return value.instance()
        if (members := members_of(value)) is not None:
            return with_members(value, {key: self.evaluate(it, clones) for key, it in members.items()})
        if isinstance(value, torch.Tensor):
            return clones.setdefault(id(value), value.clone())
        return copy.copy(value) if isinstance(value, set) else value

    def _make(self, call: Invocation) -> Any:
        import torch

        arguments = self.evaluate(call.arguments)
        first = call.first_parameter
        by_position = first in arguments and call.parameters[first].kind is not Parameter.KEYWORD_ONLY
        leading = [arguments.pop(first)] if by_position else []
        with torch.set_grad_enabled(call.with_grad):
            result = call.callee(*leading, **arguments)
        return leading[0] if call.in_place else result

    def run_ahead(self, stages: Iterable[Invocation]) -> None:
        """Makes stages that went well for the user, and forgets whatever that changes or uses up."""
        for stage in stages:
            if stage not in self.results:
                self.run_ahead(stages_behind(stage))
                with contextlib.suppress(Exception):  # The trial makes the call itself, and reports it.
                    self.evaluate(stage)
                self._forget_inputs(stage)

    def _forget_inputs(self, call: Invocation) -> None:
        for source in (leaf for leaf in leaves_in(call.arguments) if isinstance(leaf, Invocation)):
            if not source.kind:
                self._forget_inputs(source)
            if not source.kind or call.name not in _LEAVE_THEIR_INPUT_ALONE:
                self.results.pop(source, None)
            elif _has_sizes_from_data(self.results.get(source)):
                # A lowering leaves its symbols in the program's shape environment, and the next one trips on them.
                del self.results[source]
                self.run_ahead([source])


def _has_sizes_from_data(program: Any) -> bool:
    modules = program.graph_module.modules() if hasattr(program, "graph_module") else ()
    nodes = (node for module in modules if hasattr(module, "graph") for node in module.graph.nodes)
    return any(node.meta.get("unbacked_bindings") for node in nodes)


def stages_behind(call: Invocation) -> list[Invocation]:
    """Returns the stages whose results go into a call without passing through another stage."""
    sources = (leaf for leaf in leaves_in(call.arguments) if isinstance(leaf, Invocation))
    return [stage for source in sources for stage in ([source] if source.kind else stages_behind(source))]


def stages_in(value: Any) -> list[Invocation]:
    return [call for call in invocations_in(value) if call.kind]


def calibrated(model: Module, batches: Sequence[tuple[Any, Any]]) -> None:
    import torch

    with torch.no_grad():
        for args, kwargs in batches:
            model(*args, **kwargs)


def with_submodule(model: Module, path: str, part: Module) -> Module:
    """`part` takes over the mode of what it replaces, since `eval()` may have come after `quantize_`."""
    modes = {name: module.training for name, module in model.get_submodule(path).named_modules()}
    for name, module in part.named_modules():
        module.training = modes.get(name, module.training)
    if not path:
        return part
    model.set_submodule(path, part)
    return model


def assign(target: object, name: str, value: object) -> None:
    setattr(target, name, value)


def build_program(pipeline: Pipeline | None) -> Built:
    """Lowers the pipeline again, and returns its `.pte` with its `.ptd` files."""
    if pipeline is None:
        raise NotReplayable("the calls that made it were not kept")
    manager = Builder().evaluate(pipeline.completed().last)
    return Built(bytes(manager.buffer), {name: bytes(it) for name, it in data_files_of(manager).items()})


def data_files_of(manager: Any) -> dict[str, Any]:
    """Returns the `.ptd` files of what `to_executorch()` made, by name. Each is a `Cord`, so nothing is copied."""
    return {f"{name}.ptd": content for name, content in (manager._tensor_data or {}).items()}
