"""Tell the ordinary loss of quantization from a fault, and find the quantizers behind a fault.

The SQNR alone cannot: 20 dB is usual for a deep int8 network and dire for a shallow one. Ordinary loss is spread
over all quantizers. A fault is a few that waste their bits, and whose removal wins most of the error back.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch.nn import Module

from observatory.lens import Where
from observatory.pipeline import Outputs, Sample, by_instance
from observatory.pipeline.judging import compare, is_unexplained, leaves
from observatory.pipeline.keeping import GraphCopy, ModelCopy, Ref, outputs_of, swapped_modules
from observatory.pipeline.running import Substitutes
from observatory.schema.gaps import HARMLESS_DB, QUANTIZED, Gap, rank, sqnr_of
from observatory.schema.ladder import Culprit, Layer, Usage

from .quantizers import QuantizeNode, energy, poor_db, quantizers_of, survey, switched_off
from .remedies import remedied

_BIT_DB = 6.0
_HELPS_DB = 3.0
"""A remedy helps if it halves the error."""
_MOST_TRIED = 12
_ERASED_BRANCH_LEVELS = 8
_WASTED_RANGE = 8
_CLIPPED_BY_CHANCE = 16
_MOVES = {
    "view",
    "reshape",
    "permute",
    "transpose",
    "flatten",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "clone",
    "cat",
}

Group = list[QuantizeNode]


class Study:
    """One converted graph on some samples."""

    def __init__(self, graph: GraphCopy, samples: Sequence[Sample]) -> None:
        self.graph, self.samples = graph, samples
        self.quantizers = quantizers_of(graph)
        self.groups: list[Group] = [each.group for each in self.quantizers if each.group[0] is each]
        self.exact: Outputs = survey(graph, self.quantizers, samples)

    def gaps(self, off: Iterable[QuantizeNode], others: Substitutes | None = None) -> list[Gap]:
        """Against the same graph in float, with those quantizers switched off or replaced by `others`."""
        substitutes = {**switched_off(off), **(others or {})}
        return compare(self.exact, outputs_of(self.graph, self.samples, substitutes))

    def sqnr(self, off: Iterable[QuantizeNode], output: int | None = None) -> float:
        """Of one output, or else of the worst."""
        gaps = self.gaps(off)
        floats = [gap for gap in gaps if gap.unequal is None] or gaps
        return min((gap.sqnr for gap in (floats if output is None else [gaps[output]])), key=rank)

    def all_but(self, kept: Iterable[QuantizeNode]) -> list[QuantizeNode]:
        on = set(kept)
        return [each for each in self.quantizers if each not in on]

    def culprits(self, output: int, sqnr: float, is_garbage: bool) -> list[Culprit]:
        """Those behind one output's error, the worst first. None where the loss is ordinary."""
        suspects, sqnr = [group for group in self.groups if any(map(_is_poor, group))], rank(sqnr)
        ruined = [each for group in suspects if any(map(_is_ruined, group)) for each in group]
        # Any deep network has some poor quantizers, and together they make most of its error. They count as a fault
        # only if that is worth two bits. One bit is enough where a ruined one makes a good part of it.
        needed = _BIT_DB * (min(2, max(1, sqnr / 20)) if ruined else 2)
        goal = -math.inf
        if suspects and sqnr < HARMLESS_DB:
            goal = rank(self.sqnr((each for group in suspects for each in group), output))
        gain = goal - max(sqnr, 0)
        if needed <= gain < 2 * _BIT_DB and rank(self.sqnr(self.all_but(ruined), output)) > sqnr + _BIT_DB:
            gain = 0
        if not gain >= needed:
            if not is_garbage:
                return []
            suspects, goal = self.groups, HARMLESS_DB / 2
        tried = sorted(suspects, key=lambda group: (not any(map(_is_ruined, group)), _quality(group)))[
            :_MOST_TRIED
        ]
        alone = [self.sqnr(self.all_but(group), output) for group in tried]
        if not is_garbage and min(map(rank, alone)) > sqnr + _BIT_DB:
            return []  # None of them makes even a quarter of the error.
        # Among those that do about the same harm, the first in the graph passes its trouble on to the others.
        bound = max(min(map(rank, alone), default=0), -_BIT_DB) + _BIT_DB
        order = sorted(range(len(tried)), key=lambda at: (max(rank(alone[at]), bound), tried[at][0].index))
        found: list[Culprit] = []
        off: list[QuantizeNode] = []
        for at in order:
            off += tried[at]
            found.append(_culprit(tried[at], alone[at], self.sqnr(off, output)))
            self._put_to_the_test(found[-1], tried[at], output)
            if rank(found[-1].without) >= min(goal - _BIT_DB / 2, HARMLESS_DB):
                break
        return found

    def _put_to_the_test(self, culprit: Culprit, group: Group, output: int) -> None:
        """A fault whose remedy does not help is not named."""
        if not culprit.fault:
            return
        culprit.remedied = self.gaps(self.quantizers, remedied(culprit.fault, group))[output].sqnr
        if rank(culprit.remedied) < rank(culprit.alone) + _HELPS_DB:
            culprit.fault = ""

    def misread(self, output: int, sqnr: float) -> list[Culprit]:
        """The weights that do not read back as themselves, as one culprit, if they do a good part of the harm."""
        wrong = [each for each in self.quantizers if each.usage.misread]
        if not wrong or rank(sqnr) >= HARMLESS_DB:
            return []
        together = self.sqnr(self.all_but(wrong), output)
        if rank(together) > rank(sqnr) + _BIT_DB:
            return []
        worst = min(wrong[:_MOST_TRIED], key=lambda each: rank(self.sqnr(self.all_but([each]), output)))
        alone = self.sqnr(self.all_but([worst]), output)
        return [Culprit("misread", worst.usage, alone, self.sqnr(wrong, output))]

    def erased_outputs(self) -> Iterator[tuple[int, Culprit]]:
        """A part of an output that a shared scale erases does harm, however little it moves the SQNR."""
        for quantizer in self.quantizers:
            if _erased_branch(quantizer) and (output := self._output_reached(quantizer.index)) is not None:
                alone = self.sqnr(self.all_but(quantizer.group), output)
                yield output, _culprit(quantizer.group, alone, self.sqnr(quantizer.group, output))

    def _output_reached(self, index: int) -> int | None:
        """The output that a value becomes with nothing but moves."""
        outputs = [each for each in self.graph.outputs if each is not None]
        if Ref(index) in outputs:
            return outputs.index(Ref(index))
        for user in self.graph.users[index]:
            op = self.graph.ops[user]
            moves = op.role or op.is_view or (op.schema and op.schema.name.rpartition(":")[2] in _MOVES)
            if moves and (output := self._output_reached(user)) is not None:
                return output
        return None


def _typical_db(usage: Usage) -> float:
    """The SQNR of a typical value. Outliers hide its loss from the whole tensor's."""
    is_probability = usage.low >= 0 and usage.high <= 1 and usage.limits and usage.limits[1] <= 1.01
    if usage.weight or not usage.step or not usage.typical or is_probability:
        return math.inf
    return sqnr_of(usage.typical**2, usage.step**2 / 12) + _BIT_DB


def _erased_branch(quantizer: QuantizeNode) -> Usage | None:
    def is_erased(part: Usage) -> bool:
        peak = max(part.high, -part.low)
        others = max(max(each.high, -each.low) for each in quantizer.branches.values())
        small = 0 < peak < _ERASED_BRANCH_LEVELS * part.step and peak * _WASTED_RANGE * 2 < others
        return small and part.high > part.low and part.sqnr < poor_db(part.bits)

    return min(filter(is_erased, quantizer.branches.values()), key=lambda it: rank(it.sqnr), default=None)


def _has_poor_channels(usage: Usage) -> bool:
    return usage.poor_channels * 10 >= usage.channels > 0


def _is_below(usage: Usage, bound: float, clipped_by_chance: float) -> bool:
    # New data always go a little beyond a calibrated range, and in a small tensor one such value weighs a lot.
    by_chance = usage.clipping_share > 0.5 and usage.clipped * usage.values < clipped_by_chance
    return _typical_db(usage) < bound or (rank(usage.sqnr) < bound and not by_chance)


def _is_poor(quantizer: QuantizeNode) -> bool:
    usage = quantizer.usage
    return (
        _is_below(usage, poor_db(usage.bits), _CLIPPED_BY_CHANCE)
        or _has_poor_channels(usage)
        or _is_ruined(quantizer)
    )


def _is_ruined(quantizer: QuantizeNode) -> bool:
    """A quarter of its bits are left, or most of its channels are poor."""
    usage = quantizer.usage
    most_channels = usage.poor_channels * 2 > usage.channels and usage.limits is not None
    ruined = _is_below(usage, poor_db(usage.bits) / 2, _CLIPPED_BY_CHANCE / 4)
    return ruined or most_channels or bool(_erased_branch(quantizer))


def _quality(group: Group) -> float:
    return min(min(rank(each.usage.sqnr), _typical_db(each.usage)) for each in group)


def _culprit(group: Group, alone: float, without: float) -> Culprit:
    for member in group:
        if branch := _erased_branch(member):
            return Culprit("shared", member.usage, alone, without, branch)
    usage = min(group, key=lambda member: _quality([member])).usage
    widest = max((each.usage for each in group), key=lambda it: it.high - it.low)
    is_dwarfed = (usage.high - usage.low) * 2 * _WASTED_RANGE < widest.high - widest.low
    if is_dwarfed and rank(usage.sqnr) < poor_db(usage.bits) and not widest.masked:
        return Culprit("shared", widest, alone, without, usage)
    usage = widest if widest.masked else usage
    return Culprit(_fault_of(usage), usage, alone, without)


def _fault_of(usage: Usage) -> str:
    if usage.limits is None:
        return ""
    if usage.weight:
        return "per-tensor" if _has_poor_channels(usage) else ""
    if usage.masked > 0.01:
        return "mask"
    if usage.clipping_share > 0.5 and rank(usage.sqnr) < poor_db(usage.bits):
        return "clipped"
    return "outliers" if _typical_db(usage) < poor_db(usage.bits) else ""


def is_garbage(gap: Gap, bits: int) -> bool:
    """With fewer than 8 bits a large loss is expected, and only an output without signal counts."""
    return is_unexplained(gap, QUANTIZED) and (bits >= 8 or rank(gap.sqnr) < 3)


def module_errors(original: ModelCopy, quantized: ModelCopy, samples: Sequence[Sample]) -> list[Layer]:
    """For `quantize_`, which swaps the weights of modules: each one's own and accumulated error, over all samples."""
    wanted: dict[str, Any] = {}
    signal, own, accumulated = (defaultdict[str, float](float) for _ in range(3))

    def after_exact(path: str, twin: Module, args: Any, result: Any) -> None:
        wanted[path] = leaves(result)[0].clone()
        signal[path] += energy(wanted[path])
        own[path] += energy(leaves(twin.forward(*args))[0] - wanted[path])

    def after_rounded(path: str, result: Any) -> None:
        accumulated[path] += energy(leaves(result)[0] - wanted[path])

    for series in by_instance(samples):
        exact, rounded = original.instance(), quantized.instance()
        for path in swapped_modules(exact, rounded):
            twin = rounded.get_submodule(path)
            exact.get_submodule(path).register_forward_hook(
                lambda _, args, out, at=path, twin=twin: after_exact(at, twin, args, out)
            )
            twin.register_forward_hook(lambda _, args, out, at=path: after_rounded(at, out))
        for sample in series:
            original.call(exact, sample.inputs)
            quantized.call(rounded, sample.inputs)
    return [
        Layer(Where(path or None), sqnr_of(it, own[path]), sqnr_of(it, accumulated[path]))
        for path, it in signal.items()
    ]
