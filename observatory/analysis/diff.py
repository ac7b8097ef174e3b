"""Work out which node of one graph became which node of another. `frontend/src/graph/change/match.ts` is its twin."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from observatory.schema.graph import Graph, Node

_Key = Callable[[Node], Hashable | None]
_IndexKey = Callable[[int], Hashable | None]

# From the surest evidence to the weakest. A key of None means that the node lacks this evidence.
_PROVENANCE: tuple[_Key, ...] = (
    lambda node: (node.role, node.label) if node.label else None,
    lambda node: node.body if node.role == "output" else None,
    lambda node: (node.op, node.module, _line(node), node.origin) if node.origin else None,
    lambda node: (node.op, node.origin, node.args, node.shape) if node.origin and _serves(node) else None,
    lambda node: (node.op, node.module, node.handle) if node.handle else None,
    lambda node: (node.op, node.module, _line(node), node.args, node.shape) if not node.label else None,
    lambda node: (node.op, node.module, _line(node)) if node.source and not node.label else None,
)
_LAST_RESORTS: tuple[_Key, ...] = (
    lambda node: (node.op, node.module, node.args, node.shape) if not node.label else None,
    lambda node: (node.op, node.module, node.id),
    lambda node: (_stem(node), node.module, node.origin or node.name) if node.role == "op" else None,
)


@dataclass(frozen=True)
class GraphDifference:
    added: list[Node]
    removed: list[Node]
    altered: list[tuple[Node, Node]]
    """These are nodes that stayed but have another operator, arguments, shape, dtype or inputs, before and after."""

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.altered)

    def __str__(self) -> str:
        counts = (("+", self.added), ("-", self.removed), ("~", self.altered))
        return " ".join(f"{sign}{len(nodes)}" for sign, nodes in counts if nodes) or "no change"


def diff(before: Graph, after: Graph) -> GraphDifference:
    """Returns what changed, by provenance and structure, so that a renaming is no change."""
    if before.same_as(after):
        return GraphDifference([], [], [])
    pairs = match(before, after)
    kept = set(pairs.values())
    return GraphDifference(
        added=[node for index, node in enumerate(after) if index not in kept],
        removed=[node for index, node in enumerate(before) if index not in pairs],
        altered=[
            (before[old], after[new])
            for old, new in sorted(pairs.items())
            if before.signatures[old] != after.signatures[new] and _altered(before[old], after[new], pairs)
        ],
    )


def match(before: Graph, after: Graph) -> dict[int, int]:
    """Maps each index in `before` to the index of the same node in `after`."""
    matcher = _Matcher(before, after)
    matcher.pair(before.signatures.__getitem__, after.signatures.__getitem__)
    for key in _PROVENANCE:
        matcher.pair_by(key, only_unique=True)
    matcher.spread()
    for key in (*_PROVENANCE, *_LAST_RESORTS):
        matcher.pair_by(key)
    matcher.pair_by(_exchanged, only_unique=True)
    return matcher.pairs


class _Matcher:
    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.pairs: dict[int, int] = {}
        # Dicts serve as ordered sets of what is still unpaired.
        self.left, self.right = dict.fromkeys(range(len(before))), dict.fromkeys(range(len(after)))

    def join(self, old: int, new: int) -> None:
        self.pairs[old] = new
        del self.left[old], self.right[new]

    def pair(self, old_key: _IndexKey, new_key: _IndexKey, only_unique: bool = False) -> None:
        """Nodes with equal keys pair up in graph order."""
        candidates = _grouped(self.right, new_key)
        for key, olds in _grouped(self.left, old_key).items():
            news = candidates.get(key, [])
            if not only_unique or len(olds) == len(news) == 1:
                for old, new in zip(olds, news, strict=False):
                    self.join(old, new)

    def pair_by(self, key: _Key, only_unique: bool = False) -> None:
        self.pair(lambda old: key(self.before[old]), lambda new: key(self.after[new]), only_unique)

    def spread(self) -> None:
        """Tells look-alikes apart by their paired neighbours: first by what they read, then by what reads them."""
        readers = _grouped(self.right, lambda new: (_look(self.after[new]), self.after[new].inputs))
        for old in list(self.left):
            node = self.before[old]
            if node.inputs and (news := readers.get((_look(node), tuple(map(self.pairs.get, node.inputs))))):
                self.join(old, news.pop(0))
        for reader in reversed(range(len(self.before))):
            if reader in self.pairs:
                inputs = self.before[reader].inputs, self.after[self.pairs[reader]].inputs
                for old, new in zip(*inputs, strict=False):
                    free = old in self.left and new in self.right
                    if free and _look(self.before[old]) == _look(self.after[new]):
                        self.join(old, new)


def _grouped(indexes: Iterable[int], key: _IndexKey) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for index in indexes:
        if (value := key(index)) is not None:
            groups.setdefault(value, []).append(index)
    return groups


def _line(node: Node) -> str:
    """A line's text outlasts edits above it and a move of the file."""
    return node.code or node.source


def _stem(node: Node) -> str:
    """`aten.view.default` and `aten.view_copy.out` are forms of one operator."""
    return re.sub(r"(_copy|_)?\.\w+$", "", node.op)


def _exchanged(node: Node) -> Hashable | None:
    """One operator was exchanged for one other, as when `conv2d` becomes `convolution`."""
    return (node.module, node.origin or node.name) if node.role == "op" and node.shape else None


def _look(node: Node) -> Hashable:
    return node.op, node.label, "" if _serves(node) else node.module, node.args


def _serves(node: Node) -> bool:
    """Its module is only that of a neighbour, and changes when the neighbour goes."""
    return node.role in ("quantize", "dequantize", "getitem")


def _altered(old: Node, new: Node, pairs: dict[int, int]) -> bool:
    # A weight is the same weight as an attribute or a placeholder, and some stages note no shapes.
    return (
        (old.op != new.op and old.role != "weight")
        or (old.args, old.quant) != (new.args, new.quant)
        or (bool(old.shape and new.shape) and (old.shape, old.dtype) != (new.shape, new.dtype))
        or tuple(map(pairs.get, old.inputs)) != new.inputs
    )
