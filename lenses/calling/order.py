"""Check whether a call gives its inputs in the order in which the program takes them."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Sequence
from typing import Any

import torch

from observatory.lens import Pipeline
from observatory.pipeline import CallSite, NotReplayable, Sample
from observatory.pipeline.keeping import model_copy_in
from observatory.schema.calling import InputOrder


def misordered(pipeline: Pipeline, call: Sample) -> InputOrder | None:
    """Finds inputs in the wrong order by the caller's names for them, or else by the example's own values."""
    try:
        origin = pipeline.origin(call.method)
    except NotReplayable:
        return None
    model, example = model_copy_in(origin.model), [*origin.args, *origin.kwargs.values()]
    parameters = list(model.forward_parameters) if model else []
    names = [*parameters[: len(origin.args)], *origin.kwargs]
    if not len(names) == len(example) == len(call.inputs) > 1:
        return None
    order = _by_name(names, _names_at(call.site)) or _by_value(example, call.inputs)
    if order is None or order == sorted(order):
        return None
    if not all(_is_alike(wanted, call.inputs[at]) for wanted, at in zip(example, order, strict=True)):
        return None
    by_keyword = bool(origin.kwargs) and names != [name for name in parameters if name in names]
    return InputOrder(call.method, names, order, by_keyword)


def _by_name(wanted: list[str], given: list[str]) -> list[int] | None:
    """A caller's name may be a part of the parameter's, as `mask` is of `attention_mask`."""

    def likeness(one: str, other: str) -> float:
        ours, theirs = (set(each.lower().split("_")) for each in (one, other))
        return len(ours & theirs) / len(ours | theirs)

    if len(given) != len(wanted):
        return None
    order = [max(range(len(given)), key=lambda at: likeness(name, given[at])) for name in wanted]
    is_clear = all(likeness(name, given[at]) >= 0.5 for name, at in zip(wanted, order, strict=True))
    return order if is_clear and len(set(order)) == len(order) else None


def _by_value(example: Sequence[Any], given: Sequence[Any]) -> list[int] | None:
    matches = [[at for at, value in enumerate(given) if is_equal(wanted, value)] for wanted in example]
    order = [each[0] for each in matches if len(each) == 1]
    return order if len(set(order)) == len(example) else None


def _is_alike(wanted: Any, value: Any) -> bool:
    if not (torch.is_tensor(wanted) and torch.is_tensor(value)):
        return type(wanted) is type(value)
    return bool(wanted.dtype == value.dtype and wanted.dim() == value.dim())


def is_equal(wanted: Any, value: Any) -> bool:
    return _is_alike(wanted, value) and bool(
        torch.equal(wanted, value) if torch.is_tensor(value) else wanted == value
    )


def _names_at(site: CallSite | None) -> list[str]:
    """Returns the names in the list that the call is written with, or that its variable was assigned."""
    if site is None or site.place is None:
        return []
    frame = site.place.frames[0]
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(frame.file)))))
    except SyntaxError:
        return []
    calls = (
        it for it in nodes if isinstance(it, ast.Call) and (it.end_lineno, it.end_col_offset) == frame.end
    )
    given = next((call.args[-1] for call in calls if call.args), None)
    assigned = [
        it.value for it in nodes if isinstance(it, ast.Assign) and _name_of(it.targets[0]) == _name_of(given)
    ]
    display = assigned[0] if isinstance(given, ast.Name) and len(assigned) == 1 else given
    return [_name_of(member) for member in display.elts] if isinstance(display, (ast.List, ast.Tuple)) else []


def _name_of(node: ast.expr | None) -> str:
    match node:
        case (
            ast.Name(id=name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name)))
        ):
            return name
        case ast.Call(func=ast.Attribute(value=value)):  # Such as `mask.long()`.
            return _name_of(value)
    return ""
