"""What quantizing each layer costs, and a small set of layers to leave in float."""

from __future__ import annotations

import bisect
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from observatory.lens import Criterion, Invocation, Pipeline, SetArgument, Snippet, Where, trial
from observatory.pipeline.building import Builder
from observatory.pipeline.graphs import CALL, GraphCopy
from observatory.pipeline.measure import compare
from observatory.pipeline.models import ModelCopy
from observatory.pipeline.samples import Outputs, Sample
from observatory.pipeline.stages import Stage, outputs_of
from observatory.schema.gaps import rank, worst
from observatory.schema.sensitivity import Cost, Sensitivity

from .across_quantization import Study, swapped_modules
from .plans import Plan
from .quantizers import Quantizer, origin

_REAL_CHECKS = 4
_SETTINGS = {
    "set_filter_function": "quantizer.set_filter_function(lambda node: node.name not in in_float)",
    "add_discard_nodes": "quantizer.add_discard_nodes(in_float)",
}

Progress = Iterator[Sensitivity | str]


@dataclass(eq=False)
class _Layer:
    """The operators that a quantizer treats as one, such as a convolution and its ReLU."""

    where: Where
    nodes: list[str] = field(default_factory=list)
    quantizers: list[Quantizer] = field(default_factory=list)


def rank_layers(result: Sensitivity, stage: Stage, plan: Plan) -> Progress:
    torch.set_grad_enabled(False)
    if isinstance(stage.form, GraphCopy):
        return _of_graph(result, _up_to(stage, plan), Study(stage.form, plan.samples))
    assert stage.parent and isinstance(stage.parent.form, ModelCopy)
    return _of_modules(result, stage.parent.form, stage.form, plan.samples)


def _up_to(converted: Stage, plan: Plan) -> Pipeline | None:
    """The user's pipeline as far as its conversion, to be run on the plan's samples."""
    calls = plan.pipeline.stages if plan.pipeline and not converted.trained else []
    last = next((call for call in calls if call.record == converted.record), None)
    return (
        Pipeline(last, tuple(replace(sample, method="forward") for sample in plan.samples)) if last else None
    )


def _smallest(order: Sequence[str], sqnr_without: Callable[[list[str]], float], target: float) -> list[str]:
    """The shortest start of the ranking that reaches the target, less every member that it can do without."""
    count = bisect.bisect(
        range(len(order)), False, key=lambda it: rank(sqnr_without(list(order[:it]))) >= target
    )
    keep = list(order[:count])
    for name in reversed(keep[:-1]):
        if rank(sqnr_without(fewer := [each for each in keep if each != name])) >= target:
            keep = fewer
    return keep


def _sqnr(exact: Outputs, outputs: Outputs) -> float:
    gaps = compare(exact, outputs)
    gap = worst(it for it in gaps if it.unequal is None) or worst(gaps)
    return gap.sqnr if gap else float("nan")


def _layers(study: Study) -> dict[str, _Layer]:
    graph = study.graph
    layers: dict[str, _Layer] = {}
    layer_of: dict[int, _Layer] = {}
    for index, op in enumerate(graph.ops):
        if op.kind != CALL or op.role or index in graph.fixed:
            continue
        where, first = graph.where(index), next(iter(op.sources), index)
        is_fused = first in layer_of and graph.users[first] == [index] and len(op.sources) == 1
        reads_rounded = any(graph.ops[source].role for source in graph.ops[first].sources)
        name = where.module or op.id
        layer_of[index] = (
            layer_of[first] if is_fused and reads_rounded else layers.setdefault(name, _Layer(where))
        )
        layer_of[index].nodes.append(op.id)
    for quantizer in study.quantizers:
        touched = [
            origin(graph, quantizer.source),
            *(it for each in quantizer.readers for it in graph.users[each]),
        ]
        for layer in {layer_of[index] for index in touched if index in layer_of}:
            layer.quantizers.append(quantizer)
    return {name: layer for name, layer in layers.items() if layer.quantizers}


def _of_graph(result: Sensitivity, pipeline: Pipeline | None, study: Study) -> Progress:
    def alone(quantizers: list[Quantizer]) -> float | None:
        return study.sqnr(study.all_but(quantizers)) if quantizers else None

    def without(keep: list[str]) -> float:
        # A tensor stays quantized for as long as the layer on either side of it is.
        return study.sqnr(
            study.all_but(it for name, layer in layers.items() if name not in keep for it in layer.quantizers)
        )

    layers, result.sqnr = _layers(study), study.sqnr([])
    for number, (name, layer) in enumerate(layers.items(), 1):
        yield f"measuring layer {number} of {len(layers)}"
        weights, activations = (
            alone([it for it in layer.quantizers if it.usage.weight is kind]) for kind in (True, False)
        )
        both = (
            alone(layer.quantizers)
            if weights is not None and activations is not None
            else weights or activations
        )
        result.costs.append(Cost(name, layer.where, weights, activations, both or 0.0))
    result.costs.sort(key=lambda cost: rank(cost.both))
    yield result
    yield "searching for the layers to keep in float"
    order = [cost.name for cost in result.costs]
    result.keep = _smallest(order, without, result.target)
    result.reached, result.checked_by = (
        without(result.keep),
        "switching their quantizers off in the converted graph",
    )
    prepare = next(iter(pipeline.calls("prepare_pt2e")), None) if pipeline else None
    quantizer = prepare and Builder().evaluate(prepare.value("quantizer"))
    result.setting = _setting(quantizer, [layers[name] for name in result.keep])
    yield result
    if result.keep and pipeline and prepare and any(hasattr(quantizer, method) for method in _SETTINGS):
        yield "quantizing again with that setting"
        yield from _check_for_real(result, pipeline, prepare, quantizer, layers)


def _setting(quantizer: Any, kept: list[_Layer]) -> str:
    if not kept:
        return ""
    rows = (
        f"    {', '.join(map(repr, layer.nodes))},  # {layer.where.module or 'the model itself'}\n"
        for layer in kept
    )
    own = [line for method, line in _SETTINGS.items() if hasattr(quantizer, method)]
    either = [
        f"# With {name}: {line}" for name, line in zip(("XNNPACK", "QNN"), _SETTINGS.values(), strict=True)
    ]
    return "\n".join((f"in_float = [\n{''.join(rows)}]", *(own[:1] or either)))


def _check_for_real(
    result: Sensitivity, pipeline: Pipeline, prepare: Invocation, quantizer: object, layers: dict[str, _Layer]
) -> Progress:
    """Tries the very text that the user is to paste. A quantizer shares scales in ways that only it knows."""
    keep = list(result.keep)
    batches = sum(len(call.arguments["batches"]) for call in pipeline.calls("calibrated"))
    for _ in range(_REAL_CHECKS):
        setting = _setting(quantizer, [layers[name] for name in keep])
        function = f"def with_setting(quantizer):\n{textwrap.indent(setting, '    ')}\n    return quantizer"
        edit = SetArgument(prepare, "quantizer", Snippet("with_setting($it)", definitions=(function,)))
        verdict = trial(pipeline, [edit], Criterion(least_db=result.target))
        if verdict.sqnr is None:
            return  # The check in the converted graph then stands, and says so.
        result.keep, result.setting, result.reached = list(keep), setting, verdict.sqnr
        result.checked_by = f"quantizing again with this setting, calibrated on {batches} of the batches"
        yield result
        if verdict.sound or len(keep) == len(layers):
            return
        keep.append(next(cost.name for cost in result.costs if cost.name not in keep))


def _of_modules(
    result: Sensitivity, original: ModelCopy, quantized: ModelCopy, samples: list[Sample]
) -> Progress:
    """After `quantize_` a module is quantized as a whole, so its cost counts as that of its weights."""
    exact, paths = outputs_of(original, samples), swapped_modules(original.instance(), quantized.instance())

    def without(keep: list[str]) -> float:
        model, floats = quantized.instance(), original.instance()
        for path in filter(None, keep):
            model.set_submodule(path, floats.get_submodule(path))
        return _sqnr(exact, [quantized.call(floats if "" in keep else model, it.inputs) for it in samples])

    result.sqnr = without([])
    for number, path in enumerate(paths, 1):
        yield f"measuring layer {number} of {len(paths)}"
        alone = without([each for each in paths if each != path])
        result.costs.append(Cost(path, Where(path or None), alone, None, alone))
    result.costs.sort(key=lambda cost: rank(cost.both))
    result.keep = _smallest([cost.name for cost in result.costs], without, result.target)
    result.reached, result.checked_by = without(result.keep), "running the model with those modules put back"
    if result.keep:
        others = [path for path in paths if path not in result.keep]
        result.setting = f"quantize_(model, config, filter_fn=lambda module, path: path in {others!r})"
    yield result
