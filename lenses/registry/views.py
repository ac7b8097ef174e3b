"""Show keys, the managers under them, and who used each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from observatory.lens import Box, Facts, Flow, Link, Record, Session, Table, Tone, View
from observatory.schema.registry import DESTROYED, LOOKUP, SPECS, Lookup, Specs

_LOOKUPS_SHOWN = 200


def overview(session: Session) -> Iterator[View]:
    lookups = {
        record: record.read(Lookup) for record in session.find(LOOKUP, status="ok", last=_LOOKUPS_SHOWN)
    }
    if not lookups:
        return
    destroyed = {record.data["manager"] for record in session.find(DESTROYED)}
    yield _flow(lookups, destroyed)
    for manager in dict.fromkeys(lookup.manager for lookup in lookups.values() if lookup.mismatch):
        users = [lookup for lookup in lookups.values() if lookup.manager == manager]
        columns = {
            f"{manager} has": users[0].built_with or {},
            **{f"{it.methods} asked": it.asked for it in users if it.mismatch},
        }
        yield _side_by_side(f"Options that differ on {manager}", columns, only_differing=True)
    rows = [
        [it.asker, it.key, it.manager, "created" if it.created else "reused", ", ".join(it.mismatch)]
        for it in lookups.values()
    ]
    tones: list[Tone] = ["warning" if it.mismatch else None for it in lookups.values()]
    yield Table(
        "Lookups",
        ["asked by", "key", "manager", "outcome", "differs in"],
        rows,
        [Link(it.id) for it in lookups],
        tones,
    )


def lookup_views(record: Record) -> Iterator[View]:
    if record.kind == LOOKUP:
        lookup = record.read(Lookup)
        yield Facts(
            "Lookup",
            {"Asked by": lookup.asker, "Key": lookup.key, "Outcome": record.summary or record.status},
        )
        built = {} if lookup.built_with is None else {"the manager has": lookup.built_with}
        yield _side_by_side("Options", {"asked for": lookup.asked, **built})
    elif record.kind == SPECS:
        specs = record.read(Specs).specs
        yield _side_by_side("Options", {f"{it.method}, partition {it.partition}": it.options for it in specs})


def _flow(lookups: dict[Record, Lookup], destroyed: set[str]) -> Flow:
    boxes: dict[str, Box] = {}
    edges: dict[tuple[str, str], Tone] = {}
    for record, lookup in lookups.items():
        user, tone = f"{lookup.manager}/{lookup.asker}", _tone(lookup)
        fields = ", ".join(
            f"{field.rpartition('.')[2]} = {asked}" for field, (asked, _) in lookup.mismatch.items()
        )
        life = "destroyed" if lookup.manager in destroyed else "alive"
        boxes.setdefault(lookup.key, Box(lookup.key, 0, lookup.key))
        boxes.setdefault(
            lookup.manager,
            Box(
                lookup.manager,
                1,
                lookup.manager,
                f"built for {lookup.methods}; {life}",
                None,
                Link(record.id),
            ),
        )
        boxes.setdefault(
            user, Box(user, 2, lookup.asker, fields and f"asked for {fields}", tone, Link(record.id))
        )
        edges.setdefault((lookup.key, lookup.manager), None)
        edges.setdefault((lookup.manager, user), tone)
    links = [(start, end, tone) for (start, end), tone in edges.items()]
    return Flow("QNN managers", ["registry key", "manager", "used by"], list(boxes.values()), links)


def _tone(lookup: Lookup) -> Tone:
    return "warning" if lookup.mismatch else None


def _side_by_side(title: str, columns: dict[str, dict[str, Any]], only_differing: bool = False) -> Table:
    fields = dict.fromkeys(field for options in columns.values() for field in options)
    rows = [[field, *(options.get(field) for options in columns.values())] for field in fields]
    differing = [row for row in rows if len(set(row[1:])) > 1]
    same = [] if only_differing else [row for row in rows if row not in differing]
    tones: list[Tone] = ["warning" if row in differing else None for row in (*differing, *same)]
    return Table(title, ["option", *columns], [*differing, *same], tones=tones)
