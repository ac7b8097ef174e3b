"""Read a table of layers: as a tree, for the rows that stand out, and against another table."""

from __future__ import annotations

import math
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
from observatory.schema.views import Link, Table, Tone
from observatory.schema.words import counted, duration, size

_TABLES_READ = 20
"""Each table is decoded whenever findings are read, and a loop may make hundreds of programs."""
_MINOR = ("why", "type", "multiply-adds", "source")
_SHARE_THAT_STANDS_OUT = 0.1
"""At most ten rows can each hold a tenth, so the list stays short."""
_BYTES_DIFFER = 0.01
"""Padding and names move a few bytes between any two builds."""
_TIMES_DIFFER = 2.0
_SHARE_OF_TIME_THAT_MATTERS = 0.1
"""Times vary, so a row's time has changed only if it doubles or halves, by a tenth of the slower inference."""
_DECIBELS_DIFFER = 3.0
"""A row's error has changed once its power has doubled or halved."""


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
        return max(shares) + (row.module in wanted)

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


def changed_rows(before: Layers, after: Layers, names: tuple[str, str] = ("before", "after")) -> Table:
    """Returns the rows that differ, the largest change first. A cell that changed reads `float32 → int8`."""
    several = len({*before.methods, *after.methods}) > 1
    old, new = ({(row.method, row.path): row for row in it.rows} for it in (before, after))
    whole_ms = max((it.total_ms for table in (before, after) for it in table.times.values()), default=0.0)
    whole_bytes = max(before.size, after.size, 1)
    changes: list[tuple[float, dict[str, str], Tone]] = []
    for method, path in {**old, **new}:
        one, other = old.get((method, path)), new.get((method, path))
        if not _differ(one, other, whole_ms, whole_bytes):
            continue
        left, right = _in_words(one), _in_words(other)
        cells = {"layer": f"{method}.{path}" if several and method else path}
        cells["change"] = "new" if one is None else "gone" if other is None else "changed"
        for column in left:
            sides = [side[column] for side, row in ((left, one), (right, other)) if row]
            # A figure that was measured on only one side shows no change.
            is_shown = all(sides) if column in ("time", "own dB") else any(sides)
            cells[column] = " → ".join(dict.fromkeys(it or "none" for it in sides)) if is_shown else ""
        if one and other and not _times_differ(one, other, whole_ms):
            cells["time"] = ""
        moved = abs(_bytes(one) - _bytes(other)) / whole_bytes + abs(_ms(one) - _ms(other)) / (whole_ms or 1)
        changes.append((moved, cells, None if (one or other or Row("", "")).is_layer else "muted"))
    changes.sort(key=lambda change: -change[0])
    columns = [
        name for name in ("layer", "change", *_in_words(None)) if any(it[name] for _, it, _ in changes)
    ]
    return Table(
        "Layers that changed",
        columns or ["layer"],
        [[cells[name] for name in columns] for _, cells, _ in changes],
        tones=[tone for _, _, tone in changes],
        minor=["change"],
        note=f"{names[0]}: {totals_of(before)}. {names[1]}: {totals_of(after)}.",
    )


def _bytes(row: Row | None) -> int:
    return row.bytes if row else 0


def _ms(row: Row | None) -> float:
    return (row.ms or 0.0) if row else 0.0


def _times_differ(one: Row, other: Row, whole_ms: float) -> bool:
    if one.ms is None or other.ms is None:
        return False
    quick, slow = sorted((one.ms, other.ms))
    return slow > _TIMES_DIFFER * quick and slow - quick > _SHARE_OF_TIME_THAT_MATTERS * whole_ms


def _differ(one: Row | None, other: Row | None, whole_ms: float, whole_bytes: int) -> bool:
    if one and other and _times_differ(one, other, whole_ms):
        return True
    if not all(row.is_layer for row in (one, other) if row):
        return abs(_bytes(one) - _bytes(other)) > _BYTES_DIFFER * whole_bytes
    if one is None or other is None:
        return True
    if one.sqnr is not None and other.sqnr is not None:
        low, high = sorted((rank(one.sqnr), rank(other.sqnr)))
        if low < HARMLESS_DB and high - low > _DECIBELS_DIFFER:
            return True
    return (
        not math.isclose(one.bytes, other.bytes, rel_tol=_BYTES_DIFFER)
        or set(one.stored_as) != set(other.stored_as)
        or set(one.computes) != set(other.computes)
        or set(one.runs_on) != set(other.runs_on)
    )


def _in_words(row: Row | None) -> dict[str, str]:
    row = row or Row("", "")
    cells = row.cells()
    return {
        "bytes": size(row.bytes) if row.bytes else "",
        **{name: cells[name] for name in ("stored as", "computes in", "runs on")},
        "time": "" if row.ms is None else duration(row.ms / 1e3),
        "own dB": "" if row.sqnr is None else f"{row.sqnr:.1f}",
    }


def layers_json(layers: Layers) -> dict[str, Any]:
    return {
        "program": layers.program,
        "bytes": layers.size,
        "integer_share": layers.integer_share,
        "times": {method: vars(timing) for method, timing in layers.times.items()},
        "estimated": layers.estimated,
        "rows": [row.cells() for row in layers.rows],
    }
