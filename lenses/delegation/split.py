"""Work out how a lowered method is split between delegates and the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from observatory.lens import Graph, Node, Record, Session
from observatory.lens_internals import partitionings_behind
from observatory.schema.delegation import NO_REASON, PARTITION
from observatory.schema.graph import family_of
from observatory.schema.work import delegate_of, work

_LOWERINGS_JUDGED = 20
"""Each lowering's graphs are decoded whenever findings are read, and a sweep may make hundreds."""


@dataclass
class Partition:
    node: Node
    operators: list[Node] = field(default_factory=list)
    share: float = 0.0

    @property
    def backend(self) -> str:
        return self.node.label


@dataclass
class Fallback:
    node: Node
    share: float
    reason: str


@dataclass
class Split:
    record: Record
    method: str
    graph: Graph
    partitioners: list[str]
    partitions: list[Partition]
    fallbacks: list[Fallback]
    """The largest share of the work comes first."""

    @property
    def cpu_share(self) -> float:
        return sum(fallback.share for fallback in self.fallbacks)


def final_splits(session: Session) -> Iterator[Split]:
    """Yields the splits of each lowering with a partitioner, unless another one then went on with its result."""
    roots = list(dict.fromkeys(record.root for record in session.find(PARTITION)))[-_LOWERINGS_JUDGED:]
    continued = {earlier.id for root in roots for earlier in root.lineage()}
    for root in roots:
        if root.status == "ok" and root.id not in continued:
            yield from splits_of(session, root)


def newest_splits(session: Session) -> list[Split]:
    """Returns the last of `final_splits` for each method."""
    return list({split.method: split for split in final_splits(session)}.values())


def splits_of(session: Session, record: Record) -> Iterator[Split]:
    choices = partitionings_behind(session, record)
    for method, graph in record.graphs.items():
        own = [it for it in choices if it.data["method"] == method]
        if own or any(node.role == "delegate" for node in graph):
            reasons = {name: why for it in own for name, why in it.data["reasons"].items()}
            yield Split(record, method, graph, [it.name for it in own], *_divide(graph, reasons))


def _divide(graph: Graph, reasons: dict[str, str]) -> tuple[list[Partition], list[Fallback]]:
    costs = [work(graph, node) for node in graph]
    total = sum(costs) or 1
    partitions = {index: Partition(node) for index, node in enumerate(graph) if node.role == "delegate"}
    fallbacks = []
    for node, cost in zip(graph, costs, strict=True):
        if node.role not in ("op", "quantize", "dequantize"):
            continue
        if (owner := delegate_of(graph, node)) is None:
            fallbacks.append(Fallback(node, cost / total, reasons.get(node.name, NO_REASON)))
        else:
            partitions[owner].share += cost / total
            if node.role == "op":
                partitions[owner].operators.append(node)
    return list(partitions.values()), sorted(fallbacks, key=lambda fallback: -fallback.share)


def commonest(nodes: list[Node], most: int = 4) -> str:
    counts = Counter(family_of(node.op) or node.op for node in nodes)
    shown = ", ".join(f"{name} ×{count}" for name, count in counts.most_common(most))
    return f"{shown}, …" if len(counts) > most else shown
