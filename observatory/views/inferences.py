"""Make the views that inferences share, whether they ran on the host or on a device."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any, Literal

from observatory.analysis.failures import cause_of
from observatory.analysis.log_levels import level_of
from observatory.archive.records import Record
from observatory.schema.inference import Inference
from observatory.schema.metrics import Metric, Score
from observatory.schema.views import Chart, Code, Facts, Link, Log, Series, Table, Tone, View
from observatory.schema.words import counted, duration

_ROWS = 2000
_POINTS = 1500
_LATENCY_TOLERANCE = 0.25
"""The median latency of one program varies by about this share from run to run."""


def log_view(title: str, text: str, note: str = "") -> Log:
    text = text.replace("\r\n", "\n").removesuffix("\n")
    return Log(title, text, "".join(map(level_of, text.split("\n"))), note=note)


def latency_ms(record: Record) -> float | None:
    """Returns the runner's own figure where it gives one, since adb and start-up are no part of the model."""
    reported: float | None = record.data.get("latency_ms")
    return reported if reported is not None else record.seconds and record.seconds * 1e3


def inference_views(record: Record, more: dict[str, Any] | None = None) -> Iterator[View]:
    run = record.read(Inference)
    facts = {
        "Ran on": f"{run.target} ({run.label}: not a phone's timing)" if run.label else run.target,
        "Method": run.method,
        "Ended with": run.signal or (None if run.exit_code is None else f"exit code {run.exit_code}"),
        "Latency": run.latency_ms is not None and duration(run.latency_ms / 1e3),
        "Whole call": duration(record.seconds),
        **{name: f"{value:,.6g}" for name, value in run.figures.items()},
        "Inputs": "; ".join(map(str, run.inputs)),
        "Outputs": "; ".join(map(str, run.outputs)),
        **(more or {}),
    }
    yield Facts("Inference", {name: value for name, value in facts.items() if value})
    if run.command:
        yield Code("Command", run.command)
    if log := record.log:
        yield log_view("Output", log)
    if run.digest:
        origin = f"to_executorch, record {run.program}" if run.program else "not lowered in this session"
        links = [Link(run.program) if run.program else None]
        yield Table("Program", ["made by", "SHA-256"], [[origin, run.digest[:16]]], links)


def inference_overview(records: list[Record]) -> Iterator[View]:
    """Yields all of a lens's inferences as a chart and a table, with failures and outliers marked."""
    if not records:
        return
    # Reading every body of a very long loop would take seconds, and on the host the call is the latency.
    times = [latency_ms(it) if len(records) <= _ROWS else (it.seconds or 0) * 1e3 for it in records]
    slow = _outlier_bound(
        [time for time, it in zip(times, records, strict=True) if time and it.status == "ok"]
    )
    tones: list[Tone] = [
        "error" if it.status in ("failed", "interrupted") else "warning" if (time or 0) > slow else None
        for time, it in zip(times, records, strict=True)
    ]
    points, rows = _thinned(times, tones, _POINTS), _thinned(times, tones, _ROWS)
    labels = {records[index].data.get("label") for index in rows} - {"", None}
    stand_in = f"Times are not a phone's: {', '.join(sorted(labels))}. " if labels else ""
    series = Series(
        "latency",
        [i + 1 for i in points],
        [times[i] for i in points],
        [Link(records[i].id) for i in points],
        [tones[i] for i in points],
    )
    thinned = f"Of {len(records):,}, the failed and the slowest of each stretch are shown."
    note = stand_in + (thinned if len(points) < len(records) else "Failures and outliers are marked.")
    yield Chart("Latency", [series], "scatter", "inference", "ms", note=note)
    yield Table(
        "Inferences",
        ["inference", "status", "note", "ms", "method", "ran on"],
        [_row(records[index], times[index], tones[index]) for index in rows],
        [Link(records[index].id) for index in rows],
        [tones[index] for index in rows],
        bars=["ms"],
        note=thinned if len(rows) < len(records) else "",
    )


def latency_metrics(records: list[Record], place: str) -> Iterator[Metric]:
    by_method: dict[str, list[float]] = {}
    for record in records:
        if record.status == "ok" and (time := latency_ms(record)) is not None:
            name = ", ".join(filter(None, (record.data.get("method"), place, record.data.get("label"))))
            by_method.setdefault(name, []).append(time)
    for name, times in by_method.items():
        median = statistics.median(times)
        # A handful of runs is too noisy to fail a build on.
        tolerance = max(_LATENCY_TOLERANCE * median, 0.5)
        better: Literal["lower"] | None = "lower" if len(times) >= 5 else None
        yield Metric("Latency", f"median ms ({name})", median, better, tolerance, noisy=True)


def latency_scores(records: list[Record], place: str) -> Iterator[Score]:
    """Yields the latency of each method of the program that ran last."""
    by_method: dict[str, list[Record]] = {}
    for record in records:
        if record.status == "ok" and record.data.get("digest") == records[-1].data.get("digest"):
            by_method.setdefault(record.data.get("method") or "forward", []).append(record)
    for method, runs in by_method.items():
        time = duration(statistics.median(latency_ms(run) or 0 for run in runs) / 1e3)
        label = runs[-1].data.get("label")
        how = f"median of {counted(len(runs), 'run')}" if len(runs) > 1 else "one run"
        detail = f"{how}; not a phone's timing" if label else how
        yield Score("latency", time, detail, runs[-1].id, method, caveat=label or place)


def _row(record: Record, time: float | None, tone: Tone) -> list[Any]:
    note = "outlier" if tone == "warning" else cause_of(record) or record.summary
    data = record.data
    return [record.name, record.status, note, time, data.get("method", ""), data.get("target", "host")]


def _outlier_bound(times: list[float]) -> float:
    """Returns the time above which a run stands out, both from the usual spread and by half of the median."""
    if len(times) < 5:
        return float("inf")
    median = statistics.median(times)
    return median + max(6 * statistics.median(abs(time - median) for time in times), median / 2)


def _thinned(times: list[float | None], tones: list[Tone], most: int) -> list[int]:
    stride = -(-len(times) // most)
    stretches = (range(start, min(start + stride, len(times))) for start in range(0, len(times), stride))
    return [
        max(stretch, key=lambda index: (tones[index] == "error", times[index] or 0)) for stretch in stretches
    ]
