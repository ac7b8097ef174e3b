"""Find the module that export changed, and the pass that changed the numbers.

Names and debug handles do not survive fusion and in-place operators. So values are matched by what they are: a
value counts as reproduced if any operator on the other side computes it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from observatory.lens import Where
from observatory.pipeline import Sample, lead_up
from observatory.pipeline.judging import leaves
from observatory.pipeline.keeping import CALL, GraphCopy, Intermediate, ModelCopy
from observatory.pipeline.running import Interpreter, Substitutes, first_to_differ, module_outputs
from observatory.schema.graph import is_within

_TOLERANCE = 1e-4
"""Float32 sums in another order stay well within this, and a changed computation hardly ever does."""

Fingerprint = tuple[int, float, float, float]
"""A tensor is known by its count of values, the sum of their magnitudes, their sum and their norm."""


def _fingerprint(value: Any) -> Fingerprint:
    """Reduces a tensor to figures that no change of layout alters."""
    flat = value.flatten().double().nan_to_num(1e30, 1e30, -1e30)
    return len(flat), float(flat.abs().sum()), float(flat.sum()), math.sqrt(float(flat.square().sum()))


def _is_alike(mark: Fingerprint, other: Fingerprint) -> bool:
    count, size, total, norm = mark
    return (
        count == other[0]
        and max(abs(size - other[1]), abs(total - other[2])) <= _TOLERANCE * size
        and abs(norm - other[3]) <= _TOLERANCE * norm
    )


class _ComputedValues:
    """Holds the fingerprint of every value that a graph computes in one call."""

    def __init__(
        self, graph: GraphCopy, samples: Sequence[Sample], at: int, how: Substitutes | None = None
    ) -> None:
        self._fingerprints: defaultdict[int, list[Fingerprint]] = defaultdict(list)
        for _, mark in _fingerprints(graph, samples, at, how):
            self._fingerprints[mark[0]].append(mark)

    def __contains__(self, mark: Fingerprint) -> bool:
        return any(_is_alike(mark, other) for other in self._fingerprints[mark[0]])


def interpreter_before(
    graph: GraphCopy, samples: Sequence[Sample], at: int, how: Substitutes | None = None
) -> Interpreter:
    """Starts the graph, and brings its buffers to the state in which sample `at` finds them."""
    interpreter = graph.start(how)
    for earlier in lead_up(samples, at) if graph.state else ():
        interpreter.set_buffers(earlier.buffers or {})
        interpreter(earlier.inputs)
    interpreter.set_buffers(samples[at].buffers or {})
    return interpreter


def _fingerprints(
    graph: GraphCopy, samples: Sequence[Sample], at: int, how: Substitutes | None = None
) -> Iterator[tuple[int, Fingerprint]]:
    interpreter = interpreter_before(graph, samples, at, how)
    for index in interpreter.walk(samples[at].inputs):
        if type(value := interpreter.values[index]) is torch.Tensor and not value.is_complex():
            yield index, _fingerprint(value)


def first_changed_op(
    before: GraphCopy, after: GraphCopy, samples: Sequence[Sample], at: int, how: Substitutes | None = None
) -> Where:
    """Finds the first operator whose value is lost for good. One that was fused away is followed by one that is not."""
    theirs = _ComputedValues(after, samples, at, how)
    own = {index: mark in theirs for index, mark in _fingerprints(before, samples, at)}
    recovered = [False] * len(before.ops)
    for index in reversed(range(len(before.ops))):
        recovered[index] = own.get(index, False) or any(recovered[user] for user in before.users[index])
    lost = (index for index in own if not recovered[index] and index not in before.fixed)
    ops = (index for index in lost if before.ops[index].kind == CALL and not before.ops[index].role)
    return next(map(before.where, ops), Where())


def changed_arguments(before: GraphCopy, after: GraphCopy, place: Where) -> str:
    """Says which arguments of the operator at `place` have other values in `after`.

    Its counterpart there is the one of its kind that has as many of its kind before it.
    """
    old = next((op for op in before.ops if op.id == place.node and op.schema), None)
    if old is None:
        return ""
    ours, theirs = (
        [op for op in graph.ops if op.kind == CALL and op.target == old.target] for graph in (before, after)
    )
    new = theirs[[op.id for op in ours].index(old.id)].arguments if len(ours) == len(theirs) else {}
    return ", ".join(
        f"`{name}` went from {value} to {new[name]}"
        for name, value in old.arguments.items()
        if isinstance(value, (int, float, str)) and new.get(name, value) != value
    )


def first_reshaped_op(before: GraphCopy, after: GraphCopy, samples: Sequence[Sample], at: int) -> Where:
    """Finds the operator whose value is passed on in another shape, and never gets its own back."""

    def shapes(graph: GraphCopy) -> list[tuple[int, Fingerprint, torch.Size]]:
        interpreter = interpreter_before(graph, samples, at)
        values = ((index, interpreter.values[index]) for index in interpreter.walk(samples[at].inputs))
        return [
            (index, _fingerprint(it), it.shape)
            for index, it in values
            if type(it) is torch.Tensor and not it.is_complex()
        ]

    theirs, culprit = shapes(after), Where()
    for index, mark, shape in reversed(shapes(before)):
        found = [other_shape for _, other, other_shape in theirs if _is_alike(mark, other)]
        if before.ops[index].kind == CALL and found and found[-1] != shape:
            culprit = before.where(index)
            if shape in found:
                break
    return culprit


def first_changed_module(eager: ModelCopy, exported: GraphCopy, samples: Sequence[Sample], at: int) -> Where:
    """Finds the first module that is given, or returns, a value which the exported graph never computes."""
    theirs, model = _ComputedValues(exported, samples, at), eager.instance()
    for earlier in lead_up(samples, at):
        eager.call(model, earlier.inputs)
    places = {node.module: node.where for node in reversed(exported.recorded) if node.role == "op"}
    running: list[str] = []
    blamed: list[str] = []

    def differs(values: Any) -> bool:
        return any(
            _fingerprint(it) not in theirs for it in leaves(values) if it.is_floating_point() and it.dim()
        )

    def enter(path: str, args: Any) -> None:
        if running and path in places and differs(args[:1]):
            blamed.append(running[-1])
        running.append(path)

    def leave(result: Any) -> None:
        path = running.pop()
        # A module that left no operator in the graph did not count towards the output.
        if any(is_within(each, path) for each in places) and differs(result):
            blamed.append(path)

    for path, module in model.named_modules():
        module.register_forward_pre_hook(lambda _, args, path=path: enter(path, args))
        module.register_forward_hook(lambda _, args, result: leave(result))
    eager.call(model, samples[at].inputs)
    if not blamed:
        return Where()
    place = places.get(blamed[0], Where())
    return Where(blamed[0] or None, file=place.file, line=place.line)


def first_transformed_module(
    before: ModelCopy, after: ModelCopy, samples: Sequence[Sample], at: int
) -> Where:
    def outputs(form: ModelCopy) -> dict[str, Any]:
        model = form.start()
        for earlier in lead_up(samples, at):
            model(earlier.inputs)
        with module_outputs(model) as found:
            model(samples[at].inputs)
        return found

    found = first_to_differ(outputs(before), outputs(after))
    return Where(found[0]) if found else Where()


def first_wrong_change(
    start: GraphCopy, trail: Sequence[Intermediate], is_wrong: Callable[[GraphCopy], bool]
) -> tuple[GraphCopy, Intermediate] | None:
    """Returns the last good graph, and the change after which the graph stays wrong.

    It searches from the end, because one pass may undo what another did.
    """
    culprit = None
    for change in reversed(trail):
        try:
            if not is_wrong(change.graph):
                return (change.graph, culprit) if culprit else None
        except Exception:
            continue  # PyTorch cannot run every graph that lies between two passes.
        culprit = change
    return (start, culprit) if culprit else None
