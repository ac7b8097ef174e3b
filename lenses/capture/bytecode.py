"""A quick look at whether a model's code writes to anything, which spares most models a run in the worker."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

_WRITES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"})
_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "insert", "pop", "popleft", "push", "setattr", "setdefault", "update"}
)


def reachable_code(model: Any) -> Iterator[CodeType]:
    """Every `forward`, and whatever method or function of the model's it may call, judged by name alone."""
    modules = list(model.modules())
    owners = {type(each) for module in modules for each in (module, *vars(module).values())}
    namespaces = [
        vars(kind) for kind in {base for owner in owners for base in owner.__mro__} if _is_the_users(kind)
    ]
    waiting = [namespace["forward"] for namespace in namespaces if "forward" in namespace]
    seen: set[CodeType] = set()
    while waiting:
        function = waiting.pop()
        if isinstance(function, (staticmethod, classmethod)):
            function = function.__func__
        if not inspect.isfunction(function) or not _is_the_users(function := inspect.unwrap(function)):
            continue
        code = getattr(function, "__code__", None)
        if code is not None and code not in seen and "<eval_" not in code.co_filename:
            seen.add(code)
            yield code
            waiting += [
                scope[name]
                for scope in (*namespaces, function.__globals__)
                for name in code.co_names
                if name in scope
            ]


def _is_the_users(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] not in (
        "torch",
        "torchao",
        "builtins",
        "collections",
    )


def may_write(code: CodeType) -> bool:
    return not _MUTATORS.isdisjoint(code.co_names) or any(
        step.opname in _WRITES for step in dis.get_instructions(code)
    )


def line_that_names(attribute: str, codes: list[CodeType]) -> tuple[str, int]:
    """The file and line that assigns it, or else the first that reads it."""
    mentions = [
        (step.opname != "STORE_ATTR", code.co_filename, line)
        for code in codes
        for step in dis.get_instructions(code)
        if step.argval == attribute
        for start, end, line in code.co_lines()
        if start <= step.offset < end and line
    ]
    return min(mentions, default=(True, "", 0))[1:]
