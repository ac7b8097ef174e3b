"""The lines that name a cause, as a table. `tests/formats/known_lines.py` has a sample of each."""

from __future__ import annotations

import re
from collections.abc import Iterator

from observatory.formats.logs.known_line import Known
from observatory.formats.logs.known_platforms import OTHER_BACKENDS, QNN, SYSTEM
from observatory.formats.logs.known_runtime import INPUTS, KERNELS, LOADING

KNOWN = [*LOADING, *INPUTS, *KERNELS, *QNN, *OTHER_BACKENDS, *SYSTEM]
_COMPILED = [(known, re.compile(known.pattern)) for known in KNOWN]


def matches(text: str, *, trusted: bool) -> Iterator[tuple[Known, dict[str, str]]]:
    """Each entry that a line fits, with its figures. Only the system's count in a line that is no error."""
    for known, pattern in _COMPILED:
        if (trusted or known.anywhere) and (found := pattern.search(text)):
            yield known, found.groupdict("")
