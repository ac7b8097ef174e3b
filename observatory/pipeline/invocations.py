"""Hold calls as values. The arguments of one may be the results of others, so a whole pipeline is one expression."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from string import Template
from typing import Any

from observatory.pipeline.containers import members_of, with_members
from observatory.pipeline.places import CallSite, Place

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(eq=False)
class Invocation:
    """Describes one call: a stage such as `to_edge`, or the making of an argument such as a partitioner."""

    function: str | Callable[..., Any]
    """This is `module:name`, or the callable itself where it has no such name."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """These are the arguments that were given, by name. A method's object is `self`."""
    place: Place | None = None
    in_place: bool = False
    """This says whether the call changes its first argument, which then stands for its result."""
    kind: str = ""
    """A stage has the kind of its record here, and any other call has nothing."""
    record: int | None = None
    succeeded: bool = False
    """This says whether the user's own call returned."""
    with_grad: bool = True

    def __repr__(self) -> str:
        return f"<{self.name}({', '.join(self.arguments)})>"

    @property
    def callee(self) -> Callable[..., Any]:
        found: Callable[..., Any] = (
            pkgutil.resolve_name(self.function) if isinstance(self.function, str) else self.function
        )
        return found

    @property
    def name(self) -> str:
        if isinstance(self.function, str):
            return self.function.replace(":", ".").rpartition(".")[2]
        return self.function.__name__

    @property
    def package(self) -> str:
        return self.function.partition(":")[0] if isinstance(self.function, str) else self.function.__module__

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(undecorated(self.callee)).parameters

    @property
    def site(self) -> CallSite:
        names = (name for name, it in self.parameters.items() if it.kind in _POSITIONAL and name != "self")
        return CallSite(self.name, tuple(names), self.place)

    @property
    def first_parameter(self) -> str:
        return next(iter(self.parameters), "")

    @property
    def subject(self) -> Any:
        """Returns its first argument, which is what a stage works on."""
        return self.arguments.get(self.first_parameter)

    def value(self, parameter: str) -> Any:
        """Returns an argument as it was given, or else its default."""
        if parameter in self.arguments:
            return self.arguments[parameter]
        default = self.parameters[parameter].default if parameter in self.parameters else None
        is_factory = type(default).__name__ == "_HAS_DEFAULT_FACTORY_CLASS"
        return None if default is inspect.Parameter.empty or is_factory else default

    def with_arguments(self, /, **arguments: Any) -> Invocation:
        return replace(self, arguments={**self.arguments, **arguments}, succeeded=False)

    def is_written_at(self, other: Invocation) -> bool:
        """Says whether one change to the source changes both, as in a loop or a helper that is called twice."""
        lines = [each.place and each.place.frames[0] for each in (self, other)]
        return self.function == other.function and lines[0] == lines[1]


@dataclass(frozen=True)
class Snippet:
    """Holds Python that a trial evaluates and a patch contains."""

    text: str
    """`$it` stands for the value that it replaces, and `$name` for that argument of the same call."""
    imports: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()
    result_name: str = ""
    """Where the code reads best as a statement of its own, a patch assigns it to this variable."""

    @property
    def placeholders(self) -> list[str]:
        return [found["named"] for found in Template.pattern.finditer(self.text) if found["named"]]

    def filled(self, texts: Mapping[str, str]) -> str:
        return Template(self.text).safe_substitute(texts)

    def evaluated(self, /, **values: Any) -> Any:
        namespace = {f"_{name}": value for name, value in values.items()}
        exec("\n".join((*self.imports, *self.definitions)), namespace)
        return eval(self.filled({name: f"_{name}" for name in values}), namespace)

    def applied(self, /, **values: Any) -> Invocation:
        """Returns a call that evaluates the snippet once the pipeline is built."""
        return Invocation(self.evaluated, {name: values.get(name) for name in self.placeholders})


def undecorated(function: Any) -> Any:
    """ExecuTorch's logging decorator does not use `functools.wraps`, but its closure has the function."""
    function = (
        function if isinstance(function, type) else inspect.unwrap(getattr(function, "__func__", function))
    )
    if getattr(function, "__name__", "") == "wrapper":
        return inspect.getclosurevars(function).nonlocals.get("func", function)
    return function


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns `value` with each leaf changed. A container in which nothing changes stays the same object."""
    if (members := members_of(value)) is None:
        return change(value)
    changed = {key: mapped(member, change) for key, member in members.items()}
    if all(changed[key] is member for key, member in members.items()):
        return value
    return with_members(value, changed)


def leaves_in(value: Any) -> list[Any]:
    if (members := members_of(value)) is None:
        return [value]
    return [leaf for member in members.values() for leaf in leaves_in(member)]


def invocations_in(value: Any) -> Iterator[Invocation]:
    """Yields each invocation once, after those whose results it takes."""
    seen: set[Invocation] = set()

    def walk(within: Any) -> Iterator[Invocation]:
        for leaf in leaves_in(within):
            if isinstance(leaf, Invocation) and leaf not in seen:
                seen.add(leaf)
                yield from walk(leaf.arguments)
                yield leaf

    return walk(value)


def rewritten(value: Any, change: Callable[[Invocation], Any]) -> Any:
    """Whatever `change` leaves alone, and that depends on nothing changed, stays the same object."""
    done: dict[Invocation, Any] = {}

    def one(leaf: Any) -> Any:
        if not isinstance(leaf, Invocation):
            return leaf
        if leaf not in done:
            arguments = mapped(leaf.arguments, one)
            done[leaf] = change(leaf if arguments is leaf.arguments else leaf.with_arguments(**arguments))
        return done[leaf]

    return mapped(value, one)
