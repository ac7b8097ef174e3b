"""Find the convolutions and matrix products that depend on no input, or of which only a slice is kept."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping

from observatory.lens import Node
from observatory.schema.graph import family_of
from observatory.schema.layers import NeedlessProducts
from observatory.schema.work import is_heavy, rough_count, work

from .flow import DataFlow, only_carries, values_in
from .ledger import Ledger
from .parts import Part

_CUTS = frozenset({"slice", "select", "narrow"})
_ELEMENTWISE = frozenset({"add", "sub", "mul", "div", "relu", "gelu", "tanh", "sigmoid", "clamp", "hardtanh"})
_FARTHEST = 12
"""A slice that is further from the product than this is not looked for, which keeps the search quick."""


def constant_products(ledger: Ledger, constant: Mapping[str, Collection[str]]) -> Iterator[NeedlessProducts]:
    """`constant` has, by method, the ids of the nodes that depend on no input."""
    for method in ledger.flows:
        parts = _products_of(ledger, method)
        # Where a size is dynamic, the method's other work may be of any size.
        if all(values_in(node) is not None for node in parts):
            shares = {node: 1.0 for node in parts if node.id in constant[method]}
            yield from _needless(ledger, method, parts, shares)


def discarded_products(ledger: Ledger) -> Iterator[NeedlessProducts]:
    for method, flow in ledger.flows.items():
        parts = _products_of(ledger, method)
        shares = {node: 1 - _share_read(flow, node, _FARTHEST) for node in parts}
        yield from _needless(ledger, method, parts, shares)


def _products_of(ledger: Ledger, method: str) -> dict[Node, Part]:
    return {it.node: it for it in ledger.parts if it.method == method and it.node and is_heavy(it.node)}


def _needless(
    ledger: Ledger, method: str, parts: dict[Node, Part], shares: dict[Node, float]
) -> Iterator[NeedlessProducts]:
    """`shares` says how much of each product's work is needless."""
    costs = {node: work(ledger.flows[method].graph, node) for node in parts}
    wasted = {node: round(costs[node] * share) for node, share in shares.items()}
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
