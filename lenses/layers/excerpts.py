"""Find the weights and buffers that are stored whole, though every call reads only one small part of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from observatory.formats.dtypes import bits_in
from observatory.lens import Node
from observatory.schema.graph import family_of
from observatory.schema.layers import PartlyRead
from observatory.schema.programs import Program

from .flow import DataFlow, only_carries, values_in
from .ledger import Ledger

_CUTS = frozenset({"slice", "select", "narrow", "embedding", "index_select", "index"})


def partly_read(
    ledger: Ledger, constant: Mapping[str, Collection[str]], program: Program
) -> Iterator[PartlyRead]:
    """`constant` has, by method, the ids of the nodes that depend on no input."""
    read: Counter[str] = Counter()
    weights: dict[str, Node] = {}
    for method, flow in ledger.flows.items():
        planned = {it.node: it.size for it in program.methods[method].tensors}
        for node in flow.graph:
            if node.role == "weight":
                weights[node.label] = node
                read[node.label] += _Reach(flow, constant[method], planned).values_read(node)
    for part, weight in ledger.owned:
        stored = weights.pop(weight.label, None)
        if stored is None or weight.stored.is_state:
            continue
        values, used = values_in(stored) or 0, read[weight.label]
        if 0 < used < values:
            spare = weight.stored.size * (values - used) // values
            yield PartlyRead(weight.label, stored.shape, values, used, spare, ledger.where(part))


@dataclass
class _Reach:
    flow: DataFlow
    constant: Collection[str]
    planned: Mapping[str, int]
    """These are the bytes that the memory plan gives each result. A dynamic size has its bound there."""

    def values_read(self, node: Node) -> int:
        """Returns an upper bound: overlapping cuts count twice, and a cut that an input places may reach anything."""
        flow, whole, read = self.flow, self._most_values(node) or 0, 0
        for reader in flow.readers(node):
            inside = flow.body(reader) if node.role == "weight" and reader.role == "delegate" else []
            if any(it.role == "weight" and it.label == node.label for it in inside):
                continue  # The delegate's body has the weight again, with its real readers.
            values = self._most_values(reader)
            is_fixed = values is not None and (
                reader.id in self.constant or self._begins_at_one_place(reader)
            )
            is_cut = _family(reader) in _CUTS and flow.inputs(reader)[0] == node
            if not is_fixed or not (is_cut or (only_carries(reader) and values == whole)):
                return whole
            # A value that leaves a delegate is read by the body's output, and so counts in full.
            read += self.values_read(reader)
        return min(whole, read)

    def _most_values(self, node: Node) -> int | None:
        if values_in(node) is None and node.parent < 0 and node.name in self.planned:
            return self.planned[node.name] * 8 // bits_in(node.dtype)
        return values_in(node)

    def _begins_at_one_place(self, cut: Node) -> bool:
        """Such a cut reaches no further than its largest size, as in `table[:n]` or `embedding(arange(n))`."""
        graph = self.flow.graph
        if _family(cut) == "embedding":
            indices = graph.argument(cut, "indices")
            while indices and only_carries(indices) and indices.inputs:
                indices = graph[indices.inputs[0]]
            return bool(indices and _family(indices) == "arange" and not graph.argument(indices, "start"))
        return _family(cut) == "slice" and not graph.argument(cut, "start")


def _family(node: Node) -> str:
    return family_of(node.op).removesuffix("_copy")
