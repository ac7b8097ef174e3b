"""Where between the user's model and the device the numbers went wrong."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    ObservatoryError,
    Record,
    Session,
    Step,
    View,
    action,
    hook,
    isolated,
    programs_in,
)
from observatory.schema.gaps import decibels
from observatory.schema.ladder import CONVERTED, LADDER, Ladder
from observatory.schema.sensitivity import SENSITIVITY, SKIPPED, Sensitivity

from . import views
from .findings import accuracy_findings

if TYPE_CHECKING:
    from .keeper import Keeper
    from .plans import Plan
    from .stages import Stage
    from .supplied import Supplied

_EXIR = "executorch.exir.program._program"
_PT2E = "torchao.quantization.pt2e"
_STAGES = ("export", "prepare", "convert", "quantize", "lowering", "pass", "program")
_PATIENCE_SECONDS = 5
_ASKED_FOR_SECONDS = 3600


class AccuracyLens(Lens):
    """The same inputs through every stage, and the layer, pass or operator at which they part."""

    name = "accuracy"
    provides = ("ladder",)
    needs = (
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
    order = -20  # Its copies are taken before a stage's clock starts.

    @dataclass
    class Config:
        seconds: float = 120.0
        """For all replays after one cell, or at the end of a script."""
        memory_mb: float = 2000.0
        """For copies of weights and inputs."""
        calls: int = 3
        """How many calls of a large model are compared. A small one is given more."""
        samples: Any = None
        labels: Any = None
        metric: Any = None

    _keeper: Keeper | None = None

    @property
    def keeper(self) -> Keeper:
        if self._keeper is None:
            from .keeper import Keeper

            self._keeper = Keeper(self, self.config.memory_mb * 1e6)
        return self._keeper

    @functools.cached_property
    def _configured_samples(self) -> Supplied | None:
        from .supplied import Supplied

        config = self.config
        return None if config.samples is None else Supplied(config.samples, config.labels, config.metric)

    def stop(self) -> None:
        self._keeper = self.config.samples = self.config.labels = None
        vars(self).pop("_configured_samples", None)

    @hook("torch.export:export")
    def export(self, call: Call) -> Hook:
        model, outer = call.argument(0, "mod"), self.current
        given = outer.live.given if outer and outer.kind == "lowering" else None
        if any(model is each for each in (given.values() if isinstance(given, dict) else [given])):
            self.keeper.before_export(call)
            yield
        else:
            yield from self._stage(model, lambda: self.keeper.before_export(call))

    @hook(f"{_PT2E}.quantize_pt2e:prepare_pt2e", f"{_PT2E}.quantize_pt2e:prepare_qat_pt2e")
    def prepare(self, call: Call) -> Hook:
        yield from self._stage(call.argument(0, "model"), lambda: self.keeper.before_prepare(call))

    @hook(f"{_PT2E}.quantize_pt2e:convert_pt2e")
    def convert(self, call: Call) -> Hook:
        yield from self._stage(call.argument(0, "model"), lambda: None)

    @hook(f"{_PT2E}.constant_fold:constant_fold", optional=True)
    def fold(self, call: Call) -> Hook:
        if self.current and self.current.kind == "convert" and not self.current.parent:
            self.keeper.before_folding(call.argument(0, "gm"))
        yield

    @hook("torchao.quantization.quant_api:quantize_")
    def quantize_(self, call: Call) -> Hook:
        yield from self._stage(call.argument(0, "model"), lambda: self.keeper.before_quantize_(call))

    @hook(*(f"{_EXIR}:{name}" for name in ("to_edge", "to_edge_transform_and_lower")))
    @hook(*(f"{_EXIR}:EdgeProgramManager.{name}" for name in ("transform", "to_backend")))
    @hook("executorch.backends.qualcomm.utils.utils:to_edge_transform_and_lower_to_qnn")
    @hook("executorch.exir.backend.backend_api:to_backend")
    def lower(self, call: Call) -> Hook:
        first = call.argument(0, "programs", call.kwargs.get("module"))
        given = next(filter(programs_in, (call.instance, *call.args[:2])), first)
        yield from self._stage(given, lambda: self.keeper.before_lowering(call, given))

    @hook(f"{_EXIR}:EdgeProgramManager.to_executorch")
    def to_executorch(self, call: Call) -> Hook:
        yield from self._stage(call.instance, lambda: self.keeper.before_program(call.instance))

    def _stage(self, given: Any, before: Callable[[], None]) -> Hook:
        if self.inside(*_STAGES):
            return
        if self.keeper.is_crowded():
            self.flush()
            self.keeper.make_room(given)
        before()
        try:
            yield
        finally:
            self.keeper.call_ended()

    def on_record(self, step: Step) -> None:
        if self._keeper is None or step.status != "ok" or step.lens == self.name:
            return
        for run in step.live.runs:
            self._keeper.run(run)
        if step.kind == "pass":
            self._keeper.graph_pass(step)
        elif step.kind == "export" or (step.kind in (*_STAGES, "calibration") and not self.inside(*_STAGES)):
            getattr(self._keeper, step.kind)(step)

    def flush(self) -> None:
        if self._keeper is None:
            return
        from . import plans

        deadline, skipped = time.monotonic() + self.config.seconds, self._keeper.skipped
        for plan in plans.due(self._keeper, self.session, self.config.calls, self._configured_samples):
            if (left := deadline - time.monotonic()) > 0:
                self._climb(plan, left)
            else:
                skipped[f"`{plan.ladder.method}` was not replayed: `accuracy.seconds` were used up."] = False
        if new := [why for why, told in skipped.items() if not told]:
            skipped.update(dict.fromkeys(new, True))
            self.record(None, "accuracy not checked", {"reasons": new}, kind=SKIPPED)

    def _climb(self, plan: Plan, seconds: float) -> Ladder:
        from .climb import Climb

        step = self.step(plan.stage, f"accuracy of {plan.ladder.method}", plan.ladder, kind=LADDER)
        step.sources = [plan.shipped.record if plan.shipped else plan.chain[-1].record]
        with step:
            self._replay(step, Climb(plan), seconds)
            ladder: Ladder = step.data
            step.summary = "" if ladder.sqnr is None else decibels(ladder.sqnr)
        return ladder

    def _replay(self, step: Step, work: Callable[[], Iterable[Any]], seconds: float) -> None:
        """The work yields the step's data as it grows, and text that says what it is doing."""
        began, doing = time.monotonic(), "starting"

        def hear(news: Any) -> None:
            nonlocal began, doing
            if not isinstance(news, str):
                step.data = news
                step.save()
                return
            doing = news
            step.log(f"{news}\n")
            if time.monotonic() - began > _PATIENCE_SECONDS:
                began = time.monotonic()
                print(f"observatory: {step.name}: {news}. Interrupt to skip.", file=sys.stderr)

        outcome = isolated(work, seconds, hear)
        if outcome.ending != "finished":
            step.log(outcome.log)
            advice = " Raise `accuracy.seconds`." if outcome.ending == "timed out" else ""
            step.data.unfinished = f"While {doing}, the worker {outcome}.{advice}"

    def _newest(self, method: str | None, rung: str | None = None) -> Stage:
        kept = [
            stage
            for stages in self.keeper.stages.values()
            for stage in stages.values()
            if stage.example or stage.parent
        ]
        chosen = [stage for stage in kept if method in (None, stage.method)]
        for stage in reversed(chosen):
            if rung is None or any(each.rung == rung for each in stage.chain()):
                return stage
        what = f"{rung or 'exported'} model" if method is None else f"{rung or 'lowered'} method {method!r}"
        raise ObservatoryError(" ".join((f"This session has no {what} to replay.", *self.keeper.skipped)))

    def _plan(self, top: Stage, samples: Any, labels: Any = None, metric: Any = None) -> Plan:
        from . import plans
        from .supplied import Supplied

        if samples is None and (labels is not None or metric is not None):
            raise ObservatoryError("`labels` and `metric` need the `samples` that they belong to.")
        if supplied := self._configured_samples if samples is None else Supplied(samples, labels, metric):
            return plans.of_supplied(self.keeper, top, supplied.samples_for(top), supplied)
        for plan in plans.of_own_inputs(top, self.config.calls):
            return plan
        raise ObservatoryError("No inputs are known for this model; pass `samples`.")

    @action
    def accuracy(
        self, samples: Any = None, labels: Any = None, metric: Any = None, *, method: str | None = None
    ) -> Ladder:
        """Run the newest pipeline's ladder on your samples, and measure every layer even if no rung drops.

        `samples` has an entry for each call: a tensor, a tuple of arguments or a dict of keywords. `metric` is
        "top1", "top5", "masked_token" or a function of one call's output and label.
        """
        plan = self._plan(self._newest(method), samples, labels, metric)
        plan.dig = True
        return self._climb(plan, _ASKED_FOR_SECONDS)

    @action
    def sensitivity(
        self, target_db: float = 30.0, samples: Any = None, *, method: str | None = None
    ) -> Sensitivity:
        """Rank the layers of the newest quantized model, and find a few to keep in float to reach an SQNR."""
        from .sensitivity import rank_layers

        if not isinstance(target_db, (int, float)) or target_db != target_db:
            raise ObservatoryError(f"`target_db` is an SQNR in dB, not {target_db!r}.")
        plan = self._plan(self._newest(method, CONVERTED), samples)
        stage = [each for each in plan.chain if each.rung == CONVERTED][-1]
        step = self.step(
            "quantization", "sensitivity", Sensitivity(target_db, plan.ladder.inputs), kind=SENSITIVITY
        )
        step.sources = [stage.record]
        with step:
            self._replay(step, lambda: rank_layers(step.data, stage, plan), _ASKED_FOR_SECONDS)
        result: Sensitivity = step.data
        return result

    def findings(self, session: Session) -> Iterator[Finding]:
        return accuracy_findings(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views.of_record(session, record)

    def metrics(self, session: Session) -> Iterator[Metric]:
        return views.metrics(session)
