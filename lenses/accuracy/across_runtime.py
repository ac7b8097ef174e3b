"""Find the first operator that the runtime computes wrongly, inside delegates too.

The graph is lowered once more with every intermediate value as an output. PyTorch then recomputes each operator
from the runtime's own inputs to it, so no operator is blamed for an error that it only passes on.
"""

from __future__ import annotations

import bisect
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from observatory.backends.compile_specs import options_of
from observatory.pipeline.criterion import unexplained
from observatory.pipeline.emulator import emulate, needs_emulator
from observatory.pipeline.measure import compare, leaves
from observatory.schema.gaps import FLOAT16, FLOAT32, Gap, coarsest, worst
from observatory.schema.programs import QNN

from .across_graphs import player_before
from .replica import CALL, Op, Player, Replica
from .stages import Outputs, Sample, play
from .vault import NotReplayable

FLOAT16_MAX = 65504.0
_XNNPACK = "XnnpackBackend"
_ONE_ROUNDING_DB = 30.0
_LOOKUP_TABLE_DB = 20.0
"""Kernels that use one are inexact by design: the HTP's 8-bit softmax has about 28 dB."""
_ROUNDING_STEPS = 2.5
"""From equal inputs, a right integer kernel may be a step or two away from PyTorch's result."""


@dataclass
class WrongOp:
    index: int
    gap: Gap
    peak: float


def precision_of(edge: Replica) -> str:
    """Accelerators compute float graphs in fp16."""
    return coarsest([edge.precision, FLOAT16 if set(edge.delegates) - {_XNNPACK} else FLOAT32])


def run_pte(pte: bytes, method: str, samples: Sequence[Sample]) -> Outputs:
    from executorch.runtime import Runtime

    if needs_emulator(pte):
        starts = [at for at, sample in enumerate(samples) if sample.fresh or not at]
        series = (samples[start:end] for start, end in pairwise([*starts, len(samples)]))
        return [
            leaves(each) for calls in series for each in emulate(pte, method, [it.inputs for it in calls])
        ]
    outputs, loaded = [], None
    for sample in samples:
        if sample.fresh or loaded is None:
            program = Runtime.get().load_program(pte)
            loaded = program.load_method(method)
        outputs.append([value.clone() for value in leaves(loaded.execute(sample.inputs))])
    return outputs


def first_wrong_op(
    source: Replica, edge: Replica, options: dict[str, Any], samples: Sequence[Sample], at: int
) -> WrongOp | None:
    """`source` is the graph that was lowered to `edge`."""
    inputs, precision = samples[at].inputs, precision_of(edge)
    state = player_before(source, samples, at).state

    def fresh() -> Player:
        player = source.start()
        player.state = {index: value.clone() for index, value in state.items()}
        return player

    def tapped(taps: list[int]) -> WrongOp | None:
        # The state goes in as inputs, so that a later call can be examined by itself.
        given = (*(value.clone() for value in state.values()), *(it for it in inputs if torch.is_tensor(it)))
        pte = _lower(torch.export.export(_Tapped(source, inputs, taps), given), edge, options)
        [results] = run_pte(pte, "forward", [Sample(list(given))])
        return _first_difference(
            fresh(), inputs, dict(zip(taps, results[-len(taps) :], strict=True)), precision
        )

    taps = list(_taps(fresh(), inputs))
    if not taps:
        return None
    with contextlib.suppress(RuntimeError):  # A backend may refuse some value as an output.
        if found := tapped(taps):
            return found
    # Outputs keep operators from being fused, which may be what goes wrong. One at a time, they do not.
    tried = {len(taps) - 1: tapped(taps[-1:])}
    if tried[len(taps) - 1] is None:
        return None
    first = bisect.bisect(
        range(len(taps) - 1), False, key=lambda at: bool(tried.setdefault(at, tapped([taps[at]])))
    )
    return tried[first]


def _lower(program: Any, edge: Replica, options: dict[str, Any]) -> bytes:
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    if unknown := set(edge.delegates) - {QNN, _XNNPACK}:
        raise NotReplayable(f"observatory cannot look inside {unknown.pop()}")
    if QNN in edge.delegates:
        from executorch.backends.qualcomm.utils.utils import to_edge_transform_and_lower_to_qnn

        lowered = to_edge_transform_and_lower_to_qnn(program, None, edge.delegates[QNN], **options)
    else:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        partitioners = [XnnpackPartitioner()] if edge.delegates else []
        config = EdgeCompileConfig(_check_ir_validity=False)
        lowered = to_edge_transform_and_lower(program, partitioner=partitioners, compile_config=config)
    return bytes(lowered.to_executorch().buffer)


class _Tapped(torch.nn.Module):
    def __init__(self, replica: Replica, inputs: Sequence[Any], taps: list[int]) -> None:
        super().__init__()
        self._replica, self._taps = replica, set(taps)
        self._constants = [None if torch.is_tensor(it) else (it,) for it in inputs]
        for index, op in enumerate(replica.ops):
            if isinstance(op.target, torch.Tensor) and index not in replica.state:
                self.register_parameter(f"weight_{index}", torch.nn.Parameter(op.target, requires_grad=False))

    def forward(self, *given: Any) -> list[Any]:
        replica, tensors, results = self._replica, iter(given), []
        # A substitute is always called, where a cached weight would lose its dequantize node.
        player = replica.start({index: op.target for index, op in enumerate(replica.ops) if op.role})
        player.state = {index: next(tensors).clone() for index in replica.state}
        inputs = [constant[0] if constant else next(tensors) for constant in self._constants]
        for index in player.walk(inputs, copy_inputs=not replica.written.isdisjoint(replica.inputs)):
            if (weight := self._parameters.get(f"weight_{index}")) is not None:
                player.values[index] = weight
            elif index in self._taps and replica.ops[index].role:
                results.append(player.evaluate(index))  # A quantized operator wants its own dequantize node.
            elif index in self._taps:
                results.append(player.values[index].clone() if replica.written else player.values[index])
        return results


def _is_static(replica: Replica, index: int, role: str) -> bool:
    return replica.ops[index].role == role and isinstance(replica.ops[index].args[1], float)


def _taps(player: Player, inputs: Sequence[Any]) -> Iterator[int]:
    """Every value that can be an output without breaking up a quantized operator."""
    replica = player.replica

    def is_rounded(index: int, within: int) -> bool:
        users = replica.users[index]
        if users and all(_is_static(replica, user, "quantize") for user in users):
            return True
        return within > 0 and len(users) == 1 and is_rounded(users[0], within - 1)

    for index in player.walk(inputs):
        op, value = replica.ops[index], player.values[index]
        if op.kind != CALL or index in replica.fixed or type(value) is not torch.Tensor or not value.numel():
            continue
        if op.role:
            if _is_static(replica, index, "dequantize") and replica.users[op.sources[0]][0] == index:
                yield index
        elif not is_rounded(index, 1) and not any(
            replica.ops[it].role and replica.ops[it].sources[0] != index for it in replica.users[index]
        ):
            yield index


def _first_difference(
    player: Player, inputs: Sequence[Any], taps: dict[int, Any], precision: str
) -> WrongOp | None:
    replica = player.replica
    righted: dict[int, Any] = {}
    for index in player.walk(inputs):
        op, wanted = replica.ops[index], player.values[index]
        if op.role == "dequantize" and op.sources[0] in righted:
            player.values[index] = righted[op.sources[0]].clone()
        if index not in taps:
            continue
        if gap := _difference(op, wanted, taps[index], precision):
            return WrongOp(_computed_by(replica, index, taps), gap, float(wanted.double().abs().max()))
        if taps[index].shape == wanted.shape and not op.is_view and op.target is not operator.getitem:
            wanted.copy_(taps[index])  # In place, so that its views follow.
            if op.role:
                righted[op.sources[0]] = wanted.clone()
    return None


def _difference(op: Op, wanted: Any, got: Any, precision: str) -> Gap | None:
    if not op.role:
        return unexplained(wanted, got, precision, _ONE_ROUNDING_DB)
    [gap] = compare([[wanted]], [[got]])
    return gap if gap.max_error > _ROUNDING_STEPS * op.args[1] and gap.sqnr < _LOOKUP_TABLE_DB else None


def _computed_by(replica: Replica, index: int, taps: dict[int, Any]) -> int:
    """Back from a tap, over quantize nodes and a fused activation, to the operator that does the work."""
    rounded = bool(replica.ops[index].role)
    while replica.ops[index].role or replica.ops[index].target is operator.getitem:
        index = replica.ops[index].sources[0]
    earlier = next(iter(replica.ops[index].sources), index)
    is_fused = replica.ops[earlier].kind == CALL and not replica.ops[earlier].role and earlier not in taps
    return earlier if rounded and is_fused else index


def _in_float16(edge: Replica) -> list[int]:
    return [
        index
        for index, op in enumerate(edge.ops)
        if op.backend == QNN and op.kind == CALL and not op.rounding
    ]


class Peaks:
    """Runs an edge graph, and notes the operators whose values an fp16 backend cannot hold."""

    def __init__(self, edge: Replica) -> None:
        self.edge = edge
        self.beyond: dict[int, float] = {}

    def watched(self) -> dict[int, Callable[..., Any]]:
        def note(index: int, value: Any) -> Any:
            if value.numel() and (peak := max(abs(float(it)) for it in torch.aminmax(value))) > FLOAT16_MAX:
                finite = float(value.nan_to_num(0, 0, 0).abs().max()) if peak == torch.inf else peak
                if finite > FLOAT16_MAX:
                    self.beyond[index] = max(finite, self.beyond.get(index, 0))
            return value

        return _followed_by(
            self.edge, [it for it in _in_float16(self.edge) if it not in self.edge.fixed], note
        )

    def overflow(
        self, samples: Sequence[Sample], exact: Outputs, is_drop: Callable[[Gap], bool]
    ) -> WrongOp | None:
        """The first whose saturation spoils the output. That of an attention mask does not."""
        if not self.beyond or "Htp" not in str(
            options_of(self.edge.delegates[QNN]).get("backend_options.backend_type")
        ):
            return None
        order = sorted(self.beyond)

        def spoiled(count: int) -> Gap | None:
            saturated = _followed_by(
                self.edge, order[:count], lambda _, it: it.clamp(-FLOAT16_MAX, FLOAT16_MAX)
            )
            return worst(filter(is_drop, compare(exact, play(self.edge, samples, saturated))))

        if (gap := spoiled(len(order))) is None:
            return None
        index = order[bisect.bisect(range(1, len(order)), False, key=lambda count: bool(spoiled(count)))]
        return WrongOp(index, gap, self.beyond[index])


def rounding_error(replica: Replica, precision: str, samples: Sequence[Sample], exact: Outputs) -> list[Gap]:
    """What rounding alone does to this very model. Cancellation or a steep function can make that a lot."""
    calls = [index for index, op in enumerate(replica.ops) if op.kind == CALL and not op.is_view]
    if precision == FLOAT32:
        wider = {
            index: _in_double(replica.ops[index].target) for index in calls if index not in replica.written
        }
        return compare(play(replica, samples, wider), exact)
    narrow = torch.float16 if precision == FLOAT16 else torch.bfloat16

    def rounded(_: int, value: Any) -> Any:
        return value.copy_(value.to(narrow).to(value.dtype).where(value.abs() < FLOAT16_MAX, value))

    return compare(exact, play(replica, samples, _followed_by(replica, calls, rounded)))


def _in_double(target: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        def widened(value: Any) -> Any:
            return value.double() if getattr(value, "dtype", None) == torch.float32 else value

        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), widened)
        return None if "assert" in getattr(target, "__name__", "") else target(*args, **kwargs)

    return call


def _followed_by(
    replica: Replica, indexes: Sequence[int], then: Callable[[int, Any], Any]
) -> dict[int, Callable[..., Any]]:
    def followed(index: int) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            value = replica.ops[index].target(*args, **kwargs)
            return then(index, value) if torch.is_tensor(value) and value.is_floating_point() else value

        return call

    return {index: followed(index) for index in indexes}
