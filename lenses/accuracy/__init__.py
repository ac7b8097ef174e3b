"""Find where, between the user's model and the device, the numbers went wrong."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.lens import (
    Aim,
    Finding,
    Lens,
    Metric,
    ObservatoryError,
    Record,
    Score,
    Session,
    Step,
    View,
    action,
)
from observatory.pipeline.keeping import DEFAULT_MEMORY_MB, PIPELINE_KEPT, has_tracker, tracker_of
from observatory.pipeline.running import run_search
from observatory.schema.export import EXPORT
from observatory.schema.gaps import decibels
from observatory.schema.ladder import LADDER, SKIPPED, Ladder

from . import views
from .findings import accuracy_findings, unchecked

if TYPE_CHECKING:
    from observatory.pipeline.keeping import Stage, Supplied

    from .plans import ReplayPlan


_ASKED_FOR_SECONDS = 3600
"""A check that the user asks for has no budget. This only ends one that hangs."""


class AccuracyLens(Lens):
    """Runs the same inputs through every stage, and finds the layer, pass or operator at which they part."""

    name = "accuracy"
    aims: ClassVar = {
        "accuracy.export": Aim.RIGHT,
        "accuracy.runtime": Aim.RIGHT,
        "accuracy.pass": Aim.RIGHT,
        "accuracy.graph-changed": Aim.RIGHT,
        "accuracy.rounding": Aim.RIGHT,
        "accuracy.unexplained": Aim.RIGHT,
        "accuracy.assumption": Aim.RIGHT,
        "accuracy.frozen": Aim.BY_HAND,
        "accuracy.sensitive": Aim.BY_HAND,
        "accuracy.quantization-loss": Aim.ACCURATE,
        "accuracy.fp16-overflow": Aim.RIGHT,
        "accuracy.quantization": Aim.ACCURATE,
    }
    provides = ("ladder",)
    needs = (
        PIPELINE_KEPT,
        "export",
        "prepare",
        "calibration",
        "convert",
        "lowering",
        "pass",
        "program",
        "load",
        "inference",
    )
    order = -20  # Its ladders are there when the other lenses flush.

    @dataclass
    class Config:
        seconds: float = 120.0
        """All replays after one cell, or at the end of a script, must fit in this time."""
        memory_mb: float = DEFAULT_MEMORY_MB
        """The copies of weights and inputs must fit in this. Most of them are kept in temporary files."""
        calls: int = 3
        """This many calls of a large model are compared. A small one is given more."""
        samples: Any = None
        labels: Any = None
        metric: Any = None

    @functools.cached_property
    def _configured_samples(self) -> Supplied | None:
        from observatory.pipeline.keeping import Supplied

        config = self.config
        return None if config.samples is None else Supplied(config.samples, config.labels, config.metric)

    def stop(self) -> None:
        self.config.samples = self.config.labels = None
        vars(self).pop("_configured_samples", None)

    def on_record(self, step: Step) -> None:
        if step.kind == EXPORT and has_tracker(self.session):
            tracker_of(self.session).before_forgetting = self.flush

    def flush(self) -> None:
        if not has_tracker(self.session):
            return
        from . import plans

        tracker, deadline = tracker_of(self.session), time.monotonic() + self.config.seconds
        reasons = []
        for plan in plans.due(tracker, self.session, self.config.calls, self._configured_samples):
            if (left := deadline - time.monotonic()) <= 0:
                reasons.append(
                    f"`{plan.ladder.method}` was not checked: the time in `accuracy.seconds` ran out."
                )
                continue
            try:
                self._measure(plan, left)
            except KeyboardInterrupt:
                break  # It was offered as the way to skip this, so it does not end the user's run.
        if reasons := [*tracker.omissions.take_new(), *dict.fromkeys(reasons)]:
            self.record(None, "accuracy not checked", {"reasons": reasons}, kind=SKIPPED)

    def _measure(self, plan: ReplayPlan, seconds: float) -> Ladder:
        from .replay import LadderReplay

        step = self.step(plan.region, f"accuracy of {plan.ladder.method}", plan.ladder, kind=LADDER)
        step.sources = [plan.shipped.record if plan.shipped else plan.chain[-1].record]
        with step:
            stop = run_search(step, LadderReplay(plan), seconds)
            ladder: Ladder = step.data
            if stop:
                ladder.unfinished = f"The check stopped early: {stop}."
            step.summary = "" if ladder.sqnr is None else decibels(ladder.sqnr)
        return ladder

    def _plan(self, top: Stage, samples: Any, labels: Any = None, metric: Any = None) -> ReplayPlan:
        """Plans the ladder that the user asks for: on their samples, or else on the best inputs that are known."""
        from observatory.pipeline.keeping import Supplied

        from . import plans

        if samples is None and (labels is not None or metric is not None):
            raise ObservatoryError("`labels` and `metric` need the `samples` that they belong to.")
        tracker, calls = tracker_of(self.session), self.config.calls
        supplied = self._configured_samples if samples is None else Supplied(samples, labels, metric)
        if supplied:
            return plans.of_supplied(tracker, top, supplied.samples_for(top), supplied)
        for shipped in plans.shipped_from(tracker, top):
            if ran := [
                it for it in plans.of_runs(tracker, shipped, self.session, calls) if it.fits_every_rung
            ]:
                return ran[-1]
        if plan := next(plans.of_own_inputs(tracker, top, calls), None):
            return plan
        raise ObservatoryError("No inputs are known for this model; pass `samples`.")

    @action
    def accuracy(
        self,
        samples: Any = None,
        labels: Any = None,
        metric: Any = None,
        *,
        method: str | None = None,
        device: Any = None,
    ) -> Ladder:
        """Run your samples through each stage of the newest pipeline, and measure every layer even if all is well.

        `samples` has an entry for each call: a tensor, a tuple of arguments or a dict of keywords. `metric` is
        "top1", "top5", "masked_token" or a function of one call's output and label. With a `SimpleADB` as `device`, the
        program and the search for a wrong operator run there.
        """
        plan = self._plan(tracker_of(self.session).copies.newest(method), samples, labels, metric)
        plan.measures_every_layer = True
        if device is not None:
            from .plans import on_a_device

            plan = on_a_device(tracker_of(self.session), self.session, plan, device, samples is None)
        return self._measure(plan, _ASKED_FOR_SECONDS)

    def findings(self, session: Session) -> Iterator[Finding]:
        return accuracy_findings(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        return unchecked(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views.of_record(session, record)

    def scores(self, session: Session) -> Iterator[Score]:
        return views.scores(session)

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)
