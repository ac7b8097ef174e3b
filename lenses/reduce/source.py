"""Write live objects, such as a partitioner or a quantizer, as Python that needs none of the user's modules."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import enum
import inspect
import math
import os
import sys
import textwrap
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from observatory.lens import ObservatoryError

_EDGE_OPS = "from executorch.exir.dialects._ops import ops"
_IMPORTABLE = {"torch", "torchao", "executorch", "numpy", *sys.stdlib_module_names} - {"__main__"}


class Unwritable(ObservatoryError):
    """Something in the pipeline cannot be written as source."""


@dataclass
class Construction:
    """The call that made an object, and the calls that then set it up."""

    maker: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = field(default_factory=list)


class Constructions:
    """By identity, for as long as each object lives."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], Construction]] = {}

    def note(self, value: Any, construction: Construction) -> None:
        known, key = self._known, id(_anchor(value))
        with contextlib.suppress(TypeError):
            known[key] = weakref.ref(_anchor(value), lambda _: known.pop(key, None)), construction

    def of(self, value: Any) -> Construction | None:
        return self._known.get(id(_anchor(value)), (None, None))[1]


def _anchor(value: Any) -> Any:
    """A list cannot be weakly referenced, so a list of compile specs is known by its one member."""
    return value[0] if type(value) is list and len(value) == 1 and hasattr(value[0], "key") else value


class Namer:
    """Gives values a name in a script's namespace. Trials use this, so they run with the user's own objects."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self.imports: set[str] = set()
        self.definitions: dict[str, str] = {}
        self.statements: list[str] = []

    def expression(self, value: Any) -> str:
        name = f"_given{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        return [
            *map(self.expression, args),
            *(f"{name}={self.expression(value)}" for name, value in kwargs.items()),
        ]

    def imported(self, module: str, name: str) -> str:
        self.imports.add(f"from {module} import {name}")
        return name


class Writer(Namer):
    def __init__(self, constructions: Constructions) -> None:
        super().__init__()
        self._constructions = constructions

    def expression(self, value: Any) -> str:
        if construction := self._constructions.of(value):
            return self._constructed(construction)
        if (text := literal(value, self.expression)) is not None:
            return text
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value))}.{value.name}"
        if inspect.isclass(value) or inspect.isroutine(value):
            return self._named(inspect.unwrap(value))
        if type(value).__name__ == "EdgeOpOverload":
            self.imports.add(f"{_EDGE_OPS} as exir_ops")
            return f"exir_ops.edge.{value.__name__}"
        if dataclasses.is_dataclass(value):
            changed = {
                it.name: getattr(value, it.name)
                for it in dataclasses.fields(value)
                if it.init and not _is_default(it, getattr(value, it.name))
            }
            return self._call(self.expression(type(value)), (), changed)
        return self._call(self.expression(type(value)), (), _constructor_arguments(value))

    def _call(self, callee: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        return f"{callee}({', '.join(self.arguments(args, kwargs))})"

    def _constructed(self, made: Construction) -> str:
        text = self._call(self.expression(made.maker), made.args, made.kwargs)
        if not made.calls:
            return text
        name = "quantizer" + "_" * sum(
            line.startswith("quantizer") and " = " in line for line in self.statements
        )
        self.statements.append(f"{name} = {text}")
        self.statements += [
            self._call(f"{name}.{method}", args, kwargs) for method, args, kwargs in made.calls
        ]
        return name

    def _named(self, value: Any) -> str:
        module, name = value.__module__ or "builtins", value.__qualname__
        if module.partition(".")[0] not in _IMPORTABLE:
            return self._copied(value)
        if "<" in name:
            raise Unwritable(f"`{module}.{name}` cannot be imported by name")
        return (
            str(name)
            if module == "builtins"
            else self.imported(module, name.partition(".")[0]) + "".join(name.partition(".")[1:])
        )

    def _copied(self, value: Any) -> str:
        """A pass or a predicate of the user's own is copied into the script, with whatever it refers to."""
        name = str(value.__name__)
        if name in self.definitions:
            return name
        try:
            text = textwrap.dedent(inspect.getsource(value))
        except (OSError, TypeError):
            raise Unwritable(f"the source of `{name}` is not available") from None
        if name == "<lambda>":
            raise Unwritable("a lambda cannot be copied into the script; write it with `def`")
        if issubclass(value if inspect.isclass(value) else object, sys.modules["torch"].nn.Module):
            raise Unwritable(f"the set-up names `{name}`, which is part of your model")
        self.definitions[name] = ""
        for needed, target in _referred_to(value, compile(text, name, "exec")):
            if inspect.ismodule(target) and target.__name__ == "exir.ops":
                self.imports.add(f"{_EDGE_OPS} as {needed}")
            elif inspect.ismodule(target):
                if target.__name__.partition(".")[0] not in _IMPORTABLE:
                    raise Unwritable(f"`{name}` uses `{target.__name__}`, which a maintainer may not have")
                self.imports.add(f"import {target.__name__}" + f" as {needed}" * (needed != target.__name__))
            elif (written := self.expression(target)) != needed:
                self.definitions[needed] = f"{needed} = {written}"
        del self.definitions[name]  # It goes after what it needs.
        self.definitions[name] = text.rstrip()
        return name


def literal(value: Any, inner: Callable[[Any], str]) -> str | None:
    """Containers, constants and torch's own names. None for anything else."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple, set, frozenset)) and not hasattr(value, "_fields"):
        items = ", ".join(map(inner, value))
        if isinstance(value, tuple):
            return f"({items}{',' * (len(value) == 1)})"
        return f"[{items}]" if isinstance(value, list) else f"set([{items}])"
    kind = type(value).__name__
    if kind in ("dtype", "layout", "memory_format", "qscheme") and type(value).__module__ == "torch":
        return str(value)
    if kind == "device":
        return '"cpu"'
    return f"torch.ops.{value}" if kind in ("OpOverload", "OpOverloadPacket") else None


def _is_default(spec: dataclasses.Field[Any], value: Any) -> bool:
    default = spec.default if spec.default_factory is dataclasses.MISSING else spec.default_factory()
    return default is value or (type(default) is type(value) and _state(default) == _state(value))


def _state(value: Any) -> Any:
    """What can be compared of an object that has no `==` of its own."""
    return (
        {key: item for key, item in vars(value).items() if literal(item, str)}
        if inspect.getattr_static(value, "__eq__") is object.__eq__ and hasattr(value, "__dict__")
        else value
    )


def _constructor_arguments(value: Any) -> dict[str, Any]:
    """Most classes keep each argument under its own name. Running the finished script shows if this one does not."""
    arguments = {}
    for name, parameter in inspect.signature(type(value)).parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        held = getattr(value, name, getattr(value, f"_{name}", parameter.default))
        if held is parameter.empty:
            raise Unwritable(f"it is not known with which `{name}` the `{type(value).__name__}` was made")
        if held is not parameter.default:
            arguments[name] = held
    return arguments


def _referred_to(value: Any, code: CodeType) -> Iterator[tuple[str, Any]]:
    functions = [
        inspect.unwrap(it)
        for it in ([value] if inspect.isfunction(value) else vars(value).values())
        if inspect.isfunction(it)
    ]
    scope = {
        **vars(sys.modules.get(value.__module__, object)),
        **{base.__name__: base for base in getattr(value, "__bases__", ())},
    }
    for function in functions:
        scope |= {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    yield from (
        (name, scope[name])
        for name in dict.fromkeys(_global_names(code))
        if name in scope and not name.startswith("__") and scope[name] is not value
    )


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
