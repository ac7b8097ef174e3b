"""The recorder of a session attaches the lenses and stores what they record."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from observatory.analysis.problems import LENS_FAILED, TARGET_MOVED, strict
from observatory.archive import codec
from observatory.archive.database import Unwritable
from observatory.archive.rows import RecordRow
from observatory.archive.writer import Writer
from observatory.errors import ArchiveError
from observatory.lens_code import unhooked
from observatory.recording import active
from observatory.recording.excerpts import excerpts_for
from observatory.recording.failures import failure_of, raised, status_of
from observatory.recording.hooks import Call, Hook, HookTarget, Subscription, declared_hooks
from observatory.recording.lineage import Lineage
from observatory.recording.masking import Secrets
from observatory.recording.patches import Patches
from observatory.recording.sites import call_site
from observatory.recording.snapshot import Snapshots
from observatory.recording.steps import Step, open_steps
from observatory.recording.stored import freeze
from observatory.schema.failures import Failure, Site
from observatory.schema.graph import Graph
from observatory.schema.handovers import Live, Repeated
from observatory.schema.plain import plain

if TYPE_CHECKING:
    from observatory.recording.catalog import Config
    from observatory.recording.lens_base import Lens
    from observatory.sessions import Session

CORE = "session"
"""This is the `lens` of records that the core itself writes."""

user_regions: ContextVar[tuple[tuple[Recorder, str], ...]] = ContextVar("user_regions", default=())


class Recorder:
    cell: tuple[str, int] | None = None
    """The id and execution count of the notebook cell that is running."""

    def __init__(
        self, session: Session, writer: Writer, header: dict[str, Any], config: Config, secrets: Secrets
    ) -> None:
        self.session = session
        self.secrets = secrets
        self.thread = threading.get_ident()
        self.lenses: dict[str, Lens] = {}
        self.patches = Patches(self._target_moved)
        self.lineage = Lineage()
        self.snapshots = Snapshots()
        self.counters: Counter[str] = Counter()
        self.header = header
        self.config = config
        self._writer: Writer | None = writer
        self._pid = os.getpid()
        self._began_ns = time.perf_counter_ns()
        self._lock = threading.RLock()
        self._last_id = 0
        self._excerpts_at = 0
        self._graph_keys: dict[int, tuple[weakref.ref[Graph], str]] = {}
        self._reported: set[tuple[str, str]] = set()
        self._owners: weakref.WeakKeyDictionary[Subscription, str] = weakref.WeakKeyDictionary()
        self._listeners: dict[str, list[Lens]] = {"on_begin": [], "on_record": []}
        self._closed = False
        self._is_resting = False

    @property
    def recording(self) -> bool:
        return self._writer is not None and os.getpid() == self._pid

    def attach(self, lenses: list[Lens]) -> None:
        """A lens with the name of one that is attached takes its place."""
        for lens in lenses:
            self._detach(lens.name)
            self.lenses[lens.name] = lens
            lens._recorder = self
            self.header["lenses"][lens.name] = self.secrets.data(lens._stored_config())
        provided = {kind for lens in self.lenses.values() for kind in lens.provides}
        unmet = {name: sorted(set(lens.needs) - provided) for name, lens in self.lenses.items()}
        self.header["unmet"] = {name: kinds for name, kinds in unmet.items() if kinds}
        for event in self._listeners:
            self._listeners[event] = [lens for lens in self.lenses.values() if lens._listens(event)]
        self._write(lambda writer: writer.update("running", self.header))
        self.patches.add(
            (target, self.subscription(lens, getattr(lens, method)))
            for lens in lenses
            for target, method in declared_hooks(type(lens))
        )
        for lens in lenses:
            with self.guard(lens):
                lens.start()

    def _detach(self, name: str) -> None:
        if lens := self.lenses.pop(name, None):
            self.patches.drop(lambda subscription: self._owners.get(subscription) == name)
            with self.guard(lens):
                lens.stop()

    def subscription(self, lens: Lens, start: Callable[[Call], Hook]) -> Subscription:
        subscription = Subscription(lens.order, start, functools.partial(self.lens_failed, lens.name))
        self._owners[subscription] = lens.name
        return subscription

    @contextlib.contextmanager
    def guard(self, lens: Lens) -> Iterator[None]:
        """Runs lens code that no hook sees and that cannot break the user's run."""
        try:
            with unhooked():
                yield
        except Exception as error:
            self.lens_failed(lens.name, error)

    def lens_failed(self, lens: str, error: Exception) -> None:
        if strict():
            raise error
        # Not its chain: that may lead to the user's own exception, during which the hook ran.
        failure = Failure([raised(error, own_frames=True)])
        if self._first_time(lens, f"{failure.cause.type} at {failure.cause.frames[-1:]}"):
            self._note(LENS_FAILED, f"the {lens} lens failed", {"lens": lens, "failure": failure})

    def _target_moved(self, target: HookTarget, subscription: Subscription) -> None:
        lens = self._owners[subscription]
        if self._first_time(lens, str(target)):
            self._note(TARGET_MOVED, f"the {lens} lens lacks a hook", {"lens": lens, "target": str(target)})

    def _first_time(self, *problem: str) -> bool:
        count = len(self._reported)
        self._reported.add((problem[0], problem[1]))
        return len(self._reported) > count

    def _note(self, kind: str, name: str, data: dict[str, Any]) -> None:
        Step(self, CORE, None, name, kind, data).finish()

    def open_steps(self) -> list[Step]:
        return [step for step in open_steps.get() if step._recorder is self]

    def place(self, stage: str | None) -> tuple[Step | None, tuple[str, ...], Site | None]:
        """Returns the parent, region and call site of a step that begins now."""
        if steps := self.open_steps():
            parent = steps[min(len(steps), codec.MAX_DEPTH) - 1]
            return parent, parent.region, parent.site
        regions = [name for recorder, name in user_regions.get() if recorder is self]
        return None, (*regions, stage) if stage else tuple(regions), call_site()

    def save(self, step: Step) -> None:
        def store(writer: Writer) -> None:
            names: tuple[str, ...] = (step.kind, step.lens, step.status, step.name)
            if is_repeated := type(step.data) is Repeated and step.error is None:
                region, body = self._as_before(step, writer)
            else:
                region, body = codec.encode(step.region), writer.body(self._body(step, writer))
                names = tuple(map(codec.storable, (*names[:3], self.secrets.text(str(step.name)))))
            step.id = step.id or self._last_id + 1
            times = step._started_ns - self._began_ns, step._duration_ns
            row = (step.id, step.parent and step.parent.id, *names, region, *times, body)
            try:
                # Nested records come by the thousand too, but a line of the tail holds no line break.
                if is_repeated or (step.parent and "".join(names).isprintable()):
                    writer.repeat(row)
                else:
                    writer.record(RecordRow._make(row))
                    writer.settle()
                self._last_id = max(self._last_id, step.id)
            except KeyboardInterrupt:
                # The row may or may not be in; ids must stay without gaps or doubles.
                self._last_id = self.session.count()
                step.id = step.id if step.id <= self._last_id else 0
                raise

        if self._is_resting:
            self.wake()
        self._write(store)

    def _as_before(self, step: Step, writer: Writer) -> tuple[str, str]:
        key = step.region, step.site, step.summary, None if step.parent else self.cell, *step.sources
        data: Repeated = step.data
        if (stored := data.stored.get(key)) is None:
            stored = data.stored[key] = codec.encode(step.region), writer.body(self._body(step, writer))
        return stored

    def _body(self, step: Step, writer: Writer) -> dict[str, Any]:
        data = plain(step.data)
        if self.secrets.may_be_in(codec.encode(data)):  # Far quicker than a walk, and seldom true.
            data = self.secrets.data(data)
        fields = {
            "summary": self.secrets.text(str(step.summary)),
            "site": step.site and {"file": step.site.file, "line": step.site.line},
            "cell": None if step.parent else self.cell,
            "error": step.error and self._stored_failure(step.error),
            "own": step._own_failure,
            "sources": [int(source) for source in step.sources if source],
            "graphs": {str(method): self._graph_key(graph, writer) for method, graph in step.graphs.items()},
            "before": {str(method): self._graph_key(graph, writer) for method, graph in step.before.items()},
        }
        return {**{name: value for name, value in fields.items() if value}, "data": data}

    def _stored_failure(self, failure: Failure) -> Any:
        self.secrets.read_environment()  # A notebook sets its token after the session has begun.
        return self.secrets.data(plain(failure))

    def _graph_key(self, graph: Graph, writer: Writer) -> str:
        keys, identity = self._graph_keys, id(graph)
        if identity not in keys:
            key = writer.blob(codec.encode(graph.to_columns()))
            keys[identity] = weakref.ref(graph, lambda _: keys.pop(identity, None)), key
        return keys[identity][1]

    def log(self, step: Step, start: int, text: str) -> None:
        self._write(lambda writer: writer.log(step.id, start, text))

    def announce(self, event: str, step: Step) -> None:
        """Tells each listening lens. It does without `guard`, whose cost a loop of inferences would feel."""
        with unhooked():
            for lens in self._listeners[event] if self.recording else ():
                try:
                    getattr(lens, event)(step)
                except Exception as error:
                    self.lens_failed(lens.name, error)

    def finished(self, step: Step) -> None:
        try:
            self.announce("on_record", step)
        finally:
            step.live = Live()
            if step.parent is None:
                self.snapshots.forget()

    def _write(self, action: Callable[[Writer], None]) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._writer is None:
                return
            try:
                action(self._writer)
            except (Unwritable, ArchiveError) as why:
                self.give_up(str(why).rstrip("."))

    def give_up(self, why: str) -> None:
        writer, self._writer = self._writer, None
        self.session._stopped = why
        with contextlib.suppress(Unwritable):
            if writer and "locked" not in why:  # There may be room for this much.
                writer.update("interrupted", {**self.header, "stopped": why})
        message = (
            f"observatory: cannot write {self.session.path}: {why}. Recording has stopped; your run goes on."
        )
        with contextlib.suppress(OSError, ValueError):  # stderr may be on the same full disk.
            print(message, file=sys.stderr)

    def note(self, **fields: Any) -> None:
        """Add to the session's header."""
        if any(self.header.get(name) != value for name, value in fields.items()):
            self.header.update(fields)
            self._write(lambda writer: writer.update("running", self.header))

    def flush(self) -> None:
        """Lets lenses finish what they put off, so that the archive is up to date."""
        for lens in sorted(self.lenses.values(), key=lambda it: it.order) if self.recording else ():
            with self.guard(lens):
                lens.flush()
        self._keep_excerpts()
        self._write(Writer.settle)

    def _keep_excerpts(self) -> None:
        if not self.recording or self._excerpts_at == self._last_id:
            return
        self._excerpts_at = self._last_id
        try:
            with unhooked():
                excerpts = excerpts_for(self.session._findings())
        except Exception as error:
            self.lens_failed(CORE, error)
            return
        if excerpts:
            self.secrets.read_environment()
            self.note(excerpts=self.secrets.data(plain(excerpts)))

    def rest(self) -> None:
        """Leaves the archive as if the session had ended well. The next record makes it a running one again."""
        if not self._is_resting:
            self.flush()
            self._write(functools.partial(self._write_ending, None))
            self._is_resting = True

    def wake(self) -> None:
        if self._is_resting:
            self._is_resting = False
            self._write(lambda writer: writer.update("running", self.header))

    def close(self, error: BaseException | None = None) -> None:
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        try:
            if status_of(error) != "interrupted":
                self.flush()
            for lens in reversed(self.lenses.values()):
                with self.guard(lens):
                    lens.stop()
            self._report_vanished_modules()
        finally:
            active.recorders.remove(self)
            self.patches.close()
            try:
                self._write(functools.partial(self._write_ending, error))
            finally:
                self._writer = None
                self.snapshots.forget()
                self.session._recording_ended()

    def _report_vanished_modules(self) -> None:
        """A module that is gone is never imported, so no hook would ever find that out."""
        for target, subscription in self.patches.unresolved():
            if not target.optional and _vanished(target.module):
                self._target_moved(target, subscription)

    def _write_ending(self, error: BaseException | None, writer: Writer) -> None:
        writer.settle()
        self.header["seconds"] = (time.perf_counter_ns() - self._began_ns) / 1e9
        self.header["records"] = self._last_id
        if error is not None and status_of(error) != "ok":
            self.header["error"] = self._stored_failure(failure_of(error))
        writer.update(status_of(error), self.header)
        if frozen := freeze(self.session):
            self.header["data_blob"] = writer.blob(codec.encode(frozen))
            writer.update(status_of(error), self.header)


def _vanished(module: str) -> bool:
    """Says, without importing anything, whether the nearest imported package lacks the next part of the name."""
    package, _, _ = module.rpartition(".")
    if not package:
        return False
    if package not in sys.modules:
        return _vanished(package)
    return PathFinder.find_spec(module, list(getattr(sys.modules[package], "__path__", ()))) is None
