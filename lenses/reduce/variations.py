"""List the ways in which a bracket varies a cut, one thing at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from observatory.lens import ObservatoryError, listed

from .cuts import Cut, OutsideTensor, laid_out_like
from .experiments import Experiment
from .statements import Statement

_NOT_A_QUANTITY = frozenset({"dim", "dims", "dim0", "dim1", "axis", "size", "shape", "groups", "index"})
_DTYPES = {"fp16": torch.float16, "fp32": torch.float32, "int32": torch.int32}

Variant = tuple[Cut, Experiment]


@dataclass(frozen=True)
class Variable:
    """Describes one thing that a bracket varies."""

    name: str
    found: Any
    """This is its value in the fault as it was found."""
    others: Sequence[Any]
    vary: Callable[[Any], Variant]


def variables_of(cut: Cut, experiment: Experiment, wanted: Mapping[str, Sequence[Any]]) -> list[Variable]:
    """Returns what can be varied. The user's values are tried beside the usual ones."""
    variables = {
        variable.name: variable
        for variable in (*_sizes(cut, experiment), *_arguments(cut, experiment), _precision(cut, experiment))
    }
    if unknown := set(wanted) - set(variables):
        raise ObservatoryError(
            f"{listed(unknown)} cannot be varied here. These can: {listed(variables, 20)}."
        )
    return [
        replace(
            variable,
            others=[*variable.others, *(it for it in wanted.get(name, ()) if it not in variable.others)],
        )
        for name, variable in variables.items()
    ]


def _sizes(cut: Cut, experiment: Experiment) -> Iterator[Variable]:
    """Equal sizes change together, which keeps an input and its weight in step."""
    data: Sequence[int] = next(
        (given.value.shape for given in cut.given.values() if given.role == "input"), ()
    )
    weight: Sequence[int] = next(
        (it.value.shape for it in cut.given.values() if it.role != "input" and it.value.dim() > 1), ()
    )
    channel = 1 if len(data) > 3 or len(weight) > 2 else len(data) - 1
    sizes = {}
    if data:
        sizes["input channels" if len(data) > 1 else "input size"] = data[channel]
    if len(data) > 2:
        sizes["input size"] = data[-1] if channel == 1 else data[-2]
    if weight:
        sizes["output channels"] = weight[0]

    def resized(name: str, old: int, new: int) -> Variant:
        def resize(given: OutsideTensor) -> OutsideTensor:
            value = given.value
            for dim, size in enumerate(value.shape):
                if size == old and _is_varied(name, given, dim, channel):
                    value = value.index_select(dim, torch.arange(new) % old)
            return replace(given, value=laid_out_like(given.value, value))

        return replace(cut, given={key: resize(given) for key, given in cut.given.items()}), experiment

    for name, size in sizes.items():
        yield Variable(name, size, _smaller(size, (2, 4)), functools.partial(resized, name, size))


def _is_varied(variable: str, given: OutsideTensor, dim: int, channel: int) -> bool:
    """Says whether that dimension of a tensor is one that the variable changes."""
    if given.role == "input":
        if variable == "output channels":
            return False
        return given.value.dim() == 1 or (dim == channel) == (variable == "input channels")
    if given.value.dim() == 1:
        return variable != "input size"
    return (variable, dim) in (("output channels", 0), ("input channels", 1))


def _arguments(cut: Cut, experiment: Experiment) -> Iterator[Variable]:
    def changed(op: Statement, position: int, name: str, value: Any) -> Variant:
        old = op.kwargs[name] if name in op.kwargs else op.args[position]
        value = (
            [value] * len(old) if isinstance(old, list) and not isinstance(value, (list, tuple)) else value
        )
        if name in op.kwargs:
            new = replace(op, kwargs={**op.kwargs, name: value})
        else:
            new = replace(op, args=(*op.args[:position], value, *op.args[position + 1 :]))
        return replace(cut, ops=[new if each is op else each for each in cut.ops]), experiment

    for op in cut.ops:
        for position, argument in enumerate(_arguments_of(op)):
            given = op.args[position] if position < len(op.args) else op.kwargs.get(argument.name)
            number: Any = given[0] if isinstance(given, list) and given else given
            if type(number) in (int, float) and argument.name not in _NOT_A_QUANTITY:
                name = argument.name if len(cut.operators) == 1 else f"{argument.name} of {op.name}"
                others = (
                    _smaller(number, (1.5, 3, number))
                    if type(number) is int and number > 1
                    else [number * 2 or 1]
                )
                yield Variable(name, number, others, functools.partial(changed, op, position, argument.name))


def _arguments_of(op: Statement) -> Sequence[Any]:
    target = operator.attrgetter(op.label)(torch.ops) if op.function != op.label else None
    return getattr(getattr(target, "_schema", None), "arguments", ())


def _precision(cut: Cut, experiment: Experiment) -> Variable:
    recipe = experiment.recipe
    integers = any(given.role == "input" and given.value.dtype == torch.int64 for given in cut.given.values())
    by_recipe = recipe.other_precisions()
    found, others = recipe.precision, by_recipe
    if not by_recipe and integers:
        found, others = "int64", ["fp32", "int32"]
    elif not by_recipe and found == "fp32":
        others = ["fp16"]

    def converted(given: OutsideTensor, dtype: torch.dtype) -> OutsideTensor:
        is_varied = given.value.dtype == torch.int64 if integers else given.value.is_floating_point()
        return replace(given, value=given.value.to(dtype)) if is_varied else given

    def vary(precision: str) -> Variant:
        other = replace(experiment, recipe=replace(recipe, other_precision=precision))
        if precision in by_recipe:
            return cut, other
        if precision not in _DTYPES:
            raise ObservatoryError(
                f"The precision is one of {listed([*by_recipe, *_DTYPES], 9)}, not {precision!r}."
            )
        given = {name: converted(it, _DTYPES[precision]) for name, it in cut.given.items()}
        return replace(cut, given=given), other if precision.startswith("fp") else experiment

    return Variable("precision", found, others, vary)


def _smaller(number: int, divisors: Sequence[float]) -> list[int]:
    return [
        value
        for value in dict.fromkeys(max(1, round(number / divisor)) for divisor in divisors)
        if value != number
    ]
