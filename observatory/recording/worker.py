"""Run risky work in another process, where a segfault or a hang is a result.

A fork has the user's objects and imports for free, and nothing that it does to them reaches the user. Where forking
is not safe, the work is pickled for a fresh process. `worker_process.py` is the other end.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from observatory import confinement
from observatory.recording import fresh_process, worker_process
from observatory.recording.failures import failure_of
from observatory.recording.worker_process import FailedOutside, Terms
from observatory.schema.failures import Failure
from observatory.schema.words import signal_name

T = TypeVar("T")

_LONGEST_LOG = 2**18


@dataclass
class Outcome(Generic[T]):
    ending: Literal["finished", "raised", "crashed", "timed out", "unavailable"]
    results: list[T] = field(default_factory=list)
    """This is all that the work yielded, also where it then failed."""
    failure: Failure | None = None
    signal: str = ""
    log: str = ""
    """This is the end of what it wrote to stdout and stderr, native code included."""

    def __str__(self) -> str:
        detail = self.failure or self.signal
        return f"{self.ending}: {detail}" if detail else self.ending


def can_fork() -> bool:
    """On macOS, system frameworks such as Core ML abort in a forked child."""
    return (
        hasattr(os, "fork") and sys.platform != "darwin" and os.environ.get("OBSERVATORY_WORKER") != "fresh"
    )


def is_a_confined_worker() -> bool:
    return worker_process.has_a_way_out()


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
    return _run(work, Terms(seconds), on_result, fresh)


def confined(
    work: Callable[[], Iterable[T]],
    seconds: float,
    on_result: Callable[[T], None] | None = None,
    fresh: bool = False,
    network: bool = False,
) -> Outcome[T]:
    """Runs the user's code again as `isolated` would, where it changes no file and reaches no server or device."""
    return _run(work, Terms(seconds, confinement.available(), network), on_result, fresh)


def _run(
    work: Callable[[], Iterable[T]], terms: Terms, on_result: Callable[[T], None] | None, fresh: bool
) -> Outcome[T]:
    try:
        worker = Worker(work, terms, fresh)
    except (pickle.PicklingError, TypeError, RuntimeError, OSError) as error:
        return Outcome("unavailable", failure=failure_of(error))
    with worker:
        return worker.listen(terms.seconds, on_result)


def outside(function: Callable[[], T]) -> T:
    """Has one of our own functions, which must be picklable, run outside this worker's confinement.

    That is how a search reaches the device that the user gave it, while their code still reaches nothing.
    """
    if (outcome := worker_process.ask_the_parent(function)) is None:
        return function()
    print(outcome.log, end="")
    if outcome.failure:
        raise FailedOutside(outcome.failure)
    if outcome.ending != "finished":
        raise RuntimeError(f"the work with the device {outcome}")
    result: T = outcome.results[0]
    return result


class Worker:
    """This is one other process, which begins its work at once. Leaving the `with` block ends it, and all that it
    started.

    Where the work is a generator that returns a value, the process stays, and answers questions about that value.
    """

    def __init__(self, work: Callable[[], Iterable[Any]], terms: Terms, fresh: bool = False) -> None:
        with contextlib.ExitStack() as cleanup:
            scratch = tempfile.TemporaryDirectory(prefix="observatory-", ignore_cleanup_errors=True)
            self.scratch = cleanup.enter_context(scratch)
            terms = replace(terms, scratch=self.scratch)
            self._log = cleanup.enter_context(tempfile.TemporaryFile(dir=terms.scratch))
            self._pipe, other_end = map(cleanup.enter_context, Pipe())
            start = self._spawn if fresh or not hasattr(os, "fork") else self._fork
            self._end = functools.cache(start(work, other_end, terms))
            cleanup.callback(self._end)
            other_end.close()
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def ask(self, question: Callable[[Any], Iterable[T]], seconds: float) -> Outcome[T]:
        """Runs a picklable generator function on the value that the work returned."""
        with contextlib.suppress(OSError):  # The worker has died, which listening will find.
            self._pipe.send_bytes(pickle.dumps(question))
        return self.listen(seconds)

    def listen(self, seconds: float, on_result: Callable[[T], None] | None = None) -> Outcome[T]:
        """Takes results until the work is over. A worker that is out of time is ended."""
        outcome: Outcome[T] = Outcome("timed out")
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if not self._pipe.poll(min(left, 3600)):
                continue
            try:
                what, value = pickle.loads(self._pipe.recv_bytes())
            except (EOFError, OSError):
                code = self._end()
                outcome.ending = "crashed"
                outcome.signal = signal_name(-code) if code < 0 else f"exit code {code}"
                break
            if what == "outside":
                function, wanted = value
                self._pipe.send_bytes(pickle.dumps(_outside_for_a_child(function, min(wanted, left))))
            elif what == "result":
                outcome.results.append(value)
                if on_result:
                    on_result(value)
            else:
                outcome.ending, outcome.failure = what, value
                break
        else:
            self._end()
        outcome.log = self._end_of_the_log()
        return outcome

    def _end_of_the_log(self) -> str:
        """Reading to the end leaves the position, which the worker shares, where it was."""
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LONGEST_LOG))
        return self._log.read().decode(errors="replace")

    def _fork(self, work: Callable[[], Iterable[Any]], pipe: Connection, terms: Terms) -> Callable[[], int]:
        """Returns what ends the worker and gives its exit code."""
        if not worker_process.scratch():  # A worker forks often, and has little of its own to give back.
            _give_back_free_memory()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork beside threads.
            pid = os.fork()
        if pid == 0:
            self._pipe.close()
            worker_process.serve(work, pipe, self._log, terms)
        self.pid = pid
        return functools.partial(_end, pid)

    def _spawn(self, work: Callable[[], Iterable[Any]], pipe: Connection, terms: Terms) -> Callable[[], int]:
        task = Path(terms.scratch, "task")
        task.write_bytes(pickle.dumps((type(pipe), pipe.fileno(), terms, fresh_process.packed(work))))
        getattr(os, "set_handle_inheritable", os.set_inheritable)(pipe.fileno(), True)
        module = worker_process.__name__
        process = subprocess.Popen(
            [sys.executable, "-c", f"import {module}; {module}.serve_task()", str(task)],
            stdin=subprocess.DEVNULL if terms.stdin is None else terms.stdin,
            stdout=self._log,
            stderr=self._log,
            env=fresh_process.environment(),
            close_fds=False,
        )
        self.pid = process.pid

        def end() -> int:
            if hasattr(os, "killpg"):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            return process.wait()

        return end


def _give_back_free_memory() -> None:
    """Has glibc return its free pages to the system. Otherwise a fork copies each one that it allocates from."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _outside_for_a_child(function: Callable[[], Any], seconds: float) -> Outcome[Any]:
    return worker_process.ask_the_parent(function, seconds) or isolated(lambda: [function()], seconds)


def _end(pid: int) -> int:
    """Ends the worker, and any adb or compiler that it started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # The user ignores SIGCHLD, so nobody is told how it ended.
        return 1
