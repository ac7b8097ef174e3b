"""Show each export's inputs and settings."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Facts, Link, Log, Record, Session, Table, Tone, View
from observatory.schema.export import EXPORT, HANDOVER, Export, Handover
from observatory.schema.lowering import LOWERING


def overview(session: Session) -> Iterator[View]:
    records = session.find(EXPORT)
    if not records:
        return
    rows = [
        [
            export.model,
            record.status,
            record.root.name if record.parent else str(record.site or ""),
            export.strict,
            "; ".join(given.obtained for given in export.inputs),
        ]
        for record in records
        for export in [record.read(Export)]
    ]
    tones: list[Tone] = ["error" if record.status == "failed" else None for record in records]
    yield Table(
        "Exports",
        ["model", "status", "called by", "strict", "inputs"],
        rows,
        [Link(it.id) for it in records],
        tones,
    )
    yield from _lowerings(session)
    yield from export_views(records[-1], " of the newest export" if len(records) > 1 else "")


def _lowerings(session: Session) -> Iterator[Table]:
    rows, links = [], []
    handovers = session.find(HANDOVER)
    for record in handovers:
        handover = record.read(Handover)
        rows.append(
            [record.root.name, handover.method, handover.given, record.summary, ", ".join(handover.ignored)]
        )
        links.append(Link(record.root.id))
    described = {record.parent for record in handovers}
    for record in session.find(LOWERING):
        if record.parent is None and record.id not in described and record.name.startswith("to_edge"):
            rows.append([record.name, record.summary or "forward", "ExportedProgram", "taken as it was", ""])
            links.append(Link(record.id))
    if rows:
        yield Table(
            "What each lowering took", ["lowering", "method", "given", "it was", "ignored"], rows, links
        )


def handover_view(handover: Handover) -> Facts:
    facts = {
        "Method": handover.method,
        "Given": handover.given,
        "Exported again": handover.exported_again,
        "Ignored": ", ".join(handover.ignored) or "nothing",
    }
    return Facts("What the lowering took", facts)


def export_views(record: Record, which: str = "") -> Iterator[View]:
    export = record.read(Export)
    state = ", ".join(".".join(filter(None, (it.where.module, it.name))) for it in export.state)
    facts = {
        "Model": export.model,
        "Strict": export.strict,
        "In train mode": ", ".join(path or "the whole model" for path in export.training) or "nothing",
        "Mutated buffers": ", ".join(export.mutated_buffers) or "none",
        "State in plain attributes": state
        or (f"unchecked: {export.state_unchecked}" if export.state_unchecked else "none found"),
    }
    yield Facts(f"Settings{which}", facts)
    rows, tones = [], list[Tone]()
    for given in export.inputs:
        dimensions = given.dimensions or []
        asked = ", ".join(f"{it.index}: {it.asked}" for it in dimensions if it.asked)
        rows.append(
            [given.name, ", ".join(str(it.example) for it in dimensions), asked or "static", given.obtained]
        )
        tones.append("warning" if any(it.asked and not it.obtained for it in dimensions) else None)
    if rows:
        links = [Link(record.id, given.name or None) for given in export.inputs]
        yield Table(f"Inputs{which}", ["input", "example", "asked for", "obtained"], rows, links, tones)
    if export.warnings:
        text = "\n".join(export.warnings)
        yield Log(f"Warnings{which}", text, "W" * (text.count("\n") + 1))
