"""Read what the text of a function tells of its variables. A wrong guess here makes a rewrite fail in its trial."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m

from observatory.patching.functions import Function, text_of
from observatory.patching.sources import name_of

_OF_THE_SIZE = frozenset({"shape", "size", "numel", "len"})
_NOT_OF_THE_VALUES = _OF_THE_SIZE | {"dim", "ndim", "dtype", "device", "isinstance", "is_tensor", "range"}
REDUCTIONS = frozenset({"max", "min", "amax", "amin", "sum", "mean", "std", "var", "norm", "any", "all"})
_TAKE_OUT = ("item", "int", "float", "bool")


@dataclass(frozen=True)
class Assignment:
    node: cst.CSTNode
    names: set[str]
    value: cst.BaseExpression


class FunctionVariables:
    def __init__(self, function: Function) -> None:
        self.function = function
        parameters = (it for it in m.findall(function.node.params, m.Param()) if isinstance(it, cst.Param))
        annotated = {
            it.name.value: text_of(it.annotation.annotation) if it.annotation else "" for it in parameters
        }
        self.parameters = {name: kind for name, kind in annotated.items() if name != "self"}
        """Each parameter has the text of its annotation here."""
        self.assignments = list(assignments_in(function.node.body))

    def is_data(self, node: cst.CSTNode) -> bool:
        """Says whether it is computed from the values of the inputs."""
        return _reads(node, self._data)

    def is_a_number(self, node: cst.CSTNode) -> bool:
        """Says whether it is data that has been taken out of its tensor."""
        return _takes_out(node, self._numbers)

    def is_a_scalar(self, node: cst.CSTNode) -> bool:
        """Says whether it is surely a number, or a tensor without dimensions."""
        return _is_a_scalar(node, self._always(_is_a_scalar))

    def is_a_size(self, node: cst.CSTNode) -> bool:
        return not self.is_data(node) and _measures(node, self._spread(set(), _measures))

    def is_a_count(self, node: cst.CSTNode) -> bool:
        """Says whether it is surely a whole number, and not negative."""
        return _is_a_count(node, self._always(_is_a_count))

    def is_seen_elsewhere(self, name: str, statement: cst.CSTNode) -> bool:
        """Says whether a change in place to that variable could show under another name after the statement."""
        last = self.function.lines_of(statement)[-1]
        earlier = [it for it in self.assignments if self.function.lines_of(it.node)[0] <= last]
        own = [it for it in earlier if name in it.names]
        if name in self.parameters or not own:
            return True
        if not all(isinstance(it.value, (cst.Call, cst.BinaryOperation, cst.BaseNumber)) for it in own):
            return True
        # Any layer may return its input or a view of it. Only arithmetic surely makes a new tensor.
        related = {name}
        for _ in earlier:
            for it in (it for it in earlier if not isinstance(it.value, cst.BinaryOperation)):
                if related & (linked := it.names | names_in(it.value) & self._data):
                    related |= linked
        # As by `features.append(x)` or `self.last = x`.
        keeping = (*m.findall(self.function.node, m.Expr()), *(it.node for it in earlier if not it.names))
        if any(self.function.lines_of(it)[0] <= last and related & names_in(it) for it in keeping):
            return True
        return any(self.is_read_after(it, statement) for it in related - {name})

    def is_read_after(self, name: str, statement: cst.CSTNode) -> bool:
        """In a loop, what stands above a statement comes after it too."""
        function, source = self.function, self.function.source
        loops = [it for it in source.ancestors(statement) if isinstance(it, (cst.For, cst.While))]
        first = function.lines_of(loops[-1])[0] if loops else function.lines_of(statement)[-1] + 1
        return any(function.lines_of(it)[0] >= first for it in self.uses_of(name))

    def uses_of(self, name: str) -> list[cst.CSTNode]:
        source = self.function.source
        found = m.findall(self.function.node.body, m.Name(name))
        return [
            it for it in found if source.is_read(it) or isinstance(next(source.ancestors(it)), cst.AugAssign)
        ]

    @functools.cached_property
    def _numbers(self) -> set[str]:
        return self._spread(set(), _takes_out)

    @functools.cached_property
    def _data(self) -> set[str]:
        inputs = {
            name for name, kind in self.parameters.items() if kind not in ("int", "float", "bool", "str")
        }
        return self._spread(inputs, _reads)

    def _spread(self, names: set[str], carries: Callable[[cst.CSTNode, set[str]], bool]) -> set[str]:
        for assignment in self.assignments:
            if carries(assignment.value, names):
                names |= assignment.names
        return names

    def _always(self, holds: Callable[[cst.CSTNode, set[str]], bool]) -> set[str]:
        """Returns the variables for which `holds` is true at every assignment."""
        names: set[str] = set()
        others = set(self.parameters)
        for assignment in self.assignments:
            is_plain = not isinstance(assignment.node, (cst.AugAssign, cst.For))
            if not (is_plain and holds(assignment.value, names)):
                others |= assignment.names
            names = (names | assignment.names) - others
        return names


def assignments_in(node: cst.CSTNode) -> Iterator[Assignment]:
    for it in m.findall(node, m.Assign() | m.AugAssign() | m.AnnAssign() | m.NamedExpr() | m.For()):
        match it:
            case cst.Assign(targets, value):
                yield Assignment(it, {name for each in targets for name in _bound_by(each.target)}, value)
            case cst.For(target, value) | cst.AugAssign(target, _, value) | cst.NamedExpr(target, value):
                yield Assignment(it, _bound_by(target), value)
            case cst.AnnAssign(target, _, cst.BaseExpression() as value):
                yield Assignment(it, _bound_by(target), value)


def names_in(node: cst.CSTNode) -> set[str]:
    """Returns the names of variables, and not those of attributes or keywords."""
    match node:
        case cst.Name(name):
            return {name}
        case cst.Attribute(value=inner) | cst.Arg(value=inner):
            return names_in(inner)
    return {name for child in node.children for name in names_in(child)}


def called_name(node: cst.CSTNode) -> str:
    """`x`, `a.x` and `a.x()` all give `x`."""
    if isinstance(node, cst.Call):
        return called_name(node.func)
    return name_of(node) if isinstance(node, (cst.Name, cst.Attribute)) else ""


def positional(call: cst.Call) -> list[cst.BaseExpression] | None:
    """Returns a call's arguments, or None where some are keywords or starred."""
    return None if any(it.keyword or it.star for it in call.args) else [it.value for it in call.args]


def is_held(value: cst.BaseExpression) -> bool:
    """Says whether an expression reads a tensor that something else holds too, and computes no new one."""
    return isinstance(value, (cst.Name, cst.Attribute, cst.Subscript))


def _bound_by(target: cst.CSTNode) -> set[str]:
    if isinstance(target, (cst.Tuple, cst.List)):
        return {name for it in target.elements for name in _bound_by(it.value)}
    return {target.value} if isinstance(target, cst.Name) else set()


def _reads(node: cst.CSTNode, names: set[str]) -> bool:
    match node:
        case cst.Name(name):
            return name in names
        case cst.Comparison(comparisons=[cst.ComparisonTarget(cst.Is() | cst.IsNot())]):
            return False
        case _ if called_name(node) in _NOT_OF_THE_VALUES:
            return False
        case cst.Attribute(value=inner) | cst.Arg(value=inner):
            return called_name(node) == "item" or _reads(inner, names)
    return any(_reads(child, names) for child in node.children)


def _measures(node: cst.CSTNode, names: set[str]) -> bool:
    return bool(names & names_in(node)) or any(
        name_of(it) in _OF_THE_SIZE for it in m.findall(node, m.Name())
    )


def _takes_out(node: cst.CSTNode, names: set[str]) -> bool:
    if isinstance(node, cst.BinaryOperation):
        return _takes_out(node.left, names) or _takes_out(node.right, names)
    return called_name(node) in (names if isinstance(node, cst.Name) else _TAKE_OUT)


def _is_a_scalar(node: cst.CSTNode, names: set[str]) -> bool:
    match node:
        case cst.Integer() | cst.Float():
            return True
        case cst.Name(name):
            return name in names
        case cst.UnaryOperation(expression=inner):
            return _is_a_scalar(inner, names)
        case cst.BinaryOperation(left, _, right):
            return _is_a_scalar(left, names) and _is_a_scalar(right, names)
        case cst.Call(cst.Attribute(owner, cst.Name(method)), arguments) if name_of(owner) != "self":
            is_whole = len(arguments) == (1 if name_of(owner) == "torch" else 0)
            return method == "item" or (method in REDUCTIONS and is_whole)
    return isinstance(node, cst.Call) and name_of(node.func) in _TAKE_OUT


def _is_a_count(node: cst.CSTNode, names: set[str]) -> bool:
    match node:
        case cst.Integer() | cst.Subscript(cst.Attribute(attr=cst.Name("shape"))):
            return True
        case cst.Name(name):
            return name in names
        case cst.Attribute(attr=cst.Name("shape")):  # As it is unpacked.
            return True
        case cst.BinaryOperation(left, cst.Add() | cst.Multiply() | cst.FloorDivide(), right):
            return _is_a_count(left, names) and _is_a_count(right, names)
        case cst.Call(cst.Name("int"), [argument]):
            return _is_a_count(argument.value, names)
    return isinstance(node, cst.Call) and called_name(node) in _OF_THE_SIZE
