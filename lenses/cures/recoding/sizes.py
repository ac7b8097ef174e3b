"""Rewrite sizes that Python's `len` and `int` fix at the example's, so that they follow the input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst
import torch

from observatory.patching.functions import ExpressionRewriter
from observatory.patching.sources import name_of
from observatory.pipeline import Definition

from .variables import FunctionVariables, positional

_ONLY_OF_TENSORS = frozenset(dir(torch.Tensor)) - {*dir(list), *dir(dict), *dir(str)}


def with_symbolic_sizes(
    variables: FunctionVariables, statements: Sequence[cst.BaseStatement]
) -> Definition | None:
    """In PyTorch the new code means what the old did. If it may have been given a list, only export runs it."""
    sure, hopeful = (ExpressionRewriter(_Symbolic(variables, only_sure)) for only_sure in (True, False))
    changes = hopeful.changes_to(statements)
    if all(sure.applied(it).deep_equals(hopeful.applied(it)) for it in changes):
        return variables.function.changed({it: sure.applied(it) for it in changes})
    return variables.function.for_export(changes)


@dataclass(frozen=True)
class _Symbolic:
    """Rewrites `len` and `int` of sizes. With `only_sure`, it leaves what may not be a tensor."""

    variables: FunctionVariables
    only_sure: bool

    def __call__(self, node: cst.BaseExpression, write: ExpressionRewriter) -> str | None:
        if not isinstance(node, cst.Call):
            return None
        match node.func, positional(node):
            case cst.Name("len"), [value] if self.variables.is_data(value):
                is_a_tensor = self._is_a_tensor(value) or not self.only_sure
                return f"{write.operand(value)}.shape[0]" if is_a_tensor else None
            case cst.Name("int"), [size] if self.variables.is_a_size(size):
                return self._whole(size, write)
        return None

    def _whole(self, size: cst.BaseExpression, write: ExpressionRewriter) -> str:
        is_a_count = self.variables.is_a_count
        match size:
            case cst.BinaryOperation(left, cst.Divide(), right) if is_a_count(left) and is_a_count(right):
                return f"({write(left)} // {write(right)})"
        return write.operand(size) if is_a_count(size) else f"torch.sym_int({write(size)})"

    def _is_a_tensor(self, value: cst.BaseExpression) -> bool:
        while isinstance(value, cst.Subscript):
            value = value.value
        if not isinstance(value, cst.Name):
            return False
        if self.variables.parameters.get(value.value) in ("torch.Tensor", "Tensor"):
            return True
        source = self.variables.function.source
        parents = (next(source.ancestors(it)) for it in self.variables.uses_of(value.value))
        return any(isinstance(it, cst.Attribute) and name_of(it) in _ONLY_OF_TENSORS for it in parents)
