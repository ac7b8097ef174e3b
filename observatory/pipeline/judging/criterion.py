"""Decide what counts as wrong. The ladder, a reduction and a proof all ask here, so they agree."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any

from observatory.pipeline.judging.measure import FEW_VALUES, compare, leaves
from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.schema.gaps import FLOAT32, FLOOR_DB, HARMLESS_DB, QUANTIZED, Gap, rank, worst
from observatory.schema.words import size

TWO_ROUNDINGS_DB = 9.0
"""Two kernels that round independently differ by twice the noise of one (3 dB). One more bit is allowed."""


_BEST_ASKED_OF_INTEGER_KERNELS_DB = 20.0
"""Integer kernels use lookup tables and fixed-point multipliers that PyTorch's simulation lacks."""

_LOOKUP_TABLE_DB = 27.0
"""A sound lookup table leaves at least this much: the HTP's 8-bit softmax has about 28 dB."""
_ROUNDING_STEPS = 2.5
"""From equal inputs, a right integer kernel may be a step or two away from PyTorch's result."""
_INTEGERS_AGREE_DB = 40.0
"""A gap of 1% is what one 8-bit rounding of the output costs, so it is no reason to suspect a kernel."""
_FURTHER_FROM_FLOAT_DB = 3.0
"""Sound kernels do not end up with twice the noise of PyTorch's simulation."""

_FEW_VALUES_DB = 6.0
"""A handful of values may all lie near zero, which lowers their SQNR by chance."""

_CURED_BY_DB = 10.0
"""A cure of lost accuracy leaves a third of the error, or less."""
_LEAST_WORTH_HAVING_DB = 15.0
"""Below this the error is still about a fifth of the signal, and no gain makes that a cure."""
_SMALLER_FILE = 0.9
"""The findings about size are made only where a tenth of the file is to be gained."""


def is_unexplained(gap: Gap, precision: str, quantization_db: float | None = None) -> bool:
    """Says whether two ways of computing the same thing differ by more than `precision` explains.

    `quantization_db` is the quantized model's own SQNR against float, where that is known.
    """
    if gap.mismatch or not gap.values:
        return False
    if gap.reshaped:
        return True
    if gap.unequal is not None:
        if precision == FLOAT32:
            return gap.unequal > 0.01
        # Coarse arithmetic may tip an argmax or reorder a top-k, but not most of many.
        return gap.unequal > 0.5 and gap.values >= 4 * FEW_VALUES
    floor = FLOOR_DB[precision]
    if precision == QUANTIZED and quantization_db is not None:
        floor = min(_BEST_ASKED_OF_INTEGER_KERNELS_DB, rank(quantization_db) - TWO_ROUNDINGS_DB)
    elif precision != QUANTIZED and gap.channels and gap.channels.level > -1.5 * floor:
        return True
    if gap.values < FEW_VALUES:
        floor -= _FEW_VALUES_DB
    return rank(gap.sqnr) < floor


def is_suspect(gap: Gap, quantization_db: float, total_db: float) -> bool:
    """Says whether an integer kernel may be wrong, though the output alone does not prove it.

    `gap` is the runtime's against the quantized graph's, and `total_db` the runtime's SQNR against float. Sound kernels
    round differently from PyTorch, but end up about as near to float. Poor quantization hides a wrong one altogether.
    """
    if gap.unequal is not None or gap.mismatch or not gap.values or rank(gap.sqnr) >= _INTEGERS_AGREE_DB:
        return False
    return (
        rank(gap.sqnr) < max(rank(quantization_db) - TWO_ROUNDINGS_DB, _BEST_ASKED_OF_INTEGER_KERNELS_DB)
        or rank(total_db) < rank(quantization_db) - _FURTHER_FROM_FLOAT_DB
    )


def is_wrong_in_steps(gap: Gap, step: float) -> bool:
    """Judges one integer kernel that was given right inputs, by the size of a step of its result."""
    if not gap.max_error > _ROUNDING_STEPS * step:
        return False
    is_off_throughout = math.sqrt(gap.mse) > _ROUNDING_STEPS * step and gap.sqnr < _LOOKUP_TABLE_DB
    return is_off_throughout or gap.sqnr < _BEST_ASKED_OF_INTEGER_KERNELS_DB


def unexplained(
    reference: Any, actual: Any, precision: str = FLOAT32, quantization_db: float | None = None
) -> Gap | None:
    """Returns the worst output of one call that differs by more than `precision` explains. Both may be nested."""
    gaps = compare([leaves(reference)], [leaves(actual)])
    return worst(gap for gap in gaps if is_unexplained(gap, precision, quantization_db))


class Aim(enum.Enum):
    """Describes what a finding complains of."""

    RIGHT = "right"
    """It fails, or its results are not PyTorch's."""
    ACCURATE = "accurate"
    """Quantization loses more than it needs to."""
    FAST = "fast"
    SMALL = "small"
    QUANTIZED = "quantized"
    """It was meant to be quantized, and is not."""
    BY_HAND = "by hand"
    """The fault is in code that no trial repeats, so none is made."""


@dataclass(frozen=True)
class Criterion:
    """Says what a trial must achieve. By default it must run, and its precision must explain its gap to PyTorch."""

    least_db: float | None = None
    """If this is set, a trial needs this SQNR against the float model, whatever its precision explains."""
    enough_db: float = math.inf
    """A trial with this SQNR is right, whatever its precision."""
    least_delegated: float = 0.0
    most_memory: float = math.inf
    most_size: float = math.inf
    quantized: bool = False
    """This says whether the program has to be quantized."""

    def is_met(self, verdict: Verdict) -> bool:
        return not self.shortfall(verdict)

    def shortfall(self, verdict: Verdict) -> str:
        """Returns how a verdict falls short, in words, or an empty string."""
        if verdict.ending is not Ending.RAN:
            return str(verdict)
        if gap := self.wrong_output(verdict):
            asked = "" if self.least_db is None else f", where a cure reaches {self.least_db:.1f} dB"
            return f"the {gap.output} differs from PyTorch's: {gap.clause}{asked}"
        if verdict.delegated is not None and verdict.delegated < self.least_delegated:
            return f"{verdict.delegated:.0%} of the work is delegated, and a cure reaches {self.least_delegated:.0%}"
        if (verdict.memory or 0) > self.most_memory:
            return f"{size(verdict.memory or 0)} of memory are planned, and a cure needs {size(self.most_memory)}"
        if (verdict.size or 0) > self.most_size:
            return f"the program has {size(verdict.size or 0)}, and a cure has at most {size(self.most_size)}"
        return "the program is not quantized" if self.quantized and verdict.precision != QUANTIZED else ""

    def wrong_output(self, verdict: Verdict) -> Gap | None:
        for gap in verdict.gaps:
            if gap.mismatch or gap.reshaped or self._falls_short(gap, verdict.precision):
                return gap
        own = zip(verdict.runtime_gaps, verdict.quantization_gaps, strict=True)
        return worst(gap for gap, quantized in own if is_unexplained(gap, QUANTIZED, quantized.sqnr))

    def _falls_short(self, gap: Gap, precision: str) -> bool:
        if gap.unequal is not None:  # Integers have no SQNR to ask for.
            return is_unexplained(gap, precision)
        if self.least_db is None:
            is_enough = gap.sqnr >= self.enough_db
            return is_unexplained(gap, precision) and not is_enough
        return rank(gap.sqnr) < self.least_db


def criterion_for(aim: Aim, control: Verdict) -> Criterion:
    """Returns what counts as the cure of a finding with this aim, given how the unchanged pipeline fares."""
    if control.ending is not Ending.RAN:
        return Criterion()
    sqnr, memory, file = control.sqnr or 0.0, control.memory or 0, control.size or 0
    if aim is Aim.FAST:
        return Criterion(least_delegated=1 - (1 - (control.delegated or 0)) / 2)
    if aim is Aim.QUANTIZED:
        is_partly = control.precision == QUANTIZED and file
        return Criterion(quantized=True, most_size=_SMALLER_FILE * file if is_partly else math.inf)
    if aim is Aim.SMALL:
        return (
            Criterion(most_memory=memory / 2) if memory > file else Criterion(most_size=_SMALLER_FILE * file)
        )
    if aim is Aim.ACCURATE and sqnr < HARMLESS_DB:
        return Criterion(least_db=min(HARMLESS_DB, max(sqnr + _CURED_BY_DB, _LEAST_WORTH_HAVING_DB)))
    if control.precision != QUANTIZED and sqnr < HARMLESS_DB - _CURED_BY_DB and aim is Aim.RIGHT:
        # Another way to compute an integer operator may round otherwise, and still be right.
        return Criterion(enough_db=HARMLESS_DB + _CURED_BY_DB / 2)
    return Criterion()
