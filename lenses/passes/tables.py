"""Find what the user calls their dependency table, and the lines at which they replaced its entries."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from observatory.lens import Where
from observatory.lens_internals import users_sources, variable_holding
from observatory.schema.passes import Schedule

from .schedules import name_of


def describe_table(schedule: Schedule, table: Mapping[Any, Any] | None, passes: list[Any]) -> None:
    """Notes what a fix needs to run as it is pasted. Only a schedule that went wrong pays for it."""
    if not (schedule.dropped or schedule.stragglers):
        return
    schedule.table = variable_holding(lambda value: value is table) if table else None
    schedule.homes = {
        name_of(each): each.__module__
        for each in passes
        if isinstance(each, type) and each.__module__ != "__main__" and each.__qualname__ == each.__name__
    }
    for entry in {then for _, then in schedule.dropped}:
        if where := _last_replacement(entry, schedule.table):
            schedule.replaced_at[entry] = where


def _last_replacement(entry: str, variable: str | None) -> Where | None:
    for file, text, reached in users_sources():
        try:
            tree = ast.parse(text)
        except SyntaxError:
            continue
        lines = [key.lineno for key in _keys_replaced(tree, variable) if _last_name(key) == entry]
        # Below the line that is running, only a function's body can have run.
        defined = [it for it in ast.walk(tree) if isinstance(it, ast.FunctionDef)]
        ran = [
            line
            for line in lines
            if line <= (reached or line) or any(it.lineno <= line <= (it.end_lineno or 0) for it in defined)
        ]
        if ran:
            return Where(file=file, line=max(ran))
    return None


def _keys_replaced(tree: ast.AST, variable: str | None) -> Iterator[ast.expr]:
    """Yields each key that the code assigns, writes in a dict, deletes, pops, or removes an entry from."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Subscript(owner, key)], value):
                if isinstance(value, (ast.List, ast.ListComp)) or _last_name(owner) == variable:
                    yield key
            case ast.Dict(keys, values):
                yield from (
                    key for key, it in zip(keys, values, strict=True) if key and isinstance(it, ast.List)
                )
            case (
                ast.Delete([ast.Subscript(owner, key)])
                | ast.Call(ast.Attribute(owner, "pop"), [key, *_])
                | ast.Call(ast.Attribute(ast.Subscript(owner, key), "remove" | "clear" | "pop"))
            ) if _last_name(owner) == variable:
                yield key


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]
