"""Rewrite `a if test else b` on a tensor's values, in a form that export can record.

`torch.where` computes both ways, and broadcasts them. So it is taken only where the text shows that both have one
shape, and that neither can fail or change a tensor. `torch.cond` runs only one way, and export refuses it where a
way changes anything.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

import libcst as cst
import libcst.matchers as m
import torch

from observatory.patching.functions import ExpressionRewriter, expression, text_of
from observatory.patching.sources import name_of
from observatory.patching.syntax import as_operand
from observatory.pipeline.editing import tuple_of

from .values import AsTensors
from .variables import REDUCTIONS, FunctionVariables, called_name, is_held

_LIBRARIES = ("torch", "F", "functional")
_PREDICATES = frozenset({"any", "all", "bool", "isnan", "isinf", "isfinite"})
_FAIL_ON_ZERO = frozenset({"div", "divide", "floor_divide", "fmod", "remainder"})
_HARMLESS = REDUCTIONS | _PREDICATES | {"item", "float", "int"}
_ARITHMETIC = (cst.Add, cst.Subtract, cst.Multiply, cst.Divide, cst.Power)


class Unconvertible(Exception):
    """A rule has met code that it cannot write anew with the same meaning."""


@dataclass(frozen=True)
class Choices:
    """Rewrites conditional expressions on data. It also keeps numbers in tensors, as a test has to be one."""

    variables: FunctionVariables
    prefers_where: bool

    def __call__(self, node: cst.BaseExpression, write: ExpressionRewriter) -> str | None:
        if not (isinstance(node, cst.IfExp) and self.variables.is_data(node.test)):
            return AsTensors(self.variables)(node, write)
        match node.test:
            case cst.BooleanOperation(_, cst.And(), _) if not self.variables.is_data(_first_of(node.test)):
                # A test such as `mask is not None` stays Python's, as the rest may not be computable without it.
                inner = node.with_changes(test=_without_the_first(node.test))
                return f"({write(inner)} if {write(_first_of(node.test))} else {write(node.orelse)})"
        test = self.condition(node.test, write)
        if self.prefers_where and self._shaped_by(node) is not None:
            return f"torch.where({test}, {write(node.body)}, {write(node.orelse)})"
        taken, other = (as_a_new_tensor(write.applied(it)) for it in (node.body, node.orelse))
        return f"torch.cond({test}, lambda: {taken}, lambda: {other})"

    def condition(self, test: cst.BaseExpression, write: ExpressionRewriter) -> str:
        """Writes a test as a tensor of booleans."""
        match test:
            case cst.BooleanOperation(left, operator, right):
                # Python may never come to the second test, and the program always does.
                if not (
                    self.variables.is_data(left) and self.variables.is_data(right) and _cannot_fail(right)
                ):
                    raise Unconvertible
                sign = " & " if isinstance(operator, cst.And) else " | "
                return sign.join(as_operand(expression(self.condition(it, write))) for it in (left, right))
            case cst.UnaryOperation(cst.Not(), inner):
                return f"~{as_operand(expression(self.condition(inner, write)))}"
            case cst.Comparison(left, [first, second]):
                halves = cst.Comparison(left, [first]), cst.Comparison(first.comparator, [second])
                return self.condition(cst.BooleanOperation(halves[0], cst.And(), halves[1]), write)
            case cst.Comparison(lpar=[_]) if "\n" not in text_of(test):
                return write(test.with_changes(lpar=[], rpar=[]))
        is_boolean = isinstance(test, cst.Comparison) or called_name(test) in _PREDICATES
        return write(test) if is_boolean else f"{write.operand(test)}.bool()"

    def _shaped_by(self, node: cst.BaseExpression) -> frozenset[str] | None:
        """Returns the tensors whose broadcast is its shape, or None unless it is elementwise, pure and cannot fail."""
        if self.variables.is_a_scalar(node):
            return frozenset() if _cannot_fail(node) else None
        match node:
            case cst.Name() | cst.Attribute():
                return frozenset({text_of(node)})
            case cst.IfExp(test, taken, other) if _cannot_fail(test):
                return shape if (shape := self._shaped_by(taken)) == self._shaped_by(other) else None
            case cst.UnaryOperation(cst.Minus(), inner):
                parts = [inner]
            case cst.BinaryOperation(left, operator, right) if isinstance(operator, _ARITHMETIC):
                parts = [left, right]
            case cst.Call(cst.Attribute(owner), arguments) if _is_elementwise(node):
                if name_of(owner) not in _LIBRARIES and not self.variables.is_data(owner):
                    return None  # It is a layer's method, whatever its name.
                parts = [it.value for it in arguments] + ([] if name_of(owner) in _LIBRARIES else [owner])
            case _:
                return None
        shapes = [shape for it in parts if (shape := self._shaped_by(it)) is not None]
        return frozenset[str]().union(*shapes) if len(shapes) == len(parts) else None


def as_a_new_tensor(value: cst.BaseExpression) -> str:
    """A way of `torch.cond` must not return a tensor that it was given."""
    if isinstance(value, cst.Tuple) and not m.findall(value, m.StarredElement()):
        return tuple_of(as_a_new_tensor(it.value) for it in value.elements)
    return text_of(value) + (".clone()" if is_held(value) else "")


def _first_of(test: cst.BaseExpression) -> cst.BaseExpression:
    return _first_of(test.left) if _is_a_conjunction(test) else test


def _without_the_first(test: cst.BooleanOperation) -> cst.BaseExpression:
    if _is_a_conjunction(test.left):
        return test.with_changes(left=_without_the_first(test.left))
    return test.right


def _is_a_conjunction(test: cst.BaseExpression) -> TypeGuard[cst.BooleanOperation]:
    return m.matches(test, m.BooleanOperation(operator=m.And()))


def _is_elementwise(call: cst.Call) -> bool:
    name = called_name(call)
    is_in_place = name.endswith("_") or any(
        it.keyword and it.keyword.value in ("inplace", "out") for it in call.args
    )
    if (
        is_in_place
        or name in _FAIL_ON_ZERO
        or not (operator := getattr(torch.ops.aten, name or "none", None))
    ):
        return False
    return any(torch.Tag.pointwise in getattr(operator, it).tags for it in operator.overloads())


def _cannot_fail(node: cst.BaseExpression) -> bool:
    """Says whether it succeeds on any values. An index may be out of range, a divisor zero, and a call do anything."""
    if m.findall(node, m.FloorDivide() | m.Modulo()):
        return False
    indices = (it for each in m.findall(node, m.SubscriptElement()) for it in m.findall(each, m.Name()))
    calls = (it for it in m.findall(node, m.Call()) if isinstance(it, cst.Call))
    is_a_layer = m.Call(m.Attribute(m.Name("self")))
    return not any(indices) and all(
        (called_name(it) in _HARMLESS or _is_elementwise(it)) and not m.matches(it, is_a_layer)
        for it in calls
    )
