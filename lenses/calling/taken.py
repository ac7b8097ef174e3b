"""Read from the source around a call which of its outputs the script takes."""

from __future__ import annotations

import ast
import functools
import linecache
from collections.abc import Sequence

from observatory.pipeline import Frame

Taken = dict[int, str]
"""This has the index of each output that is used, with the name of the variable that it is given, or an empty text."""

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)


def outputs_taken(frames: Sequence[Frame], count: int) -> Taken | None:
    """Returns None where the list goes somewhere that is not followed. `frames` lead to the call, innermost first."""
    if not frames:
        return None
    parents = _parents_in("".join(linecache.getlines(frames[0].file)))
    calls = (it for it in parents if isinstance(it, ast.Call))
    call = next((it for it in calls if (it.end_lineno, it.end_col_offset) == frames[0].end), None)
    return _OutputUses(parents, frames[1:], count).uses_of(call) if call else None


@functools.lru_cache(maxsize=8)
def _parents_in(text: str) -> dict[ast.AST, ast.AST]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


class _OutputUses:
    def __init__(self, parents: dict[ast.AST, ast.AST], callers: Sequence[Frame], count: int) -> None:
        self._parents, self._callers, self._count = parents, callers, count

    def uses_of(self, value: ast.AST) -> Taken | None:
        """`value` is an expression for the whole list of outputs."""
        match parent := self._parents[value]:
            case ast.Subscript() if parent.value is value:
                return self._indexed(parent)
            case ast.Call(func=ast.Name(id="list" | "tuple")):
                return self.uses_of(parent)
            case ast.Call(func=ast.Name(id="len")) | ast.Expr():
                return {}
            case ast.Return() | ast.Lambda():
                return outputs_taken(self._callers, self._count)
            case ast.Assign(targets=[ast.Name() as variable]):
                return self._through(variable)
            case ast.Assign(targets=[ast.Tuple(elts=targets) | ast.List(elts=targets)]):
                return self._unpacked(targets)
        return None

    def _indexed(self, subscript: ast.Subscript) -> Taken | None:
        try:
            index = ast.literal_eval(subscript.slice)
        except ValueError:
            return None
        if not isinstance(index, int):
            return None
        match self._parents[subscript]:
            case ast.Assign(targets=[ast.Name(id=name)]):
                return {index % self._count: name}
        return {index % self._count: ""}

    def _unpacked(self, targets: list[ast.expr]) -> Taken | None:
        taken, skipped = {}, 0
        for position, target in enumerate(targets):
            name = ast.unparse(target)
            if isinstance(target, ast.Starred):
                if not name.startswith("*_"):
                    return None
                skipped = self._count - len(targets)
            elif not name.startswith("_"):
                taken[position + skipped] = name
        return taken

    def _through(self, variable: ast.Name) -> Taken | None:
        """Follows every reading of the variable in its scope, up to the line on which it is given something else."""
        scope: ast.AST = variable
        while not isinstance(scope, _SCOPES):
            scope = self._parents[scope]
        names = [it for it in ast.walk(scope) if isinstance(it, ast.Name) and it.id == variable.id]
        later = [it for it in names if it.lineno > variable.lineno]
        end = min((it.lineno for it in later if isinstance(it.ctx, ast.Store)), default=None)
        readings = [it for it in later if isinstance(it.ctx, ast.Load) and (end is None or it.lineno <= end)]
        taken: Taken = {}
        for reading in readings:
            if (found := self.uses_of(reading)) is None:
                return None
            taken |= found
        return taken if readings else None
