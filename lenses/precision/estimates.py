"""Choose the layers to raise, in PyTorch alone.

Each layer is measured by itself at each level. Raising one is a step, and steps are taken in the order of the noise
that they remove for their cost. Layers do not add up exactly, so how many steps it takes is measured too.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from observatory.pipeline.editing import FLOAT, Knobs, Level, Setting, TunableLayer
from observatory.pipeline.running import shared_out
from observatory.schema.gaps import rank
from observatory.schema.precision import Cost

from .goals import Goal
from .mixers import Form, Mixer

_RANKING_WORK = 1.5e11
"""One level's ranking may take this many multiply-adds, which is about half a minute of one core."""
_MOST_RANKING_SAMPLES = 8
"""A ranking only puts the layers in order, and each mix is then measured on all samples."""
_MOST_PRUNED = 12
"""Each try to do without a layer runs the whole model, so only the dearest are tried."""
_SAME_DB = 0.3
"""An SQNR that falls by less than this has an error that is only 4% larger."""
_LEAP_DB = 3.0
"""A step that gains this much has removed half of the noise by itself."""
_WORST_DB = -60.0
"""A layer that gives NaN counts as this, so that its noise can still be set against its cost."""
_BYTES_SHARE_OF_THE_COST = 0.5
"""The bits that are stored and the bits that are computed with count alike, unless the target is a size."""
_BYTES_SHARE_FOR_A_SIZE = 0.95
"""The work then only decides between layers that take about the same room."""

Upgrade = tuple[TunableLayer, Level]
"""One step of the search raises this layer to this level."""


class Estimator:
    def __init__(self, mixer: Mixer, knobs: Knobs, goal: Goal, is_for_size: bool = False) -> None:
        self._mixer, self._knobs, self._goal = mixer, knobs, goal
        self._bytes_share = _BYTES_SHARE_FOR_A_SIZE if is_for_size else _BYTES_SHARE_OF_THE_COST
        self.exact = mixer.run({}, goal.samples.searched)
        work = sum(layer.work for layer in mixer.layers) * len(mixer.layers)
        count = max(1, min(int(_RANKING_WORK / max(work, 1)), _MOST_RANKING_SAMPLES))
        self._few = goal.samples.searched[:count]
        self.start_from(Setting(), mixer.own)

    def start_from(self, setting: Setting, form: Form) -> None:
        """Sets what the layers that are not raised have."""
        self.base = setting
        self._forms: dict[Level, Form] = {}
        self._costs: dict[Level, dict[TunableLayer, float]] = {}
        self._alone: dict[Level, dict[TunableLayer, float]] = {}
        self._measured: dict[frozenset[Upgrade], tuple[float, float]] = {}
        self.add(self._knobs.present, form)

    def add(self, level: Level, form: Form) -> None:
        self._forms[level], self._costs[level] = form, self._costs_in(level, form)

    def measure(self, forms: Mapping[TunableLayer, Form]) -> tuple[float, float]:
        """Returns the goal's score, and the SQNR."""
        samples = self._goal.samples.searched
        outputs = self._mixer.run(forms, samples)
        return rank(self._goal.score(self.exact, outputs, samples)), rank(
            self._goal.closeness(self.exact, outputs)
        )

    def throughout(self, form: Form) -> tuple[float, float]:
        return self.measure(dict.fromkeys(self._mixer.layers, form))

    def _only(self, layer: TunableLayer, form: Form) -> float:
        return self._goal.closeness(self.exact[: len(self._few)], self._mixer.run({layer: form}, self._few))

    def rank_layers(self, level: Level) -> Iterator[str]:
        layers = [
            it
            for it in self._mixer.layers
            if level == self._knobs.present or self._knobs.can_raise(it, level)
        ]
        alone = self._alone.setdefault(level, {})
        if level == FLOAT:
            alone.update(dict.fromkeys(layers, math.inf))
        unmeasured = [it for it in layers if it not in alone]
        for layer, decibels in shared_out(lambda it: self._only(it, self._forms[level]), unmeasured):
            yield f"measuring layer {len(alone) + 1} of {len(layers)} in {level.name}"
            alone[layer] = decibels

    def costs(self, most: int | None = None, level: Level | None = None) -> Generator[str, None, list[Cost]]:
        """Returns the layers that lose the most at a level, by default the user's, with their weights and activations
        apart."""
        level, costs = level or self._knobs.present, []
        yield from self.rank_layers(level)
        for layer, both in sorted(self._alone[level].items(), key=lambda pair: rank(pair[1]))[:most]:
            yield f"measuring the weights and the activations of {layer.name}"
            halves = self._mixer.halves(self._forms[level], layer)
            if None in halves:  # The one half that it has makes the whole loss.
                weights, activations = (None if it is None else both for it in halves)
            else:
                weights, activations = (self._only(layer, it) for it in halves)
            costs.append(Cost(layer.name, layer.where, weights, activations, both))
        return costs

    def drop(self, level: Level) -> None:
        """Keeps that level out of all further settings."""
        self._alone.pop(level, None)

    def worst_in(self, setting: Setting) -> list[tuple[TunableLayer, float]]:
        """Returns each layer by itself at its level in that setting, the worst first."""
        levels = {
            it: setting.raised.get(it, setting.throughout or self._knobs.present) for it in self._mixer.layers
        }
        alone = ((layer, self._alone.get(level, {}).get(layer, math.inf)) for layer, level in levels.items())
        return sorted((it for it in alone if it[1] != math.inf), key=lambda pair: rank(pair[1]))

    def cost(self, raised: Mapping[TunableLayer, Level]) -> float:
        return sum(self._costs[raised.get(it, self._knobs.present)][it] for it in self._mixer.layers)

    def _costs_in(self, level: Level, form: Form) -> dict[TunableLayer, float]:
        """Returns each layer's part of the cost. The user's setting costs 1, for its weights' bits and its work's."""
        mixer, present, share = self._mixer, self._knobs.present, self._bytes_share
        all_stored = sum(mixer.stored_bits(mixer.own, it) for it in mixer.layers)
        all_work = sum(_work_bits(it, present) for it in mixer.layers) or 1
        costs = {}
        for layer in mixer.layers:
            stored = mixer.stored_bits(form, layer) if form else layer.weights * level.weight_bits
            work = _work_bits(layer, level) / all_work
            costs[layer] = share * stored / all_stored + (1 - share) * work if all_stored else work
        return costs

    def share(self, raised: Mapping[TunableLayer, Level]) -> float:
        return sum(layer.work for layer in raised) / (sum(layer.work for layer in self._mixer.layers) or 1)

    def _steps(self) -> list[Upgrade]:
        """Returns the ways to raise a layer, the best value first. No way leaves the last layer with weights in float,
        which would give up quantizing."""
        worth: dict[Upgrade, float] = {}
        for layer in self._mixer.layers:
            ladder = [
                (level, _noise(alone[layer]), self.cost({layer: level}))
                for level, alone in self._alone.items()
                if layer in alone
            ]
            for at, (level, noise, cost) in enumerate(ladder[1:], 1):
                worth[layer, level] = min(
                    (old - noise) / max(cost - paid, 1e-9) for _, old, paid in ladder[:at]
                )
        steps = sorted(worth, key=lambda step: -worth[step])
        last = [(layer, level) for layer, level in steps if level == FLOAT and layer.weights][-1:]
        return [step for step in steps if step not in last]

    def _setting(self, steps: Sequence[Upgrade]) -> Setting:
        taken = set(steps)
        raised = {it: level for it in self._mixer.layers for level in self._forms if (it, level) in taken}
        return self._knobs.as_made(Setting(self.base.options, raised), self._mixer.layers)

    def estimate(self, setting: Setting) -> tuple[float, float]:
        if (key := frozenset(setting.raised.items())) not in self._measured:
            levels = {it: setting.raised.get(it, self._knobs.present) for it in self._mixer.layers}
            self._measured[key] = self.measure(
                {it: self._forms[level] for it, level in levels.items() if level != FLOAT}
            )
        return self._measured[key]

    @property
    def highest(self) -> Setting:
        return self._setting(self._steps())

    def cheapest(self, wanted: float, dearer_than: float = 0.0) -> Setting | None:
        """Returns the fewest steps that reach the score, less the dear layers that it turns out to do without."""
        steps = self._steps()

        def is_enough(taken: Sequence[Upgrade], least_db: float = -math.inf) -> bool:
            setting = self._setting(taken)
            if self.cost(setting.raised) <= dearer_than:
                return False
            score, decibels = self.estimate(setting)
            return score >= wanted and decibels >= max(least_db, self._goal.least_db)

        def fewest(among: list[Upgrade]) -> list[Upgrade]:
            needed = bisect.bisect(range(len(among)), False, key=lambda count: is_enough(among[:count]))
            return among[:needed]

        def cost(taken: Sequence[Upgrade]) -> float:
            return self.cost(self._setting(taken).raised)

        if not is_enough(steps):
            return None
        taken = fewest(steps)
        # One dear layer, such as an embedding, may cost more than all the cheap ones that could stand in for it.
        if dearest := max(taken, key=lambda it: cost([it]), default=None):
            others = [it for it in steps if it != dearest]
            if cost([dearest]) - cost([]) > (cost(taken) - cost([])) / 3 and is_enough(others):
                taken = min(taken, fewest(others), key=cost)
        short_db, enough_db = (self.estimate(self._setting(it))[1] for it in (taken[:-1], taken))
        if enough_db > short_db + _LEAP_DB:  # The last step did it, so many before it may be needless.
            taken = fewest([*taken[-1:], *taken[:-1]])
            enough_db = self.estimate(self._setting(taken))[1]
        # A metric on a few samples may stay up by luck, so there the SQNR must stay up too.
        floor = -math.inf if self._goal.is_in_decibels else enough_db - _SAME_DB
        for step in sorted(taken[:-1], key=lambda it: -cost([it]))[:_MOST_PRUNED]:
            if is_enough(fewer := [it for it in taken if it != step], floor):
                taken = fewer
        return self._setting(taken)

    def frontier(self, most: int) -> list[tuple[Setting, float]]:
        """Returns some of the mixes that were measured on the way and that no cheaper one beats."""
        settings = [self._setting(list(key)) for key in self._measured if key]
        found: list[tuple[Setting, float]] = []
        for setting in sorted(settings, key=lambda it: self.cost(it.raised)):
            score = self.estimate(setting)[0]
            if not found or score > found[-1][1]:
                found.append((setting, score))
        if len(found) <= most:
            return found
        return [found[round(at * (len(found) - 1) / (most - 1))] for at in range(most)]


def _noise(decibels: float) -> float:
    return float(10 ** (-max(rank(decibels), _WORST_DB) / 10))


def _work_bits(layer: TunableLayer, level: Level) -> float:
    return layer.work * (
        (level.activation_bits + level.weight_bits) / 2 if layer.weights else level.activation_bits
    )
