"""Sizes and positions that come from a tensor's values, with the range that lowering has to be told."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .functions import Function, Writer, name_of

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)


@dataclass(frozen=True)
class _Window:
    """What is taken of one dimension of a tensor."""

    tensor: ast.expr
    dimension: str
    start: ast.expr | None = None
    end: ast.expr | None = None
    length: ast.expr | None = None

    @property
    def numbers(self) -> list[ast.expr]:
        return [it for it in (self.start, self.end, self.length) if it]


def with_bounds(node: ast.AST, write: Writer) -> str | None:
    function = write.function
    match node:
        case ast.Call(ast.Name(id="int"), [value]) if function.is_data(value):
            return write(value) if function.is_a_number(value) else f"{write.operand(value)}.item()"
    if not isinstance(node, _SIMPLE):
        return None
    windows = [it for it in _windows_in(node) if any(map(function.is_data, it.numbers))]
    return function.lines_for(node, _checked(node, windows, write)) if windows else None


def _checked(statement: ast.stmt, windows: list[_Window], write: Writer) -> list[str]:
    """Each reading of a tensor is another unknown to export, so the checks and the use share one variable."""
    variables: dict[str, str] = {}
    names: dict[ast.AST, str] = {}
    for number in (it for window in windows for it in window.numbers):
        for unknown in _unknowns(number, write.function):
            is_read = write.function.is_a_number(unknown)
            reading = write(unknown) if is_read else f"{write.operand(unknown)}.item()"
            names[unknown] = variables.setdefault(
                reading, f"size{len(variables) or ''}_at_{statement.lineno}"
            )
    named = replace(write, rule=lambda it, _: names.get(it))
    checks = dict.fromkeys(f"torch._check({it})" for window in windows for it in _conditions(window, named))
    return [*(f"{name} = {reading}" for reading, name in variables.items()), *checks, named(statement)]


def _unknowns(number: ast.expr, function: Function) -> Iterator[ast.expr]:
    if isinstance(number, ast.BinOp):
        yield from (*_unknowns(number.left, function), *_unknowns(number.right, function))
    elif function.is_data(number) and not (isinstance(number, ast.Name) and function.is_a_number(number)):
        yield number


def _conditions(window: _Window, write: Writer) -> Iterator[str]:
    size = f"{write.operand(window.tensor)}.shape[{window.dimension}]"
    start, end, length = (write(it) if it else "" for it in (window.start, window.end, window.length))
    if window.start and write.function.is_data(window.start):
        yield f"{start} >= 0"
    if window.length and write.function.is_data(window.length):
        yield f"{length} >= 1"
    if end and not start:
        yield f"{end} >= 1"  # What may be empty cannot be lowered.
    last = end or " + ".join(filter(None, (start, length)))
    yield f"{last} {'<=' if end or length else '<'} {size}"


def _windows_in(statement: ast.stmt) -> Iterator[_Window]:
    for node in ast.walk(statement):
        match node:
            case ast.Subscript(value=tensor, slice=ast.Tuple(elts=indices)):
                yield from _indexed(tensor, indices)
            case ast.Subscript(value=tensor, slice=index):
                yield from _indexed(tensor, [index])
            case ast.Call(func=ast.Attribute(value=owner, attr="narrow" | "topk")):
                given = node.args if name_of(owner) == "torch" else [owner, *node.args]
                yield from _called(name_of(node), given, {it.arg: it.value for it in node.keywords if it.arg})


def _indexed(tensor: ast.expr, indices: list[ast.expr]) -> Iterator[_Window]:
    indices = [it for it in indices if ast.unparse(it) != "None"]
    ellipsis = next((at for at, it in enumerate(indices) if ast.unparse(it) == "..."), len(indices))
    for at, index in enumerate(indices):
        if isinstance(index, ast.Slice):
            yield _Window(tensor, str(at if at < ellipsis else at - len(indices)), index.lower, index.upper)
        elif ".item()" in ast.unparse(index):  # A tensor may be a mask or many positions, and needs no check.
            yield _Window(tensor, str(at if at < ellipsis else at - len(indices)), index)


def _called(name: str, by_position: list[ast.expr], by_name: dict[str, ast.expr]) -> Iterator[_Window]:
    parameters = ("input", "k", "dim") if name == "topk" else ("input", "dim", "start", "length")
    given = {**dict(zip(parameters, by_position, strict=False)), **by_name}
    if "input" in given:
        dimension = ast.unparse(given["dim"]) if "dim" in given else "-1"
        yield _Window(
            given["input"], dimension, given.get("start"), length=given.get("k") or given.get("length")
        )
