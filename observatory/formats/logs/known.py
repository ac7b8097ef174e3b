"""List the lines that name a cause, as a table. `tests/formats/known_lines.py` has a sample of each."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from observatory.formats.logs.known_backends import OTHER_BACKENDS, QNN
from observatory.formats.logs.known_generation import GENERATION
from observatory.formats.logs.known_line import KnownLine
from observatory.formats.logs.known_runtime import INPUTS, KERNELS, LOADING
from observatory.formats.logs.known_system import SYSTEM

KNOWN = [*LOADING, *INPUTS, *KERNELS, *GENERATION, *QNN, *OTHER_BACKENDS, *SYSTEM]


@functools.cache
def _compiled() -> list[tuple[KnownLine, re.Pattern[str]]]:
    """Compiles the patterns on first use, since most sessions never read a log."""
    return [(known, re.compile(known.pattern)) for known in KNOWN]


def matches(text: str, *, trusted: bool) -> Iterator[tuple[KnownLine, dict[str, str]]]:
    """Yields each entry that a line fits, with its figures. In a line that is no error, only the system's count."""
    for known, pattern in _compiled():
        if (trusted or known.anywhere) and (found := pattern.search(text)):
            yield known, found.groupdict("")


def span_in(text: str) -> tuple[int, int] | None:
    """Returns where the first entry that fits lies in the text."""
    return next((found.span() for _, pattern in _compiled() if (found := pattern.search(text))), None)
