"""Which node of one graph became which node of another. `frontend/src/graph` matches in the same way."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from observatory.graphs.graph import Graph, Node

_Key = Callable[[Node], Hashable | None]

# From the surest evidence to the weakest. A key of None means that the node lacks this evidence.
_EVIDENCE: tuple[_Key, ...] = (
    lambda node: (node.role, node.label) if node.label else None,
    lambda node: (node.op, node.module, node.source, node.origin) if node.origin else None,
    lambda node: (node.op, node.handle) if node.handle else None,
    lambda node: (node.op, node.module, node.source, node.args, node.shape),
    lambda node: (node.op, node.module, node.source) if node.module or node.source else None,
    lambda node: (node.op, node.id),
    lambda node: (node.role, node.module, node.origin) if node.origin and node.role == "op" else None,
)


@dataclass(frozen=True)
class Difference:
    added: list[Node]
    removed: list[Node]
    altered: list[tuple[Node, Node]]
    """Nodes that stayed but have another operator, arguments, shape, dtype or inputs, before and after."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.altered)

    def __str__(self) -> str:
        counts = (("+", self.added), ("-", self.removed), ("~", self.altered))
        return " ".join(f"{sign}{len(nodes)}" for sign, nodes in counts if nodes) or "no change"


def diff(before: Graph, after: Graph) -> Difference:
    """What changed, by provenance and structure, so that a renaming is no change."""
    if before.same_as(after):
        return Difference([], [], [])
    pairs = match(before, after)
    kept = set(pairs.values())
    return Difference(
        added=[node for index, node in enumerate(after) if index not in kept],
        removed=[node for index, node in enumerate(before) if index not in pairs],
        altered=[
            (before[old], after[new])
            for old, new in sorted(pairs.items())
            if before.signatures[old] != after.signatures[new] and _altered(before[old], after[new], pairs)
        ],
    )


def match(before: Graph, after: Graph) -> dict[int, int]:
    """Index in `before` to index in `after`. Nodes with equal evidence pair up in graph order."""
    pairs: dict[int, int] = {}
    left, right = list(range(len(before))), list(range(len(after)))

    def pair_by(old_key: Callable[[int], Hashable | None], new_key: Callable[[int], Hashable | None]) -> None:
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for index in right:
            waiting[new_key(index)].append(index)
        for index in left:
            if (key := old_key(index)) is not None and waiting.get(key):
                pairs[index] = waiting[key].popleft()
        taken = set(pairs.values())
        left[:] = [index for index in left if index not in pairs]
        right[:] = [index for index in right if index not in taken]

    def by(key: _Key, graph: Graph) -> Callable[[int], Hashable | None]:
        return lambda index: key(graph[index])

    pair_by(before.signatures.__getitem__, after.signatures.__getitem__)
    for key in _EVIDENCE:
        pair_by(by(key, before), by(key, after))
    return pairs


def _altered(old: Node, new: Node, pairs: dict[int, int]) -> bool:
    if (old.op, old.args, old.shape, old.dtype, old.quant) != (
        new.op,
        new.args,
        new.shape,
        new.dtype,
        new.quant,
    ):
        return True
    return tuple(pairs.get(index) for index in old.inputs) != new.inputs
