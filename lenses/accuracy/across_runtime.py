"""Find the first operator that the runtime computes wrongly, inside delegates too.

The graph is lowered once more with every intermediate value as an output. PyTorch then recomputes each operator
from the runtime's own inputs to it, so no operator is blamed for an error that it only passes on.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from observatory.lens import Pipeline
from observatory.pipeline import NotReplayable, Outputs, Sample, backend_named
from observatory.pipeline.judging import compare, gap_between, is_unexplained, is_wrong_in_steps
from observatory.pipeline.keeping import CALL, GraphCopy, Op, outputs_of
from observatory.pipeline.running import Interpreter, build_program, runner_for
from observatory.schema.gaps import FLOAT16_MAX, Gap, worst

from .across_graphs import interpreter_before
from .mistakes import mistake_behind

_ONE_ROUNDING_DB = 30.0
"""An operator that is given right inputs rounds only once, which leaves even integers this much."""


@dataclass
class WrongOp:
    """Holds an operator that spoils the output, with its error and the largest magnitude among its values."""

    index: int
    gap: Gap
    peak: float
    got: Any = None
    """This is the runtime's result, if that is this operator's own and not a fused group's."""
    mistake: str = ""


def first_wrong_op(
    source: GraphCopy, edge: GraphCopy, pipeline: Pipeline, samples: Sequence[Sample], gap: Gap
) -> WrongOp | None:
    """Finds the first wrong operator of `source`, which was lowered to `edge` and whose output has `gap`."""
    at = gap.worst_sample
    inputs = samples[at].inputs
    judge = _other_shape if gap.reshaped else functools.partial(_other_values, edge.runtime_precision)
    state = interpreter_before(source, samples, at).state

    def fresh(substitutes: dict[int, Callable[..., Any]] | None = None) -> Interpreter:
        interpreter = source.start(substitutes or {})
        interpreter.state = {index: value.clone() for index, value in state.items()}
        return interpreter

    def tapped(taps: list[int]) -> WrongOp | None:
        # The state goes in as inputs, so that a later call can be examined by itself.
        given = (*(value.clone() for value in state.values()), *(it for it in inputs if torch.is_tensor(it)))
        method = samples[at].method
        program = torch.export.export(_Tapped(source, inputs, taps, list(state)), given)
        built = build_program(pipeline.lowering_another({method: program}))
        built.graphs[method] = GraphCopy(program, None, lambda it: it)
        if (runner := pipeline.runner or runner_for(list(edge.delegates))) is None:
            raise NotReplayable("its backend does not run on this machine")
        [results] = runner.run(built, [Sample(list(given), method=method)])
        found = _first_difference(fresh(), inputs, dict(zip(taps, results[-len(taps) :], strict=True)), judge)
        if found and found.got is not None:
            explain(found)
        return found

    def explain(wrong: WrongOp) -> None:
        op = source.ops[wrong.index]

        def examined(*args: Any, **kwargs: Any) -> Any:
            wrong.mistake = mistake_behind(op, args, kwargs, wrong.got)
            return op.target(*args, **kwargs)

        for index in fresh({wrong.index: examined}).walk(inputs):
            if index == wrong.index:
                break

    taps = list(_taps(fresh(), inputs))
    if not taps:
        return None
    with contextlib.suppress(RuntimeError):  # A backend may refuse some value as an output.
        if found := tapped(taps):
            return found
    # Outputs keep operators from being fused, which may be what goes wrong. One at a time, they do not.
    wrong_at = functools.cache(lambda tap: tapped([tap]))
    if wrong_at(taps[-1]) is None:
        return None
    first = bisect.bisect(taps[:-1], False, key=lambda tap: wrong_at(tap) is not None)
    return wrong_at(taps[first])


class _Tapped(torch.nn.Module):
    """Computes a graph, and returns the values of the operators in `taps` in place of its outputs."""

    def __init__(self, graph: GraphCopy, inputs: Sequence[Any], taps: list[int], state: list[int]) -> None:
        super().__init__()
        self._graph, self._taps, self._state = graph, set(taps), state
        self._constants = [None if torch.is_tensor(it) else (it,) for it in inputs]
        for index, op in enumerate(graph.ops):
            if isinstance(op.target, torch.Tensor) and index not in state:
                self.register_parameter(f"weight_{index}", torch.nn.Parameter(op.target, requires_grad=False))

    def forward(self, *given: Any) -> list[Any]:
        graph, tensors, results = self._graph, iter(given), []
        # A substitute is always called, where a cached weight would lose its dequantize node.
        interpreter = graph.start({index: op.target for index, op in enumerate(graph.ops) if op.role})
        interpreter.state = {index: next(tensors).clone() for index in self._state}
        inputs = [constant[0] if constant else next(tensors) for constant in self._constants]
        for index in interpreter.walk(inputs, copy_inputs=not graph.written.isdisjoint(graph.inputs)):
            if (weight := self._parameters.get(f"weight_{index}")) is not None:
                interpreter.values[index] = weight
            elif index in self._taps and graph.ops[index].role:
                # A quantized operator wants its own dequantize node.
                results.append(interpreter.evaluate(index))
            elif index in self._taps:
                results.append(
                    interpreter.values[index].clone() if graph.written else interpreter.values[index]
                )
        return results


def _is_static(graph: GraphCopy, index: int, role: str) -> bool:
    return graph.ops[index].role == role and isinstance(graph.ops[index].args[1], float)


def _taps(interpreter: Interpreter, inputs: Sequence[Any]) -> Iterator[int]:
    """Yields every value that can be an output without breaking up a quantized operator."""
    graph = interpreter.graph

    def is_rounded(index: int, within: int) -> bool:
        users = graph.users[index]
        if users and all(_is_static(graph, user, "quantize") for user in users):
            return True
        return within > 0 and len(users) == 1 and is_rounded(users[0], within - 1)

    for index in interpreter.walk(inputs):
        op, value = graph.ops[index], interpreter.values[index]
        if op.kind != CALL or index in graph.fixed or type(value) is not torch.Tensor or not value.numel():
            continue
        if op.role:
            if _is_static(graph, index, "dequantize") and graph.users[op.sources[0]][0] == index:
                yield index
        elif not is_rounded(index, 1) and not any(
            graph.ops[it].role and graph.ops[it].sources[0] != index for it in graph.users[index]
        ):
            yield index


def _first_difference(
    interpreter: Interpreter, inputs: Sequence[Any], taps: dict[int, Any], judge: Callable[[Op, Gap], bool]
) -> WrongOp | None:
    """Recomputes each operator from the runtime's own values in `taps`, until `judge` finds one wrong."""
    graph = interpreter.graph
    righted: dict[int, Any] = {}
    for index in interpreter.walk(inputs):
        op, wanted = graph.ops[index], interpreter.values[index]
        if op.role == "dequantize" and op.sources[0] in righted:
            interpreter.values[index] = righted[op.sources[0]].clone()
        if index not in taps:
            continue
        got = _clipped(op, taps[index]) if op.role else taps[index]
        gap = gap_between(wanted, got)
        if judge(op, gap):
            culprit = _computed_by(graph, index, taps)
            return WrongOp(
                culprit, gap, float(wanted.double().abs().max()), got if culprit == index else None
            )
        if got.shape == wanted.shape and not op.is_view and op.target is not operator.getitem:
            wanted.copy_(got)  # In place, so that its views follow.
            if op.role:
                righted[op.sources[0]] = wanted.clone()
    return None


def _clipped(dequantize: Op, value: Any) -> Any:
    """Clips a value to its quantizer's range. A backend may skip that before an output, which is no fault."""
    scale, zero_point, least, most = dequantize.args[1:5]
    return value.clamp((least - zero_point) * scale, (most - zero_point) * scale)


def _other_shape(_: Op, gap: Gap) -> bool:
    return bool(gap.reshaped)


def _other_values(precision: str, op: Op, gap: Gap) -> bool:
    if op.role:
        return is_wrong_in_steps(gap, op.args[1])
    return is_unexplained(replace(gap, reshaped=""), precision, _ONE_ROUNDING_DB)


def _computed_by(graph: GraphCopy, index: int, taps: dict[int, Any]) -> int:
    """Goes back from a tap, over quantize nodes and a fused activation, to the operator that does the work."""
    rounded = bool(graph.ops[index].role)
    while graph.ops[index].role or graph.ops[index].target is operator.getitem:
        if graph.ops[source := graph.ops[index].sources[0]].kind != CALL:
            return index  # It is an input's own quantizer.
        index = source
    earlier = next(iter(graph.ops[index].sources), index)
    is_fused = graph.ops[earlier].kind == CALL and not graph.ops[earlier].role and earlier not in taps
    return earlier if rounded and is_fused else index


def _in_float16(edge: GraphCopy) -> list[int]:
    saturating = {name for name, specs in edge.delegates.items() if backend_named(name).largest_float(specs)}
    return [
        index
        for index, op in enumerate(edge.ops)
        if op.backend in saturating and op.kind == CALL and not op.rounding
    ]


class Float16Peaks:
    """Runs an edge graph, and notes the operators whose values an fp16 backend cannot hold."""

    def __init__(self, edge: GraphCopy) -> None:
        self.edge = edge
        self.beyond: dict[int, float] = {}

    def watched(self) -> dict[int, Callable[..., Any]]:
        def note(index: int, value: Any) -> Any:
            if value.numel() and (peak := max(abs(float(it)) for it in torch.aminmax(value))) > FLOAT16_MAX:
                finite = float(value.nan_to_num(0, 0, 0).abs().max()) if peak == torch.inf else peak
                if finite > FLOAT16_MAX:
                    self.beyond[index] = max(finite, self.beyond.get(index, 0))
            return value

        return followed_by(
            self.edge, [it for it in _in_float16(self.edge) if it not in self.edge.fixed], note
        )

    def overflow(
        self, samples: Sequence[Sample], exact: Outputs, is_drop: Callable[[Gap], bool]
    ) -> WrongOp | None:
        """Finds the first operator whose saturation spoils the output. That of an attention mask does not."""
        if not self.beyond:
            return None
        order = sorted(self.beyond)

        def spoiled(count: int) -> Gap | None:
            saturated = followed_by(
                self.edge, order[:count], lambda _, it: it.clamp(-FLOAT16_MAX, FLOAT16_MAX)
            )
            return worst(filter(is_drop, compare(exact, outputs_of(self.edge, samples, saturated))))

        if (gap := spoiled(len(order))) is None:
            return None
        index = order[bisect.bisect(range(1, len(order)), False, key=lambda count: bool(spoiled(count)))]
        return WrongOp(index, gap, self.beyond[index])


def followed_by(
    graph: GraphCopy, indexes: Sequence[int], then: Callable[[int, Any], Any]
) -> dict[int, Callable[..., Any]]:
    """Returns substitutes that pass the float result of each of those operators through `then`."""

    def followed(index: int) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            value = graph.ops[index].target(*args, **kwargs)
            return then(index, value) if torch.is_tensor(value) and value.is_floating_point() else value

        return call

    return {index: followed(index) for index in indexes}
