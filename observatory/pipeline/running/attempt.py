"""Inside one trial, build the pipeline, run it, and measure."""

from __future__ import annotations

import contextlib
import functools
import importlib
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch.utils import _pytree as pytree

from observatory.pipeline.backend import precision_on
from observatory.pipeline.editing.model_code import in_force
from observatory.pipeline.invocations import Invocation, invocations_in, rewritten
from observatory.pipeline.judging.measure import compare
from observatory.pipeline.judging.verdicts import Verdict
from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.models import RunningModel, model_copy_in, shared_buffers
from observatory.pipeline.pipeline import Origin, Pipeline
from observatory.pipeline.running.building import Builder, data_files_of
from observatory.pipeline.running.patterns import skip_needless_tracing
from observatory.pipeline.running.runners import (
    Built,
    EagerRunner,
    GraphRunner,
    HostRunner,
    Runner,
    operators_with_kernels,
    runner_for,
)
from observatory.pipeline.samples import NotReplayable, Outputs, Sample
from observatory.recording.snapshot import Snapshots, programs_in
from observatory.schema.gaps import QUANTIZED, Gap, coarsest
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import PREPARE, QUANTIZE
from observatory.schema.work import delegated_share


def prepare_worker(pipeline: Pipeline) -> None:
    skip_needless_tracing()
    for backend in pipeline.backends:
        backend.skip_needless_work()


def attempt(pipeline: Pipeline, builder: Builder) -> Iterator[Verdict]:
    """Yields the verdict before each step, so that whoever listens knows where it ended."""
    verdict = Verdict()
    prepare_worker(pipeline)
    for module in pipeline.imports:
        importlib.import_module(module)
    stages, built = pipeline.stages, Built()
    with in_force(pipeline.definitions):
        for stage in stages:
            verdict.reached = stage.name
            yield verdict
            if stage is pipeline.lowering:  # A lowering may edit what it is given.
                built.graphs = _graphs_of(pipeline, builder)
            if not (stage.succeeded and _is_only_on_the_way(stage, stages, builder)):
                builder.evaluate(stage)
            verdict.progress += 1
    if pipeline.last.kind not in (PREPARE, QUANTIZE):
        built.graphs = built.graphs or _graphs_of(pipeline, builder)
        yield from run_built(pipeline, builder, built, verdict)
    else:
        yield verdict
    if pipeline.returns_program:
        verdict.program = built.pte, built.data
        yield verdict


def _is_only_on_the_way(stage: Invocation, stages: list[Invocation], builder: Builder) -> bool:
    """Says whether a later stage that was made ahead has already used its result."""
    return any(later in builder.results and stage in invocations_in(later) for later in stages)


def run_built(pipeline: Pipeline, builder: Builder, built: Built, verdict: Verdict) -> Iterator[Verdict]:
    """Runs and measures what has been built, whether by a trial or by the user's own code."""

    origins = {method: pipeline.origin(method) for method in pipeline.methods}
    examples = {method: _example(origin, builder) for method, origin in origins.items()}
    calls = pipeline.inferences or [
        Sample(pytree.tree_leaves(example), fresh=True, method=method) for method, example in examples.items()
    ]
    built.models = {
        method: functools.partial(_float_model, origin, pytree.tree_structure(examples[method]))
        for method, origin in origins.items()
    }
    built.shared = shared_buffers([model_copy_in(origin.model) for origin in origins.values()])
    is_program = pipeline.last.kind == PROGRAM
    runner = read_program(pipeline, builder.evaluate(pipeline.last), built, verdict) if is_program else None
    torch.set_grad_enabled(False)
    verdict.precision = coarsest([verdict.precision, *(graph.precision for graph in built.graphs.values())])
    outputs: Outputs = []
    if runner:
        verdict.reached, verdict.ran_program = "execute", True
        verdict.ran_on = getattr(runner, "place", "")
        yield verdict
        times = [time.perf_counter()]
        for each in runner.run(built, calls):
            outputs.append(each)
            times.append(time.perf_counter())
            verdict.progress += 1
            yield verdict
        verdict.latency = _latency(runner, built, calls, times)
    verdict.reached = "forward"
    yield verdict
    has_graphs = built.graphs.keys() == origins.keys()
    if not (runner or has_graphs):
        return
    needs_graph = has_graphs and (not runner or verdict.precision == QUANTIZED)
    graph = list(GraphRunner().run(built, calls)) if needs_graph else outputs
    # Training is not repeated, so after it the float model is no reference.
    exact = graph if pipeline.calls("prepare_qat_pt2e") else list(EagerRunner().run(built, calls))
    verdict.gaps = _gaps(exact, outputs or graph, calls)
    if runner and needs_graph:
        verdict.quantization_gaps = _gaps(exact, graph, calls)
        verdict.runtime_gaps = _gaps(graph, outputs, calls)
    if pipeline.scorer:
        verdict.reached = "scoring"
        yield verdict
        verdict.scores = pipeline.scorer(exact, outputs or graph)
    yield verdict


def read_program(pipeline: Pipeline, manager: Any, built: Built, verdict: Verdict) -> Runner | None:
    programs, plans = programs_in(manager), manager._emitter_output.program.execution_plan
    graphs = [Snapshots().take(program) for program in programs.values()]
    data = {name: bytes(content) for name, content in data_files_of(manager).items()}
    built.pte, built.data = manager.buffer, data if pipeline.loading.with_data else {}
    if chosen := pipeline.loading.data_path:
        built.data = {chosen: data[chosen]}
    built.programs = programs
    verdict.size = len(built.pte) + sum(map(len, data.values()))
    verdict.memory = max(sum(plan.non_const_buffer_sizes[1:]) for plan in plans)
    verdict.delegated = delegated_share(graphs)
    verdict.partitions = sum(len(plan.delegates) for plan in plans)
    verdict.static = tuple(plan.name for plan in plans if not _takes_many_sizes(plan))
    lowered = [each for program in programs.values() for each in _delegates_in(program.graph_module)]
    verdict.precision = precision_on({each.backend_id: each.compile_specs for each in lowered})
    if not (pipeline.inferences or pipeline.loading.site) and _needs_the_users_kernels(plans):
        return None
    return pipeline.runner or runner_for([each.backend_id for each in lowered])


def _takes_many_sizes(plan: Any) -> bool:
    return any(getattr(plan.values[at].val, "shape_dynamism", None) for at in plan.inputs)


def _needs_the_users_kernels(plans: Sequence[Any]) -> bool:
    """A program that was never run here may be meant for a runtime with more than this one links."""
    known = operators_with_kernels()
    return any(
        it.name not in known and not it.name.startswith("aten::") for plan in plans for it in plan.operators
    )


def _delegates_in(module: torch.nn.Module) -> list[Any]:
    return [each for each in module.modules() if hasattr(each, "backend_id")]


def _example(origin: Origin, builder: Builder) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(builder.evaluate(origin.args)), dict(builder.evaluate(origin.kwargs))


def _graphs_of(pipeline: Pipeline, builder: Builder) -> dict[str, GraphCopy]:
    graphs = {}
    for method, given in pipeline.methods.items():
        if programs_in(program := builder.evaluate(given)):  # A lowering may export a module by itself.
            with contextlib.suppress(NotReplayable):
                graphs[method] = GraphCopy(program, None, lambda it: it)
    return graphs


def float_module(origin: Origin) -> torch.nn.Module:
    """Returns a new instance of a method's model, as it was before any `quantize_`."""
    model = Builder().evaluate(_unquantized(origin))
    return model if isinstance(model, torch.nn.Module) else model.module()


def _unquantized(origin: Origin) -> Any:
    return rewritten(origin.model, lambda call: call.subject if call.kind == QUANTIZE else call)


def _float_model(origin: Origin, spec: pytree.TreeSpec) -> RunningModel:
    return RunningModel(float_module(origin), spec, model_copy_in(_unquantized(origin)))


def _latency(runner: Runner, built: Built, calls: Sequence[Sample], times: list[float]) -> float | None:
    """The first call pays for loading, so a single one is made again. Only the host's time means anything."""
    if not isinstance(runner, HostRunner):
        return None
    if len(calls) == 1:
        times = [time.perf_counter() for _ in runner.run(built, [calls[0], replace(calls[0], fresh=False)])]
        return times[1] - times[0]
    return statistics.median(later - earlier for earlier, later in pairwise(times[1:]))


def _gaps(references: Outputs, actuals: Outputs, calls: Sequence[Sample]) -> list[Gap]:
    methods = dict.fromkeys(call.method for call in calls)
    gaps = []
    for method in methods:
        own = [at for at, call in enumerate(calls) if call.method == method]
        for gap in compare([references[at] for at in own], [actuals[at] for at in own]):
            gaps.append(replace(gap, output=f"{gap.output} of {method}") if len(methods) > 1 else gap)
    return gaps
