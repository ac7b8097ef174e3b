"""Show each tensor's quantization, and what stayed in float."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from observatory.lens import (
    Facts,
    Graph,
    Link,
    Metric,
    Node,
    Overlay,
    Record,
    Session,
    Table,
    Tone,
    View,
    size,
)
from observatory.lens_internals import ladders
from observatory.schema.gaps import decibels
from observatory.schema.quantization import (
    CALIBRATION,
    CONVERT,
    PREPARE,
    QUANTIZE,
    Conversion,
    InputRange,
    QuantizedModel,
    Weight,
)

# What was measured comes early, as a narrow window shows only the first columns.
_COLUMNS = [
    *("module", "tensor", "kind", "dtype"),
    *("SQNR, dB", "clipped, %", "levels used"),
    *("scheme", "scale", "zero point", "observed min", "observed max"),
]


def conversion_views(session: Session, convert: Record) -> Iterator[View]:
    graph, tensors, lineage = convert.graph or Graph([]), convert.read(Conversion).tensors, convert.lineage()
    prepare: dict[str, Any] = next((it.data for it in lineage if it.kind == PREPARE), {})
    floats, quantizer = _in_float(convert), prepare.get("quantizer", "not seen")
    yield Facts(
        "Quantization",
        {
            "Quantizer": f"{quantizer} (QAT)" if prepare.get("qat") else quantizer,
            "Calibration batches": _batches(convert),
            "Quantized tensors": ", ".join(
                f"{count} {dtype}" for dtype, count in Counter(it.dtype for it in tensors).items()
            ),
            "Operators left in float": len(floats),
        },
    )
    replayed = [it for _, it in ladders(session) if it.layers_record == convert.id]
    usage = {it.tensor: it for ladder in replayed[-1:] for it in ladder.usage}
    blamed = {it.usage.tensor for ladder in replayed[-1:] for drop in ladder.drops for it in drop.culprits}
    rows, links, tones = [], [], list[Tone]()
    for tensor in tensors:
        node, used = graph.find(tensor.node) or graph.find(tensor.reader), usage.get(tensor.node)
        about = [
            node and node.module,
            tensor.node,
            "weight" if tensor.weight else "activation",
            tensor.dtype,
        ]
        measured = [used.sqnr, 100 * used.clipped, used.levels] if used else [None] * 3
        scaling = [tensor.scheme, tensor.scale, tensor.zero_point, *(tensor.observed or (None, None))]
        rows.append([*about, *measured, *scaling])
        links.append(Link(convert.id, node and node.id))
        tones.append("warning" if tensor.unobserved or tensor.node in blamed else None)
    source = f"were measured on {replayed[-1].inputs}" if replayed else "need the accuracy lens"
    note = f"Per channel, the largest scale is shown. Clipping, levels and SQNR {source}."
    minor = ["scheme", "observed min", "observed max", "kind", "levels used"]
    yield Table("Tensors", _COLUMNS, rows, links, tones, minor=minor, note=note)
    if floats:
        places = [Link(convert.id, node.id) for node in floats]
        yield Table(
            "Operators left in float",
            ["module", "operator", "shape"],
            [[it.module, it.op, it.shape] for it in floats],
            places,
        )


def range_view(misfit: InputRange) -> Facts:
    def span(ends: tuple[float, float] | None) -> str:
        return f"{ends[0]:.3g} to {ends[1]:.3g}" if ends else "unknown"

    tensor = misfit.tensor
    facts = {
        "Input": f"`{tensor.node}`, as {tensor.dtype}",
        "Calibration saw": span(tensor.observed),
        "It can represent": span(tensor.limits),
        "The run gave it": span((misfit.low, misfit.high)),
        "Clipped": f"{misfit.clipped:.0%} of its values",
        "Accuracy once quantized": decibels(misfit.sqnr),
    }
    return Facts("Range of an input", facts)


def weight_views(quantize: Record) -> Iterator[View]:
    """Shows what this call of `quantize_` did, with those that the same model went through before."""
    records = [it for it in (*quantize.lineage()[::-1], quantize) if it.kind == QUANTIZE]
    calls = [it.read(QuantizedModel) for it in records]
    weights = {(it.module, it.name): it for call in calls for it in call.weights}.values()
    if not weights:
        return
    quantized, floats = [it for it in weights if it.scheme], [it for it in weights if not it.scheme]
    yield Facts(
        "quantize_",
        {
            "Config": ", ".join(call.config for call in calls),
            "Quantized weights": f"{len(quantized)}, from {size(sum(it.float_bytes for it in quantized))} to "
            f"{size(sum(it.bytes for it in quantized))}",
            "Weights left in float": f"{len(floats)}, of {size(sum(it.bytes for it in floats))}",
        },
    )
    if quantized:
        yield Table(
            "Quantized weights",
            ["weight", "shape", "dtype", "scheme", "group size", "activations", "bytes", "SQNR, dB"],
            [
                [*_named(it), it.dtype, it.scheme, it.group_size, it.activations, it.bytes, it.sqnr]
                for it in quantized
            ],
            minor=["activations", "shape", "bytes"],
            note="The SQNR is the weight's own. Of a large one, some rows in the middle are measured.",
        )
    if floats:
        yield Table(
            "Weights left in float",
            ["weight", "shape", "module", "bytes", "why"],
            [[*_named(it), it.module_type, it.bytes, it.why_float] for it in floats],
            bars=["bytes"],
            minor=["shape", "module"],
        )


def _named(weight: Weight) -> tuple[str, str]:
    return f"{weight.module}.{weight.name}".lstrip("."), "×".join(map(str, weight.shape))


def overlay(convert: Record) -> Overlay:
    floats = {node.id for node in _in_float(convert)}
    operators = (node for node in convert.graph or () if node.role == "op" and "float" in node.dtype)
    return Overlay("Precision", {it.id: "float" if it.id in floats else "quantized" for it in operators})


def _batches(convert: Record) -> int:
    return sum(it.data["batches"] for it in convert.lineage() if it.kind == CALIBRATION)


def _in_float(convert: Record) -> list[Node]:
    names = set(convert.data.get("in_float", ()))
    return [node for node in convert.graph or () if node.id in names]


def metrics(session: Session) -> Iterator[Metric]:
    for convert in session.find(CONVERT, status="ok", last=1):
        yield Metric("Quantization", "calibration batches", _batches(convert))
        yield Metric("Quantization", "quantized tensors", len(convert.data.get("tensors", ())))
        yield Metric("Quantization", "operators left in float", len(_in_float(convert)))
