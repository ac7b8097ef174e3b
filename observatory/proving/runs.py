"""Run one revision of the user's code in a confined process that stays to answer questions."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import operator
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psutil

from observatory import confinement
from observatory.errors import ObservatoryError
from observatory.proving.fatal_calls import FatalCall, fatal_call_in
from observatory.proving.observations import Observation
from observatory.proving.projects import Project, Revision
from observatory.recording import worker
from observatory.recording.worker_process import Terms

T = TypeVar("T")


class NeedsNetwork(ObservatoryError):
    """The code wanted the network before it had exported anything."""


class RevisionRun:
    """It begins at once, so that two can run side by side. Leaving the `with` block ends all its processes."""

    def __init__(
        self,
        project: Project,
        revision: Revision,
        helpers: Mapping[str, set[int]] | None = None,
        fatal: FatalCall | None = None,
    ) -> None:
        """The lines that run are noted for the files in `helpers`. The run stops before a call known to be `fatal`."""
        self.project, self.revision, self._helpers = project, revision, helpers or {}
        self.log = ""
        """It holds the end of what the user's code printed."""
        self._cleanup = contextlib.ExitStack()
        self._start(fatal)

    def __enter__(self) -> RevisionRun:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @functools.cached_property
    def seen(self) -> Observation:
        """Waits for the run to end. One that kills its process is run again as far as the fatal call."""
        outcome = self._listen()
        died_of = outcome.signal
        if outcome.ending == "crashed" and self._archive.exists() and (fatal := fatal_call_in(self._archive)):
            self._cleanup.close()
            self._start(fatal)
            outcome = self._listen()
        if outcome.failure and outcome.failure.cause.type in ("ObservatoryError", "ConfigError"):
            raise ObservatoryError(outcome.failure.cause.message)
        if outcome.failure:
            raise ObservatoryError(f"The run could not be watched: {outcome.failure}.")
        seen: Observation = outcome.results[0] if outcome.results else Observation()
        seen.signal = died_of
        if seen.failure and os.strerror(errno.ENOSPC) in seen.failure.cause.message:
            raise ObservatoryError(
                f"The disk of {tempfile.gettempdir()} is full, and a re-run keeps its files there."
            )
        if seen.refusal is confinement.Refusal.NETWORK and not seen.programs:
            raise NeedsNetwork(
                f"{seen.stopped_at} needs the network before anything is exported, and a re-run has none. "
                f"Run it once with Python so that its downloads are cached, or pass {confinement.NETWORK_FLAG}."
            )
        return seen

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Returns what a method of the run's `Scene` yields."""
        return self.call(operator.methodcaller(method, *arguments))

    def call(self, question: Callable[[Any], Iterable[T]], is_interruptible: bool = False) -> list[T]:
        """Returns what a picklable function of the run's `Scene` yields. A search answers Ctrl-C with its best so
        far."""
        outcome: worker.Outcome[T]
        try:
            outcome = self._worker.ask(question, math.inf)
        except KeyboardInterrupt:
            if not is_interruptible:
                raise
            os.kill(self._worker.pid, signal.SIGINT)
            outcome = self._worker.listen(math.inf)
        if outcome.failure and outcome.failure.cause.type == "ObservatoryError":
            raise ObservatoryError(outcome.failure.cause.message)
        if outcome.ending != "finished":
            raise ObservatoryError(f"A re-run's process {outcome}.")
        return outcome.results

    def _start(self, fatal: FatalCall | None) -> None:
        with contextlib.ExitStack() as cleanup:
            terminal = os.dup(2) if self.project.is_in_files else None
            if terminal is not None:
                cleanup.callback(os.close, terminal)
                os.set_inheritable(terminal, True)
            terms = Terms(
                math.inf,
                confinement.available(),
                self.project.network,
                is_a_whole_script=True,
                stdin=cleanup.enter_context(self.project.stdin()),
                kept=() if terminal is None else (terminal,),
            )
            work = functools.partial(_play, self.project, self.revision, self._helpers, fatal, terminal)
            sys.stdout.flush()
            fresh = self.project.is_in_files and not worker.can_fork()
            self._worker = cleanup.enter_context(worker.Worker(work, terms, fresh))
            cleanup.callback(_end_descendants, self._worker.pid)
            self._cleanup = cleanup.pop_all()

    def _listen(self) -> worker.Outcome[Observation]:
        outcome: worker.Outcome[Observation] = self._worker.listen(math.inf)
        self.log = outcome.log
        return outcome

    @property
    def _archive(self) -> Path:
        from observatory.proving.inside.scene import ARCHIVE

        return Path(self._worker.scratch, ARCHIVE)


def _play(*arguments: Any) -> Any:
    """A fresh process imports torch only here, once it is confined."""
    from observatory.proving.inside.scene import play

    return play(*arguments)


def _end_descendants(pid: int) -> None:
    """A script's children may have left its process group, which is all that ending a worker reaches."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for child in process.children(recursive=True) if process.ppid() == os.getpid() else ():
            with contextlib.suppress(psutil.Error):
                child.kill()
