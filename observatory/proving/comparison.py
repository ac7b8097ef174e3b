"""Set each form of one patched model against its unpatched self, on every probe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from observatory.pipeline.samples import Sample, by_instance
from observatory.proving.differences import (
    ANOTHER_KERNEL,
    REORDERED,
    Difference,
    difference_between,
    hidden_nan,
)
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Form, Reply
from observatory.proving.pairs import Pair
from observatory.proving.probes import Probe, Reach, Variations
from observatory.proving.rulings import Counterexample
from observatory.proving.sizes import other_sizes, refusal_of
from observatory.schema.gaps import FLOAT32, FLOOR_DB, coarsest

LEAST_SECONDS = 30.0
"""One form's replies may take this long. A run that took longer is given as long again."""
_FEWEST_PROBES = 12
"""So many reach past the user's own calls and sizes, to other signs and scales."""
_CALLS_IN_A_ROW = 3
"""By the third call, a model that carries its state otherwise has shown it."""
_LONG_SERIES = 70
"""A model with state gets so many calls, which takes a counter or a window past 64."""
_RANDOM_ROUNDS, _PROBES_A_ROUND = 3, 24
_MOST_SLOW_PROBES = 4
"""An emulator takes a second to start, so it gets only so many."""
_COARSE_MARGIN_DB = 10.0
"""A coarse program that is this far above its floor on the user's inputs must stay above it on other sizes."""


class Incomparable(Exception):
    """The model takes or gives something else now, so the two cannot be set side by side."""


class PairComparison:
    """Compares one pair of models. Its calls name their model by its index, and hold the new model's inputs."""

    def __init__(self, hearing: Hearing, pair: Pair) -> None:
        self._hearing, self._pair = hearing, pair
        self._program = hearing.after.seen.programs[pair.new.program]
        self._seconds = max(LEAST_SECONDS, hearing.after.seen.seconds)
        self._reference = Form.EVALUATING
        self._usual: list[Tensor] = []
        self._example = Sample(pair.new.example, fresh=True, method=str(pair.index))
        own = self._own_series()
        self._own = [Probe("the example", [self._example], Reach.OWN), *own]
        called = (call for probe in own for call in probe.calls if call.method == self._example.method)
        thresholds = [it for side in (*hearing.old_sources, *hearing.new_sources) for it in side.thresholds()]
        self._variations = Variations(next(called, self._example), thresholds, pair.new.table_sizes)
        self._of_the_example = Variations(self._example, (), ())

    def make(self) -> None:
        pair = self._pair
        if pair.sources is None:
            raise Incomparable(f"`{pair.new.name}` takes other inputs than `{pair.old.name}` did.")
        self._choose_the_reference()
        if pair.precision != pair.old.precision:
            floor = FLOOR_DB[pair.precision]
            self._hearing.charge(f"The weights have fewer bits, so the model is held only to {floor:.0f} dB.")
        self._compare([*self._own, *self._other_sizes(), *self._variations.values(), *self._sequences()])
        dynamic = {it.place for it in pair.new.sizes}
        if self._hearing.changed:
            self._compare(
                [*self._of_the_example.undeclared_sizes(dynamic), *self._of_the_example.other_numbers()]
            )
        for _ in range(_RANDOM_ROUNDS):
            if not self._has_code_left_to_run():
                break
            self._compare([self._variations.at_random() for _ in range(_PROBES_A_ROUND)])

    def only_run_the_new(self) -> None:
        probes = [*self._own, *self._variations.values()]
        for form in (Form.AS_EXPORTED, Form.EXPORTING):
            self._new_replies(form, probes)

    def _own_series(self) -> list[Probe]:
        """Returns the calls that the script made of the whole program, of which this method may have only some."""
        pairs = {it.new.method: it for it in self._hearing.pairs if it.new.program == self._pair.new.program}
        probes = []
        for series in by_instance(self._program.calls):
            known = all(
                it.method in pairs and len(it.inputs) == len(pairs[it.method].new.example) for it in series
            )
            if known and any(it.method == self._pair.new.method for it in series):
                calls = [Sample(it.inputs, it.fresh, method=str(pairs[it.method].index)) for it in series]
                probes.append(Probe("your own calls", calls, Reach.OWN))
        return probes

    def _other_sizes(self) -> Iterator[Probe]:
        for sizes in other_sizes(self._pair.new.sizes, self._pair.new.example, ()):
            if probe := self._of_the_example.resized(sizes):
                yield probe

    def _sequences(self) -> Iterator[Probe]:
        """These show a model whose state has changed, though each first call is as it was."""
        yield Probe(
            "the example, given several times", _in_a_row([self._example] * _CALLS_IN_A_ROW), Reach.NEAR
        )
        near = (
            it.calls[0]
            for it in self._variations.values()
            if it.reach is Reach.NEAR and not it.may_be_refused
        )
        if calls := list(near):
            if self._has_state():
                yield Probe(
                    "a long series of inputs", _in_a_row((calls * _LONG_SERIES)[:_LONG_SERIES]), Reach.NEAR
                )
            yield Probe("a series of different inputs", _in_a_row(calls * 2), Reach.NEAR)

    def _has_state(self) -> bool:
        twice = Probe("", _in_a_row([self._example] * 2), Reach.NEAR)
        outputs = next(iter(self._old_replies([twice])), Reply()).outputs
        return len(outputs) == 2 and difference_between(outputs[0], outputs[1], REORDERED) is not None

    def _choose_the_reference(self) -> None:
        """The old model is run in eval mode, unless both were exported in train mode.

        Where its program lacked what the user had loaded or set, and the patch mends that, it is given those values.
        """
        hearing, pair, example = self._hearing, self._pair, self._own[:1]
        if pair.old.is_training:
            hearing.corrections[pair.index] = self._statistics_without_inference()
        if pair.old.lacks_values and not pair.new.lacks_values:
            [meant] = hearing.before.ask("meant", pair.index)
            hearing.corrections[pair.index] = {**hearing.corrections.get(pair.index, {}), **meant}
            hearing.remark(
                f"The unpatched `{pair.old.name}` was first given the values that its program lacked."
            )
        new = next(iter(self._new_replies(Form.AS_EXPORTED, example)), Reply())
        old = next(iter(self._old_replies(example)), Reply())
        if not new.error and not old.error and not (new.outputs and old.outputs):
            raise Unsettled(
                f"One call of `{pair.new.name}` takes longer than the {self._seconds:.0f} s allowed."
            )
        if old.error:
            raise Incomparable(f"The unpatched model cannot take the patched one's example ({old.error}).")
        self._usual = old.outputs[0]
        found = None if new.error else difference_between(old.outputs[0], new.outputs[0], REORDERED)
        if found and found.is_of_form:
            raise Incomparable(f"The output of `{pair.new.name}` now {found.words}.")
        if found and pair.old.is_training and pair.new.is_training:
            [as_it_was] = self._old_replies(example, Form.AS_EXPORTED)
            if as_it_was.outputs and not difference_between(as_it_was.outputs[0], new.outputs[0], REORDERED):
                self._reference = Form.AS_EXPORTED

    def _statistics_without_inference(self) -> dict[str, Any]:
        """A call that was meant as an inference has moved the statistics of a model that was left in train mode."""
        hearing = self._hearing
        old: dict[str, Any] = next(iter(hearing.before.ask("statistics", self._pair.index)), {})
        new: dict[str, Any] = next(iter(hearing.after.ask("statistics", self._pair.index)), {})
        extra = [int(old[name] - new[name]) for name in old if name in new and name.endswith("_tracked")]
        was_inference = extra and 0 < max(extra) <= 1 + self._program.call_count
        return new if was_inference and not hearing.before.seen.training_steps else {}

    def _compare(self, probes: list[Probe]) -> None:
        olds = self._old_replies(probes) if probes else []
        if len(olds) < min(len(probes), _FEWEST_PROBES):
            raise Unsettled(
                f"The model is so slow that there was time for only {len(olds)} of {len(probes)} inputs."
            )
        if len(olds) < len(probes):
            self._hearing.remark(f"There was time for only {len(olds)} of {len(probes)} inputs.")
        answered = [(probe, old) for probe, old in zip(probes, olds, strict=False) if not old.error]
        agreed = self._hold(Form.AS_EXPORTED, answered)
        self._hearing.ruling.judgement.inputs += sum(len(probe.calls) for probe, _ in agreed)
        self._hearing.agreed.setdefault(self._pair.index, []).extend(probe for probe, _ in agreed)
        if self._has_code_left_to_run():
            self._new_replies(Form.EXPORTING, [probe for probe, _ in agreed])
        if self._reference is Form.AS_EXPORTED or not self._pair.new.is_exported:
            return  # A graph in train mode draws other random numbers than its model.
        fitting = [(probe, old) for probe, old in agreed if self._fits(probe)]
        if self._pair.new.has_graph:
            self._hold(Form.GRAPH, fitting)
        self._hold(Form.PROGRAM, self._for_the_program(fitting))

    def _fits(self, probe: Probe) -> bool:
        models = ((self._hearing.pairs[int(it.method)].new, it.inputs) for it in probe.calls)
        refused = any(refusal_of(model.sizes, model.example, inputs) for model, inputs in models)
        return not refused and probe.reach is not Reach.BAKED_IN

    def _for_the_program(self, answered: list[tuple[Probe, Reply]]) -> list[tuple[Probe, Reply]]:
        """A program of less precision is calibrated for the user's values, so it gets only other sizes of those."""
        program, verdict = self._program, self._program.verdict
        if not verdict.ran_program or verdict.failure or program.is_trained_quantized:
            return []
        if verdict.precision == self._pair.precision == FLOAT32:
            chosen = [it for it in answered if it[0].reach <= Reach.NEAR]
        elif (verdict.sqnr or 0) >= FLOOR_DB[verdict.precision] + _COARSE_MARGIN_DB:
            chosen = [it for it in answered if it[0].reach is Reach.SIZED]
        else:
            chosen = []
        return chosen if program.runs_on_the_host else chosen[:_MOST_SLOW_PROBES]

    def _hold(self, form: Form, answered: list[tuple[Probe, Reply]]) -> list[tuple[Probe, Reply]]:
        """Raises where this form of the new model differs from the old, and returns the probes on which it agrees."""
        agreed = []
        news = self._new_replies(form, [probe for probe, _ in answered]) if answered else []
        for (probe, old), new in zip(answered, news, strict=False):
            at, found = self._first_difference(form, probe, old, new)
            if new.overwrites_an_input and not old.overwrites_an_input and not found:
                why = f"Given {probe.description}, the model now overwrites its input, which is its caller's."
                raise Refuted(why, Counterexample(probe.description, self._named(probe.calls)))
            if not (found or new.error):
                agreed.append((probe, old))
            elif probe.is_optional or (probe.reach is Reach.UNDECLARED and self._ignores_the_batch(old)):
                self._hearing.charge(
                    "The model in PyTorch now works as it did only for the size that is exported."
                )
            elif new.error and new.is_a_check and probe.may_be_refused:
                self._hearing.charge("The model now refuses some unusual values that it took before.")
            elif not (new.error and form is Form.PROGRAM and probe.may_be_refused):
                raise self._refutation(form, probe, at, found, new.error)
        if len(news) < len(answered):
            late = answered[len(news)][0].description
            raise Unsettled(f"With the patch, {form.value} gave no answer in time for {late}.")
        return agreed

    def _ignores_the_batch(self, old: Reply) -> bool:
        """A model whose outputs do not grow with the batch was written for one row."""
        return [it.shape for it in old.outputs[0]] == [it.shape for it in self._usual]

    def _first_difference(
        self, form: Form, probe: Probe, old: Reply, new: Reply
    ) -> tuple[int, Difference | None]:
        tolerance = ANOTHER_KERNEL if form is Form.PROGRAM else REORDERED
        precision = self._pair.precision
        if form is Form.PROGRAM:
            precision = coarsest((precision, self._program.verdict.precision))
        for at, (call, want, got) in enumerate(zip(probe.calls, old.outputs, new.outputs, strict=False)):
            if form is Form.PROGRAM:  # It returns the inputs that it has changed before its outputs.
                got = got[-len(want) :]
            if probe.may_spread_nan:
                return at, hidden_nan(want, got, ANOTHER_KERNEL) if precision == FLOAT32 else None
            if precision != FLOAT32 and probe.reach is Reach.FAR:
                break  # Half precision overflows and underflows there, and was chosen with that in mind.
            usual = self._usual if call.method == self._example.method else []
            if not difference_between(want, got, tolerance, usual, precision=precision):
                continue
            exact = next(iter(self._old_replies([probe], Form.WIDENED)), Reply()).outputs[at : at + 1]
            if found := difference_between(want, got, tolerance, usual, exact[0] if exact else (), precision):
                return at, found
        return len(new.outputs), None

    def _named(self, calls: Sequence[Sample]) -> list[Sample]:
        return [replace(it, method=self._hearing.pairs[int(it.method)].new.method) for it in calls]

    def _refutation(self, form: Form, probe: Probe, at: int, found: Difference | None, error: str) -> Refuted:
        calls = self._named(probe.calls[: at + 1])
        given = probe.description + (f", at call {at + 1}" if len(probe.calls) > 1 else "")
        if found:
            why = f"Given {given}, the output of {form.value} {found.words} from the unpatched model's."
            if found.is_of_form:
                why = f"Given {given}, the output of {form.value} {found.words}."
            return Refuted(why, Counterexample(given, calls, found.before, found.after))
        why = f"Given {given}, {form.value} fails with {error.rstrip('.')}. The unpatched model takes that input."
        return Refuted(why, Counterexample(given, calls, "a result", error))

    def _has_code_left_to_run(self) -> bool:
        return bool(self._hearing.branches_taken_one_way() or self._hearing.statements_not_run())

    def _old_replies(self, probes: Sequence[Probe], form: Form | None = None) -> list[Reply]:
        hearing = self._hearing
        series = [
            [replace(it, inputs=hearing.pairs[int(it.method)].for_the_old(it.inputs)) for it in probe.calls]
            for probe in probes
        ]
        corrections = hearing.corrections.get(self._pair.index, {})
        replies = hearing.before.ask(
            "replies", form or self._reference, series, hearing.changed, corrections, self._seconds
        )
        hearing.old_arcs.update(arc for reply in replies if not reply.error for arc in reply.arcs)
        return replies

    def _new_replies(self, form: Form, probes: Sequence[Probe]) -> list[Reply]:
        hearing, series = self._hearing, [probe.calls for probe in probes]
        # The old model has had this long for the same inputs, and the new one may well be slower.
        replies = hearing.after.ask("replies", form, series, hearing.changed, {}, 4 * self._seconds)
        hearing.new_arcs.update(arc for reply in replies for arc in reply.arcs)
        return replies


def _in_a_row(calls: Sequence[Sample]) -> list[Sample]:
    return [replace(call, fresh=not at) for at, call in enumerate(calls)]
