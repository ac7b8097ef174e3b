"""Record programs, ETDumps and logs that were handed over as files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from observatory.formats.files import Files
from observatory.formats.logs.device import hexagon_in, soc_in
from observatory.formats.logs.placing import place
from observatory.formats.logs.reading import read
from observatory.formats.logs.runs import LoggedProcess, SavedLog
from observatory.formats.logs.timings import timings_in
from observatory.formats.pickled import EXPORTED, with_places
from observatory.lens import Finding, Lens, Metric, Record, Score, Session, View, counted, duration, size
from observatory.lens_internals import latency_metrics, latency_scores
from observatory.schema.files import DATA_FILE, LOG, VALUES, Intermediates, LoggedRun
from observatory.schema.handovers import PulledETDump
from observatory.schema.inference import INFERENCE
from observatory.schema.programs import PROGRAM

from . import findings, views


class FilesLens(Lens):
    """Records what `observatory inspect` was given: each `.pte`, `.ptd`, ETDump and log."""

    name = "files"

    def add(self, files: Files) -> None:
        """Programs come before the runs that are set against them."""
        for path, pickled in files.pickles.items():
            for stage, graphs in pickled.graphs.items():
                step = self.step(
                    "export" if stage == EXPORTED else "edge", f"{path.name}: {stage}", kind="graph"
                )
                step.graphs = graphs
                step.finish()
        for path, (program, graphs) in files.programs.items():
            program.external = {it.name: data.size for it, data in files.data.items()}
            for pickled in files.pickles.values():
                graphs = {method: with_places(graph, method, pickled) for method, graph in graphs.items()}
            step = self.step("edge", path.name, program, kind=PROGRAM)
            step.graphs, step.summary = graphs, size(program.size)
            step.live.given = path
            step.finish()
        for path, data in files.data.items():
            step = self.step("edge", path.name, data, kind=DATA_FILE)
            step.summary = size(data.size)
            step.finish()
        for name, log in files.logs.items():
            for number, run in enumerate(log.runs, 1):
                which = f"process {run.pid}" if run.pid else f"run {number}"
                self._add_run(name if len(log.runs) == 1 else f"{name}, {which}", run, log)
            if not log.runs:
                self.record("device", name, kind=LOG)
        for path, intermediates in files.etdumps.items():
            self._add_etdump(path, intermediates)

    def _add_run(self, name: str, process: LoggedProcess, log: SavedLog) -> None:
        text = process.text
        reading, timings = read(process.lines), timings_in(text)
        run = LoggedRun(
            f"the log's device, as {process.name}".removesuffix(", as "),
            signal=reading.signal,
            soc=soc_in(text) or log.soc,
            lines_not_stored=log.lines_read - sum(len(it.lines) for it in log.runs),
            is_shortened=log.is_shortened,
        )
        run.latency_ms, run.figures, run.hexagon = timings.latency_ms, timings.metrics, hexagon_in(text)
        step = self.step("device", name, run, kind=INFERENCE)
        programs = self.session.find(PROGRAM, lens=self.name)
        if len(programs) > 1:
            programs = [it for it in programs if not place(reading, it).conflict]
        if len(programs) == 1:
            run.program, step.sources = programs[0].id, [programs[0].id]
        step.log(text)
        step.summary = duration(run.latency_ms / 1e3) if run.latency_ms else ""
        if reading.failed:
            step.fail()
        step.finish()

    def _add_etdump(self, path: Path, intermediates: Intermediates) -> None:
        step = self.step("device", path.name, intermediates, kind=VALUES)
        step.summary = counted(len(intermediates.values), "tensor") if intermediates.values else ""
        step.live.etdumps = [PulledETDump(path, None)]
        step.finish()

    def findings(self, session: Session) -> Iterator[Finding]:
        return findings.findings(session, self.name)

    def unchecked(self, session: Session) -> Iterator[str]:
        return findings.unchecked(session, self.name)

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(lens=self.name):
            yield from views.of_record(session, record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.lens == self.name:
            yield from views.of_record(session, record)

    def scores(self, session: Session) -> Iterator[Score]:
        for record in session.find(PROGRAM, lens=self.name)[-1:]:
            yield from views.delegation_scores(record)
        timed = [it for it in session.find(INFERENCE, lens=self.name) if it.data["latency_ms"] is not None]
        yield from latency_scores(timed, "log")

    def metrics(self, session: Session) -> Iterator[Metric]:
        for record in session.find(PROGRAM, lens=self.name)[-1:]:
            yield from views.metrics_of(record)
        yield from latency_metrics(session.find(INFERENCE, lens=self.name), "log")
