"""Check what the user asked for, and find the model and the samples that it is about."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from observatory.formats.xnnpack import XNNPACK
from observatory.lens import ObservatoryError, Session, listed
from observatory.pipeline.keeping import Supplied, configured_samples, tracker_of
from observatory.schema.precision import AGREEMENT, DEFAULT_DB, SQNR, Tradeoff

from .goals import Goal
from .model_to_tune import ModelToTune
from .on_a_device import DeviceTimer
from .samples import Samples, own_samples, samples_of_methods, supplied_samples


@dataclass
class Request:
    """Holds the arguments of `session.precision`."""

    target: float | None
    samples: Any
    labels: Any
    metric: Any
    target_db: float | None
    target_mb: float | None
    target_ms: float | None
    method: str | None
    timer: DeviceTimer | None

    def resolved(self, session: Session) -> tuple[ModelToTune, Goal, Tradeoff]:
        """Returns the model, the goal, and a result that has no setting yet."""
        self._check()
        model = self._model(session)
        samples = configured_samples(session) if self.samples is None else self.samples
        if samples is None:
            used, scorer, name = self._own_samples(session, model), None, SQNR
        else:
            given = Supplied(samples) if self._by_agreement else Supplied(samples, self.labels, self.metric)
            used = supplied_samples(given.samples_for(model.top.exported), model.top)
            scorer, name = given.scorer, given.metric_name or SQNR
        target = self.target_db if self.target is None else self.target
        goal = Goal(DEFAULT_DB if target is None else target, used, scorer, self._by_agreement)
        goal.timer = self.timer
        name = AGREEMENT if self._by_agreement else name
        result = Tradeoff(goal.target, name, used.searched_are, used.held_out_are, used.caveats)
        result.keeps_accuracy = target is None and self._has_limits
        if self.target is not None and self.target_db is not None:
            goal.least_db = result.least_db = self.target_db
        result.most_bytes = self.target_mb and self.target_mb * 1e6
        result.most_seconds = self.target_ms and self.target_ms / 1e3
        return model, goal, result

    @property
    def _by_agreement(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "agreement"

    @property
    def _has_limits(self) -> bool:
        return self.target_mb is not None or self.target_ms is not None

    def _check(self) -> None:
        has_a_metric = self.labels is not None or self.metric is not None
        if self.samples is None and (self.labels is not None or (has_a_metric and not self._by_agreement)):
            raise ObservatoryError("`labels` and `metric` need the `samples` that they belong to.")
        for target in (self.target, self.target_db):
            if target is not None and not _is_a_number(target):
                raise ObservatoryError(
                    f"The target is an SQNR in dB or a value of your metric, not {target!r}."
                )
        for most, unit in ((self.target_mb, "size in MB"), (self.target_ms, "time in ms")):
            if most is not None and not (_is_a_number(most) and most > 0):
                raise ObservatoryError(f"The target is a {unit} above 0, not {most!r}.")
        if self.timer and self.target_ms is None:
            raise ObservatoryError(
                "`device` and `runner` say where `target_ms` is measured, so they need it."
            )
        if self.target is None:
            if has_a_metric:
                raise ObservatoryError("A metric needs a `target`, which is the least value that will do.")
        elif not has_a_metric and self.target_db is not None:
            raise ObservatoryError(
                "Without a metric `target` is an SQNR too, so give either it or `target_db`."
            )
        elif has_a_metric and not callable(self.metric) and not 0 < self.target <= 1:
            raise ObservatoryError(
                f"That metric is a share, so its target lies above 0 and up to 1, not at {self.target:g}."
            )

    def _model(self, session: Session) -> ModelToTune:
        if not self._has_limits:
            return ModelToTune.newest_quantized(session, self.method)
        model = ModelToTune.newest_program(session, self.method)
        assert model.program
        if not model.can_be_rebuilt:
            raise ObservatoryError(
                "A target for size or time needs a model that can be quantized again, and this one cannot: it was "
                "trained with its quantizers, or the calls that quantized it were not kept."
            )
        if model.program.table is None:
            raise ObservatoryError("A target for size or time needs the layers lens, which is switched off.")
        others = sorted(model.program.backends - {XNNPACK})
        if self.target_ms is not None and others and not self.timer:
            raise ObservatoryError(
                f"A target for time is measured on this machine's CPU, which says nothing of {listed(others)}. "
                "To have it measured on your device, pass `--runner`, or in Python `runner` or `device`."
            )
        return model

    def _own_samples(self, session: Session, model: ModelToTune) -> Samples:
        """Size and time are the whole program's, so then every method is changed and judged."""
        pipeline, tracker = model.pipeline, tracker_of(session)
        if not (pipeline and self._has_limits and self.method is None):
            return own_samples(model.top, pipeline.inferences if pipeline else ())
        tops = [it.edge for it in tracker.shipped.values() if it.record == pipeline.last.record]
        return samples_of_methods(tops, pipeline.inferences, bool(tracker.shared_buffers(pipeline)))


def _is_a_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)
