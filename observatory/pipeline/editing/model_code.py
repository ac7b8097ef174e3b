"""Give a function of the model another body. It holds only while a trial builds, so the reference keeps the old one."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType

import torch

from observatory.pipeline.editing.changes import Change, NewBody
from observatory.pipeline.editing.edits import Edit
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.places import Definition, with_nested_code
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING


@dataclass(frozen=True)
class Recode(Edit):
    """Gives functions of the model other bodies while they are traced."""

    definitions: Sequence[Definition]
    words: str

    def apply(self, pipeline: Pipeline) -> Pipeline:
        traced_again = pipeline.rewritten(
            lambda call: call.with_arguments() if call.kind in (EXPORT, LOWERING) else call
        )
        return replace(traced_again, definitions=(*pipeline.definitions, *self.definitions))

    def source(self) -> Change:
        return tuple(
            NewBody(it.site, Snippet(it.text, ("import torch",) if "torch." in it.text else ()))
            for it in self.definitions
        )

    def __str__(self) -> str:
        return self.words


@contextlib.contextmanager
def in_force(definitions: Sequence[Definition]) -> Iterator[None]:
    """Swaps in the new bodies for the block. This changes the user's functions, so it belongs in a worker."""
    with contextlib.ExitStack() as undoing:
        for definition in definitions:
            # With its whole file, from which it gets its closure, its class and its future imports.
            whole = compile(definition.text, definition.file, "exec", dont_inherit=True)
            new = next(filter(definition.is_of, with_nested_code(whole)))
            for function in _functions_of(definition):
                undoing.callback(setattr, function, "__code__", function.__code__)
                function.__globals__.setdefault("torch", torch)
                function.__code__ = new
        yield


def _functions_of(definition: Definition) -> list[FunctionType]:
    """Finds every function with this code, wherever a decorator, a closure or a copy of the model holds it."""
    gc.unfreeze()
    return [it for it in gc.get_objects() if type(it) is FunctionType and definition.is_of(it.__code__)]
