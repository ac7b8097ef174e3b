"""Find the shortest change with which a model meets its targets for accuracy, size and time.

The rules: the user's own setting is measured first. Then come changes to the whole model, those that lose the least
first, and a list of layers only where these fall short. PyTorch only proposes. A setting counts once a trial has built
and run the user's pipeline with it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from observatory.lens import Budget, Pipeline
from observatory.pipeline.editing import Option, Setting
from observatory.schema.precision import ESTIMATED, TRIED, Point, Tradeoff

from . import words
from .choices import ChoiceEditor, PrecisionChoice
from .confirming import Confirmer, News
from .estimates import Estimator
from .goals import Goal
from .layer_search import LayerSearch
from .model_to_tune import ModelToTune
from .screening import Screen
from .shrinking import Recipe, Shrinking

_WORTH_HAVING_DB = 0.3
"""An option that gains less than this is not worth its line in the patch."""
_SIZE_ESTIMATES_ERR = 0.03
"""An estimate of a size may be off by this share, as it leaves out scales, padding and shared bytes."""
_MUCH_SMALLER = 0.8
"""A setting that misses the target anyway is lowered only if it promises this share of the best size so far."""


class _Screened(NamedTuple):
    choice: PrecisionChoice
    point: Point


@dataclass
class PrecisionSearch:
    model: ModelToTune
    goal: Goal
    budget: Budget
    result: Tradeoff
    dearest_recipe: float
    """See the lens's config."""
    every_layer: bool = False
    """It says whether to measure what each layer loses, even if the search can do without that."""

    def __call__(self) -> Iterator[News]:
        self._trials = Confirmer(self.model, self.goal, self.budget, self.result)
        yield from self._search(self._trials)
        if self.every_layer and self.model.is_quantized and self.result.best:
            yield "quantizing layer by layer in PyTorch"
            mixer, knobs = self.model.opened(self.goal)
            self.result.level, self.result.layers = knobs.present.name, self.model.nodes_of(mixer.layers)
            self.result.costs = yield from Estimator(mixer, knobs, self.goal).costs()
            yield self._trials.news()

    def _search(self, trials: Confirmer) -> Iterator[News]:
        if trials.pipeline is None:
            yield from LayerSearch(trials, ChoiceEditor(None, None), PrecisionChoice(), self.dearest_recipe)()
            return
        self._screen = Screen(trials.pipeline, self.goal)
        yield from trials.control(self._screen)
        if self.result.points[0].refused or trials.is_over:
            return
        self._prepare(trials.pipeline)
        recipes = self._recipes()
        fitting = [it for it in recipes if self._may_fit(it)]
        start = yield from self._try_recipes(fitting)
        if start and not trials.is_over and len(self.goal.methods) == 1:
            yield from LayerSearch(trials, self._editor, start, self.dearest_recipe)()
        if not trials.is_over:
            yield from self._come_near([it for it in recipes if it not in fitting])
        if not self.result.is_reached:
            program = self.model.program
            words.explain_the_miss(self.result, program.table if program else None)
            if self.budget.is_spent:
                self.result.stopped = "ended with its budget; raise `precision.seconds` or `precision.trials`"
        yield trials.news()

    def _prepare(self, pipeline: Pipeline) -> None:
        program, shrinking = self.model.program, None
        if self.result.has_limits and program and program.table:
            shrinking = Shrinking(pipeline, program.table, self.goal.methods)
        self._editor = ChoiceEditor(self.model.knobs(self.goal), shrinking)
        self._edited: tuple[Recipe, Pipeline] | None = None
        self._confirmed: list[PrecisionChoice] = []

    def _recipes(self) -> list[Recipe]:
        knobs, shrinking, own = self._editor.knobs, self._editor.shrinking, self.result.points[0]
        if shrinking is None:
            return [Recipe()]
        for_size, for_time = self.result.most_bytes is not None, not self.result.is_fast_enough(own)
        return shrinking.recipes(knobs.fewer_bits if knobs else (), for_size, for_time)

    def _may_fit(self, recipe: Recipe) -> bool:
        most, shrinking = self.result.most_bytes, self._editor.shrinking
        if most is None or shrinking is None:
            return True
        return shrinking.size_with(recipe) <= most * (1 + (_SIZE_ESTIMATES_ERR if recipe.bits else 0))

    def _try_recipes(self, recipes: list[Recipe]) -> Generator[News, None, PrecisionChoice | None]:
        """Returns the choice from which a list of layers might still reach the targets."""
        inaccurate: list[list[_Screened]] = []
        for recipe in recipes:
            if self._trials.is_over:
                return None
            if any(recipe.loses_at_least_as_much_as(it[0].choice.recipe) for it in inaccurate):
                continue
            kept = yield from self._with_options(recipe)
            if kept and not self.result.is_accurate(kept[-1].point):
                inaccurate.append(kept)
        for kept in inaccurate:
            for choice, point in reversed(kept):
                if self._trials.is_over:
                    return None
                if self._is_unconfirmed(choice):
                    point = yield from self._confirm(choice)
                if not point.refused:
                    # More bits for some layers make a program no smaller and no faster.
                    if self.result.is_within_limits(point):
                        return choice
                    break
        return None

    def _with_options(self, recipe: Recipe) -> Generator[News, None, list[_Screened]]:
        """Adds one option of the user's quantizer after another until the recipe is accurate, and then confirms it.

        Returns the choices that were each better than the one before.
        """
        own, knobs = self.result.points[0], self._editor.knobs
        choice = PrecisionChoice(recipe, Setting((recipe.fewer_bits,) if recipe.fewer_bits else ()))
        # No recipe is more accurate than the user's own setting, so one that builds on a miss needs no measuring.
        is_known = not self._editor.edit(choice).edits or not self.result.is_accurate(own)
        first = own if is_known else (yield from self._screened(choice))
        if first is None:
            return []
        kept = [_Screened(choice, first)]
        options = [it for it in knobs.options if self._suits(it, recipe)] if knobs else []
        while kept and not self._trials.is_over:
            choice, point = kept[-1]
            if self.result.is_accurate(point) and self._is_unconfirmed(choice):
                kept[-1] = _Screened(choice, (yield from self._confirm(choice)))
                if kept[-1].point.refused:
                    kept.pop()
            elif (
                self.result.is_accurate(point)
                or not options
                or any(it.is_final for it in choice.setting.options)
            ):
                break
            else:
                new = yield from self._screened(choice := choice.with_option(options.pop(0)))
                if new and new.pytorch_sqnr >= point.pytorch_sqnr + _WORTH_HAVING_DB:
                    kept.append(_Screened(choice, new))
        return kept

    def _suits(self, option: Option, recipe: Recipe) -> bool:
        if recipe.fewer_bits and option.arguments.keys() & recipe.fewer_bits.arguments.keys():
            return False
        return not option.only or self.model.is_mostly(option.only)

    def _come_near(self, too_large: list[Recipe]) -> Iterator[News]:
        """Where the size is out of reach, finds how small the program gets with its accuracy."""
        shrinking = self._editor.shrinking
        if shrinking is None:
            return
        for recipe in sorted(too_large, key=shrinking.size_with):
            sizes = [it.size for it in self.result.tried if it.size and self.result.is_accurate(it)]
            if self._trials.is_over or (sizes and shrinking.size_with(recipe) >= _MUCH_SMALLER * min(sizes)):
                return
            yield from self._with_options(recipe)

    def _screened(self, choice: PrecisionChoice) -> Generator[News, None, Point | None]:
        point, shrinking = self._editor.point(choice, ESTIMATED), self._editor.shrinking
        yield f"measuring {point.name} in PyTorch"
        try:
            pipeline = self._with_recipe(choice)
            if setting := self._editor.setting_edit(choice):
                pipeline = setting.apply(pipeline)
            point.score, point.held_out, point.sqnr = self._screen.scores(pipeline)
        except Exception as error:
            self._trials.refuse(point.name, error)
            return None
        point.size = shrinking.size_with(choice.recipe) if shrinking else None
        self._trials.add(point)
        return point

    def _with_recipe(self, choice: PrecisionChoice) -> Pipeline:
        """Returns the same object for all settings of one recipe, so that the model is exported only once for them."""
        assert self._trials.pipeline
        if self._edited is None or self._edited[0] != choice.recipe:
            edit = self._editor.recipe_edit(replace(choice, recipe=replace(choice.recipe, folds=False)))
            self._edited = choice.recipe, edit.apply(self._trials.pipeline) if edit else self._trials.pipeline
        return self._edited[1]

    def _is_unconfirmed(self, choice: PrecisionChoice) -> bool:
        return choice not in self._confirmed and bool(self._editor.edit(choice).edits)

    def _confirm(self, choice: PrecisionChoice) -> Generator[News, None, Point]:
        self._confirmed.append(choice)
        return (yield from self._trials.confirm(self._editor.point(choice, TRIED), self._editor.edit(choice)))
