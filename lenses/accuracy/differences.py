"""Say what a step changed in the graph or the weights, around the first operator whose value was lost."""

from __future__ import annotations

from collections import Counter

import torch

from observatory.lens import Where
from observatory.pipeline.keeping import CALL, WEIGHT, GraphCopy
from observatory.schema.graph import family_of
from observatory.schema.ladder import Changes, Fold

_STEPS_BACK = 3
"""A fused group, such as a convolution, a norm and an activation, is no longer than this."""
_MOST_NAMED = 4
"""A finding's sentence cannot name more than this and stay readable."""


def changes_around(before: GraphCopy, after: GraphCopy, place: Where) -> Changes | None:
    """Lists the operators and weights near `place` that differ between two graphs.

    Node names do not last, so an operator is known by its module and its kind, and a weight by its name.
    """
    start = next((index for index, op in enumerate(before.ops) if op.id == place.node), None)
    if start is None:
        return None
    near = _neighbourhood(before, start)
    had, has = _census(before), _census(after)
    removed = [index for index in near if has[_kind(before, index)] < had[_kind(before, index)]]
    modules = {before.where(index).module for index in near}
    added = [
        index
        for index in _operators(after)
        if after.where(index).module in modules and has[_kind(after, index)] > had[_kind(after, index)]
    ]
    read = {source for index in near for source in before.ops[index].sources}
    altered = {
        index: name
        for name, index in before.indexes.items()
        if index in read and _has_other_values(before.weights[name], after.weights.get(name))
    }
    folds = (_fold(before, index, set(altered), start) for index in removed)
    return Changes(
        [before.where(index) for index in removed[:_MOST_NAMED]],
        [after.where(index) for index in added[:_MOST_NAMED]],
        list(altered.values())[:_MOST_NAMED],
        max(filter(None, folds), key=lambda fold: bool(fold.reader), default=None),
    )


def _operators(graph: GraphCopy) -> list[int]:
    return [
        index
        for index, op in enumerate(graph.ops)
        if op.kind == CALL and op.schema and not op.role and index not in graph.fixed
    ]


def _kind(graph: GraphCopy, index: int) -> tuple[str | None, str]:
    where = graph.where(index)
    return where.module, family_of(where.op or "").removesuffix("_copy").rstrip("_")


def _census(graph: GraphCopy) -> Counter[tuple[str | None, str]]:
    return Counter(_kind(graph, index) for index in _operators(graph))


def _neighbourhood(graph: GraphCopy, start: int) -> list[int]:
    """Lists an operator, those just before it, and the others that read what they give."""
    operators, found = set(_operators(graph)), {start}
    for _ in range(_STEPS_BACK):
        found |= {source for index in found for source in graph.ops[index].sources if source in operators}
    found |= {user for index in found for user in graph.users[index]}
    return sorted(found & operators)


def _has_other_values(old: torch.Tensor, new: torch.Tensor | None) -> bool:
    if new is None or new is old:
        return False
    if type(old) is not torch.Tensor or type(new) is not torch.Tensor:
        return False
    return old.shape != new.shape or not torch.equal(old, new.to(old.dtype))


def _fold(graph: GraphCopy, removed: int, altered: set[int], first_wrong: int) -> Fold | None:
    """Finds what a removed operator was folded into: one that feeds it, and whose weights have changed."""
    for host in graph.ops[removed].sources:
        weights = [it for it in graph.ops[host].sources if graph.ops[it].kind == WEIGHT and it in altered]
        if not weights:
            continue
        fold = Fold(graph.where(removed), graph.where(host))
        # Another reader is the cause only if the error begins at it.
        if first_wrong != removed and first_wrong in graph.users[host]:
            fold.reader = graph.where(first_wrong)
        elif any(len(graph.users[weight]) > 1 for weight in weights):
            fold.shares_weights = True
        return fold
    return None
