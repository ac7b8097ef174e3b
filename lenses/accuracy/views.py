"""Show the ladder and the layers as views, and give the figures that `compare` sets side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator

from observatory.lens import (
    Chart,
    Facts,
    Link,
    Log,
    Metric,
    Record,
    Score,
    Series,
    Session,
    Table,
    Tone,
    View,
)
from observatory.lens_internals import ladders
from observatory.pipeline.judging import is_unexplained
from observatory.schema.gaps import QUANTIZED, decibels, rank, worst
from observatory.schema.inference import INFERENCE
from observatory.schema.ladder import DEVICE, LADDER, RUNTIME, SKIPPED, Ladder, Rung

from .overlays import EXACT_DB, overlays_on, ways_to_overlays
from .wording import form_of

_ONLY_ROUNDING_DB = 80.0
"""Above this, a change in SQNR is one of rounding and no regression."""
_TOLERANCE_DB = 3.0
"""An SQNR has regressed once the error has doubled."""
_SCORE_TOLERANCE = 0.01
"""A metric may fall by one answer in a hundred, since rounding alone can tip a close one."""


def overview(session: Session) -> Iterator[View]:
    every = ladders(session)
    if len(every) > 1:
        yield Table(
            "Accuracy checks",
            ["method", "inputs", "last stage", "dropped at", "SQNR, dB"],
            [
                [it.method, it.inputs, it.rungs[-1].name if it.rungs else "", it.dropped, it.sqnr]
                for _, it in every
            ],
            [Link(record.id) for record, _ in every],
            ["warning" if it.drops else None for _, it in every],
            note="The newest is shown below.",
        )
    for record, ladder in every[-1:]:
        yield from _ladder_views(session, record, ladder)
    if reasons := [why for record in session.find(SKIPPED) for why in record.data["reasons"]]:
        yield Log("Not checked", "\n".join(reasons))


def of_record(session: Session, record: Record) -> Iterator[View]:
    if record.kind == LADDER:
        yield from _ladder_views(session, record, record.read(Ladder))
    else:
        yield from overlays_on(session, record)


def _drawn(sqnr: float | None) -> float | None:
    return sqnr if sqnr is None or math.isnan(sqnr) else min(sqnr, EXACT_DB)


def _ladder_views(session: Session, record: Record, ladder: Ladder) -> Iterator[View]:
    rungs = ladder.rungs[1:]
    if rungs:
        yield _chart(ladder, rungs)
    yield from ways_to_overlays(session, record, ladder)
    if rungs:
        yield _figures(ladder, rungs)
    if ladder.metric:
        yield Facts(
            ladder.metric, {rung.name: rung.score for rung in ladder.rungs}, note=f"On {ladder.inputs}."
        )
    if shortfalls := "\n".join((*ladder.skipped, ladder.unfinished)).strip():
        yield Log("Left out", shortfalls)
    for drop in (drop for drop in ladder.drops if drop.culprits):
        yield Table(
            "Quantizers whose removal wins the accuracy back",
            ["module", "tensor", "fault", "SQNR with only this, dB", "SQNR without it and those above, dB"],
            [
                [it.usage.where.module, it.usage.tensor, it.fault, it.alone, it.without]
                for it in drop.culprits
            ],
            [Link(drop.record, it.usage.where.node, ladder.method) for it in drop.culprits],
        )
    yield from _layer_views(ladder)
    if bins := ladder.histogram:
        series = [
            Series(ladder.rungs[0].name, bins.centres, bins.reference),
            Series(rungs[-1].name, bins.centres, bins.actual),
        ]
        yield Chart(f"Values of the {bins.output}", series, "line", "value", "count")


def _chart(ladder: Ladder, rungs: list[Rung]) -> Chart:
    names, links = [rung.name for rung in rungs], [Link(it.record, method=ladder.method) for it in rungs]
    tones: list[Tone] = [
        "warning" if any(it.rung == rung.name for it in ladder.drops) else None for rung in rungs
    ]
    steps = [_drawn(gap.sqnr) if (gap := worst(rung.against_before)) else None for rung in rungs]
    series = [
        Series(f"against {ladder.rungs[0].name}", names, [_drawn(rung.sqnr) for rung in rungs], links),
        Series("against the stage before", names, steps, links, tones),
    ]
    stand_in = f" The {rungs[-1].name} is a stand-in: {rungs[-1].label}." if rungs[-1].label else ""
    note = (
        f"The worst output, on {ladder.inputs}. Higher is better, and an exact result is drawn at "
        f"{EXACT_DB:g}.{stand_in}"
    )
    return Chart(f"Accuracy of {ladder.method}", series, "bar", "stage", "SQNR, dB", note=note)


def _figures(ladder: Ladder, rungs: list[Rung]) -> Table:
    rows, tones = [], list[Tone]()
    for before, rung in zip(ladder.rungs, rungs, strict=False):
        for reference, gaps in {
            ladder.rungs[0].name: rung.against_first,
            before.name: rung.against_before,
        }.items():
            for gap in gaps:
                lost = f"{gap.channels.lost} of {gap.channels.count}" if gap.channels else ""
                figures = [
                    gap.sqnr,
                    gap.cosine,
                    gap.psnr,
                    gap.mse,
                    gap.max_error,
                    gap.nan,
                    gap.inf,
                    gap.top1,
                    gap.worst_sample + 1,
                    lost,
                ]
                rows.append(
                    [rung.name, reference, gap.output, *([None] * len(figures) if gap.mismatch else figures)]
                )
                dropped = any(
                    (it.rung, it.before, it.gap.output) == (rung.name, reference, gap.output)
                    for it in ladder.drops
                )
                tones.append("warning" if dropped else "muted" if gap.mismatch else None)
    columns = [
        "stage",
        "against",
        "output",
        "SQNR, dB",
        "cosine",
        "PSNR, dB",
        "MSE",
        "max error",
        "NaN",
        "infinite",
    ]
    columns += ["top-1 agreement", "worst sample", "channels lost"]
    return Table("Figures", columns, rows, tones=tones, minor=["MSE", "PSNR, dB", "worst sample"])


def _layer_views(ladder: Ladder) -> Iterator[View]:
    if not ladder.layers:
        if ladder.usage:
            yield Facts(
                "Layers",
                {"Not measured": "Each layer's own error is measured only where a stage loses accuracy."},
            )
        return
    blamed = [it.usage.where.module for drop in ladder.drops for it in drop.culprits[:1]]
    ranked = sorted(ladder.layers, key=lambda it: (it.where.module not in blamed, rank(it.own)))
    links = {
        id(it): Link(ladder.layers_record, it.where.node, ladder.method) if ladder.layers_record else None
        for it in ranked
    }
    yield Table(
        "Layers",
        ["module", "operator", "own SQNR, dB", "accumulated SQNR, dB"],
        [[it.where.module, it.where.op, it.own, it.accumulated] for it in ranked],
        [links[id(it)] for it in ranked],
        ["warning" if it.where.module in blamed else None for it in ranked],
        note="The worst first, on the worst sample. A layer's own error is what it makes of exact inputs.",
    )
    depth, in_order = range(1, len(ranked) + 1), [links[id(it)] for it in ladder.layers]
    series = [
        Series("own", depth, [_drawn(it.own) for it in ladder.layers], in_order),
        Series("accumulated", depth, [_drawn(it.accumulated) for it in ladder.layers], in_order),
    ]
    yield Chart("Error along the depth", series, "line", "layer", "SQNR, dB")


def scores(session: Session) -> Iterator[Score]:
    measured = {it.method: (record, it) for record, it in ladders(session) if len(it.rungs) > 1}
    a_call_failed = any(it.status == "failed" for it in session.find(INFERENCE, last=1))
    for method, (record, ladder) in measured.items():
        first, last = ladder.rungs[0], ladder.rungs[-1]
        value = "not comparable" if last.sqnr is None or ladder.is_random else decibels(last.sqnr)
        detail = f"of {form_of(last.name)} against {form_of(first.name)}, on {ladder.inputs}"
        is_low = not ladder.is_random and any(is_unexplained(it, QUANTIZED) for it in last.against_first)
        caveat = "not of the program" if a_call_failed and last.name not in (RUNTIME, DEVICE) else ""
        yield Score("accuracy", value, detail, record.id, method, bool(ladder.drops) or is_low, caveat)


def metrics(session: Session) -> Iterator[Metric]:
    newest: dict[str, Metric] = {}
    for _, ladder in ladders(session):
        for rung in ladder.rungs:
            if rung.sqnr is not None:
                sqnr = rung.sqnr if math.isnan(rung.sqnr) else min(rung.sqnr, _ONLY_ROUNDING_DB)
                name = f"SQNR of {ladder.method}, {rung.name}, dB (up to {_ONLY_ROUNDING_DB:g})"
                newest[name] = Metric("Accuracy", name, sqnr, "higher", _TOLERANCE_DB)
            if rung.score is not None:
                name = f"{ladder.metric} of {ladder.method}, {rung.name}"
                built_in = ladder.metric.startswith(("top", "masked"))
                newest[name] = Metric(
                    "Accuracy", name, rung.score, "higher" if built_in else None, _SCORE_TOLERANCE
                )
    yield from newest.values()
