"""Track whether a lens's own code is running, whose calls no hook is to see."""

from __future__ import annotations

import threading


class _LensCode(threading.local):
    running = False
    outcome: tuple[BaseException | None] | None = None
    """While hooks are being resumed, what their call raised."""


lens_code = _LensCode()


class unhooked:
    """Calls that a lens itself makes are not the user's, so no hook sees them. A class is quicker than a generator."""

    def __enter__(self) -> None:
        self._outer, lens_code.running = lens_code.running, True

    def __exit__(self, *error: object) -> None:
        lens_code.running = self._outer


class hooked(unhooked):
    """Inside a lens's code, calls that it makes for the user, and that other lenses are to record as theirs."""

    def __enter__(self) -> None:
        self._outer, lens_code.running = lens_code.running, False
