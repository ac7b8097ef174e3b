"""Put the figures of a program before and after a patch into its judgement."""

from __future__ import annotations

from observatory.analysis.layer_changes import changed_rows
from observatory.pipeline.judging.figures import Measured, figures_and_price
from observatory.proving.observations import ObservedProgram
from observatory.schema.judgements import Judgement


def add_figures(judgement: Judgement, old: ObservedProgram | None, new: ObservedProgram | None) -> None:
    judgement.figures, price = figures_and_price(_measured(old), _measured(new))
    judgement.price += price
    if old and new and old.layers and new.layers and (table := changed_rows(old.layers, new.layers)).rows:
        judgement.layers = table


def _measured(program: ObservedProgram | None) -> Measured | None:
    if program is None:
        return None
    layers = program.layers
    seconds = sum(it.total_ms for it in layers.times.values()) / 1e3 if layers and layers.times else None
    integer_share = layers.integer_share if layers and program.wishes.integers else None
    return Measured(program.verdict, program.is_built, seconds, program.arm_db, integer_share)
