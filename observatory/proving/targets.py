"""Hold the accuracy, size and time that the user asks for. In the search and in the proof they stand for a fault."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from observatory.errors import ObservatoryError
from observatory.patching.fixes import Fix
from observatory.recording import worker_process
from observatory.sessions import Session

if TYPE_CHECKING:
    from observatory.proving.hearing import Hearing
    from observatory.proving.inside.scene import Scene


@dataclass(frozen=True)
class Target:
    db: float | None = None
    top1: float | None = None
    mb: float | None = None
    ms: float | None = None
    device: Any = None
    """With `runner` and `files` it says where `ms` is measured, as for `session.benchmark`."""
    runner: Any = None
    files: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if self.db is not None and not math.isfinite(self.db):
            raise ObservatoryError(f"--target-db is an SQNR in dB, not {self.db}.")
        if self.top1 is not None and not 0 < self.top1 <= 1:
            raise ObservatoryError(f"--target-top1 is a share such as 0.95, not {self.top1}.")
        for flag, most in (
            ("--target-mb is a size in MB", self.mb),
            ("--target-ms is a time in ms", self.ms),
        ):
            if most is not None and not 0 < most < math.inf:
                raise ObservatoryError(f"{flag} above 0, not {most:g}.")
        if self.ms is None and (self.device or self.runner or self.files):
            raise ObservatoryError(
                "--runner, --serial and --push say where --target-ms is measured, so they need it."
            )

    def __bool__(self) -> bool:
        return any(it is not None for it in (self.db, self.top1, self.mb, self.ms))

    def search(self, session: Session, trials: int | None = None) -> Fix:
        """With no trials, it only measures the program as it is."""
        if not hasattr(session, "precision"):
            raise ObservatoryError("The lens that searches for a quantization is switched off.")
        if self.device or self.runner:
            worker_process.open_the_way_out()
        metric = None if self.top1 is None else "agreement"
        fix: Fix = session.precision(
            self.top1,
            metric=metric,
            target_db=self.db,
            target_mb=self.mb,
            target_ms=self.ms,
            trials=trials,
            device=self.device,
            runner=self.runner,
            files=self.files,
        )
        return fix

    def as_searched_for(self, found: Fix) -> Target:
        """Where no accuracy was asked for, the search took it from the unpatched model. A proof must ask the same."""
        result = getattr(found, "tradeoff", None)
        return replace(self, db=result.target) if result and result.keeps_accuracy else self

    def is_reached(self, hearing: Hearing) -> str:
        """Answers a proof's first question."""
        from observatory.proving.hearing import Refuted
        from observatory.proving.questions.fault_gone import ends_well, no_new_fault

        ends_well(hearing)
        no_new_fault(hearing)
        [measured] = hearing.after.call(self._measured)
        if not (measured.investigation and measured.investigation.control_is_sound):
            figures = measured.finding and (measured.finding.detail or f"{measured.finding.title}.")
            raise Refuted(f"The patched {hearing.noun} falls short of the target. {figures}")
        return f"The patched {hearing.noun} reaches the target."

    def _measured(self, scene: Scene) -> Iterator[Fix]:
        yield self.search(scene.session, trials=0)
