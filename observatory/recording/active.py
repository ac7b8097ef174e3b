"""Track which session is recording. Where sessions are nested, the innermost is."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from observatory.recording.recorder import Recorder
    from observatory.sessions import Session


class AwaitedSession(Protocol):
    def begin(self) -> None: ...
    def cancel(self) -> None: ...


awaited: AwaitedSession | None = None
"""In a child of a recorded process, the session that its first call is to begin."""
recorders: list[Recorder] = []
watchers: list[Callable[[Session], None]] = []
"""Each is told of every session that begins."""
_inherited: list[Recorder] = []


def recorder() -> Recorder | None:
    """Returns the newest recorder that this thread began, or else the newest of all."""
    running = recorders[::-1]
    if len(running) > 1:
        thread = threading.get_ident()
        running.sort(key=lambda each: each.thread != thread)
    return running[0] if running else None


def recorder_for_a_call() -> Recorder | None:
    """Does as `recorder`, but a child of a recorded process now begins its session."""
    if awaited:
        awaited.begin()
    return recorder()


def begins_a_child_session(module: str) -> bool:
    """Lenses also hook `subprocess` and `torch.fx`, which a child with no model to export may use."""
    return module.startswith(("torch.export", "torchao", "executorch", "optimum"))


def _leave_to_the_parent() -> None:
    # Kept referenced: closing the parent's SQLite connection from a child could undo the parent's write.
    _inherited.extend(recorders)
    recorders.clear()


@atexit.register
def close_all() -> None:
    # At a prompt the last exception is only the last that the user saw.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for each in recorders[::-1]:
        each.close(error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
