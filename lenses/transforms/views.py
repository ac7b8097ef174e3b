"""Show what each source transform costs, and the layers that stay in float."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Link, Record, Session, Table
from observatory.lens_internals import ladders
from observatory.schema.gaps import worst
from observatory.schema.transforms import Transform


def of_transforms(session: Session, records: list[Record]) -> Iterator[Table]:
    yield _costs(session, records)
    for record in records:
        yield from _float_layers(record.read(Transform))


def _costs(session: Session, records: list[Record]) -> Table:
    rungs = {(it.record, it.name): it for _, ladder in ladders(session) for it in ladder.rungs}
    rows = []
    for record in records:
        data = record.read(Transform)
        rung = rungs.get((record.id, data.label))
        own, total = (rung and worst(rung.against_before), rung and rung.sqnr)
        rows.append([data.label, data.setting, data.changed, data.bytes_after, own and own.sqnr, total])
    return Table(
        "Source transforms",
        ["transform", "setting", "modules changed", "bytes after", "own SQNR, dB", "SQNR against float, dB"],
        rows,
        [Link(record.id) for record in records],
        [None if record.data["changed"] else "muted" for record in records],
        bars=["bytes after"],
        minor=["modules changed"],
        note="A transform's own SQNR is that of the model's output after it against the output before it.",
    )


def _float_layers(data: Transform) -> Iterator[Table]:
    if layers := [*data.float_embeddings, *data.float_linears]:
        yield Table(
            "Left in float",
            ["module", "input width", "bytes"],
            [[it.module, it.width, it.bytes] for it in layers],
            bars=["bytes"],
        )
