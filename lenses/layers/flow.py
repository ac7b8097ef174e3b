"""Answer questions about a recorded graph: what feeds a node, what reads it, and what depends on no input."""

from __future__ import annotations

import functools
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from observatory.lens import Graph, Node
from observatory.schema.graph import family_of
from observatory.schema.work import is_heavy

_CARRIES = re.compile(
    r"_?(view|reshape|permute|t|numpy_T|transpose|expand|squeeze|unsqueeze|to|to_dim_order|clone|clone_dim_order"
    r"|contiguous|detach|alias|lift_fresh)(_copy)?"
)
_RANDOM = re.compile(r"rand|bernoulli|dropout|normal|uniform|multinomial")
_FARTHEST = 6
"""A weight reaches its operator through a few changes of layout and a quantizer at most."""


def is_operator(node: Node) -> bool:
    return node.role in ("op", "quantize", "dequantize") and node.op != "alloc"


def only_carries(node: Node) -> bool:
    """Says whether its result is its input again, in another shape or precision."""
    return node.role in ("quantize", "dequantize", "getitem") or bool(
        _CARRIES.fullmatch(family_of(node.op) or node.op)
    )


def values_in(node: Node) -> int | None:
    """Counts the values of a node's result, or returns None where a size is dynamic."""
    sizes = [size for size in node.sizes if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(node.sizes) else None


def with_fused_places(graph: Graph, lowered: Graph | None) -> Graph:
    """An operator that `to_executorch` made by fusing others has no place, and takes the one that its weight had."""
    weights = {node.label: node for node in lowered or () if node.role == "weight" and not node.body}
    origins = {node.origin for node in lowered or ()}
    nodes = list(graph)
    for index, node in enumerate(graph):
        if is_operator(node) and not node.body and node.origin not in origins:
            labels = (graph[source].label for source in node.inputs if graph[source].role == "weight")
            if was := weights.get(next(labels, "")):
                nodes[index] = node._replace(
                    module=was.module, module_type=was.module_type, source=was.source
                )
    return Graph(nodes)


class DataFlow:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._readers: defaultdict[str, list[Node]] = defaultdict(list)
        self._bodies: defaultdict[str, list[Node]] = defaultdict(list)
        for node in graph:
            for index in node.inputs:
                self._readers[graph[index].id].append(node)
            if node.parent >= 0:
                self._bodies[graph[node.parent].id].append(node)

    def body(self, call: Node) -> list[Node]:
        return self._bodies[call.id]

    def readers(self, node: Node) -> list[Node]:
        return self._readers[node.id]

    def users(self, node: Node) -> list[Node]:
        """Is like `readers`, but at the edge of a delegate gives the node that has the value on the other side."""
        readers, across = self.readers(node), self._across_delegates[node.id]
        own = [
            it
            for it in readers
            if it.role != "delegate" and not (it.role == "output" and self.is_in_a_delegate(it))
        ]
        return own + across if len(own) + len(across) >= len(readers) else readers

    @functools.cached_property
    def _across_delegates(self) -> defaultdict[str, list[Node]]:
        found: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self.graph:
            other_side = {"input": self._argument_for, "getitem": self._result_for}.get(node.role)
            if other_side and (same := other_side(node)):
                found[same.id].append(node)
        return found

    def inputs(self, node: Node) -> list[Node]:
        return [self.graph[index] for index in node.inputs]

    def paths_to_operators(self, node: Node, steps: int = _FARTHEST) -> Iterator[list[Node]]:
        """Yields each path from a value to an operator that computes with it. The path ends with that operator."""
        for reader in self.readers(node):
            if steps and only_carries(reader):
                yield from ([reader, *way] for way in self.paths_to_operators(reader, steps - 1))
            elif is_operator(reader):
                yield [reader]

    def weights_behind(self, node: Node, steps: int = _FARTHEST) -> Iterator[Node]:
        for source in self.inputs(node):
            if source.role == "weight":
                yield source
            elif steps and only_carries(source):
                yield from self.weights_behind(source, steps - 1)

    def is_in_a_delegate(self, node: Node) -> bool:
        while node.parent >= 0:
            node = self.graph[node.parent]
            if node.role == "delegate":
                return True
        return False

    def branch_of(self, node: Node) -> str:
        """Returns the branch of a condition or the body of a loop that holds it, or nothing."""
        while node.parent >= 0 and self.graph[node.parent].role != "control":
            node = self.graph[node.parent]
        return node.body

    @functools.cached_property
    def product_origins(self) -> set[str]:
        """Returns the calls of the model that became convolutions, matrix products or attention."""
        return {node.origin for node in self.graph if is_heavy(node)}

    @functools.cached_property
    def containers(self) -> set[str]:
        """Returns the modules that hold other modules with operators. The model itself always counts as one."""
        found = {""}
        for module in {node.module for node in self.graph if is_operator(node)}:
            while module := module.rpartition(".")[0]:
                found.add(module)
        return found

    def constant_nodes(self, changing: Collection[str]) -> set[str]:
        """Returns the ids of the nodes whose results are the same in every call.

        `changing` names the mutable buffers.
        """
        constant: set[str] = set()
        for node in self.graph:
            if node.role == "weight":
                is_constant = node.name not in changing
            elif node.role == "input":
                given = self._argument_for(node)
                is_constant = given is not None and given.id in constant
            elif node.role == "getitem" and (result := self._result_for(node)):
                is_constant = result.id in constant
            elif node.role == "control" or _RANDOM.search(node.op):
                is_constant = False
            else:
                is_constant = all(source.id in constant for source in self.inputs(node))
            if is_constant:
                constant.add(node.id)
        return constant

    def _argument_for(self, placeholder: Node) -> Node | None:
        """Returns what a delegate's call passes for an input of its body. Weights keep their role on both sides."""
        if placeholder.parent < 0 or (call := self.graph[placeholder.parent]).role != "delegate":
            return None
        given = [node for node in self.inputs(call) if node.role != "weight"]
        taken = [node for node in self.body(call) if node.role == "input"]
        return given[taken.index(placeholder)] if len(given) == len(taken) else None

    def _result_for(self, getitem: Node) -> Node | None:
        """Returns the node inside a delegate whose value this takes from its call."""
        call = self.graph[getitem.inputs[0]] if getitem.inputs else None
        if call is None or call.role != "delegate" or not self.body(call):
            return None
        results = self.inputs(self.body(call)[-1])
        is_complete = len(results) == len(call.dtype.split(";"))
        return results[getitem.arguments["index"]] if is_complete else None
