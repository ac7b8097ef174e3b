"""Push a program to a device, run it many times on one input, and sum up its speed, memory, heat and answers."""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.formats.logs.timings import timings_in
from observatory.lens import Finding, Lens, Metric, ObservatoryError, Record, Session, View, action, counted
from observatory.lens_internals import Unchecked, say_progress
from observatory.schema.device import DeviceInference
from observatory.schema.gaps import rank
from observatory.schema.inference import INFERENCE

from . import results
from .results import BENCHMARK, Benchmark, RunnerStart
from .workspace import PEAK_KIB, Workspace

if TYPE_CHECKING:
    from .job import Job

_RANDOM = re.compile(r"aten::(rand|bernoulli|normal|uniform|multinomial|native_dropout)")


class BenchmarkLens(Lens):
    """Gives adb the commands of a benchmark. The adb lens records each run, as it would one of the user's."""

    name = "benchmark"
    provides = (BENCHMARK,)

    @action
    def benchmark(
        self,
        device: Any = None,
        program: Any = None,
        *,
        runner: str | os.PathLike[str] | None = None,
        inputs: Any = None,
        method: str | None = None,
        files: Sequence[str | os.PathLike[str]] = (),
        runs: int = 20,
        iterations: int = 10,
        seconds: float = 120.0,
    ) -> Benchmark:
        """Measures a program's load time, latency, peak memory and heat over adb, and counts its distinct outputs.

        `device` is a serial number or a `SimpleADB`, which also gives the program, the runner and QNN's libraries.
        `runner` is your build of `executor_runner` or `qnn_executor_runner`, and `files` are pushed beside it. It is
        started `runs` times, each for `iterations` inferences and at most `seconds`.
        """
        from .job import job_for

        if "adb" not in self.session._lenses():
            raise ObservatoryError("A benchmark needs the adb lens, which is switched off.")
        if runs < 1 or iterations < 1:
            raise ObservatoryError("`runs` and `iterations` must be at least 1.")
        workspace = Workspace(device)
        files = [files] if isinstance(files, str | os.PathLike) else files
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            job = job_for(self.session, scratch, device, program, runner, inputs, method, files, iterations)
            result = Benchmark(job.method, job.inputs)
            result.is_random = any(map(_RANDOM.match, job.signature.operators))
            answers: list[tuple[bytes, ...]] = []
            say_progress(f"benchmarking `{job.method}` in {counted(runs, 'run')}.")
            try:
                workspace.fill(job.pte, job.runner, job.others)
                self._repeat(job, workspace, scratch, runs, seconds, result, answers)
            finally:  # What was measured before an interrupt is kept.
                workspace.remove()
                if answers:
                    _number_answers(result, answers, job)
                    self._store(result)
        return result

    def _repeat(
        self,
        job: Job,
        workspace: Workspace,
        scratch: Path,
        runs: int,
        seconds: float,
        result: Benchmark,
        answers: list[tuple[bytes, ...]],
    ) -> None:
        for number in range(runs):
            printed = workspace.run(job.command, seconds)
            [record] = self.session.find(INFERENCE, lens="adb", last=1)
            data = record.read(DeviceInference)
            if not number:
                result.device, result.label, result.heat_before = data.target, data.label, data.before
            outputs = []
            if record.status == "ok":
                outputs = workspace.pull_outputs(scratch / f"outputs-{number}", job.is_comparable)
            result.runs.append(_run_of(record, data, printed))
            # Equal answers share their bytes, so that many runs take no more memory than one.
            answers.append(next((it for it in answers if it == tuple(outputs)), tuple(outputs)))
            # A failure that comes and goes is worth counting. One that is there from the start is not.
            if record.status == "interrupted" or data.link_lost or not result.runs[0].ok:
                return

    def _store(self, result: Benchmark) -> None:
        step = self.step("device", f"benchmark of {result.method}", result, kind=BENCHMARK)
        step.sources = [run.record for run in result.runs]
        step.summary = ", ".join(filter(None, (counted(len(result.runs), "run"), result.label)))
        step.finish()

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(BENCHMARK):
            yield from results.findings(record)

    def unchecked(self, session: Session) -> Iterator[str]:
        for record in session.find(BENCHMARK):
            yield from (Unchecked(why, record.id) for why in results.unchecked(record))

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(BENCHMARK, last=1):
            yield from results.views(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == BENCHMARK:
            yield from results.views(record)

    def metrics(self, session: Session) -> Iterator[Metric]:
        for record in session.find(BENCHMARK, last=1):
            yield from results.metrics(record)


def _run_of(record: Record, data: DeviceInference, printed: str) -> RunnerStart:
    """The record keeps only some lines of what was printed, so the figures are read from the whole."""
    each = timings_in(printed).each_ms or timings_in(data.logcat.text).each_ms
    # Where each inference has a line, the first is the warm-up.
    times = each[1:] or ([] if data.latency_ms is None else [data.latency_ms])
    peak = PEAK_KIB.search(printed)
    peak_bytes = int(peak[1]) * 1024 if peak else None
    return RunnerStart(
        record.id, record.status == "ok", times, data.figures.get("load (ms)"), peak_bytes, data.after
    )


def _number_answers(result: Benchmark, answers: list[tuple[bytes, ...]], job: Job) -> None:
    from .tensors import sqnr_between

    distinct = [answer for answer, _ in Counter(filter(None, answers)).most_common()]
    for run, answer in zip(result.runs, answers, strict=False):
        run.answer = distinct.index(answer) if answer else None
    outputs = [value for value in job.signature.outputs if value.shape is not None]
    result.worst_db = min(
        (sqnr_between(distinct[0], it, outputs) for it in distinct[1:]), key=rank, default=None
    )
