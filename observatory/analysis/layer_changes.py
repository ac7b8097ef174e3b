"""Find the rows in which two tables of layers differ."""

from __future__ import annotations

import math

from observatory.analysis.layers import totals_of
from observatory.schema.gaps import HARMLESS_DB, rank
from observatory.schema.layers import Layers, Row
from observatory.schema.views import Table, Tone
from observatory.schema.words import duration, size

_BYTES_DIFFER = 0.01
"""Padding and names move a few bytes between any two builds."""
_TIMES_DIFFER = 2.0
_SHARE_OF_TIME_THAT_MATTERS = 0.1
"""Times vary, so a row's time has changed only if it doubles or halves, by a tenth of the slower inference."""
_DECIBELS_DIFFER = 3.0
"""A row's error has changed once its power has doubled or halved."""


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
