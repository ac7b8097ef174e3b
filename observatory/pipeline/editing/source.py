"""Write live objects, such as a partitioner or a quantizer, as Python that needs none of the user's modules."""

from __future__ import annotations

import dis
import enum
import inspect
import json
import math
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from observatory.errors import ObservatoryError
from observatory.pipeline.invocations import Invocation, Snippet, undecorated
from observatory.pipeline.places import with_nested_code
from observatory.pipeline.running.building import assign

_EDGE_OPS = "from executorch.exir.dialects._ops import ops"
_IMPORTABLE = {"torch", "torchao", "executorch", "numpy", *sys.stdlib_module_names} - {"__main__"}


class NoSourceForm(ObservatoryError):
    """Something in the pipeline cannot be written as source."""


class SourceWriter:
    """Gathers what the expressions that it writes need: imports, definitions, and statements that come first."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: dict[str, str] = {}
        self.statements: list[str] = []

    def imported(self, module: str, name: str) -> str:
        self.imports.add(f"from {_public_home(module, name)} import {name}")
        return name

    def arguments(self, arguments: Mapping[str, Any]) -> list[str]:
        return [f"{name}={self.expression(value)}" for name, value in arguments.items()]

    def expression(self, value: Any) -> str:
        if isinstance(value, Invocation):
            return self._call_text(value)
        if isinstance(value, Snippet):
            self.imports.update(value.imports)
            self.definitions.update({text: text for text in value.definitions})
            return value.text
        if (text := literal(value, self.expression)) is not None:
            return text
        if isinstance(value, enum.Enum):
            return f"{self.expression(type(value))}.{value.name}"
        if inspect.isclass(value) or inspect.isroutine(value) or hasattr(value, "__wrapped__"):
            return self._import_or_copy(undecorated(value))
        if type(value).__name__ == "EdgeOpOverload":
            self.imports.add(f"{_EDGE_OPS} as exir_ops")
            return f"exir_ops.edge.{value.__name__}"
        return self._call_text(Invocation(type(value), _constructor_arguments(value)))

    def _call_text(self, call: Invocation) -> str:
        if not call.in_place:
            return f"{self.expression(call.callee)}({', '.join(self.arguments(call.arguments))})"
        name = self.expression(call.subject)
        if not name.isidentifier():
            earlier = sum(" = " in line for line in self.statements)
            made, name = name, "quantizer" + "_" * earlier
            self.statements.append(f"{name} = {made}")
        rest = {key: value for key, value in call.arguments.items() if value is not call.subject}
        if call.function is assign:
            self.statements.append(f"{name}.{rest['name']} = {self.expression(rest['value'])}")
        else:
            self.statements.append(f"{name}.{call.name}({', '.join(self.arguments(rest))})")
        return name

    def _import_or_copy(self, value: Any) -> str:
        module, name = value.__module__ or "builtins", value.__qualname__
        if module.partition(".")[0] not in _IMPORTABLE:
            return self._copy_definition(value)
        if "<" in name:
            raise NoSourceForm(f"`{module}.{name}` cannot be imported by name")
        if module != "builtins":
            self.imported(module, name.partition(".")[0])
        return str(name)

    def _copy_definition(self, value: Any) -> str:
        """A pass or a predicate of the user's own is copied into the script, with whatever it refers to."""
        name = str(value.__name__)
        if name in self.definitions:
            return name
        try:
            text = textwrap.dedent(inspect.getsource(value))
        except (OSError, TypeError):
            raise NoSourceForm(f"the source of `{name}` is not available") from None
        if name == "<lambda>":
            raise NoSourceForm("a lambda cannot be copied into the script; write it with `def`")
        if inspect.isclass(value) and issubclass(value, sys.modules["torch"].nn.Module):
            raise NoSourceForm(f"the set-up names `{name}`, which is part of your model")
        self.definitions[name] = ""
        for needed, target in _referred_to(value, compile(text, name, "exec")):
            if inspect.ismodule(target) and target.__name__ == "exir.ops":
                self.imports.add(f"{_EDGE_OPS} as {needed}")
            elif inspect.ismodule(target):
                if target.__name__.partition(".")[0] not in _IMPORTABLE:
                    raise NoSourceForm(f"`{name}` uses `{target.__name__}`, which a maintainer may not have")
                alias = "" if needed == target.__name__ else f" as {needed}"
                self.imports.add(f"import {target.__name__}{alias}")
            elif (written := self.expression(target)) != needed:
                self.definitions[needed] = f"{needed} = {written}"
        del self.definitions[name]  # It goes after what it needs.
        self.definitions[name] = text.rstrip()
        return name


def snippet_of(value: Any) -> Snippet:
    """Writes a value as one expression, or raises `NoSourceForm`."""
    writer = SourceWriter()
    text = writer.expression(value)
    if writer.statements:
        raise NoSourceForm("it takes several statements")
    imports = writer.imports | ({"import torch"} if "torch." in text else set())
    return Snippet(text, tuple(sorted(imports)), tuple(writer.definitions.values()))


def edge_operator(op: str) -> Snippet:
    """Writes an edge operator. `op` is named as a node has it, such as `aten.add.Tensor`."""
    return Snippet(f"exir_ops.edge.{op}", (f"{_EDGE_OPS} as exir_ops",))


def sorted_imports(lines: Iterable[str]) -> list[str]:
    """Puts the `import` lines before the `from` lines, as isort does."""
    return sorted(lines, key=lambda line: (line.startswith("from"), line))


def _public_home(module: str, name: str) -> str:
    """Returns the shortest package that offers it."""
    parts, value = module.split("."), getattr(sys.modules.get(module), name, None)
    homes = (".".join(parts[:count]) for count in range(2, len(parts)))
    return next(
        (it for it in homes if value and vars(sys.modules.get(it, object)).get(name) is value), module
    )


def literal(value: Any, inner: Callable[[Any], str]) -> str | None:
    """Writes a container, a constant or one of torch's own names. Returns None for anything else."""
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return json.dumps(value) if isinstance(value, str) and value.isascii() else repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple, set, frozenset)) and not hasattr(value, "_fields"):
        if isinstance(value, tuple):
            return tuple_of(map(inner, value))
        items = ", ".join(map(inner, value))
        if isinstance(value, list):
            return f"[{items}]"
        return f"{{{items}}}" if items else "set()"
    kind = type(value).__name__
    if kind in ("dtype", "layout", "memory_format", "qscheme") and type(value).__module__ == "torch":
        return str(value)
    if kind == "device":
        return '"cpu"'
    return f"torch.ops.{value}" if kind in ("OpOverload", "OpOverloadPacket") else None


def tuple_of(members: Iterable[str]) -> str:
    texts = list(members)
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def _constructor_arguments(value: Any) -> dict[str, Any]:
    """Most classes keep each argument under its own name. Running the finished script shows if this one does not."""
    try:
        parameters = inspect.signature(type(value)).parameters
    except ValueError:  # A native class need not have a signature.
        raise NoSourceForm(f"it is not known how a `{type(value).__name__}` is made") from None
    arguments = {}
    for name, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        held = getattr(value, name, getattr(value, f"_{name}", parameter.default))
        if held is parameter.empty:
            raise NoSourceForm(f"it is not known with which `{name}` the `{type(value).__name__}` was made")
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
    steps = (step for each in with_nested_code(code) for step in dis.get_instructions(each))
    return (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
