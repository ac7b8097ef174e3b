"""Try one part of a model, and say how it ended."""

from __future__ import annotations

import linecache
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from observatory.lens import Budget, Ending, Pipeline, Verdict, confined, trial
from observatory.pipeline import Sample
from observatory.pipeline.judging import what_was_raised
from observatory.pipeline.running import Builder, build_program, verdict_of

from .experiments import Experiment, Test
from .model_text import model_text

if TYPE_CHECKING:
    from .cuts import Cut

_FILE = "repro.py"
_GRACE_SECONDS = 30
"""The worker also cuts the part out and runs it in PyTorch, before the trial's own time begins."""


def run_trial(make_cut: Callable[[], Cut], experiment: Experiment) -> Verdict:
    """A part that does not even run in PyTorch is not tried, as that is no fault of ExecuTorch's."""
    grace = 0 if experiment.test is Test.PREDICATE else _GRACE_SECONDS  # A trial keeps its own time.
    # A predicate is asked for by the user, and may be their own way to a device.
    outcome = confined(
        lambda: _attempt(make_cut(), experiment),
        experiment.seconds + grace,
        network=experiment.test is Test.PREDICATE,
    )
    if outcome.ending == "finished":
        return outcome.results[-1]
    return verdict_of(outcome) if outcome.results else Verdict(Ending.NOT_TRIED, failure=outcome.failure)


def _attempt(cut: Cut, experiment: Experiment) -> Iterator[Verdict]:
    import torch

    from observatory.pipeline.keeping import ModelCopy, TensorStore

    # The model is made from the script's own text, so that what is written is what was tested.
    text = f"import math, operator, torch\n\n{model_text(cut)}"
    linecache.cache[_FILE] = len(text), None, text.splitlines(keepends=True), _FILE
    script: dict[str, Any] = {"__name__": "repro", "TENSORS": cut.real_tensors()}
    exec(compile(text, _FILE, "exec"), script)
    torch.manual_seed(0)
    modules = script["models"]() if cut.earlier else {cut.method: script["Repro"]().eval()}
    calls = script["calls"]() if cut.earlier else [(cut.method, script["example"]())]
    store = TensorStore(float("inf"))
    models = {method: (ModelCopy(modules[method], store), inputs) for method, inputs in calls}
    for method, inputs in calls:
        modules[method](*(each.clone() for each in inputs))
    yield Verdict()
    if experiment.test is Test.PREDICATE:
        yield _ask_the_predicate(*models[cut.method], cut.method, experiment)
        return
    recipe, alone = experiment.recipe, experiment.test is Test.QUANTIZE
    pipeline = Pipeline(recipe.quantized(*models[cut.method])) if alone else recipe.pipeline(models)
    samples = (Sample(list(inputs), method="forward" if alone else method) for method, inputs in calls)
    pipeline = replace(pipeline, inferences=tuple(samples), runner=experiment.device)
    yield trial(pipeline, budget=Budget(2 * experiment.seconds, trial_seconds=experiment.seconds))


def _ask_the_predicate(model: Any, inputs: tuple[Any, ...], method: str, experiment: Experiment) -> Verdict:
    import torch

    assert experiment.predicate
    recipe, began = experiment.recipe, time.perf_counter()
    module = Builder().evaluate(recipe.quantized(model, inputs))
    given = SimpleNamespace(
        module=module,
        inputs=inputs,
        precision=recipe.precision,
        export=lambda: torch.export.export(module, inputs),
    )
    if recipe.lowering:
        given.lower = lambda: build_program(recipe.pipeline({method: (model, inputs)})).pte
    return Verdict(sound=not experiment.predicate(given), seconds=time.perf_counter() - began)


def in_words(verdict: Verdict) -> str:
    """Returns how a part ended, and in brackets the particulars."""
    match verdict.ending:
        case Ending.NOT_TRIED:
            ending, particulars = "does not run in PyTorch", str(verdict.failure or "")
        case Ending.RAISED:
            ending, particulars = "raises", what_was_raised(verdict)
        case Ending.CRASHED:
            ending, particulars = "crashes", verdict.signal
        case Ending.HUNG:
            ending, particulars = "hangs", "no end within the time-out"
        case _ if verdict.sound:
            ending, particulars = "runs", str(verdict.gap or "")
        case _ if verdict.gap:
            ending, particulars = "differs", str(verdict.gap)
        case _:
            ending, particulars = "fails", "the predicate holds"
    return f"{ending} ({particulars})" if particulars else ending
