"""Prove, in a notebook, a cure that was found or the cells that the user has edited since a fault."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from observatory import confinement
from observatory.errors import ObservatoryError
from observatory.notebook.project import CellsProject
from observatory.notebook.ran_cells import RanCell, RanCells, with_new_cells_in_place
from observatory.patching.fixes import Fix, Rerun
from observatory.patching.patches import FilePatch
from observatory.pipeline.keeping.kept import pipeline_of
from observatory.pipeline.pipeline import Pipeline
from observatory.proving import Revision, RevisionRun, Ruling, judge
from observatory.proving.judge import patched_run
from observatory.proving.targets import Target
from observatory.recording import catalog, worker
from observatory.recording.sites import display_name
from observatory.schema.findings import Finding
from observatory.schema.judgements import FAULT_GONE, Answer, Judgement
from observatory.sessions import Session
from observatory.views.stderr import say_progress

_ASKED_FOR_SECONDS = 3600.0


@dataclass
class _FaultyNotebook:
    """This is the notebook as it was when a cell drew a finding."""

    finding: Finding
    cells: list[RanCell]
    first: int
    """This is the index of the first cell that had a part in the faulty pipeline."""
    config: catalog.Config


@dataclass
class _Case:
    """These are the cells to run, each in its old and its new form. One that is absent on a side is None there."""

    cells: list[tuple[RanCell | None, RanCell]]
    first: int
    files: Sequence[FilePatch] = ()

    def revisions(self, start: int) -> tuple[Revision, Revision]:
        old: dict[str, bytes | None] = {it.file: it.before for it in self.files}
        new: dict[str, bytes | None] = {it.file: it.after for it in self.files}
        for was, now in self.cells[start:]:
            old[now.name], new[now.name] = was.source.encode() if was else None, now.source.encode()
        return old, new

    def reruns(self, start: int) -> list[Rerun]:
        return [
            Rerun(now.id, now.name, now.source, was is None or was.source != now.source)
            for was, now in self.cells[start:]
        ]

    @property
    def starts(self) -> list[int]:
        """Returns where to begin. If later cells have changed what earlier ones made, only the top will do."""
        changed = (at for at, (was, now) in enumerate(self.cells) if was is None or was.source != now.source)
        return list(dict.fromkeys((0 if self.files else min(self.first, *changed, len(self.cells)), 0)))


class Prover:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.ran = RanCells()
        self._fault: _FaultyNotebook | None = None

    def note_fault(self, session: Session, finding: Finding, is_the_only_one: bool) -> None:
        """An edited cell that goes wrong in a new way is a try at the old fault, which is still the baseline."""
        self.ran.mark(is_faulty=True)
        if session._recorder and (self._fault is None or (self.ran.is_new and is_the_only_one)):
            cells = self._standing_cells()
            first = _span(cells, pipeline_of(session, finding))[0]
            self._fault = _FaultyNotebook(finding, cells, first, session._recorder.config)

    def prove_edits(self) -> Ruling:
        """Judges the cells that were edited and run since the fault."""
        if (fault := self._fault) is None:
            raise ObservatoryError("No cell has drawn a warning or an error, so there is no fix to prove.")
        if why := _cannot_prove():
            raise ObservatoryError(why)
        then, since = {it.key: it for it in fault.cells}, max(it.count for it in fault.cells)
        code = [it for it in self.ran.cells if it is not self.ran.current and not _is_only_magics(it.source)]
        kept = [it for it in code if it.key in then or (it.count > since and not it.failed)]
        case = _Case(
            [(then.get(it.key), it) for it in with_new_cells_in_place(fault.cells, kept)], fault.first
        )
        if all(was and was.source == now.source for was, now in case.cells):
            raise ObservatoryError(
                "No cell has been edited and run since the fault. Run your corrected cells first."
            )
        ruling, _ = self._judge(case, fault.finding.code, fault.config, _ASKED_FOR_SECONDS)
        if ruling.judgement.label == "proved":
            self._fault = None
        return ruling

    def prove_fix(self, session: Session, fix: Fix, pipeline: Pipeline | None, seconds: float) -> Ruling:
        """Judges a cure's patch by running just the cells that the fix then tells the user to run."""
        assert fix.finding and session._recorder
        if why := _cannot_prove():
            return _unsettled(why)
        if isinstance(case := self._case_of(fix, pipeline), str):
            return _unsettled(case)
        aim = Target(**fix.targets).as_searched_for(fix) if fix.targets else fix.finding.code
        ruling, start = self._judge(case, aim, session._recorder.config, min(seconds, _ASKED_FOR_SECONDS))
        fix.reruns = case.reruns(start)
        return ruling

    def name_reruns(self, fix: Fix, pipeline: Pipeline | None) -> None:
        """All of the pipeline's cells must run again, as a call like `convert_pt2e` uses up what it is given."""
        if isinstance(case := self._case_of(fix, pipeline), _Case):
            fix.reruns = case.reruns(case.starts[0])

    def _case_of(self, fix: Fix, pipeline: Pipeline | None) -> _Case | str:
        """Returns the cells as far as the pipeline's last, with and without the fix, or the reason why it cannot."""
        cells, files = self._standing_cells(), fix.patches[0].files
        corrected = {}
        for file in (it for it in files if it.is_cell):
            before = file.before.decode(file.encoding).strip()
            own = [it for it in cells if it.name == file.name] or [
                it for it in cells if it.source.strip() == before
            ]
            if not own:
                return f"{file.name} has been edited since it ran, so its patch was not run."
            corrected[own[-1]] = file.text.strip("\n")
        first, last = _span(cells, pipeline)
        last = max(last, *(cells.index(it) for it in corrected), 0)
        pairs = [
            (it, RanCell(it.key, it.id, it.count, corrected.get(it, it.source))) for it in cells[: last + 1]
        ]
        return _Case(list(pairs), first, [it for it in files if not it.is_cell])

    def _standing_cells(self) -> list[RanCell]:
        """A cell that failed with no finding has a typing error, and would only stop a run."""
        standing = (it for it in self.ran.cells if not it.failed or it.is_faulty or it is self.ran.current)
        return [it for it in standing if not _is_only_magics(it.source)]

    def _judge(
        self, case: _Case, aim: str | Target, config: catalog.Config, seconds: float
    ) -> tuple[Ruling, int]:
        """The judge computes with torch, so it too runs in a fork, and leaves the kernel's random state alone."""
        say_progress(
            "running the cells with and without the change, in a copy of the kernel. Interrupt to skip."
        )
        outcome = worker.isolated(functools.partial(self._rulings, case, aim, config), seconds)
        if outcome.results:
            return outcome.results[0]
        why = outcome.failure.cause.message if outcome.failure else f"The proof's process {outcome}."
        return _unsettled(why), case.starts[0]

    def _rulings(
        self, case: _Case, aim: str | Target, config: catalog.Config
    ) -> Iterator[tuple[Ruling, int]]:
        """`aim` is the code of the fault that is to be gone, or the targets that are to be reached."""
        project = CellsProject(self._shell, config)
        for start in case.starts:
            old, new = case.revisions(start)
            with RevisionRun(project, old) as before, patched_run(project, old, new) as after:
                if isinstance(aim, Target):
                    if before.seen.ended_well and before.seen.programs:
                        yield judge(before, after, old, target=aim.is_reached), start
                        return
                elif any(it.finding.code == aim for it in before.seen.faults):
                    before.seen.faults.sort(key=lambda it: it.finding.code != aim)
                    yield judge(before, after, old), start
                    return
        outcome = "make no program" if isinstance(aim, Target) else "do not show the fault"
        yield _unsettled(f"Run again from the top, the unchanged cells {outcome}."), 0


def _cannot_prove() -> str:
    if confinement.in_force() or confinement.available() is confinement.Kind.NONE or not worker.can_fork():
        return "This machine gives no confined fork of the kernel, so no cell can be run again safely."
    return ""


def _unsettled(why: str) -> Ruling:
    return Ruling(Judgement([Answer(FAULT_GONE, None, why)]))


def _span(cells: Sequence[RanCell], pipeline: Pipeline | None) -> tuple[int, int]:
    """Returns the indexes of the first and the last cell that made a call of a pipeline."""
    sites = [pipeline.loading.site, *(it.site for it in pipeline.inferences)] if pipeline else []
    places = [*(it.place for it in (pipeline.calls() if pipeline else ())), *(it.place for it in sites if it)]
    names = {display_name(place.frames[-1].file) for place in places if place}
    indexes = [at for at, it in enumerate(cells) if it.name in names]
    # A cell magic compiles its body under another name, so its calls cannot be told to be that cell's.
    is_complete = len(indexes) == len(names) > 0
    return (indexes[0], indexes[-1]) if is_complete else (0, len(cells) - 1)


def _is_only_magics(source: str) -> bool:
    lines = (line.strip() for line in source.splitlines())
    return all(line.startswith(("#", "%observatory", "%load_ext")) for line in lines if line)
