"""Put what export and lowering assumed about the inputs to the test, on the real calls and over the declared range.

Most assumptions are harmless, as when PyTorch only asks whether a tensor is contiguous. So a size that breaks one is
run through the model and the exported graph, and it counts only if the two then differ.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from observatory.lens import failure_of
from observatory.pipeline import Sample
from observatory.pipeline.judging import compare, is_unexplained
from observatory.pipeline.keeping import GraphCopy, ModelCopy, Stage, outputs_of
from observatory.schema.export import Assumptions, Blame, Guard, Size
from observatory.schema.gaps import QUANTIZED
from observatory.schema.ladder import EDGE, BrokenAssumption

from .plans import ReplayPlan

_NEIGHBOURS = 64
"""This many sizes on either side of the example are searched. That covers the multiples that models pad to."""
_SIZES_FOR_A_CONDITION = 3
"""The model may itself refuse the nearest size that breaks a condition, so a few are tried."""
_RUNS_OF_A_SMALL_MODEL = 12
"""This gives four conditions their sizes, and takes no time that the user would feel."""
_RUNS_OF_A_LARGE_MODEL = 2
"""Each size costs two runs, so this about doubles the cost of a healthy model's ladder."""
_MOST_GROWTH = 64
"""An input is made no more than this many times the example's size, so that a run stays short."""

Shapes = dict[tuple[int, int], int]
"""This has the length of each dynamic dimension, by the position of its input and its own index."""


def broken_assumption(plan: ReplayPlan) -> BrokenAssumption | None:
    """Finds an assumption that makes the exported graph depart from the model. Real calls are tried first."""
    if found := next(filter(None, (_ignored_input(plan, it) for it in plan.chain)), None):
        return found
    stage = next((it for it in plan.chain if it.assumptions and it.assumptions.sizes), None)
    if stage is None or stage.example is None or stage.parent is None:
        return None
    assert stage.assumptions
    if not isinstance(stage.parent.form, ModelCopy):
        return None
    assumed, example = stage.assumptions, stage.example
    trials = (
        (maker, *trial)
        for maker, guards in _guards_by_stage(plan, stage)
        for trial in itertools.chain(_real_calls(plan, assumed, guards), _declared_sizes(plan, stage, guards))
    )
    most = _RUNS_OF_A_SMALL_MODEL if plan.is_small else _RUNS_OF_A_LARGE_MODEL
    for maker, guard, inputs, was_called in itertools.islice(trials, most):
        shapes = _shapes_of(assumed, inputs)
        sizes = assumed.sizes if maker is stage else _narrowed(assumed, maker)
        beyond = [it for it in sizes if it.bound and shapes[it.input, it.index] > it.bound]
        outcome = _difference(maker, inputs)
        if outcome is None or not (outcome or beyond):
            continue
        if outcome and _difference(maker, example) != "":
            return None  # They differ where the assumption holds too, so it is not the cause.
        found = BrokenAssumption(guard, maker.record, _in_words(assumed, shapes), outcome, was_called)
        if beyond:
            found.bound, found.asked = beyond[0].bound, beyond[0].most
        return found
    return None


def _guards_by_stage(plan: ReplayPlan, export: Stage) -> Iterator[tuple[Stage, list[Guard]]]:
    """Yields the export and then each lowering, with the guards that it added."""
    known: set[str] = set()
    for stage in plan.chain:
        if stage.assumptions and (stage is export or stage.rung == EDGE):
            yield stage, [it for it in stage.assumptions.conditions if it.condition not in known]
            known.update(it.condition for it in stage.assumptions.conditions)


def _narrowed(assumed: Assumptions, lowering: Stage) -> list[Size]:
    """Returns the sizes whose largest value the user declared, with the bounds that the lowering left them."""
    assert lowering.assumptions
    bounds = {(it.input, it.index): it.bound for it in lowering.assumptions.sizes}
    return [replace(it, bound=bounds.get((it.input, it.index))) for it in assumed.sizes if it.most]


def _ignored_input(plan: ReplayPlan, stage: Stage) -> BrokenAssumption | None:
    """Finds an input that the program ignores, because the example passed one tensor twice.

    That is harmless if every call passes equal values too.
    """
    if not (stage.assumptions and stage.example and stage.parent):
        return None
    names = stage.assumptions.inputs
    for ignored, used in stage.assumptions.same:
        calls = [it for it in plan.calls if stage.form.fits(it)]
        inputs = next((it for it in calls if not torch.equal(it[ignored], it[used])), None)
        if not calls:
            inputs = list(stage.example)
            inputs[ignored] = _other_values(inputs[ignored])
        if inputs and (outcome := _difference(stage, inputs)) and _difference(stage, stage.example) == "":
            guard = Guard(f"{names[ignored]} is {names[used]}", Blame())
            return BrokenAssumption(
                guard, stage.record, "the two differ", outcome, bool(calls), names[ignored]
            )
    return None


def _other_values(tensor: Any) -> Any:
    """Makes a tensor that differs from this one. Zeros and ones are valid for nearly any of integers."""
    return tensor * 0.5 + 0.25 if tensor.is_floating_point() else (tensor == 0).to(tensor.dtype)


def _real_calls(
    plan: ReplayPlan, assumed: Assumptions, guards: list[Guard]
) -> Iterator[tuple[Guard, list[Any], bool]]:
    tried: list[Shapes] = []
    for inputs in plan.calls:
        if not _is_taken(plan, inputs) or (shapes := _shapes_of(assumed, inputs)) in tried:
            continue
        tried.append(shapes)
        if any(shapes[it.input, it.index] > (it.most or it.bound or math.inf) for it in assumed.sizes):
            continue  # The runtime refuses it, as the user asked.
        if guard := next((it for it in guards if not _holds(it, assumed, shapes)), None):
            yield guard, inputs, True


def _declared_sizes(
    plan: ReplayPlan, stage: Stage, guards: list[Guard]
) -> Iterator[tuple[Guard, list[Any], bool]]:
    assumed = stage.assumptions
    assert assumed and stage.example
    guards = [it for it in guards if plan.is_small or it.is_a_branch]
    candidates = list(_within_the_range(plan, assumed)) if guards else []
    tried: list[Shapes] = []
    for guard in guards:
        breaking = (it for it in candidates if not _holds(guard, assumed, it))
        for shapes in itertools.islice(breaking, _SIZES_FOR_A_CONDITION):
            if shapes not in tried:
                tried.append(shapes)
                if _is_taken(plan, inputs := _resized(stage.example, shapes)):
                    yield guard, inputs, False


def _is_taken(plan: ReplayPlan, inputs: Sequence[Any]) -> bool:
    """Tells whether every graph takes these inputs. A later export may fix a size that the first left dynamic."""
    return all(it.form.fits(inputs) for it in plan.chain if isinstance(it.form, GraphCopy))


def _within_the_range(plan: ReplayPlan, assumed: Assumptions) -> Iterator[Shapes]:
    """Varies one symbol at a time, from the example outwards. The dimensions that share it move together."""
    example = {(it.input, it.index): it.example for it in assumed.sizes}
    last = next(it.assumptions for it in reversed(plan.chain) if it.assumptions and it.rung != EDGE)
    declared = {(it.input, it.index): it for it in last.sizes}
    for symbol in dict.fromkeys(name for it in assumed.sizes for name in _symbols(it)):
        moved = [it for it in assumed.sizes if _symbols(it) == [symbol]]
        if not moved or any(symbol in _symbols(it) for it in assumed.sizes if it not in moved):
            continue
        limits = [_limits(declared.get((it.input, it.index), it)) for it in moved]
        for value in _values_to_try(moved[0], symbol, *limits[0]):
            lengths = [_evaluated(it.formula, {symbol: value}) for it in moved]
            if all(least <= length <= most for length, (least, most) in zip(lengths, limits, strict=True)):
                yield example | {(it.input, it.index): n for it, n in zip(moved, lengths, strict=True)}


def _symbols(size: Size) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\bs\d+\b", size.formula)))


def _limits(size: Size) -> tuple[int, int]:
    """Returns the least and the largest length to try.

    Without a bound, ExecuTorch plans for the example's size. Size 1 counts only where the user named it.
    """
    return size.least or 2, min(size.most or size.bound or size.example, size.example * _MOST_GROWTH)


def _values_to_try(size: Size, symbol: str, least: int, most: int) -> list[int]:
    offset = _evaluated(size.formula, {symbol: 0})
    factor = max(_evaluated(size.formula, {symbol: 1}) - offset, 1)
    start = (size.example - offset) // factor
    ends = [math.ceil((least - offset) / factor), (most - offset) // factor]
    if size.bound:
        ends.append((size.bound - offset) // factor + 1)
    values = {*range(start - _NEIGHBOURS, start + _NEIGHBOURS + 1), *ends} - {start}
    return sorted(values, key=lambda value: (abs(value - start), value))


def _evaluated(expression: str, names: dict[str, Any]) -> Any:
    """Evaluates text that was printed from this run's own export. It never comes from an archive."""
    return eval(expression, {"math": math, "torch": torch, **names})


def _holds(guard: Guard, assumed: Assumptions, shapes: Shapes) -> bool:
    inputs = {name: SimpleNamespace(shape={}) for name in assumed.inputs}
    for (position, index), length in shapes.items():
        inputs[assumed.inputs[position]].shape[index] = length
    try:
        return bool(_evaluated(guard.condition, inputs))
    except ZeroDivisionError:
        return False
    except (NameError, AttributeError, TypeError):
        return True  # It uses a function of sympy's that has no Python form.


def _shapes_of(assumed: Assumptions, inputs: Sequence[Any]) -> Shapes:
    return {(it.input, it.index): inputs[it.input].shape[it.index] for it in assumed.sizes}


def _resized(example: Sequence[Any], shapes: Shapes) -> list[Any]:
    """Repeats or cuts the example to those shapes, which keeps tokens and indices valid.

    Floats that are all equal are drawn anew, since zeros would hide a fault.
    """
    inputs = list(example)
    for (position, index), length in shapes.items():
        given = inputs[position]
        inputs[position] = given.index_select(index, torch.arange(length) % given.shape[index])
    generator = torch.Generator().manual_seed(0)
    for position in {position for position, _ in shapes}:
        given = inputs[position]
        if given.is_floating_point() and given.numel() and given.min() == given.max():
            inputs[position] = torch.rand(given.shape, generator=generator).to(given.dtype)
    return inputs


def _difference(stage: Stage, inputs: list[Any]) -> str | None:
    """Says how the graph departs from the model, if it does. Returns None where the model refuses the inputs."""
    assert stage.parent
    samples = [Sample(inputs)]
    try:
        wanted = outputs_of(stage.parent.form, samples)
    except Exception:
        return None
    try:
        found = compare(wanted, outputs_of(stage.form, samples))
    except Exception as error:
        return f"the model runs, and the {stage.rung} graph raises {failure_of(error)}"
    precision = stage.form.precision
    for gap in found:
        if gap.reshaped or is_unexplained(gap, precision, math.inf if precision == QUANTIZED else None):
            return f"the {stage.rung} {gap.output} is not the model's: {gap.clause}"
    return ""


def _in_words(assumed: Assumptions, shapes: Shapes) -> str:
    changed = [it for it in assumed.sizes if shapes[it.input, it.index] != it.example] or assumed.sizes
    return " and ".join(
        f"`{assumed.inputs[it.input]}.shape[{it.index}]` is {shapes[it.input, it.index]}"
        for it in changed[:3]
    )
