"""Turn live programs into recorded graphs."""

from __future__ import annotations

import operator
import sys
import threading
from collections.abc import Mapping
from typing import Any

from observatory.graphs.graph import Graph, Node
from observatory.recording.nodes import Description, attribute, describe, describe_value
from observatory.recording.plain import is_tensor

_MODULE = Node._fields.index("module")
_PLACE = slice(_MODULE, Node._fields.index("code") + 1)
_PARENT = Node._fields.index("parent")
_DESCRIBED_META = ("val", "quant_attrs", "debug_handle", "nn_module_stack", "stack_trace")
_BORROWS_ITS_PLACE = frozenset({"quantize", "dequantize", "weight", "getitem"})


def programs_in(value: Any) -> dict[str, Any]:
    """The graph modules or ExportedPrograms that `value` is or holds, by method. Empty for anything else."""
    for holder in ("_edge_programs", "_execution_programs"):
        if isinstance(methods := getattr(value, holder, None), dict):
            return dict(methods)
    if isinstance(value, Mapping):
        return {str(method): program for method, program in value.items() if _fx_graph(program) is not None}
    return {"forward": value} if _fx_graph(value) is not None else {}


def _fx_graph(value: Any) -> Any:
    graph = getattr(value, "graph", value)
    return graph if isinstance(graph, getattr(sys.modules.get("torch.fx"), "Graph", ())) else None


class Snapshots(threading.local):
    """Takes snapshots. Most passes touch few nodes, so it remembers what it saw in the last one."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Let go of live nodes, which keep their whole model alive."""
        self._seen: dict[Any, tuple[tuple[Any, ...], Description]] = {}
        self._weights: dict[str, str] = {}
        self._last: tuple[list[list[Any]], Graph] = ([], Graph([]))

    def take(self, program: Any) -> Graph:
        previous, self._seen = self._seen, {}
        rows: list[list[Any]] = []
        self._add_body(program, "", rows, previous)
        if rows != (last := self._last)[0]:
            last = self._last = rows, Graph(_with_borrowed_places(rows))
        return last[1]

    def _add_body(
        self, program: Any, body: str, rows: list[list[Any]], previous: dict[Any, Any]
    ) -> list[int]:
        """Appends the rows of one graph and of the bodies that it calls. Returns the indexes of its own."""
        graph = _fx_graph(program)
        owner = getattr(program, "graph_module", None) or graph.owning_module
        if (signature := getattr(program, "graph_signature", None)) is not None:
            # Passes get the bare graph module, in which a weight looks like any other placeholder.
            self._weights.update(
                (spec.arg.name, spec.target) for spec in signature.input_specs if spec.target
            )
        indexes: dict[Any, int] = {}
        for node in graph.nodes:
            about = self._describe(node, previous)
            role, label, shape, dtype = about.role, "", about.shape, about.dtype
            inner: list[int] = []
            if role == "input":
                label = self._weights.get(node.name, "")
                role, label = ("weight", label) if label else (role, node.name)
            elif role == "weight":
                label, value = node.target, attribute(owner, node.target)
                if _body_of(value) is not None:
                    continue
                if not shape and is_tensor(value):
                    shape, dtype = describe_value(value).values()
            elif role in ("delegate", "control"):
                for source in about.inputs:
                    value = attribute(owner, source.target) if source.op == "get_attr" else None
                    if (called := _body_of(value)) is not None:
                        label = getattr(value, "backend_id", "")
                        inner += self._add_body(called, f"{body}/{source.name}".lstrip("/"), rows, previous)
            inputs = tuple([indexes[source] for source in about.inputs if source in indexes])
            args = about.args if len(inputs) == len(about.inputs) else ""
            indexes[node] = len(rows)
            for index in inner:
                rows[index][_PARENT] = len(rows)
            rows.append(
                [
                    node.name,
                    body,
                    about.op,
                    role,
                    label,
                    args,
                    shape,
                    dtype,
                    *about[5:11],
                    inputs,
                    -1,
                    about.handle,
                ]
            )
        return list(indexes.values())

    def _describe(self, node: Any, previous: dict[Any, Any]) -> Description:
        # fx replaces these objects rather than editing them, so identity tells whether they changed.
        marks = (node.target, node.args, node.kwargs, *map(node.meta.get, _DESCRIBED_META))
        known = previous.get(node)
        if known is None or not all(map(operator.is_, marks, known[0])):
            known = marks, describe(node)
        self._seen[node] = known
        return known[1]


def _body_of(value: Any) -> Any:
    body = getattr(value, "original_module", value)
    return body if not is_tensor(body) and _fx_graph(body) is not None else None


def _with_borrowed_places(rows: list[list[Any]]) -> list[Node]:
    """Weights, quantize nodes and whatever a pass inserted take the module of the operator that they serve."""
    nodes = [Node._make(row) for row in rows]
    places = [row[_PLACE] for row in rows]
    lacking = [
        node.role not in ("input", "output", "delegate")
        and (
            node.module is None
            or node.role == "weight"
            or (not node.module and node.role in _BORROWS_ITS_PLACE)
        )
        for node in nodes
    ]

    def borrow(index: int, lender: int) -> None:
        if (
            lacking[index]
            and not lacking[lender]
            and nodes[lender].role not in ("input", "output", "delegate")
        ):
            places[index], lacking[index] = places[lender], False

    def from_producers(roles: tuple[str, ...]) -> None:
        for index, node in enumerate(nodes):
            if lacking[index] and node.role in roles and node.inputs:
                borrow(index, node.inputs[0])

    from_producers(("quantize", "getitem"))
    for index in reversed(range(len(nodes))):
        for source in nodes[index].inputs:
            borrow(source, index)
    from_producers(("quantize", "dequantize", "getitem", "op", "control"))
    for index, node in enumerate(nodes):
        if node.role == "delegate":
            places[index] = ["", "", "", ""]  # It stands for many places.
        elif node.parent >= 0 and nodes[node.parent].role == "control" and not places[index][0]:
            places[index] = [*places[node.parent][:2], *places[index][2:]]
    return [
        Node._make((*row[:_MODULE], place[0] or "", *place[1:], *row[_PLACE.stop :]))
        for row, place in zip(rows, places, strict=True)
    ]
