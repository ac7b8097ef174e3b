"""Define the record of a benchmark, and what it shows."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

from observatory.lens import (
    Chart,
    Facts,
    Finding,
    Link,
    Metric,
    Record,
    Series,
    Table,
    View,
    counted,
    duration,
    size,
)
from observatory.schema.device import Heat
from observatory.schema.gaps import HARMLESS_DB, decibels, rank

BENCHMARK = "benchmark"

_MEMORY_TOLERANCE = 0.1
"""The resident set varies a little from run to run, so only a rise of a tenth is a regression."""


@dataclass
class RunnerStart:
    """Describes one start of the runner."""

    record: int
    ok: bool
    times_ms: list[float] = field(default_factory=list)
    """These are its inferences' times, without the warm-up. Some runners give only their mean."""
    load_ms: float | None = None
    peak_bytes: int | None = None
    """This is the runner's largest resident set. An accelerator's own memory is not in it."""
    heat: Heat = field(default_factory=Heat)
    """This is the device's heat just after the run."""
    answer: int | None = None
    """Runs with the same number gave the same bytes, and 0 is the most common. It is None if no output was written."""


@dataclass
class Benchmark:
    method: str
    inputs: str
    """This says where the inputs came from."""
    device: str = ""
    label: str = ""
    """This is what stood in for a phone, if anything did."""
    runs: list[RunnerStart] = field(default_factory=list)
    heat_before: Heat = field(default_factory=Heat)
    worst_db: float | None = None
    """This is the SQNR of the answer that is furthest from the most common one."""
    is_random: bool = False
    """This says whether the method draws random numbers."""

    @property
    def times_ms(self) -> list[float]:
        return sorted(time for run in self.runs if run.ok for time in run.times_ms)

    @property
    def latency_ms(self) -> float | None:
        """Returns the median over all inferences."""
        return statistics.median(self.times_ms) if self.times_ms else None

    @property
    def load_ms(self) -> float | None:
        """Returns the median over all runs."""
        loads = [run.load_ms for run in self.runs if run.load_ms is not None]
        return statistics.median(loads) if loads else None

    @property
    def peak_bytes(self) -> int | None:
        return max((run.peak_bytes for run in self.runs if run.peak_bytes), default=None)

    @property
    def distinct_outputs(self) -> int:
        return len({run.answer for run in self.runs} - {None})

    def summary(self) -> dict[str, str]:
        times, failed = self.times_ms, sum(not run.ok for run in self.runs)
        spread = [times[round(share * (len(times) - 1))] for share in (0, 0.9, 1)] if times else []
        return {
            "Device": f"{self.device} ({self.label}: not a phone's figures)" if self.label else self.device,
            "Runs": f"{len(self.runs)}, on {self.inputs}" + (f"; {failed} failed" if failed else ""),
            "Load": _milliseconds(self.load_ms),
            "Latency (median)": _milliseconds(self.latency_ms),
            "Fastest, 90th percentile, slowest": ", ".join(map(_milliseconds, spread)) or "unavailable",
            "Peak memory": size(self.peak_bytes) if self.peak_bytes else "unavailable",
            "Temperature before": str(self.heat_before),
            "Temperature after": str(self.runs[-1].heat) if self.runs else "unavailable",
            "Distinct outputs": str(self.distinct_outputs or "unavailable"),
        }

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {value}" for name, value in self.summary().items())


def _milliseconds(value: float | None) -> str:
    return "unavailable" if value is None else duration(value / 1e3)


def findings(record: Record) -> Iterator[Finding]:
    result = record.read(Benchmark)
    if result.distinct_outputs < 2 or result.is_random:
        return
    answered = [run for run in result.runs if run.answer is not None]
    odd = [run for run in answered if run.answer]
    detail = (
        f"On {result.device}, {len(odd)} of {counted(len(answered), 'run')} differ from the most common output. "
        f"There are {result.distinct_outputs} distinct outputs."
    )
    if result.worst_db is not None:
        detail += f" The furthest has an SQNR of {decibels(result.worst_db)} against the most common."
    if result.worst_db is not None and rank(result.worst_db) >= HARMLESS_DB:
        title = "The same input gives slightly different outputs, as sums in another order do"
        yield Finding("benchmark.outputs-vary", "note", "device", title, detail, record=record.id)
        return
    yield Finding(
        "benchmark.unrepeatable",
        "warning",
        "device",
        "The program gives different answers for the same input",
        detail,
        "That points to a race, or to memory that is read before it is written, such as a buffer with no stored "
        "initial value. Benchmark the program without its backend, and then with only parts delegated, to find where.",
        record.id,
    )


def unchecked(record: Record) -> Iterator[str]:
    result = record.read(Benchmark)
    ended_well = [run for run in result.runs if run.ok]
    if len(ended_well) > 1 and sum(run.answer is not None for run in ended_well) < 2:
        yield f"The benchmark could not tell whether `{result.method}` is repeatable: the runner wrote no outputs."
    if ended_well and result.latency_ms is None:
        yield "The benchmark has no latency: the runner logged none. Build it with `EXECUTORCH_ENABLE_LOGGING=ON`."


def views(record: Record) -> Iterator[View]:
    result = record.read(Benchmark)
    yield Facts(f"Benchmark of {result.method}", result.summary())
    links = [Link(run.record) for run in result.runs]
    medians = [statistics.median(run.times_ms) if run.times_ms else None for run in result.runs]
    numbers = range(1, len(result.runs) + 1)
    if result.latency_ms is not None:
        note = "A slope that follows the temperature is throttling."
        yield Chart(
            "Latency by run", [Series("median", numbers, medians, links)], "line", "run", "ms", note=note
        )
    yield Table(
        "Runs",
        ["run", "status", "load ms", "ms", "peak memory", "hottest °C", "output"],
        [
            [
                number,
                "ok" if run.ok else "failed",
                run.load_ms,
                median,
                size(run.peak_bytes) if run.peak_bytes else None,
                max(run.heat.degrees.values(), default=None),
                None if run.answer is None else run.answer + 1,
            ]
            for number, run, median in zip(numbers, result.runs, medians, strict=True)
        ],
        links,
        ["error" if not run.ok else "warning" if run.answer else None for run in result.runs],
        note="Runs with the same output number gave the same bytes.",
    )


def metrics(record: Record) -> Iterator[Metric]:
    """Latency is the adb lens's figure, from the same runs."""
    result = record.read(Benchmark)
    if result.load_ms is not None:
        yield Metric("Benchmark", f"load ms ({result.method})", result.load_ms, noisy=True)
    if result.peak_bytes:
        megabytes = result.peak_bytes / 1e6
        name = f"peak memory MB ({result.method})"
        yield Metric("Benchmark", name, megabytes, "lower", _MEMORY_TOLERANCE * megabytes, noisy=True)
