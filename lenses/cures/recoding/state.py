"""State that a model keeps in plain attributes, moved into buffers."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from torch import as_tensor
from torch.nn import Module

from observatory.lens import Edit, Invocation, Pipeline, listed
from observatory.pipeline.editing.changes import Change
from observatory.pipeline.editing.model_code import Recode
from observatory.pipeline.keeping.models import ModelCopy
from observatory.pipeline.places import Definition
from observatory.schema.export import Attribute

from .functions import Function, Writer


@dataclass(frozen=True)
class _Registering:
    """A rule for `__init__`."""

    names: Container[str]
    numbers: Container[str]

    def __call__(self, node: ast.AST, write: Writer) -> str | None:
        match node:
            case ast.Assign([ast.Attribute(ast.Name(id=own), name)], value) if name in self.names:
                text = f"torch.tensor({write(value)})" if name in self.numbers else write(value)
                # Not persistent, so that the user's checkpoints still load.
                return f'{own}.register_buffer("{name}", {text}, persistent=False)'
        return None


@dataclass(frozen=True)
class _InBuffers(Edit):
    """A trial does not make the model anew, so there the attributes are moved in its copy."""

    attributes: Sequence[Attribute]
    constructors: Recode

    def apply(self, pipeline: Pipeline) -> Pipeline:
        def changed(call: Invocation) -> Invocation:
            if not isinstance(call.subject, ModelCopy):
                return call
            moved = Invocation(_with_buffers, {"model": call.subject, "attributes": self.attributes})
            return call.with_arguments(**{next(iter(call.parameters)): moved})

        return pipeline.rewritten(changed)

    def source(self) -> Change:
        return self.constructors.source()

    def __str__(self) -> str:
        return str(self.constructors)


def _with_buffers(model: Module, attributes: Sequence[Attribute]) -> Module:
    for attribute in attributes:
        owner = model.get_submodule(attribute.where.module or "")
        owner.register_buffer(attribute.name, as_tensor(vars(owner).pop(attribute.name)), persistent=False)
    return model


def in_buffers(
    model: ModelCopy, attributes: Sequence[Attribute], functions: Sequence[Function]
) -> Iterator[Edit]:
    """Only where each begins as a tensor or a number. What `None` should become is for the user to say."""
    modules = model.modules()
    owners = [modules.get(it.where.module or "") for it in attributes]
    values = [getattr(owner, it.name, None) for owner, it in zip(owners, attributes, strict=True)]
    if not all(isinstance(it, (int, float)) or hasattr(it, "dtype") for it in values):
        return
    numbers = {it.name for it, value in zip(attributes, values, strict=True) if not hasattr(value, "dtype")}
    constructors: list[Definition] = []
    for function in functions:
        names = {
            attribute.name
            for attribute, owner in zip(attributes, owners, strict=True)
            if _constructs(function, type(owner))
        }
        constructors += filter(None, [function.rewritten(_Registering(names, numbers))] if names else [])
    if constructors:
        shown = listed(dict.fromkeys(it.name for it in attributes), 3)
        yield _InBuffers(tuple(attributes), Recode(constructors, f"`register_buffer` for {shown}"))


def _constructs(function: Function, kind: type) -> bool:
    codes = (getattr(vars(base).get("__init__"), "__code__", None) for base in kind.__mro__)
    return any(map(function.definition.is_of, filter(None, codes)))
