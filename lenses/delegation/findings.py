"""Report fallbacks that matter. A healthy transformer has many, so they are judged by their share of the work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from observatory.lens import Finding, FindingFacts, Graph, Node, Session, listed
from observatory.lens_internals import came_from_export_llm
from observatory.schema.delegation import ON_REQUEST, PARTITION
from observatory.schema.exporters import llm_setting
from observatory.schema.graph import family_of
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM
from observatory.schema.words import times
from observatory.schema.work import is_costly_on_the_cpu, is_heavy, work

from .split import Fallback, Split

_WORTH_A_DELEGATE = 10e6
"""The portable kernels take some tens of milliseconds for this many multiply-adds."""
_PROGRAMS_JUDGED = 20
"""Each program's graphs are decoded whenever findings are read, and a sweep may make hundreds."""
_FARTHEST_WEIGHT = 5
"""A weight reaches its operator through a few changes of layout at most."""
_SELDOM_TAKEN = ("float64", "int64", "bfloat16")
_MOVES = ("permute", "transpose", "view", "unsqueeze", "squeeze")
_PARAMETRIZED = "parametrizations."


def fallback_findings(session: Session, split: Split) -> Iterator[Finding]:
    groups: defaultdict[tuple[str, str], list[Fallback]] = defaultdict(list)
    for fallback in split.fallbacks:
        groups[fallback.node.op, fallback.reason].append(fallback)
    if split.fallbacks and not split.partitions:
        yield _nothing_delegated(split)
        return
    for (op, reason), group in groups.items():
        share, node = sum(fallback.share for fallback in group), group[0].node
        if is_costly_on_the_cpu(node, share) and not _is_fused_away(session, split, node):
            modules = listed(dict.fromkeys(filter(None, (fallback.node.module for fallback in group))), 3)
            yield Finding(
                "delegation.costly-fallback",
                "note" if reason == ON_REQUEST else "warning",
                "edge",
                f"`{op}`{modules and f' in {modules}'} was not delegated, and is about {share:.0%} of the work",
                f"`{split.method}` calls it {times(len(group))} outside any delegate, on the CPU's much slower "
                f"kernels. The reason: {reason.rstrip('.')}."
                + _about_its_weight(split.graph, node)
                + (f" It comes from `{node.code}`." if node.code else ""),
                _fix(split.graph, node),
                split.record.id,
                node.where,
                facts=_facts_of(node),
            )


def _is_fused_away(session: Session, split: Split, node: Node) -> bool:
    """`to_executorch` makes one lookup of an embedding and the dequantizing of its whole table."""
    if node.role != "dequantize":
        return False
    programs = session.find(PROGRAM, status="ok", last=_PROGRAMS_JUDGED)
    graphs = [it.graphs.get(split.method, ()) for it in programs if split.record in it.lineage()]
    kept = (it for graph in graphs for it in graph if it.parent < 0 and it.role == "dequantize")
    return bool(graphs) and not any((it.module, it.shape) == (node.module, node.shape) for it in kept)


def no_partitioner(session: Session) -> Iterator[Finding]:
    """A small model is quick enough on the portable kernels, and is often lowered to them on purpose."""
    partitioned = {record.root for record in session.find(PARTITION)}
    for program in session.find(PROGRAM, status="ok", last=_PROGRAMS_JUDGED):
        lowerings = [it for it in program.lineage() if it.kind == LOWERING]
        if not lowerings or not partitioned.isdisjoint(lowerings):
            continue
        graphs = program.before.values()
        costs = [
            (work(graph, node), node)
            for graph in graphs
            for node in graph
            if is_heavy(node) and node.parent < 0
        ]
        if (total := sum(cost for cost, _ in costs)) >= _WORTH_A_DELEGATE:
            largest = max(costs, key=lambda pair: pair[0])[1]
            yield Finding(
                "delegation.no-partitioner",
                "warning",
                "edge",
                "No partitioner was given, so the whole model runs on the slow portable kernels",
                f"They are written for clarity, not speed, and each inference has about {total / 1e6:,.0f} million "
                f"multiply-adds. The most are in `{largest.op}`{largest.module and f' in `{largest.module}`'}.",
                f"Enable a backend. For a CPU, set {llm_setting('backend.xnnpack.enabled', True)}."
                if came_from_export_llm(program)
                else "Lower with `to_edge_transform_and_lower` and a backend's partitioner. "
                "On a CPU that is XNNPACK's.",
                program.id,
                lowerings[-1].where(),
            )


def _nothing_delegated(split: Split) -> Finding:
    largest = split.fallbacks[0]
    matters = any(is_heavy(fallback.node) and fallback.reason != ON_REQUEST for fallback in split.fallbacks)
    return Finding(
        "delegation.nothing-delegated",
        "warning" if matters else "note",
        "edge",
        f"Nothing of `{split.method}` was delegated",
        f"{listed(dict.fromkeys(split.partitioners))} left every operator on the CPU. "
        f"The largest is `{largest.node.op}`. The reason: {largest.reason.rstrip('.')}."
        + _about_its_weight(split.graph, largest.node),
        _fix(split.graph, largest.node),
        split.record.id,
        largest.node.where,
        facts=_facts_of(largest.node),
    )


def _facts_of(node: Node) -> FindingFacts:
    return FindingFacts(dtypes=(node.dtype,) if node.dtype in _SELDOM_TAKEN else ())


def _maker_of_its_weight(graph: Graph, node: Node) -> Node | None:
    """Returns the operator that computes the weight of a convolution or a linear, unless the weight is stored."""
    maker = graph.argument(node, "weight") or graph.argument(node, "mat2")
    while maker and maker.inputs and (maker.role == "getitem" or family_of(maker.op).startswith(_MOVES)):
        maker = _result_of_a_delegate(graph, maker) or graph[maker.inputs[0]]
    if maker is None or maker.role != "op":
        return None
    # The second operand of a plain product is often an activation, and no weight at all.
    return maker if "weight" in node.arguments or _PARAMETRIZED in maker.module else None


def _about_its_weight(graph: Graph, node: Node) -> str:
    if (maker := _maker_of_its_weight(graph, node)) is None:
        return ""
    if _PARAMETRIZED in maker.module:
        return f" Its weight is computed in every call, by the parametrization `{maker.module}`."
    return (
        f" Its weight is computed in every call, last by `{maker.op}`{maker.code and f' in `{maker.code}`'}."
    )


def _fix(graph: Graph, node: Node) -> str:
    if maker := _maker_of_its_weight(graph, node):
        if _PARAMETRIZED in maker.module:
            return "Before the export, call `torch.nn.utils.parametrize.remove_parametrizations` on each such layer."
        return "If the weight depends on no input, compute it once before the export, and store it as a parameter."
    operand = graph.argument(node, "mat2") or graph.argument(node, "other")
    if node.op.startswith(("aten.mm.", "aten.matmul.")) and operand and _is_constant(graph, operand):
        return "Write the product with a weight as `torch.nn.functional.linear(x, weight)`, which backends recognise."
    if node.dtype in _SELDOM_TAKEN:
        return f"Few backends take {node.dtype}. Compute this in float32."
    return "Rewrite it with operators and arguments that the backend supports. The delegation view lists every reason."


def _is_constant(graph: Graph, node: Node, depth: int = 0) -> bool:
    """Says whether it is a weight, or a few steps such as a transpose away from one, also through a delegate."""
    if node.role == "weight" or depth > _FARTHEST_WEIGHT:
        return node.role == "weight"
    if result := _result_of_a_delegate(graph, node):
        return _is_constant(graph, result, depth + 1)
    return node.role != "input" and all(_is_constant(graph, graph[index], depth + 1) for index in node.inputs)


def _result_of_a_delegate(graph: Graph, node: Node) -> Node | None:
    """Returns the node inside a delegate whose value `node` takes from the call, if that is what it does."""
    if node.role != "getitem" or graph[node.inputs[0]].role != "delegate":
        return None
    results = graph[node.inputs[0] - 1]  # A body ends with its output, just before the call.
    index = node.arguments["index"]
    return graph[results.inputs[index]] if index < len(results.inputs) else None
