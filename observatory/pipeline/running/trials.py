"""Run what the user ran, with a change, and compare."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from observatory.pipeline.editing.edits import Edit
from observatory.pipeline.invocations import Invocation
from observatory.pipeline.judging.criterion import Criterion
from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.running.building import Builder, stages_behind
from observatory.recording import worker

_ENDINGS = {
    "unavailable": Ending.NOT_TRIED,
    "finished": Ending.RAN,
    "raised": Ending.RAISED,
    "timed out": Ending.HUNG,
}

_ahead = Builder()
"""In a worker that runs trials, this has the stages that they leave alone. Each trial is forked from it."""


@dataclass
class Budget:
    """Limits any number of trials together. Its clock starts when it is made."""

    seconds: float = 300.0
    trials: int = 100
    trial_seconds: float = 120.0
    """A trial that takes longer counts as a hang."""
    cpu_seconds: float = math.inf
    """No trial starts once those before it have taken this much CPU time, which a busy machine does not inflate."""
    used: int = field(default=0, init=False)
    cpu_used: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def is_spent(self) -> bool:
        return self.used >= self.trials or self.seconds_left <= 0 or self.cpu_used >= self.cpu_seconds


def cpu_time() -> float:
    """Returns the seconds that this process and its finished children have computed."""
    return sum(os.times()[:4])


def edited(pipeline: Pipeline, edits: Iterable[Edit]) -> Pipeline:
    for edit in edits:
        pipeline = edit.apply(pipeline)
    return pipeline


def trial(
    pipeline: Pipeline,
    edits: Iterable[Edit] = (),
    criterion: Criterion | None = None,
    budget: Budget | None = None,
) -> Verdict:
    """Builds and runs the pipeline with these edits, in another process. A crash or a hang is a result.

    Trials that are started inside one `confined` worker resume from the last stage that their edits leave alone.
    """
    from observatory.pipeline.running.attempt import attempt, prepare_worker

    budget, criterion, began = budget or Budget(), criterion or Criterion(), time.monotonic()
    if budget.is_spent:
        return Verdict(Ending.NOT_TRIED)
    budget.used += 1
    cpu_before = cpu_time()
    changed = edited(pipeline, edits).completed()
    forks = worker.can_fork() and all(backend.forks for backend in changed.backends)
    builder = _ahead if forks and worker.is_a_confined_worker() else Builder()
    if builder is _ahead:
        prepare_worker(changed)
        builder.run_ahead(_left_alone(changed))
    limit = min(budget.trial_seconds, budget.seconds_left)
    outcome = worker.confined(functools.partial(attempt, changed, builder), limit, fresh=not forks)
    budget.cpu_used += cpu_time() - cpu_before
    verdict = verdict_of(outcome)
    if verdict.ending is Ending.HUNG and limit < budget.trial_seconds:
        verdict.ending = Ending.NOT_TRIED
    verdict.sound, verdict.seconds = criterion.is_met(verdict), time.monotonic() - began
    return verdict


def verdict_of(outcome: worker.Outcome[Verdict]) -> Verdict:
    """Returns the last verdict that the worker sent, with the way in which the worker ended."""
    verdict = outcome.results[-1] if outcome.results else Verdict()
    verdict.ending = _ENDINGS.get(outcome.ending, Ending.CRASHED)
    verdict.failure, verdict.signal, verdict.log = outcome.failure, outcome.signal, outcome.log
    return verdict


def _left_alone(pipeline: Pipeline) -> list[Invocation]:
    """Returns the last stages that went well for the user and that no edit reaches."""
    changed = [stage for stage in pipeline.stages if not stage.succeeded]
    last = [behind for stage in changed for behind in stages_behind(stage)] if changed else [pipeline.last]
    return [stage for stage in last if stage.succeeded]
