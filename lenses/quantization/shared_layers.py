"""A layer that the model calls several times must be quantized alike in each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from observatory.lens import Finding, Graph, Node, Record, listed
from observatory.schema.words import times
from observatory.schema.work import is_heavy

SHARED_LAYER = "quantization.shared-layer"


def shared_layer_findings(convert: Record) -> Iterator[Finding]:
    graph = convert.graph
    if graph is None:
        return
    calls: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    for node in graph:
        if node.module and is_heavy(node) and graph.argument(node, "weight"):
            calls[node.module, node.op].append(node)
    uneven = {}
    for (module, _), nodes in calls.items():
        in_float = [node for node in nodes if _role_of_its_weight(graph, node) == "weight"]
        if in_float and any(_role_of_its_weight(graph, node) == "dequantize" for node in nodes):
            uneven[module] = nodes, in_float
    uneven = {module: it for module, it in uneven.items() if _share_one_weight(convert, it[0])}
    if not uneven:
        return
    module, (nodes, in_float) = next(iter(uneven.items()))
    others = f" The same goes for {listed(list(uneven)[1:], 3)}." if len(uneven) > 1 else ""
    yield Finding(
        SHARED_LAYER,
        "warning",
        "quantization",
        f"`{module}` is called {times(len(nodes))}, and {len(in_float)} of those calls stayed in float",
        "The calls share one weight, and the quantizer did not annotate them all. The weight is then stored in "
        f"both forms, and a backend may refuse a bias that a quantized call shares with a float one.{others}",
        "Give each call its own copy of the layer (`copy.deepcopy`) for the export, or stack the inputs and call "
        "the layer once.",
        convert.id,
        in_float[0].where,
        is_cost=True,
    )


def _role_of_its_weight(graph: Graph, node: Node) -> str:
    """A float weight is read directly, and a quantized one through a dequantize node."""
    weight = graph.argument(node, "weight")
    return weight.role if weight else ""


def _share_one_weight(convert: Record, nodes: list[Node]) -> bool:
    """A module may also apply several weights of its own. Their names are still there before the conversion."""
    before = next(iter(convert.before.values()), Graph([]))
    names = set()
    for node in nodes:
        call = before.find(node.id)
        weight = call and before.argument(call, "weight")
        while weight and weight.role != "weight" and weight.inputs:  # Back through its observer.
            weight = before[weight.inputs[0]]
        names.add(weight.label if weight else node.id)
    return len(names) == 1
