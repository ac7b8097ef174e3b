"""Whether a lens's own code is running, whose calls no hook is to see."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class _LensCode(threading.local):
    running = False
    outcome: tuple[BaseException | None] | None = None
    """While hooks are being resumed, what their call raised."""


lens_code = _LensCode()


@contextlib.contextmanager
def unhooked() -> Iterator[None]:
    """Calls that a lens itself makes are not the user's, so no hook sees them."""
    outer, lens_code.running = lens_code.running, True
    try:
        yield
    finally:
        lens_code.running = outer
