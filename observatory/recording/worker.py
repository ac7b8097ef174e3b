"""Run risky work in another process, where a segfault or a hang is a result.

A fork has the user's objects and imports for free, and nothing that it does to them reaches the user. Where forking
is not safe, the work is pickled for a fresh process.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import gc
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Generic, Literal, NoReturn, TypeVar

from observatory.recording import fresh_process, private_copies
from observatory.recording.failures import failure_of
from observatory.schema.failures import Failure
from observatory.schema.words import signal_name

T = TypeVar("T")

_LONGEST_LOG = 2**18
_SET_PARENT_DEATH_SIGNAL = 1

_scratch: str | None = None
"""Set in a worker."""
_in_scratch = False
"""A worker's own workers inherit this, and share its folder."""


@dataclass
class Outcome(Generic[T]):
    ending: Literal["finished", "raised", "crashed", "timed out", "unavailable"]
    results: list[T] = field(default_factory=list)
    """All that the work yielded, also where it then failed."""
    failure: Failure | None = None
    signal: str = ""
    log: str = ""
    """The end of what it wrote to stdout and stderr, native code included."""

    def __str__(self) -> str:
        detail = self.failure or self.signal
        return f"{self.ending}: {detail}" if detail else self.ending


def can_fork() -> bool:
    """On macOS, system frameworks such as Core ML abort in a forked child."""
    return (
        hasattr(os, "fork") and sys.platform != "darwin" and os.environ.get("OBSERVATORY_WORKER") != "fresh"
    )


def is_worker() -> bool:
    return _scratch is not None


def move_to_scratch() -> None:
    """In a worker, sends what is written to files from here on to a folder that is removed with it."""
    global _in_scratch
    if _scratch and not _in_scratch:
        _in_scratch = True
        private_copies.ScratchFolder(_scratch).move_in()


def isolated(
    work: Callable[[], Iterable[T]],
    seconds: float,
    on_result: Callable[[T], None] | None = None,
    fresh: bool = False,
) -> Outcome[T]:
    """Run the generator `work` in a worker for at most `seconds`. What it yields must be picklable.

    The worker has one torch thread and cannot use a GPU. Ctrl-C ends it, and is raised here. With `fresh`, or where
    there is no fork, `work` is pickled for a new process.
    """
    receiver, sender = Pipe(duplex=False)
    scratch = tempfile.TemporaryDirectory(prefix="observatory-", ignore_cleanup_errors=True)
    with tempfile.TemporaryFile() as log, receiver, sender, scratch:
        start = _spawned if fresh or not hasattr(os, "fork") else _forked
        try:
            end = start(work, sender, log, _Terms(seconds, scratch.name))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            return Outcome("unavailable", failure=failure_of(error))
        outcome: Outcome[T] = Outcome("timed out")
        try:
            sender.close()
            _listen(receiver, outcome, time.monotonic() + seconds, on_result)
        finally:
            code = end()
        if outcome.ending == "crashed":
            outcome.signal = signal_name(-code) if code < 0 else f"exit code {code}"
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LONGEST_LOG))
        outcome.log = log.read().decode(errors="replace")
    return outcome


@dataclass(frozen=True)
class _Terms:
    seconds: float
    scratch: str
    parent: int = field(default_factory=os.getpid)


def _forked(
    work: Callable[[], Iterable[T]], pipe: Connection, log: IO[bytes], terms: _Terms
) -> Callable[[], int]:
    """Returns what ends the worker and gives its exit code."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside threads.
        pid = os.fork()
    if pid == 0:
        _serve(work, pipe, log, terms)
    return functools.partial(_end, pid)


def _spawned(
    work: Callable[[], Iterable[T]], pipe: Connection, log: IO[bytes], terms: _Terms
) -> Callable[[], int]:
    task = Path(terms.scratch, "task")
    task.write_bytes(pickle.dumps((type(pipe), pipe.fileno(), terms, fresh_process.packed(work))))
    getattr(os, "set_handle_inheritable", os.set_inheritable)(pipe.fileno(), True)
    command = [sys.executable, "-c", f"import {__name__}; {__name__}._serve_task()", str(task)]
    process = subprocess.Popen(
        command, stdout=log, stderr=log, env=fresh_process.environment(), close_fds=False
    )

    def end() -> int:
        if hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        return process.wait()

    return end


def _serve_task() -> NoReturn:
    kind, handle, terms, packed = pickle.loads(Path(sys.argv[1]).read_bytes())
    _serve(lambda: fresh_process.unpacked(packed)(), kind(handle, readable=False), sys.stderr.buffer, terms)


def _listen(
    pipe: Connection, outcome: Outcome[T], deadline: float, on_result: Callable[[T], None] | None
) -> None:
    while (left := deadline - time.monotonic()) > 0:
        if not pipe.poll(min(left, 3600)):
            continue
        try:
            what, value = pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            outcome.ending = "crashed"
            return
        if what != "result":
            outcome.ending, outcome.failure = what, value
            return
        outcome.results.append(value)
        if on_result:
            on_result(value)


def _end(pid: int) -> int:
    """Ends the worker, and any adb or compiler that it started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # The user ignores SIGCHLD, so nobody is told how it ended.
        return 1


def _serve(work: Callable[[], Iterable[T]], pipe: Connection, log: IO[bytes], terms: _Terms) -> NoReturn:
    def send(what: str, value: object) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # The work may have closed it.
            sys.stdout.flush()
        # Not pipe.send: torch makes that share tensors through files that die with this process.
        pipe.send_bytes(pickle.dumps((what, value)))

    try:
        _settle_in(log, terms)
        for result in work():
            send("result", result)
        send("finished", None)
    except BaseException as error:
        send("raised", failure_of(error))
    finally:
        os._exit(0)


def _tie_to_the_parent(terms: _Terms) -> None:
    import resource

    os.setsid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # If the parent is killed, nothing else would end the worker.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != terms.parent:  # It was killed before that could take effect.
        os._exit(1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(min(terms.seconds, 10**6)) + 5)


def _settle_in(log: IO[bytes], terms: _Terms) -> None:
    global _scratch
    _scratch = terms.scratch
    if os.name == "posix":
        _tie_to_the_parent(terms)
    gc.freeze()  # A collection would touch, and so copy, every page of the parent.
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    private_copies.unshare()
    # A kernel's streams send over sockets that belong to the parent.
    _parents_streams.extend((sys.stdout, sys.stderr))
    sys.stdout = sys.stderr = stream = os.fdopen(2, "w", buffering=1, errors="replace", closefd=False)
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in (handler for logger in loggers for handler in getattr(logger, "handlers", ())):
        # One that has no stream is off, as torch's trace log is, and must stay so.
        if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is not None:
            _parents_streams.append(handler.stream)
            handler.stream = stream
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads did not come along, and it would wait for them for ever.


_parents_streams: list[object] = []
"""Kept referenced, since collecting one would flush the parent's pending output a second time."""
