"""A function of the model, of which parts can be written anew while all the rest keeps its layout."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from observatory.lens import Where
from observatory.pipeline.places import Definition

Rule = Callable[[ast.AST, "Writer"], "str | None"]
"""The text to stand for a node, or None to leave that to its children."""

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
_OF_THE_SIZE = frozenset({"shape", "size", "numel", "len"})
_NOT_OF_THE_VALUES = _OF_THE_SIZE | {"dim", "ndim", "dtype", "device", "isinstance", "is_tensor", "range"}


class Unconvertible(Exception):
    """A rule has met code that it cannot write anew with the same meaning."""


class Function:
    def __init__(self, definition: Definition, node: ast.FunctionDef) -> None:
        self.definition, self.node = definition, node
        self._code = definition.text.encode()  # Python counts columns in bytes.
        self._line_starts = [0, *itertools.accumulate(len(it) + 1 for it in self._code.split(b"\n"))]

    @classmethod
    def of(cls, definition: Definition) -> Function | None:
        """None for a lambda, and where the file has changed since it was imported."""
        for node in _functions_in(definition.text):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, first) == (definition.name, definition.line):
                return cls(definition, node)
        return None

    def has(self, where: Where) -> bool:
        lines = range(self.node.lineno, (self.node.end_lineno or 0) + 1)
        return where.file == self.definition.shown_file and where.line in lines

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost."""
        statements = (it for top in self.node.body for it in ast.walk(top) if isinstance(it, ast.stmt))
        around = [it for it in statements if it.lineno <= line <= (it.end_lineno or 0)]
        return around[-1] if around else None

    def rewritten(self, rule: Rule) -> Definition | None:
        """None where the rule changes nothing, or cannot do its work."""
        try:
            text = Writer(self, rule).between(0, len(self._code), [self.node])
        except Unconvertible:
            return None
        return None if text == self.definition.text else replace(self.definition, text=text)

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)

    def text_between(self, start: int, end: int) -> str:
        return self._code[start:end].decode()

    def margin_of(self, statement: ast.stmt) -> str:
        margin = self.text_between(self._line_starts[statement.lineno - 1], self.span(statement)[0])
        if margin.strip():  # It shares its line with an `if` or with another statement.
            raise Unconvertible
        return margin

    def lines_for(self, statement: ast.stmt, lines: list[str]) -> str:
        """Text that can stand in the statement's place."""
        return f"\n{self.margin_of(statement)}".join(lines)

    @property
    def inputs(self) -> list[str]:
        """The parameters that may be tensors."""
        parameters = (it for it in ast.walk(self.node.args) if isinstance(it, ast.arg) and it.arg != "self")
        return [it.arg for it in parameters if name_of(it.annotation) not in ("int", "float", "bool", "str")]

    def is_data(self, node: ast.AST) -> bool:
        """Whether it is computed from the values of the inputs, as far as the text can tell."""
        return _reads(node, self._data)

    def is_a_size(self, node: ast.AST) -> bool:
        return not self.is_data(node) and _measures(node, self._sizes)

    def is_a_number(self, node: ast.AST) -> bool:
        """Whether data has been taken out of its tensor."""
        return _takes_out(node, self._numbers)

    @functools.cached_property
    def _numbers(self) -> set[str]:
        return self._spread(set(), _takes_out)

    @functools.cached_property
    def _data(self) -> set[str]:
        return self._spread(set(self.inputs), _reads)

    @functools.cached_property
    def _sizes(self) -> set[str]:
        return self._spread(set(), _measures)

    def _spread(self, names: set[str], carries: Callable[[ast.AST, set[str]], bool]) -> set[str]:
        assignments = (it for it in ast.walk(self.node) if isinstance(it, (ast.Assign, ast.AugAssign)))
        for assignment in sorted(assignments, key=lambda it: it.lineno):
            if carries(assignment.value, names):
                names |= names_in(assignment, ast.Store)
        return names


@dataclass(frozen=True)
class Writer:
    """Gives the text of a function's nodes under a rule."""

    function: Function
    rule: Rule

    def __call__(self, node: ast.stmt | ast.expr) -> str:
        new = self.rule(node, self)
        return self.around(node) if new is None else new

    def around(self, node: ast.stmt | ast.expr) -> str:
        """The node as it stands, with the rule applied only to its parts."""
        return self.between(*self.function.span(node), list(_parts_of(node)))

    def operand(self, node: ast.expr) -> str:
        """Such that `.method()` or an operator can follow."""
        return as_operand(self(node))

    def between(self, start: int, end: int, nodes: list[ast.stmt | ast.expr]) -> str:
        pieces = []
        for node in sorted(nodes, key=self.function.span):
            first, last = self.function.span(node)
            if start <= first:  # A decorator comes before its function begins.
                pieces += [self.function.text_between(start, first), self(node)]
                start = last
        return "".join(pieces) + self.function.text_between(start, end)


def any_of(*rules: Rule) -> Rule:
    def first(node: ast.AST, write: Writer) -> str | None:
        return next((text for rule in rules if (text := rule(node, write)) is not None), None)

    return first


def only_in(statement: ast.stmt, rule: Rule) -> Rule:
    inside = set(ast.walk(statement))
    return lambda node, write: rule(node, write) if node in inside else None


def as_operand(text: str) -> str:
    return text if isinstance(ast.parse(f"({text})", mode="eval").body, _ATOMS) else f"({text})"


def name_of(node: ast.AST | None) -> str:
    """`x`, `a.x` and `a.x()` all give `x`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call():
            return name_of(node.func)
    return ""


def names_in(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name) and isinstance(it.ctx, use)}


@functools.lru_cache(maxsize=16)
def _functions_in(text: str) -> list[ast.FunctionDef]:
    try:
        return [it for it in ast.walk(ast.parse(text)) if isinstance(it, ast.FunctionDef)]
    except SyntaxError:  # The user is editing the file.
        return []


def _parts_of(node: ast.AST) -> Iterator[ast.stmt | ast.expr]:
    """Before Python 3.12 the parts of an f-string have no true positions."""
    for child in () if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, (ast.stmt, ast.expr)) else _parts_of(child)


def _reads(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in names
    asks_what_it_is = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot))
    if asks_what_it_is or name_of(node) in _NOT_OF_THE_VALUES:
        return False
    return name_of(node) == "item" or any(_reads(child, names) for child in ast.iter_child_nodes(node))


def _measures(node: ast.AST, names: set[str]) -> bool:
    return bool(names & names_in(node, ast.Load)) or any(name_of(it) in _OF_THE_SIZE for it in ast.walk(node))


def _takes_out(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.BinOp):
        return _takes_out(node.left, names) or _takes_out(node.right, names)
    return name_of(node) in (names if isinstance(node, ast.Name) else ("item", "int"))
