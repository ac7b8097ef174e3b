"""Build and run the settings that PyTorch proposes, and keep the search's result up to date."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace

from observatory.lens import Budget, Edit, Ending, ObservatoryError, Pipeline, Verdict, counted, trial
from observatory.pipeline import Sample
from observatory.pipeline.editing import Change
from observatory.pipeline.running import Announcement, Built, Duration, GraphRunner, time_side_by_side
from observatory.schema.gaps import worst
from observatory.schema.precision import DEFAULT_DB, ESTIMATED, PRESENT, TRIED, Point, Tradeoff

from . import words
from .goals import Goal
from .model_to_tune import ModelToTune
from .on_a_device import NotTimed
from .recipes import lines_in
from .screening import Screen

News = str | tuple[Tradeoff, Change]
"""A search sends either what it is doing, or its result so far with the best setting's change to the source."""

_MORE_PARTITIONS = 2
"""Each partition costs a hand-over, so a setting may have only half as many again as the user's, and this many more."""
_LESS_DELEGATED = 0.1
"""The portable kernels are so much slower that a tenth of the work may double the time."""
_SAME_ACCURACY_DB = 1.0
"""Any further quantizing loses something. This much is a tenth more error, which other inputs would cause too."""
_ANOTHER_CHOICE = " (choice "


class Confirmer:
    """Runs the trials of one search, and holds its budget and its result."""

    def __init__(self, model: ModelToTune, goal: Goal, budget: Budget, result: Tradeoff) -> None:
        self.model, self.goal, self.budget, self.result = model, goal, budget, result
        self.pipeline = model.run_on(goal)
        """It is None where the model cannot be quantized again."""
        self._edits: dict[int, Edit] = {}
        self._own_program: Built | None = None

    @property
    def is_over(self) -> bool:
        return self.result.is_reached or self.budget.is_spent or bool(self.result.senseless)

    def control(self, screen: Screen) -> Iterator[News]:
        """Measures the user's own setting, from their own run where that has all the figures."""
        assert self.pipeline
        self.pipeline = replace(self.pipeline, returns_program=self.result.most_seconds is not None)
        yield "measuring your setting"
        verdict = self._as_the_user_ran_it(self.pipeline, screen) or self._uncounted_trial(self.pipeline)
        if verdict.ending is not Ending.RAN and verdict.reached == "execute":
            self.result.caveats.append(f"The program could not be run here, as {verdict}.")
            self.pipeline = replace(self.pipeline, runner=GraphRunner())
            verdict = self._uncounted_trial(self.pipeline)
        self.result.checked_by, self.result.is_built = words.checked_by(self.pipeline, verdict), True
        own = Point(words.YOURS, PRESENT)
        self._fill(own, verdict)
        self.result.points.append(own)
        self.result.is_quantized = self.model.is_quantized
        if self.goal.by_agreement and not own.refused:
            self.result.caveats += self.goal.too_few_decisions(screen.exact)
        if self.result.keeps_accuracy and not own.refused:
            self.goal.target = self.result.target = self._accuracy_to_keep(own)
        yield self.news()

    def _accuracy_to_keep(self, own: Point) -> float:
        if not math.isfinite(own.least):
            return DEFAULT_DB
        kept = math.floor(10 * (own.least - _SAME_ACCURACY_DB)) / 10
        return kept if self.model.is_quantized else min(kept, DEFAULT_DB)

    def _uncounted_trial(self, pipeline: Pipeline) -> Verdict:
        self.budget.trials += 1
        return trial(pipeline, budget=self.budget)

    def _as_the_user_ran_it(self, pipeline: Pipeline, screen: Screen) -> Verdict | None:
        program, outputs = self.model.program, [call.outputs for call in pipeline.inferences]
        if program is None or pipeline.loading.site is None or self.goal.samples.have_state:
            return None
        if any(it is None for it in outputs) or (pipeline.returns_program and program.pte is None):
            return None
        verdict = Verdict(ran_program=True, size=program.size, partitions=program.partitions)
        verdict.delegated, verdict.program = program.delegated, (program.pte or b"", {})
        verdict.scores = self.goal.scores(screen.exact, [it or [] for it in outputs])
        return verdict

    def confirm(self, point: Point, edit: Edit) -> Generator[News, None, Point]:
        assert self.pipeline
        yield Announcement(f"trying {point.name}")
        verdict = trial(self.pipeline, [edit], budget=self.budget)
        self._fill(point, verdict)
        if verdict.ending is not Ending.NOT_TRIED:
            point.lines, point.supposes = lines_in(edit.source()), edit.supposes
            self._edits[id(point)] = edit
            self.add(point)
            yield self.news()
        return point

    def add(self, point: Point) -> None:
        """Adds a point in the place of its estimate."""

        def is_its_estimate(other: Point) -> bool:
            return other.role == ESTIMATED and (other.raised, other.code) == (point.raised, point.code)

        self.result.points = [*(it for it in self.result.points if not is_its_estimate(it)), point]

    def refuse(self, name: str, error: Exception) -> None:
        """Notes a setting that cannot even be quantized, such as a group size that does not divide a layer's width."""
        if all(it.name != name for it in self.result.points):
            why = words.shortened(f"quantizing raises {type(error).__name__}: {error}")
            self.result.points.append(Point(name, TRIED, refused=why))

    def _fill(self, point: Point, verdict: Verdict) -> None:
        if verdict.ending is not Ending.RAN or verdict.scores is None:
            if verdict.reached == "scoring" and verdict.failure:
                raise ObservatoryError(f"the metric cannot be computed: {verdict.failure}")
            point.refused = words.shortened(str(verdict))
            return
        point.score, point.held_out, point.sqnr = verdict.scores
        if gap := worst(it for it in verdict.quantization_gaps if it.unequal is None):
            point.sqnr_in_pytorch = gap.sqnr
        point.size, point.delegated = verdict.size, verdict.delegated
        point.partitions = None if verdict.size is None else verdict.partitions
        if self.result.most_seconds is not None:
            self._time(point, verdict)  # That is what more partitions or less delegation would cost.
            return
        own = self.result.points[0] if self.result.points else None
        if own is None or not own.partitions:
            return
        if verdict.partitions > own.partitions * 1.5 + _MORE_PARTITIONS:
            point.refused = f"it breaks the delegate into {counted(verdict.partitions, 'partition')}"
        elif (verdict.delegated or 0) < (own.delegated or 0) - _LESS_DELEGATED:
            point.refused = f"only {verdict.delegated:.0%} of the work is still delegated"

    def _time(self, point: Point, verdict: Verdict) -> None:
        """The user's program is timed again beside each other one, since the machine's speed drifts."""
        assert self.pipeline and verdict.program
        program = Built(*verdict.program)
        try:
            durations = self._side_by_side([self._own_program, program] if self._own_program else [program])
        except NotTimed as why:
            point.refused = words.shortened(f"it could not be timed: {why}")
            return
        own, new = durations[0], durations[-1]
        if self._own_program is None:
            self._own_program, point.latency, point.latency_noise = program, own.seconds, own.noise
            return
        own_latency = self.result.points[0].latency or own.seconds
        scale = own_latency / own.seconds
        point.latency_noise = (own.noise + new.noise) * scale
        point.latency = new.seconds * scale if new.differs_from(own) else own_latency

    def _side_by_side(self, programs: list[Built]) -> list[Duration]:
        assert self.pipeline
        if timer := self.goal.timer:
            durations, self.result.timed_on = timer.side_by_side(programs, self.goal.methods)
            return durations
        outcome = time_side_by_side(programs, _largest_calls(self.pipeline), self.budget.trial_seconds)
        if not outcome.results:
            raise NotTimed(f"its worker {outcome}")
        return outcome.results[0]

    def news(self) -> News:
        self._name_apart()
        edit = self._edits.get(id(self.result.best))
        return self.result, edit.source() if edit else ()

    def _name_apart(self) -> None:
        """A name gives only how many layers are raised, so two choices of layers can have the same one."""
        uses: Counter[str] = Counter()
        for point in sorted(self.result.points, key=lambda it: it.role == ESTIMATED):
            name = point.name.partition(_ANOTHER_CHOICE)[0]
            uses[name] += 1
            point.name = name if uses[name] == 1 else f"{name}{_ANOTHER_CHOICE}{uses[name]})"


def _largest_calls(pipeline: Pipeline) -> list[Sample]:
    """Returns the largest call of each method, which is also what the table of layers times."""
    by_size = sorted(
        pipeline.inferences, key=lambda call: sum(it.numel() for it in call.inputs if hasattr(it, "numel"))
    )
    return list({call.method: call for call in by_size}.values())
