"""Show partitions and fallbacks, as tables and as an overlay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from observatory.lens import Facts, Link, Overlay, Record, Score, Session, Table, Tone, View, counted, size
from observatory.schema.delegation import DELEGATE, PARTITION, Delegate, Partitioning
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM
from observatory.schema.work import DYNAMIC_SIZE, delegate_of

from .split import Split, commonest, newest_splits, splits_of

_NOTEWORTHY_SHARE = 0.1
"""The portable kernels are so much slower that a tenth of the work may be most of the time."""
_ESTIMATE = (
    f"Work is estimated from shapes, as multiply-adds or elements. A dynamic size counts as {DYNAMIC_SIZE}."
)


def overview(session: Session) -> Iterator[View]:
    """Shows the newest lowering of each method. Older ones are shown with their records."""
    for split in newest_splits(session):
        yield from _tables(split)


def scores(session: Session) -> Iterator[Score]:
    for program in session.find(PROGRAM, status="ok", last=1):
        if not any(node.role == "delegate" for graph in program.graphs.values() for node in graph):
            yield Score("delegation", "0%", "everything runs on the portable kernels", program.id)
            return
    for split in newest_splits(session):
        # 100% would say that nothing is left.
        share = min(round(100 * (1 - split.cpu_share)), 99 if split.fallbacks else 100)
        detail = (
            f"of the work, in {counted(len(split.partitions), 'partition')}; "
            f"{counted(len(split.fallbacks), 'operator')} on the CPU"
        )
        yield Score("delegation", f"{share}%", detail, split.record.id, split.method)


def of_record(session: Session, record: Record) -> Iterator[View]:
    if record.kind == PARTITION:
        data = record.read(Partitioning)
        yield Facts("Partitioning", {"Method": data.method, "Made": record.summary or "nothing"})
        if reasons := Counter(data.reasons.values()).most_common():
            yield Table("Why nodes were left out", ["reason", "nodes"], reasons, bars=["nodes"])
    elif record.kind == DELEGATE:
        delegate = record.read(Delegate)
        yield Facts("Delegate", {"Methods": delegate.methods, "Compiled size": size(delegate.size)})
        if delegate.options:
            yield Table("Compile options", ["option", "value"], list(delegate.options.items()))
    elif record.kind in (LOWERING, PROGRAM):
        for split in splits_of(session, record):
            if split.partitions or record.parent is None:
                if record.kind == LOWERING:
                    yield from _tables(split)
                yield _overlay(split)


def _tables(split: Split) -> Iterator[View]:
    record, method = split.record.id, split.method
    yield Facts(
        f"Delegation of {method}",
        {
            "Delegated": f"{1 - split.cpu_share:.1%} of the work, in {counted(len(split.partitions), 'partition')}",
            "On the CPU": f"{split.cpu_share:.1%} of the work, in {counted(len(split.fallbacks), 'operator')}",
            "Partitioners": ", ".join(split.partitioners),
        },
        note=_ESTIMATE,
    )
    if split.fallbacks:
        rows = [[it.node.op, it.node.module, round(100 * it.share, 2), it.reason] for it in split.fallbacks]
        links = [Link(record, it.node.id, method) for it in split.fallbacks]
        tones: list[Tone] = ["warning" if it.share >= _NOTEWORTHY_SHARE else None for it in split.fallbacks]
        yield Table(
            f"Left on the CPU in {method}",
            ["operator", "module", "% of work", "why"],
            rows,
            links,
            tones,
            ["% of work"],
        )
    if split.partitions:
        rows = [
            [
                number,
                it.backend,
                round(100 * it.share, 2),
                commonest(it.operators),
                _span([node.module for node in it.operators]),
            ]
            for number, it in enumerate(split.partitions)
        ]
        links = [Link(record, (it.operators or [it.node])[0].id, method) for it in split.partitions]
        columns = ["partition", "backend", "% of work", "operators", "modules"]
        yield Table(
            f"Partitions of {method}",
            columns,
            rows,
            links,
            bars=["% of work"],
            note="A row opens the graph inside.",
        )


def _span(modules: list[str]) -> str:
    named = list(dict.fromkeys(filter(None, modules)))
    return f"{named[0]} … {named[-1]}" if len(named) > 1 else "".join(named)


def _overlay(split: Split) -> Overlay:
    graph = split.graph
    values = {
        node.id: "CPU" if (owner := delegate_of(graph, node)) is None else graph[owner].label
        for node in graph
        if node.role == "op" and node.op != "alloc"
    }
    return Overlay("Delegate", values, split.method)
