"""Let a child process record a session of its own, in its parent's archive.

A child that is started anew gets a ticket through its environment, and a fork is handed one. Either then waits: its
session begins with its first call into torch.export, torchao or ExecuTorch, so a data loader's worker has none.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import dataclasses
import json
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory import api, confinement, startup
from observatory.archive.database import Database, Unwritable
from observatory.archive.tail import tail_path
from observatory.errors import ObservatoryError
from observatory.lens_code import lens_code, unhooked
from observatory.recording import active, catalog
from observatory.recording.child_site import sitecustomize
from observatory.recording.hooks import Call, Hook, Subscription, declared_hooks
from observatory.recording.masking import Secrets
from observatory.recording.patches import Patches
from observatory.recording.recorder import Recorder
from observatory.schema.words import cut_short
from observatory.sessions import Session
from observatory.views import stderr

LENS = "children"
# A session's name must fit on one line of a terminal.
_LONGEST_NAME = 80
# This is `omp_pause_soft` in omp.h.
_OMP_PAUSE_SOFT = 1


@dataclass
class Ticket:
    """Holds what a child is told of the session that started it."""

    archive: str
    session: int
    config: dict[str, dict[str, Any]]
    is_confined: bool

    @classmethod
    def of(cls, recorder: Recorder) -> Ticket:
        recorder.wake()
        session = recorder.session
        config = {name: dict(settings) for name, settings in recorder.config.items()}
        return cls(str(session.path), session._reader.session, config, bool(confinement.in_force()))

    @property
    def missed_path(self) -> Path:
        """Returns the file in which children that cannot write to the archive say so to their parent."""
        return Path(f"{self.archive}-missed-{self.session}")

    def __str__(self) -> str:
        config = {
            name: {key: value for key, value in settings.items() if _is_plain(value)}
            for name, settings in self.config.items()
        }
        return f"{self.missed_path}\n{json.dumps(vars(dataclasses.replace(self, config=config)))}"

    def parent(self) -> Session:
        return Session(Database.for_reading(Path(self.archive)), self.session)


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, (list, tuple)) else [value]
    return all(isinstance(item, (bool, int, float, str)) for item in items)


class Launches:
    """This is the parent's end. It gives the ticket to the processes that one session's code starts."""

    _lock = threading.Lock()
    _under_way = 0

    def __init__(self, session: Session) -> None:
        assert session._recorder
        self._recorder = session._recorder

    def are_the_users(self) -> bool:
        """What is started during a recorded call is a tool of that library's, such as a compiler."""
        return not self._recorder.open_steps() and not sitecustomize.is_observatorys_launch()

    def environment(self, given: Any) -> dict[str, str]:
        return sitecustomize.with_ticket(given, str(Ticket.of(self._recorder)))

    @contextlib.contextmanager
    def inherited(self) -> Iterator[None]:
        """Children that inherit the environment get the ticket during the block. Threads may overlap in it."""
        with Launches._lock:
            Launches._under_way += 1
            sitecustomize.export(str(Ticket.of(self._recorder)))
        try:
            yield
        finally:
            with Launches._lock:
                Launches._under_way -= 1
                if not Launches._under_way:
                    sitecustomize.export(None)

    def take_missed(self) -> list[str]:
        """Returns what children have said of being missed since this was last called."""
        session = self._recorder.session
        path = Ticket(str(session.path), session._reader.session, {}, False).missed_path
        try:
            sentences = path.read_text("utf-8").splitlines()
            path.unlink()
        except OSError:
            return []
        return sentences

    def children(self) -> list[Session]:
        """Returns the children's sessions, including the last records of one that was killed."""
        session = self._recorder.session
        children = session.children
        tails = {child: tail_path(session.path, child._reader.session) for child in children}
        if left := [path for child, path in tails.items() if path.exists() and child.status == "interrupted"]:
            with contextlib.suppress(Unwritable, OSError):
                session._reader.database.take_in_tails()
                for path in left:
                    path.unlink()
        return children

    def name_of(self, words: list[str]) -> str:
        return _short(self._recorder.secrets.command(words))

    @property
    def is_a_child(self) -> bool:
        return "parent" in self._recorder.header

    def end_task(self) -> None:
        """A pool ends its workers without warning, so a worker's session is complete after every task."""
        self._recorder.rest()
        session = self._recorder.session
        if Session(session._reader.database, self._recorder.header["parent"]).status != "running":
            self._recorder.close()

    def end_process(self, code: int) -> None:
        self._recorder.close(SystemExit(code))


def secrets_of(session: Session) -> Secrets:
    assert session._recorder
    return session._recorder.secrets


def process_of(session: Session) -> int:
    return int(session._reader.header().body.get("process", [0])[0])


class _Awaited:
    """This is the child's end: a session that has not begun yet."""

    def __init__(self, ticket: Ticket, wrappers: Patches | None = None) -> None:
        self._ticket, self._wrappers = ticket, wrappers
        self._lock = threading.RLock()

    def cancel(self) -> None:
        active.awaited = None
        if self._wrappers:
            self._wrappers.close()

    def begin(self) -> None:
        with self._lock, unhooked():
            if active.awaited is not self or (confinement.in_force() and not self._ticket.is_confined):
                return
            try:
                self._begin()
            except Exception as error:
                self._miss(str(error).rstrip(".") if isinstance(error, ObservatoryError) else repr(error))
            finally:
                self.cancel()

    def _begin(self) -> None:
        ticket = self._ticket
        if ticket.is_confined:
            self._miss("a confined run does not follow its child processes")
        elif os.path.exists(ticket.archive) and ticket.parent().status == "running":
            stderr.progress_bar = lambda text: None  # The parent may be reading this child's output.
            Recorder.cell = None
            config = {name: own for name, own in ticket.config.items() if name in catalog.names()}
            api.begin(_own_name(), ticket.archive, config, catalog.names(), parent=ticket.session)
            atexit.register(active.close_all)  # Again, so that it runs before torch's own exit handlers.

    def _miss(self, why: str) -> None:
        sitecustomize.note_missed(
            str(self._ticket), f"The child process `{_own_name()}` was not recorded: {why}."
        )


def _own_name() -> str:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return str(multiprocessing.current_process().name)
    script, *arguments = sys.argv or [""]
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    program = module.removesuffix(".__main__") or os.path.basename(script)
    words = ["python", "-c"] if script == "-c" else [program or "python"]
    name = _short(Secrets(keeps_prompts=False).command([*words, *arguments]))
    return f"fork of {name}" if _is_a_fork else name


def _short(words: list[str]) -> str:
    return cut_short(" ".join(shlex.quote(word) if " " in word else word for word in words), _LONGEST_NAME)


def await_in_new_process(ticket: str, users_path: list[str]) -> None:
    """Wraps the functions that lenses hook, as torch is about to be imported, so that the first call is seen."""

    def nothing(call: Call) -> Hook:
        yield

    subscription = Subscription(0, nothing, lambda error: None)
    wrappers = Patches(lambda target, subscription: None)
    for name in catalog.names():
        with contextlib.suppress(Exception):  # The session says which lens could not be loaded.
            targets = [target for target, _ in declared_hooks(catalog.load(name))]
            wrappers.add((it, subscription) for it in targets if active.begins_a_child_session(it.module))
    active.awaited = _Awaited(Ticket(**json.loads(ticket.partition("\n")[2])), wrappers)
    startup.give_way_to(os.path.abspath(users_path[0]))


class _Forking(threading.local):
    is_ours = False
    ticket: Ticket | None = None


_forking = _Forking()
_is_a_fork = False


def _before_fork() -> None:
    _forking.is_ours = lens_code.running or sitecustomize.is_observatorys_launch()
    _forking.ticket = None
    recorder = active.recorder()
    if _forking.is_ours or not recorder or not recorder.recording:
        return
    if LENS in recorder.lenses and not recorder.open_steps():
        _forking.ticket = Ticket.of(recorder)
        _end_openmp_threads()


def _end_openmp_threads() -> None:
    """A fork waits for ever for OpenMP threads that it did not inherit, and lenses copy large tensors with those.

    The parent starts them again when it next needs them.
    """
    if "torch" in sys.modules and sys.platform == "linux":
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _in_the_fork() -> None:
    global _is_a_fork
    _is_a_fork = True
    Launches._lock, Launches._under_way = threading.Lock(), 0
    if _forking.ticket:
        active.awaited = _Awaited(_forking.ticket)  # It has inherited the wrappers.
        sitecustomize.hand_on(str(_forking.ticket))
    elif _forking.is_ours:
        active.awaited = None
        sitecustomize.stand_down()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_the_fork)
