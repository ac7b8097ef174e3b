"""Read a table of layers: as a tree, and for the rows that stand out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.gaps import HARMLESS_DB, rank
from observatory.schema.layers import LAYERS, Layers, Row
from observatory.schema.profile import CPU
from observatory.schema.views import Link, Table
from observatory.schema.words import counted, duration, size

_TABLES_READ = 20
"""Each table is decoded whenever findings are read, and a loop may make hundreds of programs."""
_MINOR = ("why", "type", "multiply-adds", "source")
_SHARE_THAT_STANDS_OUT = 0.1
"""At most ten rows can each hold a tenth, so the list stays short."""


def layer_tables(session: ReadableSession) -> list[tuple[Record, Layers]]:
    """Returns the tables of the session's last programs, the newest last."""
    return [(it, it.read(Layers)) for it in session.find(LAYERS, status="ok", last=_TABLES_READ)]


def newest_layers(session: ReadableSession) -> Layers | None:
    return next((it.read(Layers) for it in session.find(LAYERS, status="ok", last=1)), None)


def names_of(layers: Layers) -> list[list[str]]:
    """Returns, for each row, the names that lead to it in the tree.

    Where there are several methods, they come first.
    """
    several = len(layers.methods) > 1
    return [
        [
            *([row.method] if several and row.method else []),
            *(row.path.split(".") if row.is_layer else [row.path]),
        ]
        for row in layers.rows
    ]


@dataclass
class _Branch:
    rows: list[Row] = field(default_factory=list)
    children: dict[str, _Branch] = field(default_factory=dict)


def layer_tree(layers: Layers, note: str = "") -> Table:
    """Returns every row under the modules that hold it, each of which sums up what is in it."""
    root = _Branch()
    for row, names in zip(layers.rows, names_of(layers), strict=True):
        branch = root
        for name in names:
            branch = branch.children.setdefault(name, _Branch())
            branch.rows.append(row)

    def walk(branch: _Branch, path: str, depth: int) -> Iterator[tuple[str, Row, int]]:
        for name, child in branch.children.items():
            own_path = f"{path}.{name}" if path else name
            if len(child.children) == 1:  # A module that holds one thing says no more than that thing.
                yield from walk(child, own_path, depth)
                continue
            yield own_path, _summed(child.rows) if child.children else child.rows[0], depth
            yield from walk(child, own_path, depth + 1)

    lines = list(walk(root, "", 0))
    table = _table("Layers", layers, [(path, row) for path, row, _ in lines], note)
    table.depths = [depth for _, _, depth in lines]
    return table


def _summed(rows: Sequence[Row]) -> Row:
    stored: Counter[str] = Counter()
    for row in rows:
        stored.update(row.stored)
    times = [row.ms for row in rows if row.ms is not None]
    products = [row for row in rows if row.multiply_adds]
    return Row(
        rows[0].method,
        "",
        node=next((row.node for row in rows if row.node), ""),
        stored=dict(stored),
        computes=list(dict.fromkeys(dtype for row in products or rows for dtype in row.computes)),
        runs_on=list(dict.fromkeys(place for row in rows for place in row.runs_on)),
        multiply_adds=sum(row.multiply_adds for row in rows),
        ms=sum(times) if times else None,
        sqnr=min((row.sqnr for row in rows if row.sqnr is not None), key=rank, default=None),
    )


def _table(title: str, layers: Layers, rows: Sequence[tuple[str, Row]], note: str) -> Table:
    """The columns that no row has anything for are left out, and so are the folders of source files."""
    cells = [
        row.cells()
        | {
            "layer": path,
            "multiply-adds": row.multiply_adds or None,
            "source": re.split(r"[/\\]", row.source)[-1],
        }
        for path, row in rows
    ]
    columns = [
        name
        for name in Row("", "").cells()
        if name != "method" and any(line[name] not in (None, "") for line in cells)
    ]
    return Table(
        title,
        columns,
        [[line[name] for name in columns] for line in cells],
        [Link(layers.program, row.node, row.method) if row.node else None for _, row in rows],
        [None if row.is_layer else "muted" for _, row in rows],
        ["bytes", "ms"],
        minor=_MINOR,
        note=note,
    )


def rows_that_stand_out(layers: Layers, most: int = 8, modules: Iterable[str] = ()) -> Table:
    """Returns the rows of `modules`, then those with a tenth of the bytes or of the time, or the most error."""
    wanted = {module for module in modules if module}

    def weight(row: Row) -> float:
        timing = layers.times.get(row.method)
        shares = [row.bytes / (layers.size or 1)]
        if timing and timing.total_ms:
            shares.append((row.ms or 0) / timing.total_ms)
        if row.sqnr is not None:
            shares.append(min(1.0, 1 - rank(row.sqnr) / HARMLESS_DB))
        if CPU in row.runs_on:
            shares.append(row.multiply_adds / (total or 1))
        # No share is above 1, so the rows that were asked for come first.
        return max(shares) + 1 if row.module in wanted else max(shares)

    total = layers.multiply_adds
    weighed = [
        (weight(row), ".".join(names), row) for row, names in zip(layers.rows, names_of(layers), strict=True)
    ]
    chosen = sorted((it for it in weighed if it[0] >= _SHARE_THAT_STANDS_OUT), key=lambda it: -it[0])[:most]
    note = f"{len(chosen)} of {counted(len(layers.rows), 'row')}. The whole program: {totals_of(layers)}."
    return _table("Layers that stand out", layers, [(path, row) for _, path, row in chosen], note)


def totals_of(layers: Layers) -> str:
    """Returns the size, the share of work in integers and the times, in words."""
    parts = [size(layers.size)]
    if layers.integer_share:
        parts.append(f"{layers.integer_share:.0%} of the multiply-adds in integers")
    for method, timing in layers.times.items():
        outside = (
            f", {duration(timing.outside_ms / 1e3)} of it outside the delegates" if timing.outside_ms else ""
        )
        parts.append(f"`{method}` takes {duration(timing.total_ms / 1e3)}{outside}")
    return "; ".join(parts)


def layers_json(layers: Layers) -> dict[str, Any]:
    return {
        "program": layers.program,
        "bytes": layers.size,
        "integer_share": layers.integer_share,
        "times": {method: vars(timing) for method, timing in layers.times.items()},
        "estimated": layers.estimated,
        "rows": [row.cells() for row in layers.rows],
    }
