"""The record of one inference, on the host or on a device, and the views that both share."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from observatory.lens import (
    Chart,
    Code,
    Facts,
    Link,
    Log,
    Metric,
    Record,
    Series,
    Table,
    Tone,
    View,
    duration,
)

from .programs import Value

INFERENCE = "inference"

_ROWS = 2000
_POINTS = 1500
_LATENCY_TOLERANCE = 0.25
_LEVEL = re.compile(r"^(?:[\d\-:. ]+ )?([EFWIDV])[ /]|\[(ERROR|WARNING|INFO|DEBUG|VERBOSE)\]|<([EWIDV])>")
_SOUNDS_LIKE_AN_ERROR = re.compile(r"\b(error|fatal|failed|abort(ed)?|segmentation fault)\b", re.IGNORECASE)
_HARMLESS = re.compile(
    r"unexpected GraphHtpSettings option|expected magic number|# LIBNATIVE|Heap profiling path is empty"
    r"|ignoring error from set_output_data_ptr"
)


@dataclass
class Inference:
    """The data of a record of kind `inference`. A lens may extend it. Its output is the record's log."""

    target: str = "host"
    method: str = ""
    program: int | None = None
    """The `program` record whose bytes it ran."""
    digest: str = ""
    label: str = ""
    """What stood in for a phone, such as "HTP emulator" or "simulated"."""
    command: str = ""
    exit_code: int | None = None
    signal: str = ""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    latency_ms: float | None = None
    """Of the model alone, as the runner reports it."""
    figures: dict[str, float] = field(default_factory=dict)
    """The runner's other timings and rates, each with its unit in its name."""


@dataclass
class Run:
    """Live tensors of one call, handed to other lenses as `step.live["runs"]`, a list. Never stored.

    A failed inference on the host hands over its inputs as `step.live["failed_runs"]`.
    The tensors may be the user's own: copy what is kept.
    """

    inference: int
    program: int | None
    method: str
    inputs: list[Any]
    outputs: list[Any]
    instance: int
    """Runs with the same number are consecutive calls of one loaded method, which keeps its buffers."""


@dataclass
class PulledETDump:
    """A file that has just come from a device, handed over as `step.live["etdumps"]`, a list."""

    path: Path
    inference: int | None


def is_harmless(line: str) -> bool:
    return bool(_HARMLESS.search(line))


def level_of(line: str) -> str:
    """E, W, I or D, for a line of ExecuTorch's log, QNN's or logcat."""
    if is_harmless(line):
        return "I"
    if found := _LEVEL.search(line):
        return {"F": "E", "V": "D"}.get(letter := next(filter(None, found.groups()))[0], letter)
    return "E" if _SOUNDS_LIKE_AN_ERROR.search(line) else "I"


def log_view(title: str, text: str, note: str = "") -> Log:
    text = text.replace("\r\n", "\n").removesuffix("\n")
    return Log(title, text, "".join(map(level_of, text.split("\n"))), note=note)


def latency_ms(record: Record) -> float | None:
    """The runner's own figure where it gives one, since adb and start-up are no part of the model."""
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


def overview(records: list[Record]) -> Iterator[View]:
    """All of a lens's inferences as a chart and a table, with failures and outliers marked."""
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
        ["inference", "status", "ms", "method", "ran on", "note"],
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
        yield Metric(
            "Latency", f"median ms ({name})", median, "lower" if len(times) >= 5 else None, tolerance
        )


def _row(record: Record, time: float | None, tone: Tone) -> list[Any]:
    note = "outlier" if tone == "warning" else str(record.error or record.summary)
    return [
        record.name,
        record.status,
        time,
        record.data.get("method", ""),
        record.data.get("target", "host"),
        note,
    ]


def _outlier_bound(times: list[float]) -> float:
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
