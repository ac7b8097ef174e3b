"""Which session is recording. Where sessions are nested, the innermost is."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from observatory.recording.recorder import Recorder
    from observatory.sessions import Session

recorders: list[Recorder] = []
watchers: list[Callable[[Session], None]] = []
"""Each is told of every session that begins."""
_inherited: list[Recorder] = []


def recorder() -> Recorder | None:
    """The newest that this thread began, or else the newest of all."""
    running = recorders[::-1]
    if len(running) > 1:
        thread = threading.get_ident()
        running.sort(key=lambda each: each.thread != thread)
    return running[0] if running else None


def _leave_to_the_parent() -> None:
    # Kept referenced: closing the parent's SQLite connection from a child could undo the parent's write.
    _inherited.extend(recorders)
    recorders.clear()


@atexit.register
def _close_all() -> None:
    # At a prompt the last exception is only the last that the user saw.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for each in recorders[::-1]:
        each.close(error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
