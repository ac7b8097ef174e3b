"""Is all kept that the user asked for: the backend, the integers, the sizes, the methods, their calls and checks?"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from torch import Tensor

from observatory.pipeline.judging.wishes import given_up
from observatory.pipeline.samples import Sample
from observatory.proving.hearing import Hearing, Refuted, Unsettled
from observatory.proving.observations import Form, Observation, ObservedProgram
from observatory.proving.pairs import Pair
from observatory.proving.probes import Variations
from observatory.proving.rulings import Counterexample
from observatory.proving.sizes import other_sizes, refusal_of
from observatory.proving.users_data import keeps_the_calibration, keeps_the_data, keeps_the_numbers
from observatory.schema.words import counted, listed

_SECONDS = 60.0
"""One answer of the unpatched model may take this long, which ends a run that hangs."""
_INTEGERS_KEPT = 0.5
"""This much of the old share of work in integers must stay. Leaving a sensitive layer in float is a cure, and leaving
most is none."""
_INTEGERS_EXPECTED = 0.5
"""This is taken for the old share where the unpatched run made no program."""
_ACCURACY_LOST_DB = 20.0
_STILL_ACCURATE_DB = 20.0
"""A patch may cost accuracy, as by quantizing one more layer, but not tenfold and down to below this."""


def nothing_given_up(hearing: Hearing) -> str:
    old, new = hearing.before.seen, hearing.after.seen
    if len(new.models) < len(old.models):
        kept = {it.method for it in new.models}
        lost = next((it for it in old.models if it.method not in kept), old.models[-1])
        raise Refuted(f"`{lost.name}` is no longer exported as `{lost.method}`.")
    indexes = dict.fromkeys((pair.old.program, pair.new.program) for pair in hearing.pairs)
    programs = [(old.programs[one], new.programs[other]) for one, other in indexes]
    for before, after in programs:
        _keeps_the_program(hearing, before, after)
    for pair in hearing.pairs:
        _keeps_the_sizes(hearing, pair)
        _keeps_the_reset(hearing, pair)
        if old.programs[pair.old.program].is_built and pair.old.method != pair.new.method:
            hearing.charge(f"The method `{pair.old.method}` is now called `{pair.new.method}`.")
    _keeps_the_checks(hearing)
    if not old.ended_well or any(not it.is_built for it in old.programs):
        _keeps_what_was_not_reached(hearing)
    if programs and any(it.finding.facts.runs_another_program for it in old.faults):
        _keeps_the_calls(hearing, _with_every_call(old), _with_every_call(new))
        if not any(it.call_count for it in new.programs):
            raise Refuted(f"The {hearing.noun} runs none of the programs that it lowers.")
    else:
        for before, after in programs:
            _keeps_the_calls(hearing, before, after)
    for before, after in programs:
        keeps_the_calibration(before.calibration, after.calibration)
        # A patch that only lowers what the user had calibrated already makes no guess about their data.
        is_the_users = not before.wishes.integers and 0 < new.calibrations == old.calibrations
        if after.is_calibrated_on_its_example and not (before.is_calibrated_on_its_example or is_the_users):
            raise Unsettled(
                "The patch calibrates on the export's example alone, which may be a dummy. "
                "Calibrate on a few dozen real inputs."
            )
    return f"It keeps the backend, the quantization, the sizes, the methods, and the {hearing.noun}'s calls and checks."


def _keeps_the_program(hearing: Hearing, old: ObservedProgram, new: ObservedProgram) -> None:
    if old.wishes.is_lowered and not new.wishes.is_lowered:
        raise Refuted("The model is no longer lowered to a program.")
    if lost := given_up(old.wishes, old.verdict, new.verdict):
        raise Refuted(lost)
    if lost := listed([it for it in old.wishes.backends if it not in new.wishes.backends]):
        raise Refuted(f"The program no longer uses {lost}.")
    for name, value in old.wishes.targets.items():
        if new.wishes.targets.get(name, value) != value:
            raise Refuted(f"The program is no longer made for `{name}={value}`.")
    if lost := listed([it for it in old.constant_methods if it not in new.constant_methods]):
        raise Refuted(f"The program no longer has the method {lost}.")
    _keeps_the_integers(hearing, old, new)
    was, now = old.verdict.sqnr, new.verdict.sqnr
    is_alike = old.verdict.precision == new.verdict.precision
    if (
        was is not None
        and now is not None
        and is_alike
        and now < min(was - _ACCURACY_LOST_DB, _STILL_ACCURATE_DB)
    ):
        raise Refuted(f"The accuracy falls from {was:.1f} dB to {now:.1f} dB.")


def _keeps_the_integers(hearing: Hearing, old: ObservedProgram, new: ObservedProgram) -> None:
    now = new.layers.integer_share if new.layers else None
    if now is None or not old.wishes.integers:
        return
    if not (old.layers or old.wishes.backends):
        return
    was = old.layers.integer_share if old.layers else _INTEGERS_EXPECTED
    if was and (not now or (now < _INTEGERS_KEPT * was and not hearing.has_a_target)):
        earlier = f", where {was:.0%} did" if old.layers else ", though the model was quantized"
        raise Refuted(f"Only {now:.0%} of the multiply-adds still compute in integers{earlier}.")


def _keeps_the_sizes(hearing: Hearing, pair: Pair) -> None:
    """A size is given up if the old method was meant to take it, the old model does, and the new method does not."""
    old, new = pair.old, pair.new
    if pair.sources is None:
        return
    kept = new.declared | {it.place for it in new.sizes}
    dropped = [place for place in old.declared if (pair.sources.get(place[0]), place[1]) not in kept]
    # Where the user gave no bound, a patch has to choose one.
    bounds = {it.place: it.most for it in new.sizes}
    asked = [
        replace(it, most=it.most or bounds.get((pair.sources.get(it.input, -1), it.dimension)))
        for it in old.sizes
    ]
    wanted = list(other_sizes(asked, old.example, [it.most for it in new.sizes if it.most]))
    wanted += [{(at, dimension): old.example[at].shape[dimension] + 1} for at, dimension in dropped]
    # Where a call did not fit the example, it may be the example that was wrong.
    if old.is_exported and all(
        it.outputs is not None for it in hearing.before.seen.programs[old.program].calls
    ):
        wanted.append({})
    variations = Variations(Sample(old.example, method=str(pair.index)), (), ())
    probes = (probe for sizes in wanted if (probe := variations.resized(sizes)))
    refused = [
        (probe, why)
        for probe in probes
        if (why := refusal_of(new.sizes, new.example, pair.for_the_new(probe.calls[0].inputs)))
    ]
    # The smallest is the quickest, and reads best.
    refused.sort(key=lambda it: _count(it[0].calls[0].inputs))
    for probe, why in refused:
        replies = hearing.before.ask("replies", Form.EVALUATING, [probe.calls], (), {}, _SECONDS)
        if replies and not replies[0].error:
            given = probe.description or "the old example"
            calls = [replace(probe.calls[0], method=new.method)]
            raise Refuted(
                f"The method now {why}, so it refuses {given}, which was asked for and which the model takes.",
                Counterexample(given, calls, "a result", "a refusal"),
            )


def _keeps_the_reset(hearing: Hearing, pair: Pair) -> None:
    """A reset reaches a program by another load, method or input. To drop it also makes the two agree."""
    if not pair.old.misses_a_reset or pair.new.misses_a_reset:
        return
    old, new = hearing.before.seen.programs[pair.old.program], hearing.after.seen.programs[pair.new.program]
    forms = [[(it.fresh, it.method, len(it.inputs)) for it in program.calls] for program in (old, new)]
    if forms[0] == forms[1] and not hearing.check_passed:
        raise Refuted(
            f"The {hearing.noun} no longer resets `{pair.new.name}`, and the program is called as before."
        )


def _with_every_call(run: Observation) -> ObservedProgram:
    """Pools the calls of a run's programs, for a patch that has to move some from one program to another."""
    calls = [call for it in run.programs for call in it.calls]
    return replace(run.programs[-1], calls=calls, call_count=sum(it.call_count for it in run.programs))


def _keeps_the_calls(hearing: Hearing, old: ObservedProgram, new: ObservedProgram) -> None:
    if new.call_count < old.call_count:
        raise Refuted(
            f"The {hearing.noun} made {counted(old.call_count, 'call')} of the program, and now makes {new.call_count}."
        )
    if hearing.check_passed or any(pair.sources is None for pair in hearing.pairs):
        return
    # A call may be given another layout, order or dtype. It may not be given less to work on.
    left = Counter(_count(it.inputs) for it in new.calls)
    for call in old.calls:
        shapes = [list(it.shape) for it in call.inputs if isinstance(it, Tensor)]
        if left[_count(call.inputs)]:
            left[_count(call.inputs)] -= 1
        elif sum(_count(it.inputs) for it in new.calls) < sum(_count(it.inputs) for it in old.calls):
            raise Refuted(f"The {hearing.noun} no longer calls the program with inputs of shape {shapes}.")
        elif call.outputs is not None:
            raise Unsettled(
                f"The {hearing.noun}'s call with inputs of shape {shapes} has changed. Pass --check CMD."
            )
    if sum(map(_has_fractions, new.calls)) < sum(map(_has_fractions, old.calls)):
        raise Refuted(f"The {hearing.noun} now rounds its inputs to integers before it calls the program.")
    keeps_the_numbers(hearing, old.calls, new.calls)
    if old.calls and new.calls and all(pair.keeps_the_order for pair in hearing.pairs):
        keeps_the_data(hearing, old.calls[0], new.calls[0])


def _keeps_what_was_not_reached(hearing: Hearing) -> None:
    """A run that fails early never shows what else it would have asked for, so that is read from its source."""
    programs = hearing.after.seen.programs
    asked = {
        "a backend": (r"Partitioner$|_to_qnn$", any(it.wishes.backends for it in programs)),
        "quantization": (r"^(convert_pt2e|quantize_)$", any(it.wishes.integers for it in programs)),
        "a lowering": (r"^to_edge", any(it.wishes.is_lowered for it in programs)),
        "a run of its program": (r"^(execute|run_method)$", any(it.call_count for it in programs)),
    }
    for what, (names, is_kept) in asked.items():
        was, now = (
            sum(it.calls(names) for it in side) for side in (hearing.old_sources, hearing.new_sources)
        )
        if now < was and not is_kept:
            raise Refuted(
                f"The unpatched {hearing.noun} goes on to ask for {what}, and the patched one does not."
            )


def _keeps_the_checks(hearing: Hearing) -> None:
    left = Counter(check for source in hearing.new_sources for check, _ in source.checks())
    for source in hearing.old_sources:
        # Those that stand unchanged claim their counterparts first.
        for check, statement in sorted(source.checks(), key=lambda it: it[1] in source.statements):
            place = source.place_of(statement)
            if left[check]:
                left[check] -= 1
            elif not source.is_in_a_function_that_ran(statement, hearing.old_arcs):
                raise Refuted(f"The {hearing.noun}'s own check at {place} is removed, changed or skipped.")
            else:
                hearing.charge(f"The program does not make the model's check at {place}.")


def _count(inputs: list[Any]) -> int:
    return sum(it.numel() for it in inputs if isinstance(it, Tensor) and it.numel() > 1)


def _has_fractions(call: Sample) -> bool:
    return any(
        isinstance(it, Tensor) and it.is_floating_point() and bool(it.frac().any()) for it in call.inputs
    )
