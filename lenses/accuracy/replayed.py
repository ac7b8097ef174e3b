"""Hold the rungs that a replay reached, and decide whether a gap between two of them counts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from observatory.lens import failure_of
from observatory.pipeline import NotReplayable, Outputs
from observatory.pipeline.judging import TWO_ROUNDINGS_DB, compare, is_suspect, is_unexplained
from observatory.pipeline.keeping import Intermediate, Stage
from observatory.schema import gaps
from observatory.schema.gaps import Gap, coarsest, worst
from observatory.schema.ladder import EXPORTED, RUNTIME, Drop, Ladder, Rung

from . import across_runtime
from .plans import ReplayPlan

Progress = Iterator[Ladder | str]
"""The worker yields the ladder as it stands, or a phrase that says what it is about to do."""


@dataclass(eq=False)
class ReplayedRung:
    """Holds a rung's record, together with the outputs and graphs that stay in the worker."""

    rung: Rung
    outputs: Outputs
    stage: Stage | None = None
    """The runtime and the device have no stage."""
    is_random: bool = False
    trail: list[Intermediate] = field(default_factory=list)
    """These are all the graphs that were kept since the rung before."""


@contextlib.contextmanager
def left_out_on_error(ladder: Ladder, what: str) -> Iterator[None]:
    """Turns an exception in the block into a note on the ladder that `what` happened, and why."""
    try:
        yield
    except Exception as error:
        why = error if isinstance(error, NotReplayable) else failure_of(error)
        ladder.leave_out(f"{what}: {str(why).rstrip('.')}.")


class ReplayedLadder:
    """Holds the rungs that were reached, which the searches for a cause read and add their drops to."""

    def __init__(
        self,
        plan: ReplayPlan,
        reached: list[ReplayedRung],
        names: list[str],
        peaks: across_runtime.Float16Peaks | None,
    ) -> None:
        self.plan, self.samples, self.ladder = plan, plan.samples, plan.ladder
        self.reached, self.names, self.peaks = reached, names, peaks
        self.quantization_db: dict[str, float] = {}
        """Each output's SQNR after quantization sets how closely the later rungs must agree."""

    def unexplained_gap(self, found: list[Gap], precision: str) -> Gap | None:
        """Returns the worst of the gaps that are larger than `precision` explains."""
        return worst(it for it in found if is_unexplained(it, precision, self.quantization_db.get(it.output)))

    def gap_beyond_rounding(self, found: list[Gap]) -> Gap | None:
        """Returns a gap that is small, but more than rounding makes. It is only a reason to look for a fault."""
        bounds = {
            name: min(gaps.HARMLESS_DB, it - TWO_ROUNDINGS_DB) for name, it in self.quantization_db.items()
        }
        return worst(it for it in found if it.unequal is None and it.sqnr < bounds.get(it.output, -math.inf))

    def gap_of_a_suspect_kernel(self, reached: ReplayedRung) -> Gap | None:
        """Returns a gap in the run of a quantized program that is a reason to judge its kernels one by one."""
        if reached.stage or len(reached.rung.against_before) != len(reached.rung.against_first):
            return None
        return worst(
            gap
            for gap, total in zip(reached.rung.against_before, reached.rung.against_first, strict=True)
            if gap.output in self.quantization_db
            and is_suspect(gap, self.quantization_db[gap.output], total.sqnr)
        )

    def drop_between(self, before: ReplayedRung, after: ReplayedRung) -> Drop | None:
        precision = coarsest([before.rung.precision, after.rung.precision])
        adjacent = self.reached[self.reached.index(after) - 1] is before
        found = after.rung.against_before if adjacent else compare(before.outputs, after.outputs, self.names)
        gap = self.unexplained_gap(found, precision)
        # A pass may mean to change a shape, but neither export nor a kernel does.
        is_export = after.rung.name == EXPORTED and len(before.outputs[0]) == len(after.outputs[0])
        if is_export or after.rung.name == RUNTIME:
            gap = gap or next((it for it in found if it.reshaped), None)
        return Drop(after.rung.name, before.rung.name, after.rung.record, precision, gap) if gap else None

    def add_drop(self, drop: Drop) -> None:
        self.ladder.drops.append(drop)
        self.ladder.dropped, self.ladder.sqnr = self.ladder.drops[0].rung, self.ladder.drops[0].gap.sqnr
