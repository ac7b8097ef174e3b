"""Check quickly whether a model's code writes to anything, which spares most models a run in the worker."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from observatory.pipeline import with_nested_code

_WRITES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"})
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "pop", "popleft", "push", "setattr", "setdefault", "update"}
)


def reachable_code(model: Any) -> Iterator[CodeType]:
    """Yields every `forward`, and whatever method or function of the model's it may call, judged by name alone."""
    modules = list(model.modules())
    owners = {type(each) for module in modules for each in (module, *vars(module).values())}
    namespaces = [
        vars(kind) for kind in {base for owner in owners for base in owner.__mro__} if _is_the_users(kind)
    ]
    # A function may also be an attribute of one module, or a hook on it.
    namespaces += map(vars, modules)
    waiting = [namespace["forward"] for namespace in namespaces if "forward" in namespace]
    for module in modules:
        waiting += (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
    seen: set[CodeType] = set()
    while waiting:
        function = _function_in(waiting.pop())
        if function is None or function.__code__ in seen or "<eval_" in function.__code__.co_filename:
            continue
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                waiting.append(cell.cell_contents)
        for code in with_nested_code(function.__code__):
            seen.add(code)
            yield code
            scopes = (*namespaces, function.__globals__)
            waiting += [scope[name] for name in code.co_names for scope in scopes if name in scope]


def _function_in(value: Any) -> FunctionType | None:
    if isinstance(value, (staticmethod, classmethod, MethodType)):
        return _function_in(value.__func__)
    if isinstance(value, functools.partial):
        return _function_in(value.func)
    if isinstance(value, property):
        return _function_in(value.fget)
    value = inspect.unwrap(value) if inspect.isfunction(value) else None
    return value if inspect.isfunction(value) and _is_the_users(value) else None


def methods_of(kind: type) -> set[CodeType]:
    functions = (_function_in(member) for base in kind.__mro__ for member in vars(base).values())
    return {code for function in functions if function for code in with_nested_code(function.__code__)}


def _is_the_users(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] not in (
        "torch",
        "torchao",
        "builtins",
        "collections",
    )


def may_write(code: CodeType) -> bool:
    return any(map(_writes, dis.get_instructions(code)))


def _writes(step: dis.Instruction) -> bool:
    return step.opname in _WRITES or (step.opcode in dis.hasname and step.argval in _MUTATORS)


def line_that_writes(attribute: str, codes: list[CodeType], own: set[CodeType]) -> tuple[str, int]:
    """Returns the line that assigns it; or one that names it and changes something; or the first that reads it.

    Other classes may have an attribute of that name, so its `own` class's code comes first among equals.
    """
    mentions = []
    for code in codes:
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end)}
        steps = [(step, lines.get(step.offset)) for step in dis.get_instructions(code)]
        writing = {line for step, line in steps if _writes(step)}
        mentions += [
            (step.opname != "STORE_ATTR", line not in writing, code not in own, code.co_filename, line)
            for step, line in steps
            if line and isinstance(step.argval, str) and step.argval == attribute
        ]
    return min(mentions)[-2:] if mentions else ("", 0)
