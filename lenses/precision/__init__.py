"""Win back the accuracy that quantization lost, at the least cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Budget,
    Finding,
    Lens,
    ObservatoryError,
    Record,
    Session,
    Step,
    View,
    action,
)
from observatory.lens_internals import say_progress
from observatory.pipeline.editing.changes import Change
from observatory.pipeline.keeping.kept import configured_samples, tracker_of
from observatory.pipeline.running.searches import GRACE_SECONDS, run_search
from observatory.schema.precision import AGREEMENT, ESTIMATED, SETTING, SQNR, TRADEOFF, Tradeoff
from observatory.schema.sensitivity import SENSITIVITY, Sensitivity

from . import views, words
from .findings import finding_of

if TYPE_CHECKING:
    from .answers import Recommendation
    from .search import Search


class PrecisionLens(Lens):
    """Searches for the cheapest quantization that reaches a target. It runs only when it is asked to."""

    name = "precision"
    provides = (TRADEOFF,)

    @dataclass
    class Config:
        seconds: float = 1800.0
        """For one search."""
        trials: int = 12
        """How many settings are built and run, beside yours."""
        trial_seconds: float = 600.0
        """A trial that takes longer counts as a hang."""

    @action
    def precision(
        self,
        target: float = 30.0,
        samples: Any = None,
        labels: Any = None,
        metric: Any = None,
        *,
        method: str | None = None,
        trials: int | None = None,
    ) -> Recommendation:
        """The cheapest setting with which the newest quantized model reaches `target`, as a patch and as code.

        The target is an SQNR in dB. With `metric="agreement"` it is the share of top-1 answers that are the float
        model's, and with `labels` or another `metric`, as `accuracy` takes them, a value of that. Higher is better.
        """
        from .answers import recommendation

        search = self._search(target, samples, labels, metric, method, trials)
        step, change = self._run(search)
        return recommendation(step.data, step.id, change, search.subject.pipeline)

    @action
    def sensitivity(
        self, target_db: float = 30.0, samples: Any = None, *, method: str | None = None
    ) -> Sensitivity:
        """Rank the layers of the newest quantized model, and find the cheapest setting that reaches an SQNR."""
        from .answers import sensitivity

        search = self._search(target_db, samples, None, None, method, None)
        search.ranks_all = True
        ranking = sensitivity(self._run(search)[0].data)
        step = self.step("quantization", "sensitivity", ranking, kind=SENSITIVITY)
        step.sources = [search.subject.quantized.record]
        step.finish()
        return ranking

    def _search(
        self, target: float, samples: Any, labels: Any, metric: Any, method: str | None, trials: int | None
    ) -> Search:
        from observatory.pipeline.keeping.supplied import Supplied

        from .goals import Goal, own_samples, supplied_samples
        from .search import Search
        from .subjects import Subject

        by_agreement = isinstance(metric, str) and metric == "agreement"
        _check_target(target, is_share=isinstance(metric, str) or (labels is not None and not metric))
        if samples is None and (labels is not None or not (metric is None or by_agreement)):
            raise ObservatoryError("`labels` and `metric` need the `samples` that they belong to.")
        subject = Subject.newest(tracker_of(self.session), method)
        top, samples = subject.top, configured_samples(self.session) if samples is None else samples
        if samples is None:
            goal = Goal(target, own_samples(top, subject.pipeline.inferences if subject.pipeline else ()))
            name = SQNR
        else:
            given = Supplied(samples) if by_agreement else Supplied(samples, labels, metric)
            goal = Goal(target, supplied_samples(given.samples_for(top.exported), top), given.scorer)
            name = given.metric_name or SQNR
        goal.by_agreement, used = by_agreement, goal.samples
        result = Tradeoff(
            target, AGREEMENT if by_agreement else name, used.searched_are, used.held_out_are, used.caveats
        )
        config = self.config
        budget = Budget(config.seconds, config.trials if trials is None else trials, config.trial_seconds)
        return Search(subject, goal, budget, result)

    def _run(self, search: Search) -> tuple[Step, Change]:
        painted = self.session.record(search.subject.painted.record)
        step = self.step(
            "quantization", f"search for {words.wish(search.result)}", search.result, kind=TRADEOFF
        )
        step.sources = [painted.id]
        progress = _Progress(step)
        with step:
            try:
                seconds = search.budget.seconds + GRACE_SECONDS
                stop = run_search(
                    step, search, seconds, progress.hear, an_interrupt_will="keep the best so far"
                )
            except KeyboardInterrupt:
                # It was offered as the way to stop here, so it does not end the user's run.
                step.data.stopped = "was interrupted"
            else:
                failure = stop.outcome.failure if stop else None
                if failure and failure.cause.type.endswith("ObservatoryError"):
                    raise ObservatoryError(f"No setting can be searched for: {failure.cause.message}.")
                if stop:
                    step.data.stopped = f"stopped early: {stop}"
            result: Tradeoff = step.data
            step.summary = result.best.name if result.best and result.is_reached else "out of reach"
            for at, point in enumerate(result.points):
                setting = self.step("quantization", point.name, {"point": at}, kind=SETTING)
                setting.graphs = dict(painted.graphs)
                setting.summary = result.said(point.score) + ", estimated" * (point.role == ESTIMATED)
                setting.finish()
        return step, progress.change

    def findings(self, session: Session) -> Iterator[Finding]:
        newest = {it.sources[0]: it for it in session.find(TRADEOFF, status="ok")}
        return (finding_of(record.read(Tradeoff), record.id) for record in newest.values())

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(TRADEOFF, last=1):
            yield from views.tradeoff_views(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == TRADEOFF:
            yield from views.tradeoff_views(record)
        elif record.kind == SETTING:
            yield from views.setting_views(record)


class _Progress:
    """Takes each result as it comes, and tells of each trial."""

    def __init__(self, step: Step) -> None:
        self._step, self._told = step, 0
        self.change: Change = ()

    def hear(self, news: tuple[Tradeoff, Change]) -> None:
        result, self.change = news
        self._step.data = result
        tried = [it for it in result.points if it.role != ESTIMATED]
        for point in tried[self._told :]:
            say_progress(f"with {point.name}: {words.figures(result, point)}.")
        self._told = len(tried)


def _check_target(target: object, is_share: bool) -> None:
    if isinstance(target, bool) or not isinstance(target, (int, float)) or not math.isfinite(target):
        raise ObservatoryError(f"The target is an SQNR in dB or a value of your metric, not {target!r}.")
    if is_share and not 0 < target <= 1:
        raise ObservatoryError(
            f"That metric is a share, so its target lies above 0 and up to 1, not at {target:g}."
        )
