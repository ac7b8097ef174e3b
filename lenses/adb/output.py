"""Decide what is stored of a command's output, as it arrives. The rest may be the user's data."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from observatory.formats.logs.printed import STATISTICS, is_logged, loggers_start, without_generated_text
from observatory.formats.logs.sieve import GENERATOR_STARTS, Sieve

if TYPE_CHECKING:
    from observatory.lens_internals import Line

_LONGEST_KEPT = 2**16
"""Generated text and an unfinished line are held in memory, and a runner may print without end."""
_MOST_HELD = 1000
"""Lines that may turn out to be a crash report are held, and a report is shorter than this."""
_COMPLAINT = re.compile(r"error|fail|cannot|could not|unable|invalid|usage", re.IGNORECASE)


class OutputFilter:
    def __init__(self, generates_text: bool) -> None:
        self.text = ""
        """This is what a language model wrote. It is shown, and never stored."""
        self.ends_in_a_complaint = False
        self._generates_text = generates_text
        self._sieve = Sieve()
        self._stored = 0
        self._unfinished = ""
        self._held: list[Line] = []
        """These are lines that look like errors, and are a model's words unless the run ends with them."""

    @property
    def lines_not_stored(self) -> int:
        return self._sieve.lines_read - self._stored

    def logged(self, output: str) -> str:
        """Returns what may be stored of some more output."""
        *raws, unfinished = (self._unfinished + output).split("\n")
        self._unfinished = unfinished[-_LONGEST_KEPT:]
        if self._generates_text:
            return self._joined([line for raw in raws for line in self._logged_among_text(raw)])
        if last := next((raw for raw in reversed(raws) if raw.strip()), None):
            self.ends_in_a_complaint = bool(_COMPLAINT.search(last))
        return self._joined([line for line in self._sieve.sift(raws) if line.raw])

    def rest(self) -> str:
        """Returns what may be stored now that the output has ended."""
        logged = self.logged("\n") if self._unfinished else ""
        return logged + self._joined(without_generated_text([GENERATOR_STARTS, *self._held]))

    def _logged_among_text(self, raw: str) -> list[Line]:
        start = loggers_start(raw)
        lines = list(self._sieve.sift([raw[start:]]))
        logged = [line for line in lines if is_logged(line) or line.text.startswith(STATISTICS)]
        self.text = (self.text + (raw[:start] if logged else f"{raw}\n"))[-_LONGEST_KEPT:]
        self._held = [] if logged else [*self._held, *(it for it in lines if it.pid is None)][-_MOST_HELD:]
        return logged

    def _joined(self, lines: list[Line]) -> str:
        self._stored += len(lines)
        return "".join(f"{line.raw}\n" for line in lines)
