"""Read what a patch changes in Python source: its statements, its branches, and the checks that the code makes."""

from __future__ import annotations

import ast
import math
import os
import re
from collections.abc import Collection, Iterator

from observatory.proving.changed_lines import changed_lines
from observatory.proving.checks import Check, checks_in, name_called, numbers_in
from observatory.proving.observations import Arc

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LIMITING_CALLS = re.compile(
    r"clamp|clip|minimum|maximum|hardtanh|threshold|nan_to_num|^(min|max|[gl][te]|eq|ne)$"
)
_ABOUT_NON_FINITE = re.compile(
    r"\b(nan_to_num_?|is(nan|inf|posinf|neginf|finite)|nan(sum|mean|median)|fmax|fmin)\("
)


class ChangedSource:
    """This is one side of a changed file or cell."""

    def __init__(self, name: str, own: bytes, other: bytes) -> None:
        self.name = name
        try:
            self._tree = ast.parse(own)
        except (SyntaxError, ValueError):  # Running it will say so.
            self._tree = ast.Module([], [])
        self._parents = {child: node for node in ast.walk(self._tree) for child in ast.iter_child_nodes(node)}
        lines = changed_lines(own.splitlines(), other.splitlines())
        self.statements = [it for it in self._statements_at(lines.added) if _does_something(it)]
        """These are the statements that the other side lacks."""
        self._must_run = self.statements + [
            it
            for it in self._statements_at(lines.affected)
            if it not in self.statements and (_does_something(it) or isinstance(it, ast.Pass))
        ]
        """These also have the moved statements, and those that stand for a removed one beside them."""

    def place_of(self, statement: ast.stmt) -> str:
        return f"{os.path.relpath(self.name) if os.path.isabs(self.name) else self.name}:{statement.lineno}"

    def statements_not_run(self, arcs: Collection[Arc]) -> list[ast.stmt]:
        """A statement that only raises need not run, as there is nothing to compare where the code raises."""
        ran = self._lines_in(arcs)
        missed = (it for it in self._must_run if ran.isdisjoint(_head(it)) and not isinstance(it, ast.Raise))
        return sorted(missed, key=lambda it: it.lineno)

    def branches_taken_one_way(self, arcs: Collection[Arc]) -> list[ast.If]:
        """Returns the changed branches on a function's own values that ran, but only ever went one way."""
        found = []
        for branch in (it for it in self.statements if isinstance(it, ast.If) and self._depends_on_data(it)):
            head, body = _head(branch), range(branch.body[0].lineno, (branch.body[-1].end_lineno or 0) + 1)
            ways = {
                to in body for name, at, to in arcs if name == self.name and at in head and to not in head
            }
            raises = any(isinstance(way[-1], ast.Raise) for way in (branch.body, branch.orelse) if way)
            if len(ways) == 1 and not raises and body[0] not in head:
                found.append(branch)
        return found

    def thresholds(self) -> list[float]:
        """Returns the numbers that changed statements compare or limit values to. A model may change its ways there.

        Infinity is among them where a statement deals with values that are not finite.
        """
        limits = (
            node
            for statement in self.statements
            for part in _head_nodes(statement)
            for node in ast.walk(part)
            if isinstance(node, ast.Compare)
            or (isinstance(node, ast.Call) and _LIMITING_CALLS.search(name_called(node)))
        )
        found = list(dict.fromkeys(number for node in limits for number in numbers_in(node)))
        code = (ast.unparse(part) for statement in self.statements for part in _head_nodes(statement))
        return [*found, math.inf] if any(map(_ABOUT_NON_FINITE.search, code)) else found

    def checks(self) -> Iterator[tuple[Check, ast.stmt]]:
        for kind, numbers, statement in checks_in(self._tree):
            yield Check(kind, numbers, self._conditions_around(statement)), statement

    def calls(self, names: str) -> int:
        """Returns how many calls it has of functions whose names match a pattern."""
        return sum(
            isinstance(it, ast.Call) and bool(re.search(names, name_called(it)))
            for it in ast.walk(self._tree)
        )

    def is_in_a_function_that_ran(self, statement: ast.stmt, arcs: Collection[Arc]) -> bool:
        function = next((it for it in self._ancestors(statement) if isinstance(it, _FUNCTIONS)), None)
        span = range(function.lineno, (function.end_lineno or 0) + 1) if function else range(0)
        return not self._lines_in(arcs).isdisjoint(span)

    def is_in_a_new_function(self, statement: ast.stmt) -> bool:
        return any(isinstance(it, _FUNCTIONS) and it in self.statements for it in self._ancestors(statement))

    def lines_of_helpers(self) -> set[int]:
        """Returns the changed lines in functions outside any model's class. A pass or a quantizer may be among them."""
        found = set()
        for statement in self._must_run:
            around = list(self._ancestors(statement))
            classes = (it for it in around if isinstance(it, ast.ClassDef))
            in_a_model = any(getattr(member, "name", "") == "forward" for it in classes for member in it.body)
            if any(isinstance(it, _FUNCTIONS) for it in around) and not in_a_model:
                found.add(statement.lineno)
        return found

    def _statements_at(self, lines: set[int]) -> list[ast.stmt]:
        statements = (it for it in ast.walk(self._tree) if isinstance(it, ast.stmt))
        return [it for it in statements if not lines.isdisjoint(_head(it))]

    def _depends_on_data(self, branch: ast.If) -> bool:
        function = next((it for it in self._ancestors(branch) if isinstance(it, _FUNCTIONS)), None)
        if function is None:
            return False
        own = {it.arg for it in ast.walk(function) if isinstance(it, ast.arg)}
        own |= {
            it.id for it in ast.walk(function) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)
        }
        parts = list(ast.walk(branch.test))
        asks_for_a_type = any(
            isinstance(it, (ast.Is, ast.IsNot))
            or getattr(it, "id", getattr(it, "attr", ""))
            in ("isinstance", "dim", "ndim", "dtype", "is_exporting")
            for it in parts
        )
        return not asks_for_a_type and any(getattr(it, "id", None) in own - {"self"} for it in parts)

    def _conditions_around(self, node: ast.AST) -> int:
        conditions = (it for it in self._ancestors(node) if isinstance(it, (ast.If, ast.Try)))
        return sum(not (isinstance(it, ast.If) and "__name__" in ast.dump(it.test)) for it in conditions)

    def _ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def _lines_in(self, arcs: Collection[Arc]) -> set[int]:
        return {line for name, *lines in arcs if name == self.name for line in lines}


def _head(statement: ast.stmt) -> range:
    """Returns the lines of a statement, without the blocks that it holds."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno or statement.lineno
    first = min(it.lineno for it in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, last + 1)


def _head_nodes(statement: ast.stmt) -> list[ast.AST]:
    return [it for it in ast.iter_child_nodes(statement) if isinstance(it, ast.expr)]


def _does_something(statement: ast.stmt) -> bool:
    """A docstring, a bare annotation, a declaration and a `pass` do nothing that a proof would have to see."""
    is_a_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    is_an_annotation = isinstance(statement, ast.AnnAssign) and statement.value is None
    return not (
        is_a_docstring or is_an_annotation or isinstance(statement, (ast.Pass, ast.Global, ast.Nonlocal))
    )
