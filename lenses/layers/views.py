"""Show the table of layers, and treemaps of its bytes and its time."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Link, View, listed
from observatory.lens_internals import layer_tree, names_of, totals_of
from observatory.schema.layers import Layers, Row
from observatory.schema.views import Tile, Treemap


def layer_views(layers: Layers, remark: str = "") -> Iterator[View]:
    yield layer_tree(layers, note=" ".join([*filter(None, [remark]), *_notes(layers)]))
    named = list(zip(layers.rows, names_of(layers), strict=True))
    tiles = [
        Tile(names, row.bytes, _category(row, row.stored_as), _link(layers, row))
        for row, names in named
        if row.bytes > 0
    ]
    yield Treemap("Bytes", tiles, "bytes")
    several = len(layers.methods) > 1
    for method, timing in layers.times.items():
        tiles = [
            Tile(
                names[1:] if several else names,
                row.ms,
                _category(row, [" and ".join(sorted(row.runs_on))]),
                _link(layers, row),
            )
            for row, names in named
            if row.method == method and row.ms
        ]
        yield Treemap(f"Time of {method}" if several else "Time", tiles, "ms", note=f"From {timing.source}.")


def _category(row: Row, names: list[str]) -> str:
    return names[0] if row.is_layer and names else ""


def _link(layers: Layers, row: Row) -> Link | None:
    return Link(layers.program, row.node, row.method) if row.node else None


def _notes(layers: Layers) -> Iterator[str]:
    yield f"In all: {totals_of(layers)}."
    for source in dict.fromkeys(timing.source for timing in layers.times.values()):
        yield f"Times are from {source}."
    for method, why in layers.untimed.items():
        yield f"`{method}` was not timed: {why}."
    if layers.estimated:
        yield (
            f"What {listed(layers.estimated)} compiled cannot be read, so its layers have the bytes and dtypes "
            "that their graph asks for."
        )
    if any(row.sqnr is not None for row in layers.rows):
        yield "`own dB` is the SQNR of a layer's output when its inputs are exact."
    elif not (layers.is_bare or layers.times):
        yield "`session.measure_layers()` adds the time and the error of each layer."
