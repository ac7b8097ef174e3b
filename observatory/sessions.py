"""Define a session and an archive, as users hold them. A live session is read from its archive, like any other."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from observatory.analysis import diagnosis
from observatory.analysis.unchecked import unchecked
from observatory.archive.database import Database, Unwritable
from observatory.archive.reader import Reader, session_ids
from observatory.archive.records import Record, Region, grow_tree
from observatory.archive.session import StoredSession
from observatory.archive.writer import copy_session
from observatory.errors import ArchiveError, ObservatoryError, unknown
from observatory.lens_code import lens_code, unhooked
from observatory.recording import active, catalog, stored
from observatory.recording.environment import process_mark
from observatory.recording.lens_base import Lens
from observatory.schema.findings import Finding

if TYPE_CHECKING:
    from observatory.recording.recorder import Recorder
    from observatory.views.widget import Explorer


class Shown:
    """Whatever can be displayed as the explorer and written as a report."""

    _comparing = False

    def _shown(self) -> list[Session]:
        raise NotImplementedError

    def _explored(self) -> list[Session]:
        for session in self._shown():
            session._flush()
        return self._shown() if self._comparing else with_children(self._shown())

    def view(self, lens: str | None = None) -> Explorer:
        """Returns the explorer, or one lens's page of it, as an ipywidgets widget."""
        from observatory.views.widget import Explorer

        return Explorer(self._explored(), lens, self._comparing)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the explorer as one HTML file that needs no network."""
        from observatory.views.report import write_report

        return write_report(self._explored(), Path(path).expanduser(), self._comparing)

    def _ipython_display_(self) -> None:
        self.view()._ipython_display_()


class Session(StoredSession, Shown):
    """A session is one recording."""

    def __init__(self, database: Database, number: int) -> None:
        super().__init__(database, number)
        self._recorder: Recorder | None = None
        self._readers: dict[str, Lens] | None = None
        self._diagnosed: tuple[object, list[Finding]] = (None, [])
        self._lenses_with_views: set[str] = set()
        self._stopped = ""
        self._children: list[Session] = []
        self._looked_up_to = number

    def __repr__(self) -> str:
        return f"<Session {self.name!r}: {self.status}, {self.count()} records>"

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._recorder:
            self._recorder.close(error)

    def stop(self) -> None:
        """End the recording and take every hook off. The session can still be read."""
        self.__exit__(None, None, None)

    @property
    def findings(self) -> list[Finding]:
        """Returns the findings, with the most important first and a cause before its consequences."""
        self._flush()
        return list(self._findings())

    @property
    def unchecked(self) -> list[str]:
        """Returns a sentence for each thing that was not checked. Only where there is none does silence mean sound."""
        self._flush()
        return unchecked(self)

    @property
    def records(self) -> list[Record]:
        """Returns every record, in the order in which they began."""
        self._flush()
        return self._find()

    @property
    def children(self) -> list[Session]:
        """Returns the sessions of its child processes. Their findings are among its own."""
        database = self._reader.database
        for number in session_ids(database, after=self._looked_up_to):
            if Reader(database, number).header().body.get("parent") == self._reader.session:
                self._children = [*self._children, Session(database, number)]
            self._looked_up_to = number
        return list(self._children)

    def tree(self) -> Region:
        """Returns the regions and the calls in them, which print as a tree."""
        return grow_tree(self.name, self.records)

    def save(self, path: str | os.PathLike[str]) -> Session:
        """Add a copy of the session, as it stands, to another archive."""
        target = Path(path).expanduser().absolute()
        if target.exists() and self.path.exists() and target.samefile(self.path):
            raise ObservatoryError(
                f"Session {self.name!r} is already in {path}; it is written as the run goes."
            )
        self._flush()
        try:
            database = Database.for_writing(target)
            return Session(database, self._copy_to(database))
        except Unwritable as why:
            raise ArchiveError(f"Cannot write {path}: {why}.") from None

    def _copy_to(self, database: Database, parent: int | None = None) -> int:
        row = self._reader.header()
        row.body.pop("parent", None)
        if parent is not None:
            row.body["parent"] = parent
        if self.status == "running":
            row = row._replace(status="ok", body={**row.body, "data": stored.freeze(self)})
        number = copy_session(self._reader, database, row)
        for child in self.children:
            child._copy_to(database, number)
        return number

    def __getattr__(self, name: str) -> Any:
        """Returns an action that a lens offers, such as `reduce`."""
        lens = None if name.startswith("_") else self._actions().get(name)
        if lens is None:
            raise AttributeError(f"A session has no attribute {name!r}, and none of its lenses offers one.")

        @functools.wraps(getattr(lens, name))
        def act(*args: Any, **kwargs: Any) -> Any:
            if self._recorder is None:
                raise ObservatoryError(
                    f"{name}() works on live objects, so call it while the session is recording."
                )
            self._flush()
            with unhooked():
                return getattr(lens, name)(*args, **kwargs)

        return act

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._actions()]

    def _actions(self) -> dict[str, Lens]:
        return {
            name: lens
            for lens in self._lenses().values()
            for name in dir(type(lens))
            if getattr(getattr(type(lens), name), "_is_action", False)
        }

    def _shown(self) -> list[Session]:
        return [self]

    def _writer_is_alive(self) -> bool:
        pid, mark = self._reader.header().body.get("process") or (0, None)
        if pid == os.getpid():
            return any(each.recording and each.session == self for each in active.recorders)
        return mark is not None and process_mark(pid) == mark

    def _flush(self) -> None:
        if self._recorder and not lens_code.running and not self._recorder.open_steps():
            self._recorder.flush()

    def _recording_ended(self) -> None:
        self._readers = self._lenses()
        for lens in self._readers.values():
            lens._recorder = None
        self._recorder = None

    def _lenses(self) -> dict[str, Lens]:
        """Returns the lenses that recorded it. One that is not installed here is stood in for by what it left."""
        if self._recorder:
            return dict(self._recorder.lenses)
        if self._readers is None:
            body = self._reader.header().body
            left = self._reader.data(body)
            left = left if isinstance(left, dict) else {}
            self._readers = {}
            for name, settings in body.get("lenses", {}).items():
                try:
                    self._readers[name] = catalog.configured(catalog.load(name), settings)
                except Exception:
                    self._readers[name] = stored.stand_in(name, left.get(name))
        return self._readers

    def _lens(self, name: str) -> Any:
        if name not in self._lenses():
            raise ObservatoryError(f"The {name} lens is switched off.")
        return self._lenses()[name]

    def _findings(self) -> list[Finding]:
        state = self._version()
        if state != self._diagnosed[0]:
            self._diagnosed = state, diagnosis.diagnose(self)
        return self._diagnosed[1]


def with_children(sessions: Sequence[Session]) -> list[Session]:
    """Returns each session after its children, since it is the last that the explorer opens on."""
    return [each for session in sessions for each in (*with_children(session.children), session)]


class Archive(Shown, Sequence[Session]):
    """The sessions of one `.obs` file, by index or name. `findings`, `tree()` and the like are the newest's.

    The session of a child process is found by its name, or through its parent's `children`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        database = Database.for_reading(self.path)
        self.path = database.path = self.path.absolute()
        stored_sessions = (Session(database, number) for number in session_ids(database))
        self.sessions = [session for session in stored_sessions if session._parent is None]
        if not self.sessions:
            raise ArchiveError(f"{path} holds no session.")

    def __repr__(self) -> str:
        return f"<Archive {self.path.name}: {', '.join(repr(session.name) for session in self)}>"

    def __len__(self) -> int:
        return len(self.sessions)

    def __iter__(self) -> Iterator[Session]:
        return iter(self.sessions)

    def __getitem__(self, which: Any) -> Any:
        if not isinstance(which, str):
            return self.sessions[which]
        for session in with_children(self.sessions):
            if session.name == which:
                return session
        raise unknown("session", which, (session.name for session in with_children(self.sessions)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "sessions":
            raise AttributeError(name)
        return getattr(self.sessions[-1], name)

    def _shown(self) -> list[Session]:
        return self.sessions


def open_archive(path: str | os.PathLike[str]) -> Archive:
    """Read an archive. This imports no torch, and works while another process is still writing."""
    return Archive(path)
