"""Read the assertions that a source makes, and how strict each is."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Check:
    """This is an assertion of the user's. Two are equal if they are of one kind, and equally strict and reachable."""

    kind: str
    numbers: tuple[float, ...]
    conditions: int
    """It says how many `if` and `try` statements it stands in."""


def checks_in(tree: ast.AST) -> Iterator[tuple[str, tuple[float, ...], ast.stmt]]:
    """Yields each check's kind, numbers and statement.

    The numbers include those of a name that nothing else computes with, as in `error < TOLERANCE`.
    """
    found = list(_assertions_in(tree))
    shown = (it for it in ast.walk(tree) if isinstance(it, ast.JoinedStr))
    in_checks = {node for whole in (*(it for *_, it in found), *shown) for node in ast.walk(whole)}
    used = _names_in(it for it in ast.walk(tree) if it not in in_checks)
    limits = [(name, number) for name, number in _named_numbers(tree) if name not in used]
    for kind, test, statement in found:
        names = _names_in(ast.walk(test))
        yield kind, (*numbers_in(test), *sorted({it for name, it in limits if name in names})), statement


def _assertions_in(tree: ast.AST) -> Iterator[tuple[str, ast.expr, ast.stmt]]:
    """Yields the kind of each check, what it tests, and its statement."""
    for node in ast.walk(tree):
        match node:
            case ast.Assert(test=test) if not _is_always_true(test):
                yield "assert", test, node
            case ast.If(test=test) if _gives_up(node.body[-1]):
                yield "assert", test, node
            case ast.Expr(value=ast.Call() as call) if name_called(call).startswith("assert"):
                yield name_called(call), call, node


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load)}


def _named_numbers(tree: ast.AST) -> Iterator[tuple[str, float]]:
    """Yields each number that is assigned to a name as it stands, or is a default or a keyword of an own function."""
    own = {it.name for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)}
    for node in ast.walk(tree):
        pairs: list[tuple[Any, ast.expr | None]] = []
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs += zip(targets, values, strict=False)
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                pairs.append((target, value))
            case ast.Call(func=ast.Name(id=called)) if called in own:
                pairs += ((it, it.value) for it in node.keywords)
            case ast.arguments():
                pairs += zip(reversed(node.args), reversed(node.defaults), strict=False)
                pairs += zip(node.kwonlyargs, node.kw_defaults, strict=True)
        for target, given in pairs:
            name = getattr(target, "id", getattr(target, "arg", None))
            if name and given and not any(isinstance(it, ast.Name) for it in ast.walk(given)):
                yield from ((name, number) for number in numbers_in(given))


def _is_always_true(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or):
        return any(map(_is_always_true, test.values))
    return isinstance(test, ast.Constant) and bool(test.value)


def _gives_up(statement: ast.stmt) -> bool:
    call = getattr(statement, "value", None)
    return isinstance(statement, ast.Raise) or (isinstance(call, ast.Call) and name_called(call) == "exit")


def name_called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def numbers_in(node: ast.AST) -> tuple[float, ...]:
    """Indexes are left out, since they say nothing of how strict a comparison is."""
    if isinstance(node, ast.Subscript):
        return numbers_in(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return tuple(-number for number in numbers_in(node.operand))
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return (node.value,)  # type: ignore[return-value]
    return tuple(sorted(number for child in ast.iter_child_nodes(node) for number in numbers_in(child)))
