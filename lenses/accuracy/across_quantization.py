"""Tell the ordinary loss of quantization from a fault, and find the quantizers behind a fault.

The SQNR alone cannot: 20 dB is usual for a deep int8 network and dire for a shallow one. Ordinary loss is spread
over all quantizers. A fault is a few that waste their bits, and whose removal wins most of the error back.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from torch.nn import Module

from observatory.lens import Where
from observatory.pipeline import Outputs, Sample, by_instance
from observatory.pipeline.judging import compare, is_unexplained, leaves
from observatory.pipeline.keeping import GraphCopy, ModelCopy, Ref, outputs_of, swapped_modules
from observatory.pipeline.running import Substitutes
from observatory.schema.gaps import HARMLESS_DB, QUANTIZED, Gap, rank, sqnr_of
from observatory.schema.ladder import Culprit, Layer, Usage

from .quantizer_remedies import remedied
from .quantizers import QuantizeNode, energy, poor_db, quantizers_of, survey, switched_off

BIT_DB = 6.0
"""Each bit adds this to an SQNR. It is also the difference between an error and a quarter of its power."""
_HELPS_DB = 3.0
"""A remedy helps if it halves the error."""
_POOR_OUTPUT_DB = 20.0
"""At this SQNR or below, one bit that a ruined quantizer costs is a fault. The bar rises to two bits at 40 dB."""
_NO_SIGNAL_DB = 3.0
"""Below this, the error has more than half of the signal's power."""
_MOST_TRIED = 12
"""Each suspect costs a run of the model, and the few that can make a quarter of the error rank high."""
_SCREENED_TOGETHER = 4
"""Where the loss is spread over more than a dozen quantizers, this many seldom make a quarter of it."""
_VALUES_FOR_ERRORS_TO_ADD = 256
"""In an output of fewer values, the errors of two quantizers may cancel by chance."""
_ERASED_BRANCH_LEVELS = 8
"""A tensor that spans fewer steps than this has three bits left."""
_DWARFED_RATIO = 16
"""A tensor whose range is this many times smaller than a shared scale's loses half of its eight bits."""
_CLIPPED_BY_CHANCE = 16
"""New data always go a little beyond a calibrated range, and in a small tensor these few values weigh a lot."""
_MASKED_SHARE = 0.01
"""Fewer values than this that lie far below the rest are outliers, and not a mask."""
_LARGEST_PROBABILITY = 1.01
"""The range of a softmax's quantizer may end a step or two above 1."""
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
"""These operators move values about and change none."""

Group = list[QuantizeNode]
"""The quantizers of a group share one scale, so they are switched on and off together."""


class QuantizerStudy:
    """Runs one converted graph on some samples, with chosen quantizers switched off."""

    def __init__(self, graph: GraphCopy, samples: Sequence[Sample]) -> None:
        self.graph, self.samples = graph, samples
        self.quantizers = quantizers_of(graph)
        self.groups: list[Group] = [each.group for each in self.quantizers if each.group[0] is each]
        self.exact: Outputs = survey(graph, self.quantizers, samples)

    def gaps(self, off: Iterable[QuantizeNode], others: Substitutes | None = None) -> list[Gap]:
        """Compares the graph with its float form, while those quantizers are off or replaced by `others`."""
        substitutes = {**switched_off(off), **(others or {})}
        return compare(self.exact, outputs_of(self.graph, self.samples, substitutes))

    def sqnr(self, off: Iterable[QuantizeNode], output: int) -> float:
        """Returns the SQNR of one output while those quantizers are off."""
        return self.gaps(off)[output].sqnr

    def sqnr_with_only(self, on: Iterable[QuantizeNode], output: int) -> float:
        """Returns the SQNR of one output while all other quantizers are off."""
        kept = set(on)
        return self.sqnr((each for each in self.quantizers if each not in kept), output)

    def culprits(self, output: int, sqnr: float, is_garbage: bool) -> list[Culprit]:
        """Finds the quantizers behind one output's error, the worst first. Ordinary loss has none."""
        sqnr = rank(sqnr)
        suspects = [group for group in self.groups if any(map(_is_poor, group))]
        goal = self._sqnr_without_the_fault(suspects, output, sqnr)
        if goal is None:
            if not is_garbage:
                return []
            suspects, goal = self.groups, HARMLESS_DB / 2
        tried = sorted(suspects, key=_worst_first)[:_MOST_TRIED]
        if not is_garbage and self._is_spread_thinly(tried, output, sqnr):
            return []
        alone = [self.sqnr_with_only(group, output) for group in tried]
        if not is_garbage and not any(_makes_a_quarter(each, sqnr) for each in alone):
            return []
        # Among those that do about the same harm, the first in the graph passes its trouble on to the others.
        bound = max(min(map(rank, alone), default=0), -BIT_DB) + BIT_DB
        order = sorted(range(len(tried)), key=lambda at: (max(rank(alone[at]), bound), tried[at][0].index))
        found: list[Culprit] = []
        off: list[QuantizeNode] = []
        for at in order:
            off += tried[at]
            found.append(_culprit(tried[at], alone[at], self.sqnr(off, output)))
            self._try_the_remedy(found[-1], tried[at], output)
            if rank(found[-1].without) >= min(goal - BIT_DB / 2, HARMLESS_DB):
                break
        return found

    def _sqnr_without_the_fault(self, suspects: list[Group], output: int, sqnr: float) -> float | None:
        """Returns the SQNR with the suspects switched off, or None if that wins too little to call them a fault.

        Any deep network has some poor quantizers, and together they make most of its error. They count only if that
        is worth two bits. For a poor output one bit is enough, where the ruined ones make a quarter of the error.
        """
        if not suspects or sqnr >= HARMLESS_DB:
            return None
        goal = rank(self.sqnr(chain(*suspects), output))
        gain = goal - max(sqnr, 0)
        if gain >= 2 * BIT_DB:
            return goal
        ruined = [group for group in suspects if any(map(_is_ruined, group))]
        if not ruined or gain < BIT_DB * max(1, sqnr / _POOR_OUTPUT_DB):
            return None
        return goal if _makes_a_quarter(self.sqnr_with_only(chain(*ruined), output), sqnr) else None

    def _is_spread_thinly(self, suspects: list[Group], output: int, sqnr: float) -> bool:
        """Clears the suspects a few at a time, so that a healthy model need not be run once for each of them.

        Errors add up, so where a few together make under a quarter of the error, none of them does alone.
        """
        values = sum(sample[output].numel() for sample in self.exact)
        if len(suspects) <= _SCREENED_TOGETHER or values < _VALUES_FOR_ERRORS_TO_ADD:
            return False

        def are_cleared(groups: list[Group]) -> bool:
            if not _makes_a_quarter(self.sqnr_with_only(chain(*groups), output), sqnr):
                return True
            half = len(groups) // 2
            return half > 0 and are_cleared(groups[:half]) and are_cleared(groups[half:])

        starts = range(0, len(suspects), _SCREENED_TOGETHER)
        return all(are_cleared(suspects[start : start + _SCREENED_TOGETHER]) for start in starts)

    def _try_the_remedy(self, culprit: Culprit, group: Group, output: int) -> None:
        """Takes the name of its fault from a culprit if that fault's remedy does not help."""
        if not culprit.fault:
            return
        culprit.remedied = self.gaps(self.quantizers, remedied(culprit.fault, group))[output].sqnr
        if rank(culprit.remedied) < rank(culprit.alone) + _HELPS_DB:
            culprit.fault = ""

    def misread(self, output: int, sqnr: float) -> list[Culprit]:
        """Returns one culprit for the weights that read back as other values, if they make a quarter of the error."""
        wrong = [each for each in self.quantizers if each.usage.misread]
        if not wrong or rank(sqnr) >= HARMLESS_DB:
            return []
        if not _makes_a_quarter(self.sqnr_with_only(wrong, output), sqnr):
            return []
        alone = {each: self.sqnr_with_only([each], output) for each in wrong[:_MOST_TRIED]}
        worst = min(alone, key=lambda each: rank(alone[each]))
        return [Culprit("misread", worst.usage, alone[worst], self.sqnr(wrong, output))]

    def erased_outputs(self) -> Iterator[tuple[int, Culprit]]:
        """Yields each output of which a shared scale erases a part. That is harm, however little the SQNR moves."""
        for quantizer in self.quantizers:
            if _erased_branch(quantizer) and (output := self._output_reached(quantizer.index)) is not None:
                alone = self.sqnr_with_only(quantizer.group, output)
                yield output, _culprit(quantizer.group, alone, self.sqnr(quantizer.group, output))

    def _output_reached(self, index: int) -> int | None:
        """Returns the output that a value becomes by nothing but moves, if there is one."""
        outputs = [each for each in self.graph.outputs if each is not None]
        if Ref(index) in outputs:
            return outputs.index(Ref(index))
        for user in self.graph.users[index]:
            op = self.graph.ops[user]
            moves = op.role or op.is_view or (op.schema and op.schema.name.rpartition(":")[2] in _MOVES)
            if moves and (output := self._output_reached(user)) is not None:
                return output
        return None


def _makes_a_quarter(part_db: float, whole_db: float) -> bool:
    """Tells whether an error with the first SQNR is a quarter or more of one with the second."""
    return rank(part_db) <= rank(whole_db) + BIT_DB


def _typical_db(usage: Usage) -> float:
    """Estimates the SQNR of a typical value, whose loss outliers hide from the whole tensor's SQNR."""
    is_probability = (
        usage.low >= 0 and usage.high <= 1 and usage.limits and usage.limits[1] <= _LARGEST_PROBABILITY
    )
    if usage.weight or not usage.step or not usage.typical or is_probability:
        return math.inf
    # Rounding has a variance of step² / 12. The median is about a bit below the root mean square.
    return sqnr_of(usage.typical**2, usage.step**2 / 12) + BIT_DB


def _erased_branch(quantizer: QuantizeNode) -> Usage | None:
    """Returns the part of a concatenation that the shared scale erases most, if it erases any."""

    def is_erased(part: Usage) -> bool:
        peak = max(part.high, -part.low)
        others = max(max(each.high, -each.low) for each in quantizer.branches.values())
        small = 0 < peak < _ERASED_BRANCH_LEVELS * part.step and peak * _DWARFED_RATIO < others
        return small and part.high > part.low and part.sqnr < poor_db(part.bits)

    return min(filter(is_erased, quantizer.branches.values()), key=lambda it: rank(it.sqnr), default=None)


def _has_poor_channels(usage: Usage) -> bool:
    """Tells whether a tenth of a weight's channels are poor. Trained weights have a few that are nearly zero."""
    return usage.poor_channels * 10 >= usage.channels > 0


def _mostly_clips(usage: Usage) -> bool:
    return usage.clipping_share > 0.5


def _is_below(usage: Usage, bound: float, clipped_by_chance: float) -> bool:
    """Tells whether a quantizer's SQNR is under `bound`, other than through a few clipped values."""
    by_chance = _mostly_clips(usage) and usage.clipped * usage.values < clipped_by_chance
    return _typical_db(usage) < bound or (rank(usage.sqnr) < bound and not by_chance)


def _is_poor(quantizer: QuantizeNode) -> bool:
    """Tells whether less than half of a quantizer's bits carry signal, in the tensor or in many channels."""
    usage = quantizer.usage
    return (
        _is_below(usage, poor_db(usage.bits), _CLIPPED_BY_CHANCE)
        or _has_poor_channels(usage)
        or _is_ruined(quantizer)
    )


def _is_ruined(quantizer: QuantizeNode) -> bool:
    """Tells whether only a quarter of a quantizer's bits carry signal, or most of its channels are poor."""
    usage = quantizer.usage
    most_channels = usage.poor_channels * 2 > usage.channels and usage.limits is not None
    ruined = _is_below(usage, poor_db(usage.bits) / 2, _CLIPPED_BY_CHANCE / 4)
    return ruined or most_channels or bool(_erased_branch(quantizer))


def _worst_first(group: Group) -> tuple[bool, float]:
    return not any(map(_is_ruined, group)), _lowest_db(group)


def _lowest_db(group: Group) -> float:
    return min(min(rank(each.usage.sqnr), _typical_db(each.usage)) for each in group)


def _culprit(group: Group, alone: float, without: float) -> Culprit:
    """Names the fault of a group, and the member that shows it."""
    for member in group:
        if branch := _erased_branch(member):
            return Culprit("shared", member.usage, alone, without, branch)
    usage = min(group, key=lambda member: _lowest_db([member])).usage
    widest = max((each.usage for each in group), key=lambda it: it.high - it.low)
    is_dwarfed = (usage.high - usage.low) * _DWARFED_RATIO < widest.high - widest.low
    if is_dwarfed and rank(usage.sqnr) < poor_db(usage.bits) and not widest.masked:
        return Culprit("shared", widest, alone, without, usage)
    usage = widest if widest.masked else usage
    return Culprit(_fault_of(usage), usage, alone, without)


def _fault_of(usage: Usage) -> str:
    if usage.limits is None:
        return ""
    if usage.weight:
        return "per-tensor" if _has_poor_channels(usage) else ""
    if usage.masked > _MASKED_SHARE:
        return "mask"
    if _mostly_clips(usage) and rank(usage.sqnr) < poor_db(usage.bits):
        return "clipped"
    return "outliers" if _typical_db(usage) < poor_db(usage.bits) else ""


def is_garbage(gap: Gap, bits: int) -> bool:
    """Tells whether an output is too poor for its bits. Under 8 bits, only one with no signal left is."""
    return is_unexplained(gap, QUANTIZED) and (bits >= 8 or rank(gap.sqnr) < _NO_SIGNAL_DB)


def module_errors(original: ModelCopy, quantized: ModelCopy, samples: Sequence[Sample]) -> list[Layer]:
    """Measures the own and the accumulated error of each module whose weights `quantize_` has swapped."""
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
