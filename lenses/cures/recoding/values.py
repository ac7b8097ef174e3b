"""Keep as tensors, for export, the numbers and arrays that a model takes out of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst

from observatory.patching.functions import ExpressionRewriter
from observatory.patching.sources import name_of
from observatory.pipeline import Definition

from .variables import FunctionVariables, is_held, positional

_ONLY_MOVE = frozenset({"detach", "cpu"})
_CASTS = {"float": ".float()", "int": ".long()", "bool": ".bool()"}
_NUMPY = ("np", "numpy")
_ALIKE = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh erf isnan isinf isfinite"
_OF_MATH = {"fabs": "abs", "pow": "pow", **{name: name for name in _ALIKE.split()}}
_ALIKE_IN_NUMPY = "abs square floor ceil clip where sum mean std var argmax argmin matmul stack concatenate"
_OF_NUMPY = {
    **_OF_MATH,
    **{name: name for name in _ALIKE_IN_NUMPY.split()},
    **{"power": "pow", "max": "amax", "min": "amin"},
}
"""Only functions that mean the same in torch are listed. Many that share a name do not, such as `median` and `split`.
"""


def with_tensors(variables: FunctionVariables, statements: Sequence[cst.BaseStatement]) -> Definition | None:
    """Keeps values in tensors for export only, since in training a gradient would flow through what was a number."""
    return variables.function.for_export(ExpressionRewriter(AsTensors(variables)).changes_to(statements))


@dataclass(frozen=True)
class AsTensors:
    variables: FunctionVariables

    def __call__(self, node: cst.BaseExpression, write: ExpressionRewriter) -> str | None:
        if not isinstance(node, cst.Call) or not self.variables.is_data(node):
            return None
        match node.func, positional(node):
            case cst.Attribute(tensor, cst.Name("item")), []:
                return _own(_unmoved(tensor), write)
            case cst.Attribute(tensor, cst.Name("numpy")), []:
                return write.operand(_unmoved(tensor))
            case cst.Attribute(array, cst.Name("astype")), [dtype]:
                return f"{write.operand(array)}.to(torch.{name_of(dtype)})"
            case cst.Name(cast), [value] if cast in _CASTS:
                return _own(value, write) + _CASTS[cast]
            case cst.Name("max" | "min" as name), [one, other]:
                return self._extreme(name, one, other, write)
            case cst.Attribute(cst.Name(library), cst.Name(name)), _ if library in (*_NUMPY, "math", "torch"):
                return self._of_a_library(library, name, node, write)
        return None

    def _extreme(
        self, name: str, first: cst.BaseExpression, second: cst.BaseExpression, write: ExpressionRewriter
    ) -> str:
        """Python keeps the first unless the second beats it, which a NaN never does."""
        if not self.variables.is_data(second):
            return _clamped(name, first, second, write)
        one, other = write.operand(first), write.operand(second)
        return f"torch.where({other} {'>' if name == 'max' else '<'} {one}, {other}, {one})"

    def _of_a_library(self, library: str, name: str, call: cst.Call, write: ExpressionRewriter) -> str | None:
        given = [it.value for it in call.args if not it.keyword]
        keywords = {it.keyword.value: it.value for it in call.args if it.keyword}
        if any(it.star for it in call.args):
            return None
        match name, given:
            case "from_numpy" | "tensor" | "array" | "asarray", [value] if not isinstance(value, cst.List):
                text = _own(value, write) if name in ("tensor", "array") else write.operand(value)
                return f"{text}.to(torch.{name_of(keywords['dtype'])})" if "dtype" in keywords else text
            case "maximum" | "minimum", [one, other] if library in _NUMPY and not keywords:
                tensor, bound = (one, other) if self.variables.is_data(one) else (other, one)
                return _clamped(name[:3], tensor, bound, write)
        known = _OF_MATH if library == "math" else _OF_NUMPY
        if library == "torch" or name not in known or keywords.keys() - {"axis", "keepdims"}:
            return None
        arguments = [*map(write, given), *(f"{key}={write(value)}" for key, value in keywords.items())]
        if name in ("std", "var"):  # By default, torch divides by one less than NumPy.
            arguments.append("correction=0")
        return f"torch.{known[name]}({', '.join(arguments)})"


def _unmoved(tensor: cst.BaseExpression) -> cst.BaseExpression:
    match tensor:
        case cst.Call(cst.Attribute(inner, cst.Name(method))) if method in _ONLY_MOVE:
            return _unmoved(inner)
    return tensor


def _own(value: cst.BaseExpression, write: ExpressionRewriter) -> str:
    """A number is a copy. So must its tensor be, or a change in place to the one would reach the other."""
    return write.operand(value) + (".clone()" if is_held(value) else "")


def _clamped(
    extreme: str, tensor: cst.BaseExpression, bound: cst.BaseExpression, write: ExpressionRewriter
) -> str:
    """Unlike `torch.maximum`, `clamp` takes a number as well as a tensor."""
    return f"{write.operand(tensor)}.clamp({'min' if extreme == 'max' else 'max'}={write(bound)})"
