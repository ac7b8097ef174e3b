"""Find the cheapest setting that reaches a goal.

The rules: the user's own setting is tried first. Then what is free, then one level after another for the layers that
need it, float last. PyTorch only proposes. A setting counts once a trial has built and run the user's pipeline with it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from observatory.lens import Budget, Ending, ObservatoryError, Verdict, counted, trial
from observatory.pipeline.editing.changes import Change
from observatory.pipeline.editing.settings import FLOAT, Level, Setting
from observatory.pipeline.running.runners import GraphRunner
from observatory.pipeline.running.searches import Announcement
from observatory.schema.gaps import worst
from observatory.schema.precision import ESTIMATED, PRESENT, THROUGHOUT, TRIED, Point, Tradeoff

from . import words
from .estimates import Estimator
from .goals import Goal
from .subjects import Subject

_WORTH_HAVING_DB = 0.3
_MARGIN_DB = 0.3
"""Aiming at the very target would miss it on half of all other inputs."""
_NEEDLESS_DB = 2.0
"""With this much to spare, a cheaper mix is worth another trial."""
_TRIES_FOR_A_LEVEL = 4
_MORE_PARTITIONS = 2
_LESS_DELEGATED = 0.1
_ESTIMATES_SHOWN = 8
_COSTS_SHOWN = 10
_ANOTHER_CHOICE = " (choice "

News = str | tuple[Tradeoff, Change]
"""What it is doing; or the result as it stands, with the best setting's change to the source."""


class _Mix(NamedTuple):
    estimate: float
    point: Point


def _estimate_for(score: float, missed: _Mix | None, met: _Mix | None) -> float:
    """What a mix must have in PyTorch to have that score in a trial, by the trials on either side of it."""
    if missed and met and math.isfinite(span := met.point.least - missed.point.least):
        return missed.estimate + (met.estimate - missed.estimate) * (score - missed.point.least) / span
    known = met or missed
    return score + known.estimate - known.point.least if known else score


@dataclass
class Search:
    subject: Subject
    goal: Goal
    budget: Budget
    result: Tradeoff
    ranks_all: bool = False
    """Whether to measure every layer of the user's own setting, even if that meets the goal."""

    def __call__(self) -> Iterator[News]:
        self._settings: dict[int, Setting] = {}
        self._pipeline = self.subject.run_on(self.goal)
        if self._pipeline:
            yield from self._control()
            if self.result.points[0].refused or (self._is_over and not self.ranks_all):
                return
        yield "quantizing your setting in PyTorch"
        with torch.no_grad():
            self._mixer, self._knobs = self.subject.opened(self.goal.samples.searched[0])
            self._estimator = Estimator(self._mixer, self._knobs, self.goal)
        self.result.level = self._knobs.present.name
        self.result.layers = self.subject.nodes_of(self._mixer.layers)
        self.result.caveats += self.goal.too_few_decisions(self._estimator.exact)
        if not self._pipeline:
            self._knobs.options, self._knobs.levels = [], [FLOAT]
            self.result.checked_by = (
                "switching quantizers off in the converted graph, since it cannot be made again"
            )
            yield from self._confirm(Setting(), PRESENT)
        if self.ranks_all:
            self.result.costs = yield from self._estimator.costs()
            yield self._news()
        if not self._is_over:
            yield from self._free_options()
            yield from self._levels()
            yield self._news()

    @property
    def _is_over(self) -> bool:
        return self.result.is_reached or self.budget.is_spent

    def _control(self) -> Iterator[News]:
        assert self._pipeline
        yield Announcement("trying your setting")
        self.budget.trials += 1  # It is not counted.
        verdict = trial(self._pipeline, budget=self.budget)
        if verdict.ending is not Ending.RAN and verdict.reached == "execute":
            self.result.caveats.append(f"The program could not be run here, as {verdict}.")
            self._pipeline = replace(self._pipeline, runner=GraphRunner())
            self.budget.trials += 1
            verdict = trial(self._pipeline, budget=self.budget)
        self.result.checked_by, self.result.is_built = words.checked_by(self._pipeline, verdict), True
        self.result.points.append(self._measured(Point(str(Setting()), PRESENT), verdict))
        yield self._news()

    def _free_options(self) -> Iterator[News]:
        """Each that helps is kept. One that does not lower is taken back."""
        kept = [(Setting(), self._mixer.own)]
        score, decibels = self._estimator.throughout(self._mixer.own)
        for option in self._knobs.options:
            yield f"measuring {option.words}"
            earlier = (it for it in kept[-1][0].options if not it.arguments.keys() <= option.arguments.keys())
            setting = Setting((*earlier, option))
            if (form := self._form_of(setting)) is None:
                continue
            if (new := self._estimator.throughout(form))[1] >= decibels + _WORTH_HAVING_DB:
                kept.append((setting, form))
                score, decibels = new
            if len(kept) > 1 and score >= self._wanted(3):
                break
        while len(kept) > 1:
            self._estimator.start_from(*kept[-1])
            if not (yield from self._confirm(kept.pop()[0])).refused:
                return
            self._estimator.start_from(*kept[0])

    def _levels(self) -> Iterator[News]:
        for level in self._knobs.levels:
            whole = Setting(self._estimator.base.options, throughout=level)
            if level.only:
                layers = [it for it in self._mixer.layers if self._knobs.can_raise(it, level)]
                if not layers or self.result.is_reached:
                    continue
                whole = Setting(whole.options, dict.fromkeys(layers, level))
            if self.budget.is_spent:
                break
            yield f"quantizing in {level.name}"
            form = None if level == FLOAT else self._form_of(whole)
            if form is None and level != FLOAT:
                continue
            self._estimator.add(level, form)
            was_reached = self.result.is_reached
            if whole.throughout:  # It is the other plain choice, and an answer for an interrupt to keep.
                yield from self._confirm(whole, THROUGHOUT)
            if not was_reached:
                yield from self._mix(level)
            if self.result.is_reached and whole.throughout:
                return
        if not self.result.is_reached:
            yield from self._out_of_reach()

    def _mix(self, level: Level) -> Iterator[News]:
        """Estimates err both ways, so each trial corrects what the next mix is asked for."""
        estimator = self._estimator
        if not self.result.costs:
            self.result.costs = yield from estimator.costs(_COSTS_SHOWN)
        yield from estimator.rank_layers(self._knobs.present)
        yield from estimator.rank_layers(level)
        missed: _Mix | None = None
        met: _Mix | None = None
        for attempt in range(1, _TRIES_FOR_A_LEVEL + 1):
            yield f"choosing the layers for {level.name}"
            wanted = _estimate_for(self._wanted(attempt), missed, met)
            if (
                not self.goal.is_in_decibels
            ):  # A metric has an upper end, which a shortfall may carry it past.
                wanted = max(self.goal.target, min(wanted, estimator.estimate(estimator.highest)[0]))
            setting = estimator.cheapest(wanted, missed.point.cost if missed else 0.0)
            self._show_estimates()
            if (
                setting is None
                or self.budget.is_spent
                or (met and estimator.cost(setting.raised) >= met.point.cost)
            ):
                return
            point = yield from self._confirm(setting)
            if point.refused:
                return estimator.drop(level)
            if self.result.is_met_by(point):
                met = _Mix(estimator.estimate(setting)[0], point)
            else:
                missed = _Mix(estimator.estimate(setting)[0], point)
                if (point.score or 0) >= self.goal.target:
                    words.note_second_look(self.result)
            if met and not (self.goal.is_in_decibels and met.point.least > self.goal.target + _NEEDLESS_DB):
                return

    def _out_of_reach(self) -> Iterator[News]:
        highest = self._estimator.highest
        is_tried = any(it.role == THROUGHOUT and not it.refused for it in self.result.points)
        if highest.raised and not is_tried and highest not in self._settings.values():
            yield from self._confirm(highest)
        if (best := self.result.best) and not self.result.is_reached:
            left = self._estimator.worst_in(self._settings.get(id(best), Setting()))
            self.result.limit = words.limit(self.result, best, left, self._knobs.levels)
            if self.budget.is_spent:
                self.result.stopped = "ended with its budget; raise `precision.seconds` or `precision.trials`"

    def _wanted(self, margins: int) -> float:
        return self.goal.target + _MARGIN_DB * margins * self.goal.is_in_decibels

    def _form_of(self, setting: Setting) -> object:
        assert self._pipeline
        try:
            return self._mixer.form_of(self._knobs.edit(setting).apply(self._pipeline))
        except Exception as error:  # Such as a group size that does not divide a layer's width.
            if all(it.name != str(setting) for it in self.result.points):
                why = words.shortened(f"quantizing raises {type(error).__name__}: {error}")
                self.result.points.append(Point(str(setting), TRIED, refused=why))
            return None

    def _point(self, setting: Setting, role: str) -> Point:
        raised = (
            dict.fromkeys(self._mixer.layers, setting.throughout) if setting.throughout else setting.raised
        )
        point = Point(str(setting), role, share=self._estimator.share(raised))
        point.cost = self._estimator.cost(raised)
        point.raised = {layer.name: level.name for layer, level in raised.items()}
        point.code = "" if role == PRESENT else self._knobs.code(setting)
        return point

    def _confirm(self, setting: Setting, role: str = TRIED) -> Generator[News, None, Point]:
        point = self._point(setting, role)
        if self._pipeline:
            yield Announcement(f"trying {setting}")
            verdict = trial(self._pipeline, [self._knobs.edit(setting)], budget=self.budget)
            if self._measured(point, verdict).refused and verdict.ending is Ending.NOT_TRIED:
                return point
        elif setting.throughout:
            return point
        else:
            point.score, point.sqnr = self._estimator.estimate(setting)
        if setting.throughout == FLOAT:
            point.refused = point.refused or words.GIVES_UP
        self._settings[id(point)] = setting
        self.result.points = [
            it for it in self.result.points if it.role != ESTIMATED or it.raised != point.raised
        ]
        self.result.points.append(point)
        yield self._news()
        return point

    def _measured(self, point: Point, verdict: Verdict) -> Point:
        if verdict.ending is not Ending.RAN or verdict.scores is None:
            if verdict.reached == "scoring" and verdict.failure:
                raise ObservatoryError(f"the metric cannot be computed: {verdict.failure}")
            point.refused = words.shortened(str(verdict))
            return point
        point.score, point.held_out, point.sqnr = verdict.scores
        if gap := worst(it for it in verdict.quantization_gaps if it.unequal is None):
            point.sqnr_in_pytorch = gap.sqnr
        point.size, point.latency, point.delegated = verdict.size, verdict.latency, verdict.delegated
        point.partitions = None if verdict.size is None else verdict.partitions
        for own in (it for it in self.result.points[:1] if it.partitions):
            if verdict.partitions > (own.partitions or 0) * 1.5 + _MORE_PARTITIONS:
                point.refused = f"it breaks the delegate into {counted(verdict.partitions, 'partition')}"
            elif (verdict.delegated or 0) < (own.delegated or 0) - _LESS_DELEGATED:
                point.refused = f"only {verdict.delegated:.0%} of the work is still delegated"
        return point

    def _show_estimates(self) -> None:
        points = [it for it in self.result.points if it.role != ESTIMATED]
        for setting, score in self._estimator.frontier(_ESTIMATES_SHOWN):
            point = replace(self._point(setting, ESTIMATED), score=score)
            points += [point] * all(it.raised != point.raised for it in points)
        self.result.points = points

    def _name_apart(self) -> None:
        """A name gives only how many layers are raised, so two choices of layers can have the same one."""
        uses: Counter[str] = Counter()
        for point in sorted(self.result.points, key=lambda it: it.role == ESTIMATED):
            name = point.name.partition(_ANOTHER_CHOICE)[0]
            uses[name] += 1
            point.name = name if uses[name] == 1 else f"{name}{_ANOTHER_CHOICE}{uses[name]})"

    def _news(self) -> News:
        self._name_apart()
        setting = self._settings.get(id(self.result.best))
        return self.result, self._knobs.edit(setting).source() if setting and self._pipeline else ()
