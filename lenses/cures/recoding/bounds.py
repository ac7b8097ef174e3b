"""Tell the lowering the range of each size or position that comes from a tensor's values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m

from observatory.patching.editor import free_name
from observatory.patching.functions import ExpressionRewriter, text_of, without_comments
from observatory.patching.sources import name_of
from observatory.pipeline import Definition

from .variables import FunctionVariables, positional


@dataclass(frozen=True)
class _Window:
    """Describes what is taken of one dimension of a tensor."""

    tensor: cst.BaseExpression
    dimension: str
    start: cst.BaseExpression | None = None
    end: cst.BaseExpression | None = None
    length: cst.BaseExpression | None = None

    @property
    def numbers(self) -> dict[str, cst.BaseExpression]:
        named = {"start": self.start, "end": self.end, "count": self.length}
        return {role: it for role, it in named.items() if it}


def with_bounds(variables: FunctionVariables, statements: Sequence[cst.BaseStatement]) -> Definition | None:
    """The checks are for export alone. PyTorch goes on taking every size that it took."""

    def by_item(node: cst.BaseExpression, write: ExpressionRewriter) -> str | None:
        match isinstance(node, cst.Call) and name_of(node.func) == "int" and positional(node):
            case [value] if variables.is_data(value):
                return write.operand(value) + ("" if variables.is_a_number(value) else ".item()")
        return None

    write = ExpressionRewriter(by_item)
    changes = write.changes_to(statements)
    taken = {name_of(it) for it in m.findall(variables.function.node, m.Name())}
    for statement in (it for it in statements if isinstance(it, cst.SimpleStatementLine)):
        windows = [it for it in _windows_in(statement) if any(map(variables.is_data, it.numbers.values()))]
        if windows and not m.findall(statement, m.IfExp() | m.CompFor() | m.Lambda() | m.BooleanOperation()):
            changes[statement] = _checked(statement, windows, variables, write, taken)
    return variables.function.for_export(changes)


def has_a_sliding_window(variables: FunctionVariables) -> bool:
    """PyTorch shortens a slice that crosses an edge. Where data moves both its ends, the program fails there."""
    windows = _windows_in(variables.function.node)
    return any(it.start and it.end and variables.is_data(it.start) for it in windows)


def _checked(
    statement: cst.BaseStatement,
    windows: list[_Window],
    variables: FunctionVariables,
    write: ExpressionRewriter,
    taken: set[str],
) -> list[cst.BaseStatement]:
    """Each reading of a tensor is another unknown to export, so the checks and the use share one variable."""
    readings: dict[str, str] = {}
    names: dict[cst.CSTNode, str] = {}
    for role, number in (it for window in windows for it in window.numbers.items()):
        for unknown in _unknowns(number, variables):
            reading = write(unknown) if variables.is_a_number(unknown) else f"{write.operand(unknown)}.item()"
            names[unknown] = readings.setdefault(reading, free_name(role, taken))
            taken.add(names[unknown])
    named = ExpressionRewriter(lambda it, inner: names.get(it) or write.rule(it, inner))
    conditions = (it for window in windows for it in _conditions(window, variables, named))
    lines = [f"{name} = {reading}" for reading, name in readings.items()]
    lines += dict.fromkeys(f"torch._check({it})" for it in conditions)
    return [*map(cst.parse_statement, lines), without_comments(named.applied(statement))]


def _unknowns(number: cst.BaseExpression, variables: FunctionVariables) -> Iterator[cst.BaseExpression]:
    if isinstance(number, cst.BinaryOperation):
        yield from (*_unknowns(number.left, variables), *_unknowns(number.right, variables))
    elif variables.is_data(number) and not (isinstance(number, cst.Name) and variables.is_a_number(number)):
        yield number


def _conditions(window: _Window, variables: FunctionVariables, write: ExpressionRewriter) -> Iterator[str]:
    size = f"{write.operand(window.tensor)}.shape[{window.dimension}]"
    start, end, length = (write(it) if it else "" for it in (window.start, window.end, window.length))
    if window.start and variables.is_data(window.start):
        yield f"{start} >= 0"
    if window.length and variables.is_data(window.length):
        yield f"{length} >= 1"
    if end and not start:
        yield f"{end} >= 1"  # What may be empty cannot be lowered.
    last = end or " + ".join(filter(None, (start, length)))
    yield f"{last} {'<=' if end or length else '<'} {size}"


def _windows_in(statement: cst.BaseStatement) -> Iterator[_Window]:
    for node in m.findall(statement, m.Subscript() | m.Call()):
        match node:
            case cst.Subscript(tensor, elements):
                yield from _indexed(tensor, [it.slice for it in elements])
            case cst.Call(cst.Attribute(owner, cst.Name("narrow" | "topk" as name)), arguments):
                given = [it.value for it in arguments if not it.keyword]
                by_name = {it.keyword.value: it.value for it in arguments if it.keyword}
                yield from _called(name, given if name_of(owner) == "torch" else [owner, *given], by_name)


def _indexed(tensor: cst.BaseExpression, indices: list[cst.BaseSlice]) -> Iterator[_Window]:
    indices = [it for it in indices if text_of(it).strip() != "None"]
    ellipsis = next((at for at, it in enumerate(indices) if text_of(it).strip() == "..."), len(indices))
    for at, index in enumerate(indices):
        dimension = str(at if at < ellipsis else at - len(indices))
        if isinstance(index, cst.Slice):
            yield _Window(tensor, dimension, index.lower, index.upper)
        elif isinstance(index, cst.Index) and ".item()" in text_of(index):
            # A tensor may be a mask or many positions, and needs no check.
            yield _Window(tensor, dimension, index.value)


def _called(
    name: str, by_position: list[cst.BaseExpression], by_name: dict[str, cst.BaseExpression]
) -> Iterator[_Window]:
    parameters = ("input", "k", "dim") if name == "topk" else ("input", "dim", "start", "length")
    given = {**dict(zip(parameters, by_position, strict=False)), **by_name}
    if "input" in given:
        dimension = text_of(given["dim"]) if "dim" in given else "-1"
        yield _Window(
            given["input"], dimension, given.get("start"), length=given.get("k") or given.get("length")
        )
