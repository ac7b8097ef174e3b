"""Find the quantizers of a converted graph, measure what each does to its tensor, and switch them off."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from observatory.lens import Where
from observatory.pipeline import Outputs, Sample
from observatory.pipeline.keeping import CALL, INPUT, GraphCopy, Ref
from observatory.pipeline.running import Interpreter
from observatory.schema.gaps import sqnr_of
from observatory.schema.ladder import Layer, Usage

_STEEP_NEAR_ZERO = frozenset({"log", "log2", "log10", "sqrt", "rsqrt", "reciprocal"})
_JOINS = ("aten::cat", "aten::concat", "aten::concatenate", "aten::stack")
_VALUES_FOR_A_MEDIAN = 2**14
"""This many values give a tensor's median to about 1%, and sorting all of them would take longer than the run."""
_SAME_SCALE = 1e-3
"""Two observers that saw different tensors hardly ever choose scales that agree this closely."""
_MASK_DISTANCE = 10
"""A mask lies this many times further from zero than any real value, which no smooth distribution does."""
_MASK_BAND = 0.8
"""A mask is added to real values, so masked ones are only near the lowest: within this share of it."""
_STEPS_TO_A_STEEP_READER = 6
"""This reaches past two pairs of quantize and dequantize nodes, and an addition between them."""
_MOST_COUNTED_BITS = 16
"""The levels of a wider type, such as a bias's int32, are too many to count."""
_MISREAD_STEPS = 2
"""Rounding is off by half a step at most, so a value that is this far off was not rounded."""
_MISREAD_SHARE = 0.25
"""An observer may cut a weight's largest values a little on purpose, but not by this share."""


@dataclass(eq=False)
class QuantizeNode:
    """Holds a quantize node and its dequantize nodes."""

    index: int
    readers: list[int]
    source: int
    usage: Usage
    branches: dict[int, Usage] = field(default_factory=dict)
    """If it follows a concatenation, this says what its scale does to each part."""
    group: list[QuantizeNode] = field(default_factory=list)
    """The group holds this quantizer and the neighbours that share its scale."""


def poor_db(bits: int) -> float:
    """Returns the SQNR at which half of a quantizer's bits carry signal. Nobody needs more than 30 dB of one."""
    return min(3.0 * bits, 30.0)


def quantizers_of(graph: GraphCopy) -> list[QuantizeNode]:
    found: list[QuantizeNode] = []
    by_reader: dict[int, QuantizeNode] = {}
    for index, op in enumerate(graph.ops):
        readers = [user for user in graph.users[index] if graph.ops[user].role == "dequantize"]
        if op.role != "quantize" or not readers or readers != graph.users[index]:
            continue
        source = op.args[0].index
        quantizer = QuantizeNode(index, readers, source, _blank_usage(graph, index, readers))
        quantizer.group = [quantizer]
        for other in (by_reader[it] for it in (source, *graph.ops[source].sources) if it in by_reader):
            shared = other.usage.step and math.isclose(
                other.usage.step, quantizer.usage.step, rel_tol=_SAME_SCALE
            )
            if shared and other.group is not quantizer.group and not other.usage.weight:
                merged = sorted(other.group + quantizer.group, key=lambda each: each.index)
                for member in merged:
                    member.group = merged
        found.append(quantizer)
        by_reader.update(dict.fromkeys(readers, quantizer))
    return found


def _blank_usage(graph: GraphCopy, index: int, readers: list[int]) -> Usage:
    op = graph.ops[index]
    given = op.arguments
    source = op.args[0].index
    weight = source in graph.fixed
    least, most = given.get("quant_min"), given.get("quant_max")
    bits = math.ceil(math.log2(most - least + 1)) if isinstance(least, int) and isinstance(most, int) else 8
    names = (name for name, at in graph.indexes.items() if at == source)
    usage = Usage(graph.ops[source].id, _place(graph, source, readers, weight), weight, bits)
    usage.name = next(names, "") if weight else ""
    usage.steep_reader = "" if weight else _steep_reader(graph, index)
    if isinstance(step := given.get("scale"), float):
        usage.step, usage.limits = (
            step,
            ((least - given["zero_point"]) * step, (most - given["zero_point"]) * step),
        )
    return usage


def _steep_reader(graph: GraphCopy, index: int, steps: int = _STEPS_TO_A_STEEP_READER) -> str:
    """Names an operator that reads this value and magnifies any error near zero, if there is one.

    It looks past quantizers, and past the small constant that is usually added first.
    """
    for user in graph.users[index]:
        op = graph.ops[user]
        name = op.schema.name.partition("::")[2] if op.schema else ""
        if name in _STEEP_NEAR_ZERO or (name == "div" and op.sources[0] != index):
            return graph.where(user).op or name
        adds_a_constant = name == "add" and all(it == index or it in graph.fixed for it in op.sources)
        if steps and (op.role or adds_a_constant) and (found := _steep_reader(graph, user, steps - 1)):
            return found
    return ""


def _place(graph: GraphCopy, source: int, readers: list[int], weight: bool) -> Where:
    """Returns a quantizer's place. That of a weight or an input is the operator that reads it."""
    users = [user for reader in readers for user in graph.users[reader]]
    if users and (weight or graph.ops[source].kind != CALL):
        return graph.where(users[0])
    return graph.where(origin(graph, source))


def origin(graph: GraphCopy, index: int) -> int:
    """Returns the operator that computed a value, before any quantize and dequantize nodes."""
    while graph.ops[index].role:
        index = graph.ops[index].args[0].index
    return index


def _unchanged(value: Any, *_: Any, **__: Any) -> Any:
    return value


def switched_off(quantizers: Iterable[QuantizeNode]) -> dict[int, Callable[..., Any]]:
    return {index: _unchanged for each in quantizers for index in (each.index, *each.readers)}


def survey(graph: GraphCopy, quantizers: list[QuantizeNode], samples: Sequence[Sample]) -> Outputs:
    """Runs the graph in float, fills in each quantizer's `usage` from the values that pass, and gives the outputs."""
    tallies = {each.index: _Tally(each.usage) for each in quantizers}
    by_index = {each.index: each for each in quantizers}
    joins = {each.source: each for each in quantizers if each.usage.limits and _is_join(graph, each.source)}
    branches: dict[tuple[int, int], _Tally] = {}
    outputs: Outputs = []
    interpreter = None
    for sample in samples:
        if sample.fresh or interpreter is None:
            interpreter = graph.start(switched_off(quantizers))
        for index in interpreter.walk(sample.inputs):
            if (quantizer := by_index.get(index)) and not (quantizer.usage.weight and outputs):
                integers, restored = _round_trip(interpreter, quantizer)
                tallies[index].add(interpreter.values[index], integers, restored)
                if quantizer.usage.weight:
                    _read_back(interpreter, quantizer, restored)
            elif quantizer := joins.get(index):
                for part in (it.index for it in graph.ops[index].args[0] if isinstance(it, Ref)):
                    made_by = origin(graph, part)
                    blank = replace(quantizer.usage, tensor=graph.ops[made_by].id, where=graph.where(made_by))
                    usage = quantizer.branches.setdefault(part, blank)
                    tally = branches.setdefault((index, part), _Tally(usage))
                    tally.add(interpreter.values[part], *_rounded(interpreter.values[part], usage))
        outputs.append(interpreter.outputs())
    for tally in (*tallies.values(), *branches.values()):
        tally.finish()
    return outputs


def _is_join(graph: GraphCopy, index: int) -> bool:
    return bool(graph.ops[index].schema) and graph.ops[index].schema.name in _JOINS


def _round_trip(interpreter: Interpreter, quantizer: QuantizeNode) -> tuple[Any, Any]:
    """Returns the integers that a quantizer makes of its input, and the values that they stand for."""
    graph, reader = interpreter.graph, quantizer.readers[0]
    if reader in graph.constants:
        return graph.constants[quantizer.index], graph.constants[reader]
    forth, back = graph.ops[quantizer.index], graph.ops[reader]
    integers = forth.target(*interpreter.resolve(forth.args), **interpreter.resolve(forth.kwargs))
    return integers, back.target(
        integers, *interpreter.resolve(back.args[1:]), **interpreter.resolve(back.kwargs)
    )


def _read_back(interpreter: Interpreter, quantizer: QuantizeNode, restored: Any) -> None:
    """Notes the values of a weight that are further off than rounding puts them: they saturate, or wrap round."""
    given, values = interpreter.graph.ops[quantizer.index].arguments, interpreter.values[quantizer.index]
    scale = interpreter.resolve(given.get("scale", given.get("scales")))
    if scale is None or not values.numel():
        return
    error = (restored.float() - values.float()).abs_()
    steps = _MISREAD_STEPS * float(torch.as_tensor(scale).max())
    if not error.max() > steps:
        return
    wrong = (error > steps) & (error > values.abs() * _MISREAD_SHARE)
    if count := int(wrong.sum()):
        at = values[wrong].abs().argmax()
        quantizer.usage.misread = count
        quantizer.usage.largest_misread = float(values[wrong][at]), float(restored[wrong][at])


def _rounded(values: Any, usage: Usage) -> tuple[Any, Any]:
    integers = (values.clamp(*usage.limits or ()) / usage.step).round()
    return integers, integers * usage.step


def energy(values: Any) -> float:
    """Returns the sum of squares. Only a mask is large enough to need the slower double precision."""
    norm = float(torch.linalg.vector_norm(values.float()))
    return (norm if math.isfinite(norm) else float(torch.linalg.vector_norm(values.double()))) ** 2


class _Tally:
    """Adds up what one quantizer does over several samples, and then fills in its `Usage`."""

    def __init__(self, usage: Usage) -> None:
        self.usage = usage
        self.count = self.clipped = 0
        self.signal = self.noise = self.clipping = 0.0
        self.levels: set[int] = set()
        self.thinned: list[Any] = []

    def add(self, values: Any, integers: Any, restored: Any) -> None:
        usage = self.usage
        if not values.numel():
            return
        error = restored.float() - values.float()
        low, high = map(float, torch.aminmax(values))
        usage.low, usage.high = min(usage.low, low), max(usage.high, high)
        self.count += values.numel()
        self.signal += energy(values)
        self.noise += energy(error)
        if usage.limits and (low < usage.limits[0] - usage.step or high > usage.limits[1] + usage.step):
            beyond = error[error.abs() > usage.step]
            self.clipped += len(beyond)
            self.clipping += energy(beyond)
        if usage.bits <= _MOST_COUNTED_BITS:
            flat = integers.flatten()
            flat = flat.view(torch.uint8) if flat.dtype == torch.int8 else flat
            flat = flat if flat.dtype == torch.uint8 else flat.float().nan_to_num().int() & 0xFFFF
            self.levels.update(torch.bincount(flat).nonzero().flatten().tolist())
        # An odd stride does not fall in step with the channels.
        self.thinned.append(values.flatten()[:: values.numel() // _VALUES_FOR_A_MEDIAN | 1].float().clone())
        if usage.weight and values.dim() > 1:
            signal, noise = (torch.linalg.vector_norm(it.float().flatten(1), dim=1) for it in (values, error))
            usage.channels = len(signal)
            usage.poor_channels = int((signal < noise * 10 ** (poor_db(usage.bits) / 20)).sum())

    def finish(self) -> None:
        if not self.count:
            return
        usage, values = self.usage, torch.cat(self.thinned)
        usage.sqnr, usage.levels = sqnr_of(self.signal, self.noise), len(self.levels) or None
        usage.values, usage.clipped = self.count, self.clipped / self.count
        usage.clipping_share = (
            self.clipping / self.noise if self.clipping and math.isfinite(self.noise) else 0.0
        )
        bottom = values <= usage.low * _MASK_BAND
        rest = values[~bottom]
        if usage.low < 0 and len(rest) and float(rest.abs().max()) * _MASK_DISTANCE < -usage.low:
            usage.masked, values = float(bottom.float().mean()), rest
        if len(magnitudes := values[values != 0].abs()):
            usage.typical = float(magnitudes.median())
            usage.erased = float((magnitudes < usage.step / 2).float().mean())


def layer_errors(graph: GraphCopy, quantizers: list[QuantizeNode], inputs: Sequence[Any]) -> Iterator[Layer]:
    """Yields each layer's own and accumulated error.

    Three runs go in step: float, quantized, and quantized with every layer's inputs put right.
    """
    exact, rounded, righted = interpreters = (
        graph.start(switched_off(quantizers)),
        graph.start(),
        graph.start(),
    )
    rounded_at = {each.readers[0]: origin(graph, each.source) for each in quantizers if not each.usage.weight}
    own: dict[int, tuple[float, float]] = {}
    accumulated: dict[int, float] = {}
    for index, _, _ in zip(*(interpreter.walk(inputs) for interpreter in interpreters), strict=True):
        op, wanted = graph.ops[index], exact.values[index]
        is_float = isinstance(wanted, torch.Tensor) and wanted.is_floating_point()
        if index in graph.fixed or op.role == "quantize" or not is_float:
            continue
        layer = rounded_at.get(index, index)
        if not op.role or index in rounded_at:
            finite = wanted.isfinite()
            signal = energy(wanted.where(finite, 0))
            noises = [energy((it.values[index] - wanted).where(finite, 0)) for it in (righted, rounded)]
            own[layer] = signal, own.get(layer, (0, 0))[1] + noises[0]
            accumulated[layer] = sqnr_of(signal, noises[1])
        if op.kind == CALL:
            righted.values[index] = wanted.clone()
    for index, (signal, noise) in sorted(own.items()):
        if noise != 0:
            where = graph.where(index)
            is_input = graph.ops[index].kind == INPUT
            yield Layer(
                replace(where, op="input") if is_input else where, sqnr_of(signal, noise), accumulated[index]
            )
