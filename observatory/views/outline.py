"""A session's tree and findings, as the explorer first shows them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.findings import Finding
from observatory.records import Record, Region
from observatory.views.types import Link

if TYPE_CHECKING:
    from observatory.sessions import Session

_KEPT_AT_EACH_END = 50


@dataclass(frozen=True)
class Gap:
    """Stands for the middle of a very long run of like records."""

    count: int
    kind: str


def abridged(
    siblings: Sequence[Region | Record], keep: set[int | None], each_end: int = _KEPT_AT_EACH_END
) -> Iterator[Region | Record | Gap]:
    """The first and last of each kind and status, and those to `keep`. Passes are never left out."""
    totals = Counter((each.kind, each.status) for each in siblings if isinstance(each, Record))
    seen: Counter[tuple[str, str]] = Counter()
    skipped: Counter[str] = Counter()
    for each in siblings:
        if isinstance(each, Record) and each.kind != "pass":
            seen[group := (each.kind, each.status)] += 1
            if each_end < seen[group] <= totals[group] - each_end and each.id not in keep:
                skipped[each.kind] += 1
                continue
        yield from (Gap(count, kind) for kind, count in skipped.items())
        skipped.clear()
        yield each


def tree_json(session: Session, root: Region, records: list[Record]) -> list[dict[str, Any]]:
    keep = {session.record(it.record).root.id if it.record else None for it in session._findings()}
    keep |= {finding.record for finding in session._findings()}
    children: defaultdict[int | None, list[Record]] = defaultdict(list)
    for record in records:
        children[record.parent].append(record)

    def branches(siblings: Sequence[Region | Record]) -> list[dict[str, Any]]:
        return [branch(each) for each in abridged(siblings, keep)]

    def branch(each: Region | Record | Gap) -> dict[str, Any]:
        if isinstance(each, Gap):
            return {"type": "gap", "count": each.count, "kind": each.kind}
        if isinstance(each, Region):
            return {"type": "region", "name": each.name, "children": branches(each.children)}
        return {"type": "record", "record": entry(each), "children": branches(children.get(each.id, ()))}

    return branches(root.children)


def entry(record: Record) -> dict[str, Any]:
    fields = ("id", "name", "kind", "lens", "status", "seconds", "summary", "sources")
    graphs = {side: record._keys(side) for side in ("graphs", "before")}
    return {**{name: getattr(record, name) for name in fields}, **graphs}


def link_of(session: Session, finding: Finding) -> Link | None:
    """The finding's node, in the nearest recorded graph that has it."""
    if finding.record is None:
        return None
    own, where = session.record(finding.record), finding.where
    if where.node or where.module:
        for record in (own, *own.ancestors(), *own.root.lineage()):
            for method, graph in (*record.graphs.items(), *record.before.items()):
                within = [
                    node
                    for node in graph
                    if not where.module or f"{node.module}.".startswith(f"{where.module}.")
                ]
                named = [node for node in within if where.node in (node.id, node.name)]
                alike = [
                    node
                    for node in within
                    if node.role == "op" and where.module and where.op in (None, node.op)
                ]
                for node in named or alike:
                    return Link(record.id, node.id, method)
    return Link(own.id)
