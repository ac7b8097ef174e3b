"""Sizes that a model's code fixes at the example's, written so that they follow the input."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator
from dataclasses import dataclass

from .functions import Writer, name_of

_TAKE_SIZES = {
    "view",
    "reshape",
    "expand",
    "repeat",
    "tile",
    "arange",
    "eye",
    "zeros",
    "ones",
    "empty",
    "full",
}


def symbolic_sizes(node: ast.AST, write: Writer) -> str | None:
    """Python's `len` and `int` must return a plain number."""
    match node:
        case ast.Call(ast.Name(id="len"), [tensor]) if write.function.is_data(tensor):
            return f"{write.operand(tensor)}.shape[0]"
        case ast.Call(ast.Name(id="int"), [size]) if write.function.is_a_size(size):
            if isinstance(size, ast.BinOp) and isinstance(size.op, ast.Div):
                return f"({write(size.left)} // {write(size.right)})"
            return f"torch.sym_int({write(size)})" if isinstance(size, ast.BinOp) else write(size)
    return None


@dataclass(frozen=True)
class FixedSize:
    """A rule for a number that stands in a shape, and that is the example's size in a dynamic dimension."""

    size: int
    names: Container[str]
    """Of the globals and attributes that have that value."""
    dimension: int
    """Of the function's first input."""
    first_only: bool
    """Of each shape, since another dimension may have the same size by chance."""

    def __call__(self, node: ast.AST, write: Writer) -> str | None:
        if not (self._is_the_size(node) and (inputs := write.function.inputs)):
            return None
        shapes = (list(filter(self._is_the_size, it)) for it in _shapes_in(write.function.node))
        is_in_a_shape = any(node in (it[:1] if self.first_only else it) for it in shapes)
        return f"{inputs[0]}.shape[{self.dimension}]" if is_in_a_shape else None

    def _is_the_size(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Constant):
            return node.value == self.size
        return isinstance(node, (ast.Name, ast.Attribute)) and name_of(node) in self.names


def _shapes_in(function: ast.FunctionDef) -> Iterator[list[ast.expr]]:
    for node in ast.walk(function):
        match node:
            case ast.Call(args=[ast.Tuple(elts=sizes) | ast.List(elts=sizes), *_]) | ast.Call(args=sizes):
                if name_of(node).removeprefix("new_") in _TAKE_SIZES:
                    yield [factor for size in sizes for factor in _factors(size)]
            case ast.Slice(upper=ast.expr() as end):
                yield [end]


def _factors(size: ast.expr) -> list[ast.expr]:
    match size:
        case ast.BinOp(left, ast.Mult(), right):
            return [*_factors(left), *_factors(right)]
    return [size]
