"""Is the rest of the user's code unharmed: the script's training, the model's gradients, and its other methods?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from observatory.proving.differences import ANOTHER_KERNEL, difference_between
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Behaviour, Reply
from observatory.proving.pairs import Pair
from observatory.proving.probes import Probe, Reach
from observatory.proving.rulings import Counterexample
from observatory.schema.gaps import FLOAT32
from observatory.schema.words import listed

_MOST_INPUTS = 14
_SECONDS_FOR_ALL_INPUTS = 20.0
"""A run that took longer than this has a large model, which is trained on its first inputs only."""
_STEPS_AGREE = 1e-5


def rest_unharmed(hearing: Hearing) -> str:
    _trains_as_it_did(hearing)
    _leaves_the_weights_alone(hearing)
    methods = 0
    for pair in (it for it in hearing.pairs if hearing.agreed.get(it.index)):
        probes = _chosen(hearing, pair)
        inputs = [probe.calls[0].inputs for probe in probes]
        statistics = hearing.statistics.get(pair.index, {})
        old = hearing.before.ask(
            "behaviour", pair.index, list(map(pair.for_the_old, inputs)), hearing.changed, statistics
        )
        new = hearing.after.ask("behaviour", pair.index, inputs, hearing.changed, {})
        if not (old and new):
            raise Unsettled(
                f"`{pair.new.name}` could not be trained for one step in the time and memory allowed."
            )
        hearing.old_arcs |= old[0].arcs
        hearing.new_arcs |= new[0].arcs
        _same_training(pair, probes, old[0], new[0])
        methods += _same_methods(hearing, pair, old[0], new[0])
        _charge_for_parameters(hearing, old[0], new[0])
    if not any(hearing.agreed.values()):
        if not hearing.check_passed:
            raise Unsettled("It can be asked only of models that agree.")
        return "The two models could not be set side by side, so this rests on your own check."
    return f"The model trains as it did{', and its other methods work as they did' if methods else ''}."


def _trains_as_it_did(hearing: Hearing) -> None:
    old, new = hearing.before.seen, hearing.after.seen
    if any(it.is_trained_quantized for it in old.programs):
        return  # Another way to quantize is another training, and may be the very cure.
    if new.trains_in_eval_mode and not old.trains_in_eval_mode and any(it.is_training for it in old.models):
        raise Refuted("The script goes on training the model after the export, and now does so in eval mode.")
    if len(new.training_steps) < len(old.training_steps):
        raise Refuted(
            f"The script made {len(old.training_steps)} training steps, and now makes {len(new.training_steps)}."
        )
    for number, steps in enumerate(zip(old.training_steps, new.training_steps, strict=False), 1):
        if not math.isclose(*steps, rel_tol=_STEPS_AGREE) and not math.isnan(steps[0]):
            raise Refuted(f"From step {number} on, the script's own training arrives at other weights.")


def _leaves_the_weights_alone(hearing: Hearing) -> None:
    """An exported program shares its weights with the model, so a change to the one is a change to the other."""
    old, new = hearing.before.seen, hearing.after.seen
    for pair in hearing.pairs:
        if pair.new.changed_later and not pair.old.changed_later and not new.training_steps:
            why = f"After the export, the script now changes {listed(pair.new.changed_later, 3)} in your own model."
            if old.ended_well:
                raise Refuted(why)
            raise Unsettled(f"{why} The unpatched script ends too soon to tell whether it would have.")


def _chosen(hearing: Hearing, pair: Pair) -> list[Probe]:
    """A batch comes early, as a normalisation layer cannot be trained on one row."""
    single = [it for it in hearing.agreed[pair.index] if len(it.calls) == 1 and not it.is_optional]
    finite = [it for it in single if all(map(_is_finite, it.calls[0].inputs))]
    finite.sort(key=lambda it: (it.reach not in (Reach.OWN, Reach.UNDECLARED), it.reach is Reach.SIZED))
    return finite[: _MOST_INPUTS if hearing.after.seen.seconds < _SECONDS_FOR_ALL_INPUTS else 3]


def _same_training(pair: Pair, probes: Sequence[Probe], old: Behaviour, new: Behaviour) -> None:
    names = {digest: name for name, (_, digest) in old.parameters.items()}
    is_exact = pair.old.precision == pair.new.precision == FLOAT32
    for at, probe in enumerate(probes):
        was, now = old.training[at], new.training[at]
        calls = [replace(probe.calls[0], method=pair.new.method)]
        given = f"In train mode, given {probe.description}"
        if was.error:
            continue
        if now.error:
            raise Refuted(
                f"{given}, the model now fails with {now.error}.", Counterexample(given, calls, "", now.error)
            )
        gradients = [
            (f"the gradient of `{names.get(key)}`", it, new.gradients[at].get(key))
            for key, it in old.gradients[at].items()
        ]
        if len(was.outputs[1]) == len(now.outputs[1]) and list(pair.sources or ()) == list(
            (pair.sources or {}).values()
        ):
            gradients += [
                ("the gradient of an input", *both)
                for both in zip(was.outputs[1], now.outputs[1], strict=True)
            ]
        if all(_is_finite(it) for _, it, _ in gradients) and not all(
            map(_is_finite, new.gradients[at].values())
        ):
            raise Refuted(f"{given}, the gradients are now NaN or infinite.", Counterexample(given, calls))
        # At a tie or a kink either gradient is right, and far from the user's values rounding decides.
        if probe.reach is Reach.FAR or not is_exact:
            continue
        if found := difference_between(was.outputs[0], now.outputs[0], ANOTHER_KERNEL):
            raise Refuted(
                f"{given}, the output {found.words}.", Counterexample(given, calls, found.before, found.after)
            )
        # A gradient that cancels to nothing, as a bias before a normalisation does, is all rounding.
        largest = max(
            (it for _, it, _ in gradients if it.numel()), key=lambda it: float(it.abs().max()), default=None
        )
        for what, one, other in gradients:
            usual = [] if largest is None else [largest]
            if other is not None and (found := difference_between([one], [other], ANOTHER_KERNEL, usual)):
                raise Refuted(
                    f"{given}, {what} {found.words}.", Counterexample(given, calls, found.before, found.after)
                )


def _same_methods(hearing: Hearing, pair: Pair, old: Behaviour, new: Behaviour) -> int:
    working = {name: reply for name, reply in old.methods.items() if not reply.error}
    for name, was in working.items():
        if (now := new.methods.get(name)) is None:
            hearing.charge(f"The method `{name}` is gone.")
        elif now.error.startswith("TypeError") and pair.old.name != pair.new.name:
            continue  # It was given the wrapper's arguments.
        elif now.error:
            raise Refuted(f"`{name}` now fails with {now.error}.")
        else:
            _same_results(name, was, now, pair)
    return len(working)


def _same_results(name: str, was: Reply, now: Reply, pair: Pair) -> None:
    precision = pair.new.precision if pair.old.precision == FLOAT32 else pair.old.precision
    for what, one, other in zip(
        (f"The result of `{name}`", f"After `{name}`, the output"), was.outputs, now.outputs, strict=True
    ):
        if found := difference_between(one, other, ANOTHER_KERNEL, precision=precision):
            raise Refuted(f"{what} {found.words}.")


def _charge_for_parameters(hearing: Hearing, old: Behaviour, new: Behaviour) -> None:
    """A wrapper puts its own name before each, which no checkpoint of the user's model has."""

    def counterpart(name: str) -> str | None:
        return next((it for it in new.parameters if it == name or it.endswith(f".{name}")), None)

    kept = {name: counterpart(name) for name in old.parameters}
    changes = {
        "renamed or gone": [name for name, now in kept.items() if now is None],
        "of another shape": [
            name for name, now in kept.items() if now and new.parameters[now][0] != old.parameters[name][0]
        ],
        "new": [name for name in new.parameters if name not in kept.values()],
    }
    for change, names in changes.items():
        if names:
            verb = "is" if len(names) == 1 else "are"
            hearing.charge(
                f"{listed(names, 3)} {verb} {change}, so an old checkpoint will not load as it is."
            )


def _is_finite(values: Any) -> bool:
    return not hasattr(values, "isfinite") or bool(values.isfinite().all())
