"""Keep the explorers that are on show up to date."""

from __future__ import annotations

import contextlib
import weakref
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from observatory.errors import ArchiveError

if TYPE_CHECKING:
    from observatory.views.widget import Explorer

_FOLLOWED = 12
"""A kernel is never told that an output was cleared, so only the newest explorers are kept up to date."""

_explorers: list[weakref.ref[Explorer]] = []


def follow(explorer: Explorer) -> None:
    _explorers[:] = [*_explorers, weakref.ref(explorer)][-_FOLLOWED:]
    if shell := get_ipython():
        listen(shell)


def listen(shell: Any) -> None:
    """Puts `cell_ended` after all other callbacks, as it must see what the extension has made of the cell."""
    with contextlib.suppress(ValueError):
        shell.events.unregister("post_run_cell", cell_ended)
    shell.events.register("post_run_cell", cell_ended)


def cell_ended(result: object = None) -> None:
    for reference in _explorers:
        if (explorer := reference()) is not None:
            with contextlib.suppress(ArchiveError):  # Its file has gone; it keeps what it shows.
                explorer._cell_ended()
