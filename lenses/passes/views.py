"""Show the order in which passes ran, and what each did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from observatory.lens import (
    Arc,
    Facts,
    Link,
    Node,
    Order,
    OrderItem,
    Record,
    Session,
    Table,
    Tone,
    View,
    diff,
    listed,
)
from observatory.schema.passes import PASS, PIPELINE, SCHEDULE, Edge, Schedule

from .findings import problem
from .schedules import solve

_State = Literal["changed", "unchanged", "inactive", "pending", "failed"]

_SCHEDULES_SHOWN = 4
_PASSES_SHOWN = 5000


def overview(session: Session) -> Iterator[View]:
    for record in session.find(SCHEDULE, last=_SCHEDULES_SHOWN):
        yield from _schedule_views(session, record)
    if runs := session.find(PASS, last=_PASSES_SHOWN):
        cut = f" Only the last {_PASSES_SHOWN:,} are listed." if session.count(PASS) > len(runs) else ""
        yield _as_run("Every pass, as it ran", runs, cut)
        yield _totals(runs)


def of_record(session: Session, record: Record) -> Iterator[View]:
    if record.kind == SCHEDULE:
        yield from _schedule_views(session, record)
    elif record.kind == PASS:
        yield from _changes(record)
    elif record.kind in (PIPELINE, "delegate") and (
        runs := [it for it in record.children if it.kind == PASS]
    ):
        yield _as_run("Passes", runs)


def what_if(session: Session, record: Record, edges: list[Edge]) -> Order:
    recorded = record.read(Schedule)
    order = recorded.as_run(solve(recorded.passes, edges))
    return _order(session, record, replace(recorded, constraints=edges, order=order), recorded)


def _state(run: Record) -> _State:
    return "failed" if run.status != "ok" else "changed" if run.data.get("changed") else "unchanged"


def _as_run(title: str, runs: list[Record], more: str = "") -> Order:
    depths: dict[int | None, int] = {}
    items = []
    for position, run in enumerate(runs):
        depth = depths[run.id] = depths.get(run.parent, -1) + 1
        pipeline, previous = run.data.get("pipeline"), runs[position - 1]
        why = (
            f"`{pipeline}` {'calls' if depth else 'runs'} it" if pipeline else f"It was called at {run.site}"
        )
        after = f" after `{previous.name}`." if position and previous.parent == run.parent else "."
        items.append(
            OrderItem(run.name, _state(run), depth, run.seconds, run.summary, why + after, Link(run.id))
        )
    note = f"Beside each pass are the nodes that it added (+), removed (-) and altered (~).{more}"
    return Order(title, items, note=note)


def _totals(runs: list[Record]) -> Table:
    groups: defaultdict[str, list[Record]] = defaultdict(list)
    for run in runs:
        groups[run.name].append(run)
    ranked = sorted(groups.values(), key=lambda group: -sum(run.seconds or 0 for run in group))
    rows = [
        [
            group[0].name,
            sum(run.seconds or 0 for run in group),
            len(group),
            sum(_state(run) == "changed" for run in group),
        ]
        + [sum(run.data.get(kind, 0) for run in group) for kind in ("added", "removed", "altered")]
        for group in ranked
    ]
    columns = ["pass", "seconds", "runs", "changed", "added", "removed", "altered"]
    return Table("Time by pass", columns, rows, [Link(group[0].id) for group in ranked], bars=["seconds"])


def _changes(record: Record) -> Iterator[View]:
    yield Facts(
        "Pass",
        {
            "Pipeline": record.data.get("pipeline") or "none: called directly",
            "Effect": record.summary or record.status,
        },
    )
    rows, links, tones = [], list[Link | None](), list[Tone]()
    for method, after in record.graphs.items():
        change = diff(record.before.get(method, after), after)
        entries: list[tuple[str, Node, str, Tone]] = [
            *(("added", node, "", None) for node in change.added),
            *(("removed", node, "", "muted") for node in change.removed),
            *(("altered", new, _what_changed(old, new), None) for old, new in change.altered),
        ]
        for kind, node, what, tone in entries:
            rows.append([kind, node.name, node.op, node.module, what])
            links.append(Link(record.id, node.id, method))
            tones.append(tone)
    if rows:
        yield Table("Nodes changed", ["change", "node", "operator", "module", "what"], rows, links, tones)


def _what_changed(old: Node, new: Node) -> str:
    before, after = (
        {
            **node.arguments,
            "operator": node.op,
            "shape": node.shape,
            "dtype": node.dtype,
            "quantization": node.quant,
        }
        for node in (old, new)
    )
    if old.op != new.op:
        return f"was {old.op}"
    changes = [
        f"{name}: {before.get(name) or 'none'} → {after[name] or 'none'}"
        for name in after
        if before.get(name) != after[name]
    ]
    return "; ".join(changes) or "its inputs"


def _schedule_views(session: Session, record: Record) -> Iterator[View]:
    schedule = record.read(Schedule)
    yield _order(session, record, schedule, schedule)
    rows = [
        [what, *edge]
        for what, edges in (("dropped", schedule.dropped), ("added", schedule.added))
        for edge in edges
    ]
    if rows:
        tones: list[Tone] = ["warning" if row[0] == "dropped" else None for row in rows]
        yield Table(
            f"Against the backend's default, for {schedule.method}",
            ["constraint", "first", "then"],
            rows,
            tones=tones,
        )


def _order(session: Session, record: Record, schedule: Schedule, recorded: Schedule) -> Order:
    """`schedule` may be a what-if of the one that was `recorded`."""
    runs = _runs_of(session, record, recorded)

    def item(name: str) -> OrderItem:
        run = runs.get(name)
        state: _State = "inactive" if name in schedule.inactive else _state(run) if run else "pending"
        return OrderItem(
            name,
            state,
            0,
            run.seconds if run else None,
            run.summary if run else "",
            _why(name, schedule),
            Link(run.id) if run else None,
        )

    listed_here = set(schedule.passes)
    arcs = [
        Arc(
            *edge,
            "dropped" if edge in recorded.dropped else "added" if edge in recorded.added else "default",
            edge in schedule.constraints,
        )
        for edge in (*recorded.constraints, *recorded.dropped)
        if set(edge) <= listed_here
    ]
    items = [item(name) for name in schedule.order or schedule.passes]
    note = f"{schedule.manager} solved this from {recorded.summary()}."
    question = {"lens": "passes", "record": record.id}
    return Order(f"Schedule for {schedule.method}", items, arcs, problem(schedule), question, note=note)


def _runs_of(session: Session, record: Record, schedule: Schedule) -> dict[str, Record]:
    """Returns the passes that ran this schedule, from the same method's first pipeline that begins as it does."""
    expected = [name.partition(" #")[0] for name in schedule.active]
    pipelines: defaultdict[int | None, list[Record]] = defaultdict(list)
    for run in session.find(PASS) if record.status == "ok" else ():
        if run.id > record.id:
            pipelines[run.parent].append(run)
    for runs in pipelines.values():
        whole = len(runs) == len(expected) or runs[-1].status != "ok"
        if (
            whole
            and [run.name for run in runs] == expected[: len(runs)]
            and schedule.method in runs[0].before
        ):
            return dict(zip(schedule.active, runs, strict=False))
    return {}


def _why(name: str, schedule: Schedule) -> str:
    if name in schedule.moved_last and name not in schedule.inactive:
        return f"`{schedule.manager}` moves it to the end, whatever the constraints say."
    known = [edge for edge in schedule.constraints if set(edge) <= set(schedule.order)]
    after = sorted((first for first, then in known if then == name), key=schedule.order.index)
    before = [then for first, then in known if first == name]
    sentences = [
        "It is switched off, but still holds its place in the order." if name in schedule.inactive else "",
        f"It waits for {listed(after)}"
        + (f", of which `{after[-1]}` is the last to run." if len(after) > 1 else ".")
        if after
        else "It waits for nothing, so it goes early, in the order in which the passes were listed.",
        f"{listed(before)} must wait for it." if before else "No pass waits for it.",
        *(f"By default it would run before `{then}`." for first, then in schedule.dropped if first == name),
        *(f"By default it would wait for `{first}`." for first, then in schedule.dropped if then == name),
    ]
    return " ".join(filter(None, sentences))
