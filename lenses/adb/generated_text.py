"""Keep what a language model writes out of a run's log. It is the user's data."""

from __future__ import annotations

import re

_LOGGED = re.compile(
    r"[VDIWEF] (?:[\d:.]+ )?\[?(?:executorch|tokenizers):|\[(?:ERROR|WARNING|INFO|DEBUG|VERBOSE)\] (?:\[Qnn|Qnn)"
    r"|\[[\w.]+\.(?:cpp|h|mm):\d+\] |PyTorchObserver \{"
)
_LAST_WORDS = re.compile(
    r"(?:libc\+\+abi|terminate called|what\(\):|CANNOT LINK|^(?:adb|error|ERROR|(?:/\S+/)?sh): ).*"
    r"|(?:Aborted|Segmentation fault|Killed|Illegal instruction|Bus error|Trap)(?: +\(core dumped\))?\s*$"
)
_LAST_LINES = 3
_LONGEST_KEPT = 2**16


class TextFilter:
    """A runner prints each token bare, so a logger's line may begin in the middle of the text."""

    def __init__(self) -> None:
        self.text = ""
        self._unfinished = ""
        self._latest: list[str] = []

    def logged(self, output: str) -> str:
        """What may be stored of some more output."""
        *lines, self._unfinished = (self._unfinished + output).split("\n")
        return "".join(self._split(f"{line}\n") for line in lines)

    def rest(self) -> str:
        """Where a run breaks off, its last lines are the C++ library's, the shell's or adb's."""
        logged = self.logged("\n") if self._unfinished else ""
        found = (_LAST_WORDS.search(line.rstrip()) for line in self._latest)
        return logged + "".join(f"{it[0]}\n" for it in found if it)

    def _split(self, line: str) -> str:
        start = found.start() if (found := _LOGGED.search(line)) else len(line)
        self.text = (self.text + line[:start])[-_LONGEST_KEPT:]
        self._latest = [] if found else [*self._latest, line][-_LAST_LINES:]
        return line[start:]
