"""Make a model as accurate, small and fast as the user asks, by the shortest patch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Budget,
    Edit,
    Finding,
    Lens,
    ObservatoryError,
    Record,
    Session,
    Step,
    View,
    action,
)
from observatory.lens_internals import say_progress, slowness_of
from observatory.pipeline.editing import Change
from observatory.pipeline.keeping import has_tracker
from observatory.pipeline.running import GRACE_SECONDS, run_search
from observatory.schema.precision import ESTIMATED, SETTING, TRADEOFF, Tradeoff

from . import views, words
from .findings import finding_of

if TYPE_CHECKING:
    from .answers import Recommendation
    from .search import PrecisionSearch


class PrecisionLens(Lens):
    """Searches for a quantization that meets targets for accuracy, size and time. It runs only when it is asked to."""

    name = "precision"
    provides = (TRADEOFF,)

    @dataclass
    class Config:
        seconds: float = 1800.0
        """One search may take this long."""
        trials: int = 12
        """So many settings are built and run, beside yours."""
        trial_seconds: float = 600.0
        """A trial that takes longer counts as a hang."""
        dearest_recipe: float = 1.5
        """More bits for the whole model are the answer if they cost up to this many times your setting. Beyond it, a
        list of layers is looked for too."""

    @action
    def precision(
        self,
        target: float | None = None,
        samples: Any = None,
        labels: Any = None,
        metric: Any = None,
        *,
        target_db: float | None = None,
        target_mb: float | None = None,
        target_ms: float | None = None,
        method: str | None = None,
        trials: int | None = None,
        every_layer: bool = False,
        device: Any = None,
        runner: Any = None,
        files: Sequence[Any] = (),
    ) -> Recommendation:
        """Returns the shortest change with which the newest model meets all of the targets, as a patch and as code.

        `target` is an SQNR in dB. With `metric="agreement"` it is the share of top-1 answers that are the float
        model's, and with `labels` or another `metric`, as `accuracy` takes them, a value of that. Higher is better,
        and `target_db` then asks for an SQNR as well. `target_mb` is the program's size, and `target_ms` the time
        of an inference on one core of this machine. With only these two, a quantized model keeps the accuracy
        that it has. Otherwise the default is 30 dB. `every_layer` also measures what each quantized layer loses.
        With `device`, `runner` and `files`, as `benchmark` takes them, the time is that of your device.
        """
        from .answers import recommendation
        from .on_a_device import DeviceTimer
        from .requests import Request
        from .search import PrecisionSearch

        timer = DeviceTimer(device, runner, files) if device or runner else None
        request = Request(target, samples, labels, metric, target_db, target_mb, target_ms, method, timer)
        model, goal, result = request.resolved(self.session)
        config, slowness = self.config, slowness_of(self.session.record(model.top.record))
        trials = config.trials if trials is None else trials
        budget = Budget(config.seconds * slowness, trials, config.trial_seconds * slowness)
        step, change = self._run(
            PrecisionSearch(model, goal, budget, result, config.dearest_recipe, every_layer)
        )
        return recommendation(step.data, step.id, change, model.pipeline)

    def _run(self, search: PrecisionSearch) -> tuple[Step, Change]:
        painted = self.session.record(search.model.painted.record)
        step = self.step(
            "quantization", f"search for {words.wish(search.result)}", search.result, kind=TRADEOFF
        )
        step.sources = [painted.id]
        progress = _Progress(step, is_quiet=not search.budget.trials)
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
                setting.summary = result.said(point.score)
                if point.role == ESTIMATED:
                    setting.summary += ", estimated"
                setting.finish()
        return step, progress.change

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        # An archive has no pipeline to change, and reading one must not import torch.
        if finding.code.startswith("layers.") and has_tracker(session):
            from .remedies import remedies

            yield from remedies(session, finding)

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

    def __init__(self, step: Step, is_quiet: bool) -> None:
        """A proof asks for no trials, and what it measures is not the user's setting."""
        self._step, self._told, self._is_quiet = step, 0, is_quiet
        self.change: Change = ()

    def hear(self, news: tuple[Tradeoff, Change]) -> None:
        result, self.change = news
        self._step.data = result
        if self._is_quiet:
            return
        tried = [it for it in result.points if it.role != ESTIMATED]
        for point in tried[self._told :]:
            say_progress(f"with {point.name}: {words.figures(result, point)}.")
        self._told = len(tried)
