"""Check that a patch leaves the parameters and buffers of the user's own model as they were."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from observatory.proving.differences import ANOTHER_KERNEL
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Behaviour, Parameter
from observatory.proving.pairs import Pair
from observatory.schema.gaps import FLOAT32
from observatory.schema.words import listed

ON_A_COPY = "Make that change to a `copy.deepcopy` of it."


def leaves_the_weights_alone(hearing: Hearing) -> None:
    """An exported program shares its weights with the model, so a change to the one is a change to the other."""
    old, new = hearing.before.seen, hearing.after.seen
    for pair in hearing.pairs:
        if pair.new.changed_later and not pair.old.changed_later and not new.training_steps:
            changed = listed(pair.new.changed_later, 3)
            why = f"After the export, the {hearing.noun} now changes {changed} in your own model."
            if old.ended_well:
                raise Refuted(why)
            raise Unsettled(
                f"{why} The unpatched {hearing.noun} ends too soon to tell whether it would have."
            )


def same_weights(hearing: Hearing, pair: Pair, old: Behaviour, new: Behaviour) -> None:
    """Values that are changed or lost refute the patch. Another name or shape is its price."""
    kept = {name: _counterpart(name, new.parameters) for name in old.parameters}
    both = {name: (old.parameters[name], new.parameters[now]) for name, now in kept.items() if now}
    rewritten = [
        name
        for name, (was, now) in both.items()
        if was.shape == now.shape and not math.isclose(was.norm, now.norm, rel_tol=ANOTHER_KERNEL)
    ]
    if rewritten and pair.precision == FLOAT32:
        raise Refuted(
            f"The patch changes the values of {listed(rewritten, 3)} in your own model, so that training it or "
            f"loading a checkpoint would give another model. {ON_A_COPY}"
        )
    cut = [name for name, (was, now) in both.items() if math.prod(now.shape) < math.prod(was.shape)]
    # A layer that is split in two has a smaller weight, but the model still has all of its values.
    if cut and _norm(new) < (1 - ANOTHER_KERNEL) * _norm(old):
        raise Refuted(
            f"The patch cuts values off {listed(cut, 3)} in your own model, "
            f"so whatever else uses or saves the model will lack them. {ON_A_COPY}"
        )
    changes = {
        "renamed or gone": [name for name in kept if name not in both],
        "of another shape": [name for name, (was, now) in both.items() if was.shape != now.shape],
        "new": [name for name in new.parameters if name not in kept.values()],
    }
    for change, names in changes.items():
        if names:
            verb = "is" if len(names) == 1 else "are"
            hearing.charge(
                f"{listed(names, 3)} {verb} {change}, so an old checkpoint will not load as it is."
            )


def reshaped_buffers(old: Behaviour, new: Behaviour) -> Iterator[tuple[str, Parameter, Parameter]]:
    for name, was in old.buffers.items():
        now = new.buffers.get(_counterpart(name, new.buffers) or "", was)
        if now.shape != was.shape:
            yield name, was, now


def _counterpart(name: str, names: Iterable[str]) -> str | None:
    """A wrapper puts its own name before each, which no checkpoint of the user's model has."""
    return min((it for it in names if it == name or it.endswith(f".{name}")), key=len, default=None)


def _norm(model: Behaviour) -> float:
    return math.hypot(*(it.norm for it in model.parameters.values()))
