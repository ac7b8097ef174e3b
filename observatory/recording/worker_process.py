"""A worker cuts itself off from its parent, does its work, and sends back the results."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import logging
import math
import os
import pickle
import signal
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn, cast

from observatory import confinement
from observatory.confinement import inherited
from observatory.recording import fresh_process
from observatory.recording.failures import failure_of
from observatory.recording.torch_shortcuts import skip_repeated_lookups
from observatory.schema.failures import Failure

_SET_PARENT_DEATH_SIGNAL = 1


@dataclass(frozen=True)
class Terms:
    """These are the conditions under which a worker runs."""

    seconds: float
    confinement: confinement.Kind | None = None
    network: bool = False
    """This says whether confined work may use the network all the same."""
    is_a_whole_script: bool = False
    """Nothing that a whole script asks for is done outside its confinement."""
    stdin: int | None = None
    kept: tuple[int, ...] = ()
    """Descriptors that stay connected to what they are in the parent."""
    scratch: str = ""
    parent: int = field(default_factory=os.getpid)


class FailedOutside(Exception):
    """Carries an exception that was raised in another process. A worker that it ends reports that exception."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


_scratch = ""
_way_out: Connection | None = None
"""In a confined worker, the pipe to the parent that may run things for it."""
_to_the_parent: Connection | None = None
_parents_streams: list[object] = []
"""These stay referenced, since collecting one would flush the parent's pending output a second time."""


def scratch() -> str:
    """Returns the one folder in which this worker really writes. It is removed with the worker."""
    return _scratch


def has_a_way_out() -> bool:
    return _way_out is not None


def open_the_way_out() -> None:
    """A whole script has none while it runs, or its own searches would reach devices. Ours may, once it has ended."""
    global _way_out
    _way_out = _to_the_parent


def ask_the_parent(function: Callable[[], Any], seconds: float = math.inf) -> Any:
    """Returns the `Outcome` of running a function in a process that is not confined, or None if there is no way out."""
    if _way_out is None:
        return None
    _way_out.send_bytes(pickle.dumps(("outside", (function, seconds))))
    return pickle.loads(_way_out.recv_bytes())


def serve_task() -> NoReturn:
    """Serves the task that a fresh process was started for."""
    kind, handle, terms, packed = pickle.loads(Path(sys.argv[1]).read_bytes())
    terms = replace(terms, stdin=0)
    serve(lambda: fresh_process.unpacked(packed)(), kind(handle), sys.stderr.buffer, terms)


def serve(work: Callable[[], Iterable[Any]], pipe: Connection, log: IO[bytes], terms: Terms) -> NoReturn:
    own = os.getpid()

    def send(what: str, value: object) -> None:
        if os.getpid() != own:  # The user's code has forked, and its child has run on into ours.
            os._exit(0)
        with contextlib.suppress(AttributeError, OSError, ValueError):  # The work may have closed it.
            sys.stdout.flush()
        # Not pipe.send: torch makes that share tensors through files that die with this process.
        pipe.send_bytes(pickle.dumps((what, value)))

    def carry_out(results: Iterable[Any]) -> Any:
        returned: list[Any] = []

        def with_the_returned_value() -> Generator[Any, None, None]:
            returned.append((yield from cast("Generator[Any, None, Any]", results)))

        for result in with_the_returned_value():
            send("result", result)
        send("finished", None)
        return returned[0]

    try:
        _settle_in(pipe, log, terms)
        kept = carry_out(work())
        while kept is not None:
            carry_out(pickle.loads(pipe.recv_bytes())(kept))
    except BaseException as error:
        send("raised", error.failure if isinstance(error, FailedOutside) else failure_of(error))
    finally:
        os._exit(0)


def _settle_in(pipe: Connection, log: IO[bytes], terms: Terms) -> None:
    global _way_out, _scratch, _to_the_parent
    _scratch, _to_the_parent = terms.scratch, pipe
    gc.freeze()  # A collection would touch, and so copy, every page of the parent.
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_RDONLY) if terms.stdin is None else terms.stdin, 0)
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    inherited.detach(kept={pipe.fileno(), *terms.kept})
    if terms.confinement:
        confinement.confine(terms.confinement, Path(terms.scratch), terms.network)
    _way_out = pipe if (terms.confinement or confinement.in_force()) and not terms.is_a_whole_script else None
    if os.name == "posix":
        _tie_to_the_parent(terms)  # Entering a user namespace would undo this, so it comes after.
    _take_over_the_streams()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads did not come along, and it would wait for them for ever.
        skip_repeated_lookups()


def _tie_to_the_parent(terms: Terms) -> None:
    import resource

    os.setsid()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number in (signal.SIGCHLD, signal.SIGALRM, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    # If the parent is killed, nothing else would end the worker.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != terms.parent:  # It was killed before that could take effect.
        os._exit(1)
    signal.alarm(math.ceil(min(terms.seconds, 10**6)) + 5)


def _take_over_the_streams() -> None:
    """A kernel's streams send over sockets that belong to the parent."""
    _parents_streams.extend((sys.stdout, sys.stderr))
    sys.stdout = sys.stderr = stream = os.fdopen(2, "w", buffering=1, errors="replace", closefd=False)
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in (handler for logger in loggers for handler in getattr(logger, "handlers", ())):
        # One that has no stream is off, as torch's trace log is, and must stay so.
        if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is not None:
            _parents_streams.append(handler.stream)
            handler.stream = stream
