"""Turn live programs into recorded graphs."""

from __future__ import annotations

import operator
import re
import sys
import threading
from collections.abc import Mapping
from typing import Any

from observatory.recording.nodes import Description, attribute, describe, describe_value
from observatory.schema.graph import Graph, Node
from observatory.schema.plain import is_tensor

_DESCRIBED_META = ("val", "quant_attrs", "debug_handle", "nn_module_stack", "stack_trace")
_HAS_NO_PLACE = frozenset({"input", "output", "delegate"})
_SERVES_ANOTHER = frozenset({"quantize", "dequantize", "getitem"})
_CHANGES_LAYOUT = re.compile(r"\.(permute|permute_copy|_to_copy|_to_dim_order_copy|TRANSPOSE)\.")
_UNSAID = "\0"
"""Stands for the module of a node that does not say, until it has borrowed one."""


def programs_in(value: Any) -> dict[str, Any]:
    """Returns the graph modules or ExportedPrograms that `value` is or holds, by method. There may be none."""
    if _fx_graph(value) is not None:  # This comes first, since a module is slow to deny an attribute.
        return {"forward": value}
    for holder in ("_edge_programs", "_execution_programs"):
        if isinstance(methods := getattr(value, holder, None), dict):
            return dict(methods)
    if hasattr(value, "items") and isinstance(value, Mapping):  # Asking an ABC about a new class is slow.
        return {str(method): program for method, program in value.items() if _fx_graph(program) is not None}
    return {}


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
        self._marks: list[Any] = []
        self._last: tuple[list[Node], Graph] = ([], Graph([]))

    def take(self, program: Any) -> Graph:
        marks = _marks_of(program)
        if len(marks) == len(self._marks) and all(map(operator.is_, marks, self._marks)):
            return self._last[1]
        previous, self._seen = self._seen, {}
        rows: list[Node] = []
        self._add_body(program, "", rows, previous)
        if rows != (last := self._last)[0]:
            last = self._last = rows, Graph(_with_borrowed_places(rows))
        self._marks = marks
        return last[1]

    def _add_body(self, program: Any, body: str, rows: list[Node], previous: dict[Any, Any]) -> list[int]:
        """Appends the rows of one graph and of the bodies that it calls. Returns the indexes of its own."""
        graph, owner = _fx_graph(program), _owner_of(program)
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
                rows[index] = rows[index]._replace(parent=len(rows))
            rows.append(
                Node(
                    node.name,
                    body,
                    about.op,
                    role,
                    label,
                    args,
                    shape,
                    dtype,
                    about.quant,
                    _UNSAID if about.module is None else about.module,
                    about.module_type,
                    about.source,
                    about.code,
                    about.origin,
                    inputs,
                    -1,
                    about.handle,
                )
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


def _marks_of(program: Any) -> list[Any]:
    """Lists objects that are all still the same ones if neither the graph nor a body in it has changed."""
    marks = [getattr(program, "graph_signature", None)]
    for node in _fx_graph(program).nodes:
        marks += (node, node.name, node.target, node.args, node.kwargs)
        marks += map(node.meta.get, _DESCRIBED_META)
        if (
            node.op == "get_attr"
            and (body := _body_of(attribute(_owner_of(program), node.target))) is not None
        ):
            marks += _marks_of(body)
    return marks


def _owner_of(program: Any) -> Any:
    """Returns the module whose attributes the graph's `get_attr` nodes name."""
    return getattr(program, "graph_module", None) or _fx_graph(program).owning_module


def _body_of(value: Any) -> Any:
    if is_tensor(value):
        return None
    body = getattr(value, "original_module", value)
    return body if _fx_graph(body) is not None else None


def _with_borrowed_places(nodes: list[Node]) -> list[Node]:
    """Weights, quantize nodes and whatever a pass inserted take the place of the operator that they serve."""
    places = {index: node for index, node in enumerate(nodes) if _knows_its_place(node)}

    def borrow(index: int, lender: int) -> None:
        if index not in places and lender in places and nodes[index].role not in _HAS_NO_PLACE:
            places[index] = places[lender]

    undoing = _undoing_a_layout(nodes)
    for index, node in enumerate(nodes):
        if node.inputs and (node.role in _SERVES_ANOTHER or index in undoing):
            borrow(index, node.inputs[0])
    for index in reversed(range(len(nodes))):
        for source in nodes[index].inputs:
            borrow(source, index)
    for index, node in enumerate(nodes):
        if node.inputs:
            borrow(index, node.inputs[0])
            if (
                node.role == "dequantize"
                and nodes[node.inputs[0]].role == "quantize"
                and node.inputs[0] in places
            ):
                places[index] = places[node.inputs[0]]  # A pair is never split, whatever its halves say.
    placed = [_at(node, places.get(index, node)) for index, node in enumerate(nodes)]
    for index, node in reversed(list(enumerate(placed))):
        if not node.module and node.parent >= 0 and (caller := placed[node.parent]).role == "control":
            placed[index] = node._replace(module=caller.module, module_type=caller.module_type)
    return placed


def _undoing_a_layout(nodes: list[Node]) -> set[int]:
    """A backend puts one change of layout before the layers that want it, and another after them to undo it."""
    changed: set[int] = set()
    undoing: set[int] = set()
    for index, node in enumerate(nodes):
        after_a_change = bool(node.inputs) and node.inputs[0] in changed
        changes = node.module == _UNSAID and bool(_CHANGES_LAYOUT.search(node.op))
        if changes and after_a_change:
            undoing.add(index)
        elif changes or after_a_change:
            changed.add(index)
    return undoing


def _knows_its_place(node: Node) -> bool:
    if node.role in _HAS_NO_PLACE or node.role == "weight" or node.module == _UNSAID:
        return False
    return bool(node.module) or node.role not in _SERVES_ANOTHER


def _at(node: Node, place: Node) -> Node:
    if node.role == "delegate":  # It stands for many places.
        return node._replace(module="", module_type="", source="", code="")
    if place is node:
        return node._replace(module="") if node.module == _UNSAID else node
    return node._replace(
        module=place.module, module_type=place.module_type, source=place.source, code=place.code
    )
