"""Give layers more bits: first all of them, level by level, and then as few as will do."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch

from observatory.pipeline.editing import FLOAT, Level, Setting
from observatory.schema.gaps import rank
from observatory.schema.precision import ESTIMATED, PRESENT, THROUGHOUT, TRIED, Point

from . import words
from .choices import ChoiceEditor, PrecisionChoice
from .confirming import Confirmer, News
from .estimates import Estimator
from .mixers import Form

_MARGIN_DB = 0.3
"""Aiming at the very target would miss it on half of all other inputs."""
_NEEDLESS_DB = 2.0
"""With this much to spare, a cheaper mix is worth another trial."""
_SENSELESS_DB = 3.0
"""This is twice the noise. Rounding differently may cost a little by chance, but more bits cannot cost this much."""
_TRIES_FOR_A_LEVEL = 4
"""Each try is a trial, and the default budget of twelve has to last for the other levels too."""
_ESTIMATES_SHOWN = 8
_COSTS_SHOWN = 10


class _Mix(NamedTuple):
    estimate: float
    point: Point


def _estimate_for(score: float, missed: _Mix | None, met: _Mix | None) -> float:
    """Returns what a mix must have in PyTorch to have that score in a trial, by the trials on either side of it."""
    if missed and met and math.isfinite(span := met.point.least - missed.point.least):
        return missed.estimate + (met.estimate - missed.estimate) * (score - missed.point.least) / span
    known = met or missed
    return score + known.estimate - known.point.least if known else score


class LayerSearch:
    def __init__(
        self, trials: Confirmer, editor: ChoiceEditor, start: PrecisionChoice, dearest_recipe: float
    ) -> None:
        """`start` is what the layers that are not raised have."""
        self._trials, self._editor, self._start, self._dearest = trials, editor, start, dearest_recipe
        self._model, self._goal, self._result = trials.model, trials.goal, trials.result
        self._settings: dict[int, Setting] = {}

    def __call__(self) -> Iterator[News]:
        if self._start.recipe.graph:
            return  # The patch would have to make the quantizer and then choose layers in it, which is too long.
        yield "quantizing layer by layer in PyTorch"
        torch.set_grad_enabled(False)
        self._open()
        if not self._trials.pipeline:
            self._result.checked_by = (
                "switching quantizers off in the converted graph, since it cannot be made again"
            )
            yield from self._confirm(Setting(), PRESENT)
        if not self._trials.is_over:
            levels = yield from self._throughout()
            for level in levels:
                if self._wants_a_list():
                    yield from self._mix(level)
            if not (self._result.is_reached or self._result.senseless):
                yield from self._out_of_reach()
        yield self._trials.news()

    def _open(self) -> None:
        recipe, pipeline = self._start.recipe, self._trials.pipeline
        self._is_of_the_recipe = bool(recipe.linear_bits or (recipe.bits and self._editor.knobs is None))
        if pipeline and self._is_of_the_recipe:
            edited = self._editor.edit(self._start).apply(pipeline)
            self._mixer, self._knobs = self._model.opened_copy(edited, self._goal, min(recipe.bits))
        else:
            self._mixer, self._knobs = self._model.opened(self._goal)
            self._editor.knobs = self._knobs
        is_for_size = self._result.most_bytes is not None and self._result.most_seconds is None
        self._estimator = Estimator(self._mixer, self._knobs, self._goal, is_for_size)
        setting = self._start.setting
        if setting.options and not self._is_of_the_recipe and (form := self._form_of(setting)):
            self._estimator.start_from(setting, form)
        self._result.level = self._knobs.present.name
        self._result.layers = self._model.nodes_of(self._mixer.layers)

    def _wants_a_list(self) -> bool:
        """A list is looked for where nothing shorter meets the targets, or where that costs far more than it need."""
        best = self._result.best
        if self._result.senseless or self._trials.budget.is_spent:
            return False
        if best is None or not self._result.is_reached:
            return True
        is_dear = best.role == THROUGHOUT and best.cost > self._dearest and not self._result.has_limits
        return is_dear and bool(self._goal.samples.held_out)

    def _throughout(self) -> Generator[News, None, list[Level]]:
        """Tries one level after another for the whole model. Returns those that a list of layers may use."""
        levels: list[Level] = []
        estimator, options = self._estimator, self._estimator.base.options
        below = estimator.estimate(Setting())[1]
        for level in self._knobs.levels:
            whole = Setting(options, throughout=level)
            if level.only:
                layers = [it for it in self._mixer.layers if self._knobs.can_raise(it, level)]
                if not layers or any(it.is_final for it in options):
                    continue
                whole = Setting(options, dict.fromkeys(layers, level))
            if self._trials.is_over:
                break
            yield f"quantizing in {level.name}"
            form = None if level == FLOAT else self._form_of(whole)
            if form is None and level != FLOAT:
                continue
            estimator.add(level, form)
            levels.append(level)
            if level != FLOAT and whole.throughout:
                score, decibels = estimator.throughout(form)
                if decibels < below - _SENSELESS_DB:
                    yield from self._diagnose_in_pytorch(whole, score, decibels, below)
                elif score < self._goal.target and level != self._knobs.levels[-1]:
                    self._trials.add(replace(self._point(whole, ESTIMATED), score=score, sqnr=decibels))
                elif (yield from self._confirm(whole, THROUGHOUT)).refused:
                    levels.pop()
                below = decibels
        return levels

    def _diagnose_in_pytorch(
        self, whole: Setting, score: float, decibels: float, below: float
    ) -> Iterator[News]:
        """Finds the layer that more bits make worse, and whether its weights or its activations do that."""
        assert whole.throughout
        self._trials.add(point := replace(self._point(whole, ESTIMATED), score=score, sqnr=decibels))
        [culprit] = yield from self._estimator.costs(1, whole.throughout)
        self._result.senseless = words.worse_in_pytorch(point, below, culprit)
        self._result.blamed = culprit.where

    def _mix(self, level: Level) -> Iterator[News]:
        """Estimates err both ways, so each trial corrects what the next mix is asked for."""
        estimator, result = self._estimator, self._result
        if not result.costs:
            result.costs = yield from estimator.costs(_COSTS_SHOWN)
        yield from estimator.rank_layers(self._knobs.present)
        yield from estimator.rank_layers(level)
        missed: _Mix | None = None
        met: _Mix | None = None
        for attempt in range(1, _TRIES_FOR_A_LEVEL + 1):
            yield f"choosing the layers for {level.name}"
            margin = _MARGIN_DB * attempt if self._goal.is_in_decibels else 0.0
            wanted = _estimate_for(self._goal.target + margin, missed, met)
            if not self._goal.is_in_decibels:
                # A metric has an upper end, which a shortfall may carry it past.
                wanted = max(self._goal.target, min(wanted, estimator.estimate(estimator.highest)[0]))
            setting = estimator.cheapest(wanted, missed.point.cost if missed else 0.0)
            self._show_estimates()
            if setting is None or not setting.raised or self._trials.budget.is_spent:
                return
            if met and estimator.cost(setting.raised) >= met.point.cost:
                return
            point = yield from self._confirm(setting)
            if point.refused or result.senseless:
                estimator.drop(level)
                return
            if result.is_accurate(point):
                met = _Mix(estimator.estimate(setting)[0], point)
            elif not result.is_within_limits(point):
                return  # More layers would cost more still.
            else:
                missed = _Mix(estimator.estimate(setting)[0], point)
                if (point.score or 0) >= self._goal.target:
                    words.note_second_look(result)
            if met and not (self._goal.is_in_decibels and met.point.least > self._goal.target + _NEEDLESS_DB):
                return

    def _out_of_reach(self) -> Iterator[News]:
        result, highest = self._result, self._estimator.highest
        if FLOAT in self._knobs.levels and not result.has_limits:
            # It shows whether the loss is from rounding at all.
            yield from self._confirm(Setting(self._estimator.base.options, throughout=FLOAT), THROUGHOUT)
        is_tried = any(it.role == THROUGHOUT and not it.refused for it in result.points)
        if highest.raised and not (is_tried or result.has_limits) and highest not in self._settings.values():
            yield from self._confirm(highest)
        if (best := result.best) and not result.is_accurate(best):
            left = self._estimator.worst_in(self._settings.get(id(best), Setting()))
            result.limit = words.limit(result, best, left, self._knobs.levels)

    def _form_of(self, setting: Setting) -> Form | None:
        assert self._trials.pipeline
        try:
            return self._mixer.form_of(self._knobs.edit(setting).apply(self._trials.pipeline))
        except Exception as error:
            self._trials.refuse(str(setting), error)
            return None

    def _choice(self, setting: Setting) -> PrecisionChoice:
        if not self._is_of_the_recipe:
            return replace(self._start, setting=setting)
        in_float = tuple(layer.name for layer in setting.raised)
        return replace(self._start, recipe=replace(self._start.recipe, in_float=in_float))

    def _point(self, setting: Setting, role: str) -> Point:
        raised = (
            dict.fromkeys(self._mixer.layers, setting.throughout) if setting.throughout else setting.raised
        )
        point = self._editor.point(self._choice(setting), role)
        point.share, point.cost = self._estimator.share(raised), self._estimator.cost(raised)
        point.raised = {layer.name: level.name for layer, level in raised.items()}
        return point

    def _confirm(self, setting: Setting, role: str = TRIED) -> Generator[News, None, Point]:
        point = self._point(setting, role)
        self._settings[id(point)] = setting
        if setting.throughout == FLOAT:
            point.refused = words.GIVES_UP
        if self._trials.pipeline:
            below = self._result.best
            yield from self._trials.confirm(point, self._editor.edit(self._choice(setting)))
            if below and not self._result.is_reached and setting.throughout != FLOAT:
                self._check_the_sense(point, below)
        elif not setting.throughout:
            point.score, point.sqnr = self._estimator.estimate(setting)
            self._trials.add(point)
            yield self._trials.news()
        return point

    def _check_the_sense(self, point: Point, below: Point) -> None:
        """More bits must not make the program worse where they make the graph in PyTorch no worse."""
        if point.sqnr is None or below.sqnr is None or self._result.has_limits:
            return
        has_more_bits = below.raised.items() <= point.raised.items()
        is_worse = rank(point.sqnr) < rank(below.sqnr) - _SENSELESS_DB
        if has_more_bits and is_worse and point.pytorch_sqnr > rank(point.sqnr) + _SENSELESS_DB:
            self._result.senseless = words.worse_on_the_backend(point, below)

    def _show_estimates(self) -> None:
        def is_a_list(point: Point) -> bool:
            return point.role == ESTIMATED and 0 < len(point.raised) < len(self._mixer.layers)

        points = [it for it in self._result.points if not is_a_list(it)]
        for setting, score in self._estimator.frontier(_ESTIMATES_SHOWN):
            point = replace(self._point(setting, ESTIMATED), score=score)
            if all(it.raised != point.raised for it in points):
                points.append(point)
        self._result.points = points
