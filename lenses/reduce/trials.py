"""Try one part of a model, and say how it ended."""

from __future__ import annotations

import linecache
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from observatory.lens import Budget, Ending, Pipeline, Verdict, isolated, trial
from observatory.pipeline.building import Builder, program_of
from observatory.pipeline.samples import Sample
from observatory.pipeline.trials import verdict_of

from .script import Experiment, Test, model_text

if TYPE_CHECKING:
    from .cuts import Cut

_FILE = "repro.py"
_GRACE_SECONDS = 30


def run_trial(make_cut: Callable[[], Cut], experiment: Experiment) -> Verdict:
    """A part that does not even run in PyTorch is not tried, as that is no fault of ExecuTorch's."""
    seconds = experiment.seconds + _GRACE_SECONDS * (experiment.test is not Test.PREDICATE)
    outcome = isolated(lambda: _attempt(make_cut(), experiment), seconds)
    if outcome.ending == "finished":
        return outcome.results[-1]
    return verdict_of(outcome) if outcome.results else Verdict(Ending.NOT_TRIED, failure=outcome.failure)


def _attempt(cut: Cut, experiment: Experiment) -> Iterator[Verdict]:
    import torch

    from observatory.pipeline.models import ModelCopy
    from observatory.pipeline.tensors import TensorStore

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
        yield _judged(*models[cut.method], cut.method, experiment)
        return
    recipe, alone = experiment.recipe, experiment.test is Test.QUANTIZE
    pipeline = Pipeline(recipe.quantized(*models[cut.method])) if alone else recipe.pipeline(models)
    samples = (Sample(list(inputs), method="forward" if alone else method) for method, inputs in calls)
    pipeline = replace(pipeline, inferences=tuple(samples), runner=experiment.device)
    yield trial(pipeline, budget=Budget(2 * experiment.seconds, trial_seconds=experiment.seconds))


def _judged(model: Any, inputs: tuple[Any, ...], method: str, experiment: Experiment) -> Verdict:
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
        given.lower = lambda: program_of(recipe.pipeline({method: (model, inputs)}))
    return Verdict(sound=not experiment.predicate(given), seconds=time.perf_counter() - began)


def is_the_same(one: Verdict, other: Verdict) -> bool:
    return (one.sound, one.signature) == (other.sound, other.signature)


def in_words(verdict: Verdict) -> str:
    match verdict.ending:
        case Ending.NOT_TRIED:
            return f"does not run in PyTorch ({verdict.failure})"
        case Ending.RAISED:
            return f"raises ({f'device error {verdict.device_error}' if verdict.device_error else verdict.failure})"
        case Ending.CRASHED:
            return f"crashes ({verdict.signal})"
        case Ending.HUNG:
            return "hangs (no end within the time-out)"
    if verdict.gap is None:
        return "runs" if verdict.sound else "fails (the predicate holds)"
    return f"{'runs' if verdict.sound else 'differs'} ({verdict.gap})"
