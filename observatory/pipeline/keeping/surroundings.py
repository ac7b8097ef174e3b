"""Keep what a model's code reads from outside the model: class attributes, globals and closures."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from observatory.confinement.redirection import is_redirected
from observatory.pipeline.places import is_the_users_file, with_nested_code

_FRAMEWORK = ("torch", "torchao", "executorch", "builtins", "observatory")
_DEEPEST_MODULE = 3
"""This reaches a name such as `torch.nn.functional.gelu`. Modules refer to one another in circles."""
ABSENT = object()


@dataclass(frozen=True, eq=False)
class Binding:
    """Describes a name of a class, a module's global, or a closure's cell."""

    owner: type | dict[str, Any] | CellType
    name: str = ""

    def get(self) -> object:
        if isinstance(self.owner, CellType):
            return self.owner.cell_contents if self.owner != CellType() else ABSENT
        return (self.owner if isinstance(self.owner, dict) else vars(self.owner)).get(self.name, ABSENT)

    def set(self, value: object) -> None:
        if value is ABSENT or self.get() is value or is_redirected(self.get()):
            return
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
        else:
            setattr(self.owner, self.name or "cell_contents", value)


def bindings_of(model: torch.nn.Module) -> list[Binding]:
    """Returns all that the user's own code names and, of a library's classes, the `forward` that the user may patch."""
    found: dict[tuple[int, str], Binding] = {}
    # A function in an attribute is copied with the model, cells and all. Its own cells would keep the model alive.
    own = {id(each): each for module in model.modules() for each in vars(module).values()}
    waiting: list[object] = [*map(type, model.modules()), *own.values()]
    seen: set[int] = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, (staticmethod, classmethod)) or inspect.ismethod(value):
            value = value.__func__
        if id(value) in seen or not isinstance(value, (type, FunctionType)):
            continue
        seen.add(id(value))
        named = _of_class(value) if isinstance(value, type) else _of_function(value, id(value) not in own)
        for binding in named:
            found[id(binding.owner), binding.name] = binding
            waiting.append(binding.get())
        waiting.append(vars(value).get("__wrapped__"))  # Such as a `forward` under `@torch.no_grad()`.
    return list(found.values())


def users_functions_among(values: Iterable[object]) -> Iterator[FunctionType]:
    """Yields the user's own functions, without their decorators."""
    for value in values:
        if isinstance(value, (FunctionType, MethodType, staticmethod, classmethod)):
            function = inspect.unwrap(value if isinstance(value, FunctionType) else value.__func__)
            if isinstance(function, FunctionType) and _is_the_users_code(function.__code__.co_filename):
                yield function


def is_the_users_class(kind: type) -> bool:
    if kind.__module__.partition(".")[0] in _FRAMEWORK:
        return False
    file = getattr(inspect.getmodule(kind), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and _is_the_users_code(file))


def _is_the_users_code(file: str) -> bool:
    return is_the_users_file(file) and not file.startswith(
        (inspect.__file__.removesuffix("inspect.py"), "<eval_")
    )


def _of_class(kind: type) -> Iterator[Binding]:
    for base in kind.__mro__:
        if is_the_users_class(base) and type(base) is type:
            yield from (Binding(base, name) for name in vars(base) if not name.startswith("__"))
        elif "forward" in vars(base):
            yield Binding(base, "forward")


def _of_function(function: FunctionType, with_cells: bool) -> Iterator[Binding]:
    if not _is_the_users_code(function.__code__.co_filename):
        return
    if with_cells:
        yield from map(Binding, function.__closure__ or ())
    names, attributes = _names_in(function.__code__)
    for name in names & function.__globals__.keys():
        yield Binding(function.__globals__, name)
        yield from _of_module(function.__globals__[name], attributes, depth=_DEEPEST_MODULE)


def _of_module(module: object, attributes: set[str], depth: int) -> Iterator[Binding]:
    """Follows attributes of modules as far as a name such as `torch.nn.functional.gelu` goes."""
    if depth and type(module) is ModuleType:
        for name in attributes & vars(module).keys():
            yield Binding(vars(module), name)
            yield from _of_module(vars(module)[name], attributes, depth - 1)


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """Returns the globals that the code reads, and every name that it has."""
    codes = list(with_nested_code(code))
    steps = (step for each in codes for step in dis.get_instructions(each))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    return read, {name for each in codes for name in each.co_names}
