"""Count roughly each operator's work, in multiply-adds or elements touched."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from observatory.schema.graph import Graph, Node

DYNAMIC_SIZE = 64
"""A dynamic dimension counts as this size. It is a guess, which serves only to compare operators' shares."""

_FREE = re.compile(r"\.(view|_unsafe_view|alias|detach|squeeze|unsqueeze|reshape|sym_|_assert)|^[a-z_]+$")
_CONVOLUTION = re.compile(r"\.(convolution|conv\dd)\.")
_PRODUCT = re.compile(r"\.(linear|mm|bmm|matmul|addmm|baddbmm)\.")
_ATTENTION = re.compile(r"scaled_dot_product|sdpa")

# A portable kernel is ten or more times slower than a delegate's, so a tenth of the work can double the time.
_HEAVY_SHARE = 0.1
# Element counts are a rougher guide than multiply-adds, so other operators must have most of the work.
_OTHER_SHARE = 0.5


def is_heavy(node: Node) -> bool:
    return any(pattern.search(node.op) for pattern in (_CONVOLUTION, _PRODUCT, _ATTENTION))


def is_costly_on_the_cpu(node: Node, share: float) -> bool:
    """Says whether operators like this one, with this share of the work, are sure to be slow outside a delegate."""
    return share >= (_HEAVY_SHARE if is_heavy(node) else _OTHER_SHARE)


def work(graph: Graph, node: Node) -> int:
    if node.role not in ("op", "quantize", "dequantize") or _FREE.search(node.op):
        return 0
    result = rough_count(node)

    def sizes(*names: str) -> list[int]:
        return next((_sizes(given) for name in names if (given := graph.argument(node, name))), [])

    if _CONVOLUTION.search(node.op):
        moved = math.prod(sizes("input")) if node.arguments.get("transposed") else result
        return moved * math.prod(sizes("weight")[1:])
    if _PRODUCT.search(node.op):
        return result * math.prod(sizes("mat1", "batch1", "input", "self")[-1:])
    if _ATTENTION.search(node.op):
        return 2 * result * math.prod(sizes("key")[-2:-1])
    # A reduction reads more than it writes. A lookup or a slice does not read all that it is given.
    if re.search("mean|sum|max|min|pool|var", node.op):
        return max(result, math.prod(sizes("self", "input")))
    return result


def rough_count(node: Node) -> int:
    """Counts the values of a node's result, with a guess for each dynamic size."""
    return math.prod(_sizes(node))


def _sizes(node: Node) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC_SIZE for size in node.sizes]


def delegate_of(graph: Graph, node: Node) -> int | None:
    """Returns the index of the delegate call that holds a node."""
    while node.parent >= 0:
        index, node = node.parent, graph[node.parent]
        if node.role == "delegate":
            return index
    return None


def delegated_share(graphs: Iterable[Graph]) -> float:
    costs = [(work(graph, node), delegate_of(graph, node)) for graph in graphs for node in graph]
    return sum(cost for cost, owner in costs if owner is not None) / (sum(cost for cost, _ in costs) or 1)
