"""Paint a ladder's figures by layer on each graph of its model, from the first to the lowered one."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Graph, Link, Node, Overlay, Record, Session, Table
from observatory.lens_internals import ladders
from observatory.schema.gaps import decibels, rank
from observatory.schema.ladder import Ladder

EXACT_DB = 150.0
"""An exact result is drawn here, just above all that float32 can tell apart."""

_OWN, _ACCUMULATED, _QUANTIZER = "Own SQNR", "Accumulated SQNR", "Quantizer SQNR"
_MEANINGS = {
    _OWN: "The error that a layer makes of exact inputs.",
    _ACCUMULATED: "The error of a layer's output, with all that came before it.",
    _QUANTIZER: "What rounding does to the worst tensor that a layer reads or writes.",
}
_BLAMED = " A blamed layer shows what it alone does to the model's output, where that is worse."
_SHOWN_ON = ("export", "convert", "lowering", "program")


def overlays_on(session: Session, record: Record) -> Iterator[Overlay]:
    if record.parent is None and record.kind in _SHOWN_ON:
        newest = {ladder.method: ladder for it, ladder in ladders(session) if record in it.lineage()}
        for ladder in newest.values():
            yield from _overlays(session, ladder, record)


def ways_to_overlays(session: Session, own: Record, ladder: Ladder) -> Iterator[Table]:
    """Yields a table of links to the quantized graph and to the last one, each at its worst node."""
    graphed = [it for it in own.lineage() if it.parent is None and it.kind in _SHOWN_ON]
    rows, links = [], []
    for record in dict.fromkeys([*(it for it in graphed if it.id == ladder.layers_record), *graphed[:1]]):
        for overlay in _overlays(session, ladder, record):
            node, sqnr = min(overlay.values.items(), key=lambda pair: float(pair[1]))
            worst = record.graphs[overlay.method].find(node)
            rows.append([f"{overlay.title} on {record.name}", worst and worst.module, decibels(float(sqnr))])
            links.append(Link(record.id, node, overlay.method, overlay.title))
    if rows:
        note = "A row opens that graph, with each layer coloured by its accuracy."
        yield Table("On the graphs", ["graph", "worst module", "its SQNR"], rows, links, note=note)


def _overlays(session: Session, ladder: Ladder, record: Record) -> Iterator[Overlay]:
    if ladder.layers_record is None or not (graphs := record.graphs):
        return
    method = ladder.method if ladder.method in graphs else next(iter(graphs))
    measured_in = session.record(ladder.layers_record).graphs
    measured = measured_in.get(ladder.method) or next(iter(measured_in.values()), Graph([]))
    figures: dict[str, list[tuple[str | None, float | None]]] = {
        _OWN: [(it.where.node, it.own) for it in ladder.layers],
        _ACCUMULATED: [(it.where.node, it.accumulated) for it in ladder.layers],
        _QUANTIZER: [(it.where.node, it.sqnr) for it in ladder.usage],
    }
    # One large channel can make a tensor's own figure look sound while all its other channels are lost.
    blamed = [(it.usage.where.node, it.alone) for drop in ladder.drops for it in drop.culprits]
    for title in (_OWN, _QUANTIZER):
        if figures[title]:
            figures[title] += blamed
    for title, pairs in figures.items():
        by_birth: dict[tuple[str, str], float] = {}
        for name, sqnr in pairs:
            if sqnr is not None and (node := measured.find(name)):
                drawn = max(-EXACT_DB, min(rank(sqnr), EXACT_DB))
                by_birth[_birth(node)] = min(drawn, by_birth.get(_birth(node), drawn))
        values = {
            it.id: by_birth[_birth(it)] for it in graphs[method] if it.role == "op" and _birth(it) in by_birth
        }
        if values:
            note = _MEANINGS[title]
            if blamed and title != _ACCUMULATED:
                note += _BLAMED
            if record.id != ladder.layers_record:
                note += " Measured on the quantized graph."
            yield Overlay(title, values, method, "dB", "min", note=note)


def _birth(node: Node) -> tuple[str, str]:
    """Returns what an operator keeps from the first graph to the last, also where it is decomposed."""
    return node.module, node.origin or node.name
