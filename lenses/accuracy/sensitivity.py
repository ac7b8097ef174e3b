"""What quantizing each layer costs, and a small set of layers to leave in float."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from observatory.lens import Where
from observatory.pipeline.measure import compare
from observatory.schema.gaps import rank, worst
from observatory.schema.sensitivity import Cost, Sensitivity

from .across_quantization import Study, swapped_modules
from .plans import Plan
from .quantizers import Quantizer, origin
from .replica import CALL, Replica
from .stages import Eager, Outputs, Sample, Stage, play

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
    if isinstance(stage.form, Replica):
        return _of_graph(result, stage, Study(stage.form, plan.samples))
    assert stage.parent and isinstance(stage.parent.form, Eager)
    return _of_modules(result, stage.parent.form, stage.form, plan.samples)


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
    replica = study.replica
    layers: dict[str, _Layer] = {}
    layer_of: dict[int, _Layer] = {}
    for index, op in enumerate(replica.ops):
        if op.kind != CALL or op.role or index in replica.fixed:
            continue
        where, first = replica.where(index), next(iter(op.sources), index)
        is_fused = first in layer_of and replica.users[first] == [index] and len(op.sources) == 1
        reads_rounded = any(replica.ops[source].role for source in replica.ops[first].sources)
        name = where.module or op.id
        layer_of[index] = (
            layer_of[first] if is_fused and reads_rounded else layers.setdefault(name, _Layer(where))
        )
        layer_of[index].nodes.append(op.id)
    for quantizer in study.quantizers:
        touched = [
            origin(replica, quantizer.source),
            *(it for each in quantizer.readers for it in replica.users[each]),
        ]
        for layer in {layer_of[index] for index in touched if index in layer_of}:
            layer.quantizers.append(quantizer)
    return {name: layer for name, layer in layers.items() if layer.quantizers}


def _of_graph(result: Sensitivity, stage: Stage, study: Study) -> Progress:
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
    result.setting = _setting(stage.recipe, [layers[name] for name in result.keep])
    yield result
    if result.keep and stage.recipe and hasattr(stage.recipe, "annotate"):
        yield "quantizing again with that setting"
        with contextlib.suppress(Exception):  # The check in the converted graph then stands, and says so.
            yield from _check_for_real(result, stage, study, layers)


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


def _check_for_real(result: Sensitivity, stage: Stage, study: Study, layers: dict[str, _Layer]) -> Progress:
    """Runs the very text that the user is to paste. A quantizer shares scales in ways that only it knows."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    first, exported = stage.chain()[:2]
    eager, keep = first.form, list(result.keep)
    if not isinstance(eager, Eager) or exported.example is None or "# With" in result.setting:
        return
    batches = stage.batches or [sample.inputs for sample in study.samples]
    for _ in range(_REAL_CHECKS):
        setting = _setting(stage.recipe, [layers[name] for name in keep])
        exec(setting, {"quantizer": stage.recipe})
        program = torch.export.export(eager.instance(), *eager.arguments(exported.example), **exported.recipe)
        prepared = prepare_pt2e(program.module(), stage.recipe)
        for batch in batches:
            eager.call(prepared, batch)
        converted = convert_pt2e(prepared)
        reached = _sqnr(study.exact, [eager.call(converted, sample.inputs) for sample in study.samples])
        result.keep, result.setting, result.reached = list(keep), setting, reached
        result.checked_by = f"quantizing again with this setting, calibrated on {len(batches)} of the batches"
        yield result
        if rank(reached) >= result.target or len(keep) == len(layers):
            return
        keep.append(next(cost.name for cost in result.costs if cost.name not in keep))


def _of_modules(result: Sensitivity, original: Eager, quantized: Eager, samples: list[Sample]) -> Progress:
    """After `quantize_` a module is quantized as a whole, so its cost counts as that of its weights."""
    exact, paths = play(original, samples), swapped_modules(original.instance(), quantized.instance())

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
