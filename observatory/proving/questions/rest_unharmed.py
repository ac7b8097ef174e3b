"""Is the rest of the user's code unharmed: the script's training, the model's gradients, and its other methods?"""

from __future__ import annotations

import math

from observatory.pipeline.samples import Sample
from observatory.proving.differences import ANOTHER_KERNEL, difference_between, is_float
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Behaviour
from observatory.proving.own_weights import (
    ON_A_COPY,
    leaves_the_weights_alone,
    reshaped_buffers,
    same_weights,
)
from observatory.proving.pairs import Pair
from observatory.proving.probes import Probe, Reach, Variations
from observatory.proving.rulings import Counterexample
from observatory.proving.training import are_finite, same_training

_MOST_INPUTS, _INPUTS_OF_A_LARGE_MODEL = 24, 4
_LARGE_MODEL = 2_000_000
"""With more weights than this, a step of training takes long enough to be felt."""
_STEPS_AGREE = 1e-5
"""The same steps on the same data leave the weights this close, though a patch sums in another order."""


def rest_unharmed(hearing: Hearing) -> str:
    _trains_as_it_did(hearing)
    leaves_the_weights_alone(hearing)
    if not any(hearing.agreed.values()):
        if not hearing.check_passed:
            raise Unsettled("It can be asked only of models that agree.")
        return "The two models could not be set side by side, so this rests on your own check."
    behaviours = [_compared(hearing, pair) for pair in hearing.pairs if hearing.agreed.get(pair.index)]
    said = "The model trains as it did."
    if all(step.error for it in behaviours for step in it.training):
        said = "The unpatched model cannot be trained on these inputs, so there is no training to harm."
    if any(not reply.error for it in behaviours for reply in it.methods.values()):
        said += " Its other methods work as they did."
    return said


def _compared(hearing: Hearing, pair: Pair) -> Behaviour:
    """Returns the old model's behaviour, once the new model's is known to be the same."""
    probes = _chosen(hearing, pair)
    old, new = _behaviours(hearing, pair, probes)
    same_training(hearing, pair, probes, old, new)
    _same_methods(hearing, pair, old, new)
    same_weights(hearing, pair, old, new)
    for name, was, now in reshaped_buffers(old, new):
        if was.norm:  # An empty cache is sized for the program, and holds nothing that could be lost.
            rows = {kept for had, kept in zip(was.shape, now.shape, strict=False) if kept < had}
            _takes_what_it_took(hearing, pair, name, rows)
        hearing.charge(
            f"In your own model, `{name}` now has the shape {list(now.shape)}, and had {list(was.shape)}."
        )
    return old


def _behaviours(hearing: Hearing, pair: Pair, probes: list[Probe]) -> tuple[Behaviour, Behaviour]:
    inputs = [probe.calls[0].inputs for probe in probes]
    old_inputs, corrections = list(map(pair.for_the_old, inputs)), hearing.corrections.get(pair.index, {})
    olds = hearing.before.ask("behaviour", pair.index, old_inputs, hearing.changed, corrections)
    news = hearing.after.ask("behaviour", pair.index, inputs, hearing.changed, {})
    if not (olds and news):
        raise Unsettled(f"`{pair.new.name}` could not be trained in the time and memory allowed.")
    hearing.old_arcs |= olds[0].arcs
    hearing.new_arcs |= news[0].arcs
    return olds[0], news[0]


def _takes_what_it_took(hearing: Hearing, pair: Pair, table: str, rows: set[int]) -> None:
    """The program may need only the first rows of a table, where training or evaluation needs more."""
    variations = Variations(Sample(pair.new.example, method=pair.new.method), (), ())
    if not (probes := [probe for kept in rows for probe in variations.past_a_table(kept)]):
        return
    old, new = _behaviours(hearing, pair, probes)
    for probe, was, now in zip(probes, old.training, new.training, strict=True):
        if now.error and not was.error:
            raise Refuted(
                f"The patch cuts `{table}` down in your own model, which now fails given {probe.description}. "
                f"{ON_A_COPY}",
                Counterexample(probe.description, probe.calls, "a result", now.error),
            )


def _trains_as_it_did(hearing: Hearing) -> None:
    old, new = hearing.before.seen, hearing.after.seen
    if any(it.is_trained_quantized for it in old.programs):
        return  # Another way to quantize is another training, and may be the very cure.
    if new.trains_in_eval_mode and not old.trains_in_eval_mode and any(it.is_training for it in old.models):
        raise Refuted(
            f"The {hearing.noun} goes on training the model after the export, and now does so in eval mode."
        )
    if len(new.training_steps) < len(old.training_steps):
        raise Refuted(
            f"The {hearing.noun} made {len(old.training_steps)} training steps, "
            f"and now makes {len(new.training_steps)}."
        )
    for number, steps in enumerate(zip(old.training_steps, new.training_steps, strict=False), 1):
        if not math.isclose(*steps, rel_tol=_STEPS_AGREE) and not math.isnan(steps[0]):
            raise Refuted(
                f"From step {number} on, the {hearing.noun}'s own training arrives at other weights."
            )


def _chosen(hearing: Hearing, pair: Pair) -> list[Probe]:
    """A normalisation layer trains only on a batch, and gradients most often turn NaN at zero. So those come early."""

    def priority(probe: Probe) -> tuple[bool, bool]:
        is_zero = not any(it.any() for it in probe.calls[0].inputs if is_float(it))
        return not (is_zero or probe.reach in (Reach.OWN, Reach.UNDECLARED)), probe.reach is Reach.SIZED

    single = [it for it in hearing.agreed[pair.index] if len(it.calls) == 1 and not it.is_optional]
    finite = sorted((it for it in single if are_finite(it.calls[0].inputs)), key=priority)
    return finite[: _INPUTS_OF_A_LARGE_MODEL if pair.new.weights > _LARGE_MODEL else _MOST_INPUTS]


def _same_methods(hearing: Hearing, pair: Pair, old: Behaviour, new: Behaviour) -> None:
    for name, was in ((name, it) for name, it in old.methods.items() if not it.error):
        if (now := new.methods.get(name)) is None:
            hearing.charge(f"The method `{name}` is gone.")
            continue
        was_given_a_wrappers_arguments = now.error.startswith("TypeError") and pair.old.name != pair.new.name
        if now.error and not was_given_a_wrappers_arguments:
            raise Refuted(f"`{name}` now fails with {now.error}.")
        subjects = f"The result of `{name}`", f"After `{name}`, the output"
        for what, one, other in zip(subjects, was.outputs, now.outputs, strict=False):
            if found := difference_between(one, other, ANOTHER_KERNEL, precision=pair.precision):
                raise Refuted(f"{what} {found.words}.")
