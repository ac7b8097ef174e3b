"""How serious a line of a log is."""

from __future__ import annotations

import re

_LEVEL = re.compile(r"^(?:[\d\-:. ]+ )?([EFWIDV])[ /]|\[(ERROR|WARNING|INFO|DEBUG|VERBOSE)\]|<([EWIDV])>")


_SOUNDS_LIKE_AN_ERROR = re.compile(r"\b(error|fatal|failed|abort(ed)?|segmentation fault)\b", re.IGNORECASE)


_HARMLESS = re.compile(
    r"unexpected GraphHtpSettings option|expected magic number|# LIBNATIVE|Heap profiling path is empty"
    r"|ignoring error from set_output_data_ptr"
)


def is_harmless(line: str) -> bool:
    return bool(_HARMLESS.search(line))


def level_of(line: str) -> str:
    """E, W, I or D, for a line of ExecuTorch's log, QNN's or logcat."""
    if is_harmless(line):
        return "I"
    if found := _LEVEL.search(line):
        return {"F": "E", "V": "D"}.get(letter := next(filter(None, found.groups()))[0], letter)
    return "E" if _SOUNDS_LIKE_AN_ERROR.search(line) else "I"
