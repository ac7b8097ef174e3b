"""Each tensor's quantization, and what stayed in float."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from observatory.lens import Facts, Graph, Link, Metric, Node, Overlay, Record, Session, Table, Tone, View

from ..common.ladder import ladders
from .records import CONVERT, Conversion

_COLUMNS = [
    "module",
    "tensor",
    "kind",
    "dtype",
    "scheme",
    "scale",
    "zero point",
    "observed min",
    "observed max",
]


def conversion_views(session: Session, convert: Record) -> Iterator[View]:
    graph, tensors, lineage = convert.graph or Graph([]), convert.read(Conversion).tensors, convert.lineage()
    prepare = next((it.data for it in lineage if it.kind == "prepare"), {})
    floats = in_float(graph)
    yield Facts(
        "Quantization",
        {
            "Quantizer": prepare.get("quantizer", "not seen") + " (QAT)" * bool(prepare.get("qat")),
            "Calibration batches": batches(convert),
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
            tensor.scheme,
        ]
        measured = [100 * used.clipped, used.levels, used.sqnr] if used else [None] * 3
        rows.append([*about, tensor.scale, tensor.zero_point, *(tensor.observed or (None, None)), *measured])
        links.append(Link(convert.id, node and node.id))
        tones.append("warning" if tensor.unobserved or tensor.node in blamed else None)
    source = f"were measured on {replayed[-1].inputs}" if replayed else "need the accuracy lens"
    note = f"Per channel, the largest scale is shown. The last three columns {source}."
    yield Table(
        "Tensors", [*_COLUMNS, "clipped, %", "levels used", "SQNR, dB"], rows, links, tones, note=note
    )
    if floats:
        places = [Link(convert.id, node.id) for node in floats]
        yield Table(
            "Operators left in float",
            ["module", "operator", "shape"],
            [[it.module, it.op, it.shape] for it in floats],
            places,
        )


def overlay(convert: Record) -> Overlay:
    graph = convert.graph or Graph([])
    floats = {node.id for node in in_float(graph)}
    return Overlay(
        "Precision", {it.id: "float" if it.id in floats else "quantized" for it in _computing(graph)}
    )


def batches(convert: Record) -> int:
    return sum(it.data["batches"] for it in convert.lineage() if it.kind == "calibration")


def _computing(graph: Graph) -> list[Node]:
    return [
        node
        for node in graph
        if node.role == "op" and "float" in node.dtype and "choose_qparams" not in node.op
    ]


def in_float(graph: Graph) -> list[Node]:
    """Those that read a float activation or leave one, apart from an activation that is fused into its layer."""
    users: dict[str, list[Node]] = {node.id: [] for node in graph}
    for node in graph:
        for index in node.inputs:
            users[graph[index].id].append(node)

    def is_rounded(node: Node) -> bool:
        return bool(users[node.id]) and all(
            it.role == "quantize" or (it.role == "getitem" and is_rounded(it)) for it in users[node.id]
        )

    def has_quantized_weights(node: Node) -> bool:
        feeds = (graph[index] for index in node.inputs)
        return any(it.role == "dequantize" and graph[it.inputs[0]].role == "weight" for it in feeds)

    def reads_rounded(node: Node) -> bool:
        return any(graph[index].role == "dequantize" for index in node.inputs)

    def is_quantized(node: Node) -> bool:
        if has_quantized_weights(node):
            return True
        if reads_rounded(node):
            return is_rounded(node) or [is_rounded(it) and len(it.inputs) == 1 for it in users[node.id]] == [
                True
            ]
        return is_rounded(node) and len(node.inputs) == 1 and reads_rounded(graph[node.inputs[0]])

    return [node for node in _computing(graph) if not is_quantized(node)]


def metrics(session: Session) -> Iterator[Metric]:
    for convert in session.find(CONVERT, status="ok", last=1):
        yield Metric("Quantization", "calibration batches", batches(convert))
        yield Metric("Quantization", "quantized tensors", len(convert.data.get("tensors", ())))
        yield Metric("Quantization", "operators left in float", len(in_float(convert.graph or Graph([]))))
