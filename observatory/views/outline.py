"""Outline a session's tree and findings, as the explorer first shows them."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from observatory.analysis.failures import error_line
from observatory.archive.records import Record
from observatory.archive.rows import Siblings
from observatory.schema.findings import Finding
from observatory.schema.graph import is_within
from observatory.schema.passes import PASS
from observatory.schema.views import Link

if TYPE_CHECKING:
    from observatory.sessions import Session

_KEPT_AT_EACH_END = 50


@dataclass(frozen=True)
class Omitted:
    """Stands for the middle of a very long run of like records."""

    count: int
    kind: str


@dataclass
class Branch:
    """This is a record, a gap or a region's name, with what is shown below it."""

    item: Record | Omitted | str
    children: list[Branch] = field(default_factory=list)
    passes: int = 0
    """So many passes ran during it."""


def branches(session: Session, each_end: int | None, keep: Collection[int] = ()) -> list[Branch]:
    """Returns the tree, with only the first and last `each_end` of like siblings. Passes and `keep` always stay.

    Only the records that are shown are read, since a session may hold a loop of 100,000.
    """
    regions: dict[tuple[str, ...], Branch] = {(): Branch("")}
    shown: dict[int, Branch] = {}

    def region_at(path: tuple[str, ...]) -> Branch:
        if path not in regions:
            regions[path] = Branch(path[-1])
            region_at(path[:-1]).children.append(regions[path])
        return regions[path]

    places = [
        (number, gap, siblings)
        for siblings in session._reader.siblings()
        for number, gap in _abridged(siblings, each_end, keep)
    ]
    for number, gap, (parent, kind, region, _) in sorted(places, key=lambda place: place[0]):
        if parent is None or parent in shown:
            holder = region_at(session._region_path(region)) if parent is None else shown[parent]
            holder.children.append(branch := Branch(gap or kind))
            if not gap:
                shown[number] = branch
    for record in reversed(session._records_of(session._reader.records_among(shown))):
        shown[record.id].item = record
        if record.parent is not None:
            shown[record.parent].passes += shown[record.id].passes
            if record.kind == PASS:
                shown[record.parent].passes += 1
    return regions[()].children


def _abridged(
    siblings: Siblings, each_end: int | None, keep: Collection[int]
) -> Iterator[tuple[int, Omitted | None]]:
    """Yields the id of each that is shown; and each gap, by the first id in it."""
    ids = siblings.ids
    if each_end is None or siblings.kind == PASS or len(ids) <= 2 * each_end:
        yield from ((number, None) for number in ids)
        return
    kept = (bisect.bisect_left(ids, number) for number in set(keep).intersection(ids))
    done = 0
    for at in sorted({*range(each_end), *kept, *range(len(ids) - each_end, len(ids))}):
        if at > done:
            yield ids[done], Omitted(at - done, siblings.kind)
        yield ids[at], None
        done = at + 1


def tree_json(session: Session) -> list[dict[str, Any]]:
    cited = [session.record(finding.record) for finding in session._findings() if finding.record]
    keep = {each.id for record in cited for each in (record, *record.ancestors())}

    def as_json(branch: Branch) -> dict[str, Any]:
        item, children = branch.item, [as_json(child) for child in branch.children]
        if isinstance(item, Omitted):
            return {"type": "gap", "count": item.count, "kind": item.kind}
        if isinstance(item, str):
            return {"type": "region", "name": item, "children": children}
        return {"type": "record", "record": entry(item), "children": children}

    return [as_json(branch) for branch in branches(session, _KEPT_AT_EACH_END, keep)]


def entry(record: Record) -> dict[str, Any]:
    fields = ("id", "name", "kind", "lens", "status", "seconds", "summary", "sources")
    graphs = {side: record._keys(side) for side in ("graphs", "before")}
    cause = {"summary": line} if (line := error_line(record)) else {}
    return {**{name: getattr(record, name) for name in fields}, **graphs, **cause}


def evidence_of(session: Session, finding: Finding) -> Link | None:
    """Returns where a click on it leads: to a run that went wrong, and otherwise to its node."""
    record = session.record(finding.record) if finding.record else None
    if record and record.stage == "device" and (record.status != "ok" or finding.severity == "error"):
        return Link(record.id)
    return link_of(session, finding)


def link_of(session: Session, finding: Finding) -> Link | None:
    """Returns the finding's node, in the nearest recorded graph that has it."""
    if finding.record is None:
        return None
    own, where = session.record(finding.record), finding.where
    own_method = _method_of(own)
    if where.node or where.module:
        for record in (own, *own.ancestors(), *own.root.lineage()):
            graphs = [*record.graphs.items(), *record.before.items()]
            # Methods share the names of their nodes and modules, so only the finding's own will do.
            for method, graph in [it for it in graphs if it[0] == own_method] or graphs:
                within = [node for node in graph if is_within(node.module, where.module or "")]
                named = [node for node in within if where.node in (node.id, node.name)]
                alike = [
                    node
                    for node in within
                    if node.role == "op" and where.module and where.op in (None, node.op)
                ]
                # The graph that had the very operator may never have been finished.
                lines = (f"{where.file}:{where.line}", *([""] if where.module and where.file else []))
                for node in named or alike or [it for it in within if it.role == "op" and it.source in lines]:
                    return Link(record.id, node.id, method)
    return Link(own.id, method=own_method)


def _method_of(record: Record) -> str | None:
    """Returns the method that a record is about, where it or a call around it names one."""
    for each in (record, *record.ancestors()):
        if isinstance(each.data, dict) and isinstance(method := each.data.get("method"), str):
            return method
    return None
