"""Describe one way to build the model, made of a recipe for the whole of it and a setting of the user's quantizer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from observatory.lens import Edit, counted
from observatory.pipeline.editing import Knobs, Option, Setting, Together
from observatory.schema.precision import Point

from . import words
from .recipes import code_of
from .shrinking import Recipe, Shrinking


@dataclass(frozen=True)
class PrecisionChoice:
    """It says how the model is to be quantized. The default is what the user has."""

    recipe: Recipe = field(default_factory=Recipe)
    setting: Setting = field(default_factory=Setting)

    def with_option(self, option: Option) -> PrecisionChoice:
        """The option takes the place of those whose arguments it sets too."""
        earlier = (it for it in self.setting.options if not it.arguments.keys() <= option.arguments.keys())
        return replace(self, setting=Setting((*earlier, option)))


@dataclass
class ChoiceEditor:
    """Turns a choice into an edit, and into words and code for the user."""

    knobs: Knobs | None
    """A float model has no knobs."""
    shrinking: Shrinking | None
    """Without a target for size or time there is nothing to shrink."""

    def recipe_edit(self, choice: PrecisionChoice) -> Edit | None:
        return self.shrinking.edit(choice.recipe) if self.shrinking else None

    def setting_edit(self, choice: PrecisionChoice) -> Edit | None:
        return self.knobs.edit(choice.setting) if self.knobs and choice.setting != Setting() else None

    def edit(self, choice: PrecisionChoice) -> Together:
        edits = [it for it in (self.setting_edit(choice), self.recipe_edit(choice)) if it]
        name = " and ".join(map(str, edits)) or words.YOURS
        if choice.recipe.in_float:
            name += f", with {counted(len(choice.recipe.in_float), 'layer')} left in float"
        return Together(edits, name)

    def point(self, choice: PrecisionChoice, role: str) -> Point:
        code = [self.knobs.code(choice.setting)] if self.knobs and self.setting_edit(choice) else []
        if recipe := self.recipe_edit(choice):
            code.append(code_of(recipe.source()))
        return Point(str(self.edit(choice)), role, code="\n\n".join(code))
