"""Set one step of training of the patched model against the unpatched model's, on several inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from observatory.proving.differences import ANOTHER_KERNEL, Difference, difference_between
from observatory.proving.hearing import Hearing, Refuted
from observatory.proving.observations import Behaviour, Parameter, TrainingStep
from observatory.proving.pairs import Pair
from observatory.proving.probes import Probe, Reach
from observatory.proving.rulings import Counterexample
from observatory.schema.gaps import FLOAT32

_ONE_KINK = 0.1
"""Rounding may tip one ReLU on one input, and so move a gradient by up to this share. It does not on most inputs."""


def same_training(
    hearing: Hearing, pair: Pair, probes: Sequence[Probe], old: Behaviour, new: Behaviour
) -> None:
    """Raises `Refuted` unless the outputs and the gradients are as they were."""
    both = zip(probes, old.training, new.training, strict=True)
    steps = [_StepPair(pair, probe, old.parameters, was, now) for probe, was, now in both if not was.error]
    for step in steps:
        if step.new.error:
            raise step.refutation(f"the model now fails with {step.new.error}")
        if are_finite(step.old.gradients) and not are_finite(step.new.gradients):
            weights = list(step.new.of_weights.values())
            if not (weights and are_finite(weights) and step.probe.reach is Reach.FAR):
                raise step.refutation("the gradients are now NaN or infinite")
            hearing.charge(
                "For some unusual inputs the input's own gradient is now NaN, though no weight's is."
            )
    # At a tie either gradient is right, and far from the user's values rounding decides.
    near = [it for it in steps if it.probe.reach is not Reach.FAR and pair.precision == FLOAT32]
    differing = [it for it in near if any(it.differences(ANOTHER_KERNEL))]
    for step in differing:
        inputs = pair.for_the_old(step.probe.calls[0].inputs)
        corrections = hearing.corrections.get(pair.index, {})
        step.exact = next(iter(hearing.before.ask("exact_step", pair.index, inputs, corrections)), step.exact)
        for what, found in step.differences(_ONE_KINK):
            raise step.refutation(f"{what} {found.words}", found)
    unexplained = [it for it in differing if any(it.differences(ANOTHER_KERNEL))]
    if 2 * len(unexplained) > len(near):
        what, found = next(unexplained[0].differences(ANOTHER_KERNEL))
        raise unexplained[0].refutation(f"{what} {found.words}", found)


def are_finite(values: Sequence[Any]) -> bool:
    return all(it.isfinite().all() for it in values if isinstance(it, Tensor))


@dataclass
class _StepPair:
    """This is the old model's step and the new model's, on one input."""

    pair: Pair
    probe: Probe
    weights: Mapping[str, Parameter]
    old: TrainingStep
    new: TrainingStep
    exact: TrainingStep = field(default_factory=TrainingStep)
    """It is the old step in float64, which shows how much of a difference its own rounding explains."""

    def differences(self, of_gradients: float) -> Iterator[tuple[str, Difference]]:
        """Yields what differs, given the tolerance for a gradient."""
        old, new, exact = self.old, self.new, self.exact
        if found := difference_between(old.outputs, new.outputs, ANOTHER_KERNEL, exact=exact.outputs):
            yield "the output", found
        # A gradient that cancels to nothing, as that of a bias before a normalisation does, is all rounding.
        gradients = (it for it in old.gradients if it.numel())
        largest = sorted(gradients, key=lambda it: float(it.abs().max()))[-1:]
        for name, weight in self.weights.items():
            was, now, own = (_gradient_of(weight, it) for it in (old, new, exact))
            if was and now and (found := difference_between(was, now, of_gradients, largest, own)):
                yield f"the gradient of `{name}`", found
        # Code that leaves PyTorch, as for NumPy, passes no gradient on. Its replacement may.
        had_gradients = all(it.any() for it in old.of_inputs) and old.leaves_pytorch <= new.leaves_pytorch
        if had_gradients and self.pair.keeps_the_order and len(old.of_inputs) == len(new.of_inputs):
            usual = largest * len(old.of_inputs)
            if found := difference_between(
                old.of_inputs, new.of_inputs, of_gradients, usual, exact.of_inputs
            ):
                yield "the gradient of an input", found

    def refutation(self, why: str, found: Difference | None = None) -> Refuted:
        given = f"In train mode, given {self.probe.description}"
        calls = [replace(self.probe.calls[0], method=self.pair.new.method)]
        results = (found.before, found.after) if found else ()
        return Refuted(f"{given}, {why}.", Counterexample(given, calls, *results))


def _gradient_of(weight: Parameter, step: TrainingStep) -> list[Tensor]:
    """It is an empty list where the step has no parameter with those values."""
    return [step.of_weights[weight.digest]] if weight.digest in step.of_weights else []
