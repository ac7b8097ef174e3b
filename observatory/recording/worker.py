"""Run risky work in a forked process, where a segfault or a hang is a result.

A fork has the user's objects and imports for free, and nothing that it does to them reaches the user.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import logging
import math
import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from typing import IO, Generic, Literal, NoReturn, TypeVar

from observatory.recording.failures import failure_of
from observatory.schema.failures import Failure

T = TypeVar("T")

_LONGEST_LOG = 2**18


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
        detail = self.failure or self.signal or (self.ending == "unavailable" and "this platform cannot fork")
        return f"{self.ending}: {detail}" if detail else self.ending


def isolated(
    work: Callable[[], Iterable[T]], seconds: float, on_result: Callable[[T], None] | None = None
) -> Outcome[T]:
    """Run the generator `work` in a worker for at most `seconds`. What it yields must be picklable.

    The worker has one torch thread and cannot use a GPU. Ctrl-C ends it, and is raised here.
    """
    if not hasattr(os, "fork"):
        return Outcome("unavailable")
    receiver, sender = Pipe(duplex=False)
    with tempfile.TemporaryFile() as log, receiver, sender:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", DeprecationWarning
            )  # Python 3.12 warns of any fork beside threads.
            pid = os.fork()
        if pid == 0:
            _serve(work, sender, log, seconds)
        outcome: Outcome[T] = Outcome("timed out")
        try:
            sender.close()
            _listen(receiver, outcome, time.monotonic() + seconds, on_result)
        finally:
            status = _end(pid)
        if outcome.ending == "crashed":
            code = os.waitstatus_to_exitcode(status)
            outcome.signal = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LONGEST_LOG))
        outcome.log = log.read().decode(errors="replace")
    return outcome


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
    return os.waitpid(pid, 0)[1]


def _serve(work: Callable[[], Iterable[T]], pipe: Connection, log: IO[bytes], seconds: float) -> NoReturn:
    def send(what: str, value: object) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # The work may have closed it.
            sys.stdout.flush()
        # Not pipe.send: torch makes that share tensors through files that die with this process.
        pipe.send_bytes(pickle.dumps((what, value)))

    try:
        _settle_in(log, seconds)
        for result in work():
            send("result", result)
        send("finished", None)
    except BaseException as error:
        send("raised", failure_of(error))
    finally:
        os._exit(0)


def _settle_in(log: IO[bytes], seconds: float) -> None:
    import resource

    os.setsid()
    gc.freeze()  # A collection would touch, and so copy, every page of the parent.
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # If the parent is killed, nothing else would end a worker that hangs.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(min(seconds, 10**6)) + 5)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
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
