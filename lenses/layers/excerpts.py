"""Find the weights and buffers that are stored whole, though every call reads only one small part of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from observatory.lens import Node
from observatory.schema.graph import family_of
from observatory.schema.layers import PartlyRead

from .flow import DataFlow, only_carries, values_in
from .ledger import Ledger

_CUTS = frozenset({"slice", "select", "narrow", "embedding", "index_select", "index"})


def partly_read(ledger: Ledger, constant: Mapping[str, Collection[str]]) -> Iterator[PartlyRead]:
    """`constant` has, by method, the ids of the nodes that depend on no input."""
    read: Counter[str] = Counter()
    weights: dict[str, Node] = {}
    for method, flow in ledger.flows.items():
        for node in flow.graph:
            if node.role == "weight":
                weights[node.label] = node
                read[node.label] += _values_read(flow, node, constant[method])
    for part, weight in ledger.owned:
        stored = weights.pop(weight.label, None)
        if stored is None or weight.stored.is_state:
            continue
        values, used = values_in(stored) or 0, read[weight.label]
        if 0 < used < values:
            spare = weight.stored.size * (values - used) // values
            yield PartlyRead(weight.label, stored.shape, values, used, spare, ledger.where(part))


def _values_read(flow: DataFlow, node: Node, constant: Collection[str]) -> int:
    """Returns an upper bound: overlapping cuts count twice, and a cut that depends on an input may reach anything."""
    whole, read = values_in(node) or 0, 0
    for reader in flow.readers(node):
        inside = flow.body(reader) if node.role == "weight" and reader.role == "delegate" else []
        if any(it.role == "weight" and it.label == node.label for it in inside):
            continue  # The delegate's body has the weight again, with its real readers.
        is_fixed = reader.id in constant and values_in(reader) is not None
        is_cut = family_of(reader.op).removesuffix("_copy") in _CUTS and flow.inputs(reader)[0] == node
        if not is_fixed or not (is_cut or (only_carries(reader) and values_in(reader) == whole)):
            return whole
        # A value that leaves a delegate is read by the body's output, and so counts in full.
        read += _values_read(flow, reader, constant)
    return min(whole, read)
