"""Find the convolutions and matrix products of whose result the method keeps only a slice."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from observatory.lens import Node
from observatory.schema.graph import family_of
from observatory.schema.layers import NeedlessProducts
from observatory.schema.work import is_heavy, rough_count, work

from .flow import DataFlow, only_carries
from .ledger import Ledger

_CUTS = frozenset({"slice", "select", "narrow"})
_ELEMENTWISE = frozenset({"add", "sub", "mul", "div", "relu", "gelu", "tanh", "sigmoid", "clamp", "hardtanh"})
_FARTHEST = 12
"""A slice that is further from the product than this is not looked for, which keeps the search quick."""


def discarded_products(ledger: Ledger) -> Iterator[NeedlessProducts]:
    for method, flow in ledger.flows.items():
        parts = {it.node: it for it in ledger.parts if it.method == method and it.node and is_heavy(it.node)}
        costs = {node: work(flow.graph, node) for node in parts}
        wasted = {
            node: round(cost * (1 - _share_read(flow, node, _FARTHEST))) for node, cost in costs.items()
        }
        if worst := sorted((node for node in wasted if wasted[node]), key=lambda node: -wasted[node]):
            names = list(dict.fromkeys(ledger.name_of(parts[node]) for node in worst))
            where = ledger.where(parts[worst[0]])
            yield NeedlessProducts(method, sum(wasted.values()), sum(costs.values()), names, where)


def _share_read(flow: DataFlow, node: Node, steps: int) -> float:
    """Returns an upper bound, as overlapping slices count twice."""
    share, further = 0.0, functools.partial(_share_read, flow, steps=steps - 1)
    for user in flow.users(node):
        family = family_of(user.op).removesuffix("_copy")
        keeps_its_size = rough_count(user) == rough_count(node)
        if not steps or share >= 1:
            return 1.0
        if family in _CUTS:
            share += further(user) * rough_count(user) / (rough_count(node) or 1)
        elif keeps_its_size and (only_carries(user) or user.role == "input" or family in _ELEMENTWISE):
            share += further(user)
        else:
            return 1.0
    # What nothing seems to read is written into a buffer, or leaves in a way that cannot be followed.
    return min(share, 1.0) or 1.0
