"""Find the graph nodes that a profile's events stand for."""

from __future__ import annotations

from observatory.lens import Graph, Node, Record
from observatory.schema.graph import family_of
from observatory.schema.profile import DelegateCall, Operator, Profile

_EXECUTED = ("op", "quantize", "dequantize", "delegate")


def place(profile: Profile, programs: list[Record], *, certain: bool) -> None:
    """Unless it is `certain` which program ran, only one in which every instruction has its node will do."""
    parts = profile.parts
    for program in programs:
        graphs = program.graphs
        for method in [profile.method] if profile.method in graphs else graphs:
            graph = graphs[method]
            instructions = _instructions(graph)
            nodes = [
                next((it for it in instructions.get(part.instruction, ()) if _fits(it, part)), None)
                for part in parts
            ]
            calls = sum(node.role == "delegate" for node in graph)
            complete = calls == len(profile.delegates) and all(
                node or getattr(part, "name", "").startswith("et_")
                for node, part in zip(nodes, parts, strict=True)
            )
            if complete or (certain and (profile.method or len(graphs) == 1)):
                profile.program, profile.method = program.id, method
                for part, node in zip(parts, nodes, strict=True):
                    if node:
                        _assign(profile, graph, part, node)
                return


def _instructions(graph: Graph) -> dict[int, list[Node]]:
    """The emitter leaves each node's instruction number in its debug handle."""
    found: dict[int, list[Node]] = {}
    for node in graph:
        if node.role in _EXECUTED and (node.parent < 0 or graph[node.parent].role != "delegate"):
            found.setdefault(node.handle, []).append(node)
    return found


def _fits(node: Node, part: Operator | DelegateCall) -> bool:
    if isinstance(part, DelegateCall):
        return node.role == "delegate"
    return family_of(node.op) == part.name.partition(".")[0]


def _assign(profile: Profile, graph: Graph, part: Operator | DelegateCall, node: Node) -> None:
    part.node = node.id
    if isinstance(part, Operator):
        part.op, part.module = node.op, node.module
        return
    part.backend = node.label or part.backend
    body = {it.name: it for it in graph if it.parent >= 0 and graph[it.parent] is node}
    for operator in profile.inside(part):
        operator.backend = part.backend
        if inner := body.get(operator.name):
            operator.node, operator.op, operator.module = inner.id, inner.op, inner.module
