"""Numbers and arrays that a model takes out of a tensor, kept as tensors instead."""

from __future__ import annotations

import ast

import torch

from .functions import Writer, name_of

_ONLY_MOVE = frozenset({"detach", "cpu"})
_CASTS = {"float": "", "int": ".long()", "bool": ".bool()"}
_BOUNDS = {"max": "min", "maximum": "min", "min": "max", "minimum": "max"}
_IN_TORCH = {"power": "pow", "fabs": "abs", "expand_dims": "unsqueeze", "max": "amax", "min": "amin"}
_NUMPY = ("np", "numpy")


def as_tensors(node: ast.AST, write: Writer) -> str | None:
    if not isinstance(node, ast.Call) or not write.function.is_data(node):
        return None
    match node:
        case ast.Call(ast.Attribute(value=tensor, attr="item" | "numpy"), []):
            return write.operand(_unmoved(tensor))
        case ast.Call(ast.Attribute(value=array, attr="astype"), [dtype]):
            return f"{write.operand(array)}.to(torch.{name_of(dtype)})"
        case ast.Call(ast.Name(id=cast), [value]) if cast in _CASTS:
            return write.operand(value) + _CASTS[cast]
        case ast.Call(ast.Name(id="max" | "min" as name), [one, other], []):
            return _bounded(name, one, other, write)
        case ast.Call(ast.Attribute(ast.Name(id=library), name)) if library in (*_NUMPY, "math", "torch"):
            return _of_a_library(library, name, node, write)
    return None


def _unmoved(tensor: ast.expr) -> ast.expr:
    match tensor:
        case ast.Call(ast.Attribute(value=inner, attr=method)) if method in _ONLY_MOVE:
            return _unmoved(inner)
    return tensor


def _bounded(name: str, one: ast.expr, other: ast.expr, write: Writer) -> str:
    """Unlike `torch.maximum`, `clamp` takes a number as well as a tensor."""
    tensor, bound = (one, other) if write.function.is_data(one) else (other, one)
    return f"{write.operand(tensor)}.clamp({_BOUNDS[name]}={write(bound)})"


def _of_a_library(library: str, name: str, call: ast.Call, write: Writer) -> str | None:
    match name, call.args:
        case "from_numpy" | "tensor" | "array" | "asarray", [value] if not isinstance(value, ast.List):
            casts = (f".to(torch.{name_of(it.value)})" for it in call.keywords if it.arg == "dtype")
            return write.operand(value) + "".join(casts)
        case "equal", [one, other] if library == "torch":
            return f"({write.operand(one)} == {write.operand(other)}).all()"
        case "maximum" | "minimum", [one, other] if library in _NUMPY:
            return _bounded(name, one, other, write)
    if library == "torch" or not hasattr(torch, name := _IN_TORCH.get(name, name)):
        return None
    # Torch takes NumPy's `axis` and `keepdims`, but by default divides a variance by one less.
    arguments = [*map(write, call.args), *(f"{it.arg}={write(it.value)}" for it in call.keywords)]
    return f"torch.{name}({', '.join(arguments + ['correction=0'] * (name in ('std', 'var')))})"
