"""A step is a record while it is being written."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any

from observatory.archive.codec import storable
from observatory.lens_code import lens_code
from observatory.recording.failures import failure_of, status_of
from observatory.recording.snapshot import programs_in
from observatory.schema.failures import Failure, Site
from observatory.schema.graph import Graph
from observatory.schema.handovers import Live

if TYPE_CHECKING:
    from observatory.recording.recorder import Recorder

open_steps: ContextVar[tuple[Step, ...]] = ContextVar("open_steps", default=())


class Step:
    """A step is a record in the making. In a `with` block it is timed, and an exception makes it a failed record.

    It is stored as soon as the block begins, so that an archive names what was running at a crash.
    """

    def __init__(
        self, recorder: Recorder, lens: str, stage: str | None, name: str, kind: str, data: Any
    ) -> None:
        self._recorder = recorder
        self.id = 0
        """The id is given when it is first stored."""
        self.name, self.kind, self.lens = name, kind, lens
        self.data: Any = {} if data is None else data
        """This is plain data or dataclasses. Tensors are stored as statistics."""
        self.summary = ""
        """These few words are shown beside the name."""
        self.graphs: dict[str, Graph] = {}
        self.before: dict[str, Graph] = {}
        self.sources: list[int] = []
        self.live = Live()
        """These are live objects for other lenses' `on_record`. They are never stored, and are dropped after that."""
        self.status = "running"
        self.error: Failure | None = None
        self.parent: Step | None
        self.region: tuple[str, ...]
        self.site: Site | None
        self.parent, self.region, self.site = recorder.place(stage)
        self._started_ns = time.perf_counter_ns()
        self._duration_ns: int | None = None
        self._timed = False
        self._logged = 0
        self._entered_during = lens_code.outcome
        self._own_failure = False

    def __enter__(self) -> Step:
        self.begin()
        open_steps.set((*open_steps.get(), self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        open_steps.set(tuple([step for step in open_steps.get() if step is not self]))
        if isinstance(error, Exception):
            if (outcome := lens_code.outcome) and outcome is not self._entered_during:
                # The block spans a call, and ends as that did, whatever its lens raised since.
                error = outcome[0]
            else:
                self._own_failure = lens_code.running
        self.finish(error)

    def begin(self) -> None:
        """Begins work that does not fit one block. Nothing nests in such a step, and `finish` ends it."""
        self._timed = True
        self._recorder.announce("on_begin", self)
        self.save()
        self._started_ns = time.perf_counter_ns()

    def stop_clock(self) -> None:
        """Leave what the lens does from here on out of the duration."""
        self._duration_ns = time.perf_counter_ns() - self._started_ns

    @property
    def seconds(self) -> float | None:
        return None if self._duration_ns is None else self._duration_ns / 1e9

    def took(self, seconds: float, ago: float = 0.0) -> None:
        """Sets the times of work that another clock has timed, and that ended `ago` seconds before now."""
        self._started_ns = time.perf_counter_ns() - int((seconds + ago) * 1e9)
        self._duration_ns = int(seconds * 1e9)

    def finish(self, error: BaseException | None = None) -> None:
        if self._duration_ns is None and self._timed:
            self.stop_clock()
        if error is not None:
            self.fail(error)
        elif self.status == "running":
            self.status = "ok"
        try:
            self.save()
        except Exception:
            # It is stored without its data, or it would look as if it never ended.
            self.data, self.summary = {}, "its data could not be stored"
            self.graphs, self.before, self.sources = {}, {}, []
            self.save()
            raise
        self._recorder.finished(self)

    def fail(self, error: BaseException | None = None) -> None:
        """Mark it failed, as when a command's exit code says so and nothing is raised."""
        self.status = "failed" if error is None else status_of(error)
        if error is not None and self.status != "ok":
            self.error = failure_of(error)

    def save(self) -> None:
        """Store it as it stands. A finished step may be changed and saved again."""
        self._recorder.save(self)

    def log(self, text: str) -> None:
        """Add to its log, at once. Past 16 Mi characters only the head and the tail are kept."""
        if not self.id:
            self.save()
        text = self._recorder.secrets.text(storable(text)).replace("\0", "\N{SYMBOL FOR NULL}")
        start, self._logged = self._logged, self._logged + len(text)
        self._recorder.log(self, start, text)

    def snapshot(self, programs: Any) -> dict[str, Graph]:
        """Returns the graphs of a module, an ExportedProgram, a program manager or a dict of methods, as they are."""
        return {name: self._recorder.snapshots.take(each) for name, each in programs_in(programs).items()}

    def consumes(self, value: Any) -> None:
        """Link it to the records that produced `value`, or the methods in it."""
        for each in (value, *(value.values() if isinstance(value, Mapping) else programs_in(value).values())):
            maker = self._recorder.lineage.maker(each)
            if maker is not None and maker != self.id and maker not in self.sources:
                self.sources.append(maker)

    def produces(self, value: Any) -> None:
        """Take `value`'s graphs as this record's, and let whatever consumes it later be linked here."""
        self.graphs = self.snapshot(value) or self.graphs
        if not self.id:
            self.save()
        for each in (value, *programs_in(value).values()):
            self._recorder.lineage.note(each, self.id)
