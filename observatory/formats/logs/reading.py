"""What one run's lines show: its errors, the one that holds the cause, and how it ended."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from observatory.analysis.log_levels import Line, is_harmless
from observatory.formats.logs import known, qnn_codes
from observatory.formats.logs.known_line import Known
from observatory.formats.logs.timings import said_goodbye

_MOST_ERRORS = 2000
_QNN_TAG = re.compile(r"\[Qnn ExecuTorch\]|Qnn\w*")
# Other libraries in the same process log errors in healthy runs too. FastRPC does, under the process's name.
_RELEVANT_TAG = re.compile(
    rf"{_QNN_TAG.pattern}|(?i:executorch)|ETLogging|tokenizers|AndroidRuntime|libc\+\+abi"
)
_EXCEPTION = re.compile(
    r"libc\+\+abi|terminat(e called|ing (due to|with) uncaught)|what\(\):|\*\*\* Terminating app"
    r"|(?:Caused by: )?[\w.$]*(Error|Exception): "
)
_BARE_ERROR = re.compile(r"(ERROR|[Ee]rror|FATAL|[Ff]atal)\b|In function \S+, assert failed|Check failed \(")
# A healthy LLM runner ends each line about its memory with "(0 if unsupported)".
_SOUNDS_BAD = re.compile(
    r"\b(error|fatal|fail(ed|ure)?|cannot|could not|unable|invalid|mismatch(ed)?|missing|expected|must"
    r"|(?<!0 if )unsupported|not (match|found|supported)|out of (range|bounds))\b",
    re.IGNORECASE,
)
_SAYS_NOTHING = re.compile(
    r"FATAL EXCEPTION|Process: |at [\w.$<>]+\(|\.\.\. \d+ more|terminate called after|$"
)
_STATUS = re.compile(r"(?:failed with status|failed:|[Ee]rror:?|(?<!status):) 0x:?([0-9a-f]{1,2})\b")

_ABORT_MESSAGE = re.compile(r"Abort message: '(.*?)'?$")
_SIGNAL = re.compile(r"^(?:Fatal )?signal \d+ \((SIG\w+)\)")
_SHELLS_WORD = re.compile(
    r"(?:^|\d +|: |\| )(?i:(Aborted|abort|Segmentation fault|Killed|Illegal instruction|Bus error))"
    r"(?: trap)?(?:: \d+)?(?: +\(core dumped\))?(?:$|  +\S| \./)"
)
_SIGNALS = {"abo": "SIGABRT", "seg": "SIGSEGV", "kil": "SIGKILL", "ill": "SIGILL", "bus": "SIGBUS"}
_FRAME = re.compile(
    r"#(\d{1,4}) pc [0-9a-f]+ +(\S+)(?: \(offset \w+\))?(?: \((?!BuildId)(.+?)(?:\+\d+)?\)(?= \(B|$))?"
)
_ONLY_ABORTING = re.compile(r"/libc\.so|abort|terminate|__cxa_|\bvlogf\b", re.IGNORECASE)


class Cause(NamedTuple):
    line: Line
    known: Known
    figures: dict[str, str]


@dataclass
class Reading:
    errors: list[Line] = field(default_factory=list)
    """The real ones, earliest first."""
    causes: list[Cause] = field(default_factory=list)
    fatal: bool = False
    signal: str = ""
    frames: list[str] = field(default_factory=list)
    """Of a crash, innermost first, without those that only carry out the abort."""
    crash_note: str = ""
    """What Android's crash reporter took for the cause."""
    last: Line | None = None
    """The last line before the end."""
    finished: bool = False
    """A known runner printed its last line, and no error came after."""

    @property
    def certainly_failed(self) -> bool:
        """Whatever the exit code says."""
        return bool(self.fatal or self.signal or self.frames or (self.causes and not self.finished))

    @property
    def failed(self) -> bool:
        return self.certainly_failed or (bool(self.errors) and not self.finished)

    @property
    def qnn_codes(self) -> dict[int, Line]:
        """Each with the line that first gave it."""
        found: dict[int, Line] = {}
        for line in filter(is_from_qnn, self.errors):
            for code in qnn_codes.codes_in(line.text):
                found.setdefault(code, line)
        return found

    @property
    def statuses(self) -> dict[int, Line]:
        """ExecuTorch's error codes, likewise."""
        found: dict[int, Line] = {}
        for line in self.errors:
            if not is_from_qnn(line) and (status := _STATUS.search(line.text)):
                found.setdefault(int(status[1], 16), line)
        return found


def is_from_qnn(line: Line) -> bool:
    return bool(_QNN_TAG.fullmatch(line.tag))


def read(lines: list[Line], exit_code: int | None = None) -> Reading:
    reading, in_a_report = Reading(frames=list(_frames_in(lines))), False
    for line in lines:
        in_a_report = line.tag == "DEBUG" or (line.is_bare and (in_a_report or _begins_a_report(line)))
        if signal := _signal_in(line):
            reading.signal = reading.signal or signal
        elif in_a_report:
            _read_report(reading, line)
        elif said_goodbye(line.text):
            reading.finished, reading.last = True, line
        elif not is_harmless(line.raw):
            _read_line(reading, line, exit_code)
    if not reading.errors and (exit_code or reading.signal) and (last := reading.last):
        reading.errors = [last] if not last.level and _SOUNDS_BAD.search(last.text) else []
    return reading


def _begins_a_report(line: Line) -> bool:
    return line.text.startswith(("*** *** ***", "Abort message: ", "backtrace:")) or bool(
        _FRAME.match(line.text)
    )


def _signal_in(line: Line) -> str:
    if line.is_bare and (word := _SHELLS_WORD.search(line.text)):
        return _SIGNALS[word[1][:3].lower()]
    found = _SIGNAL.match(line.text) if line.is_bare or line.tag in ("libc", "DEBUG") else None
    return found[1] if found else ""


def _read_report(reading: Reading, line: Line) -> None:
    if message := _ABORT_MESSAGE.match(line.text):
        _read_line(reading, line._replace(text=message[1], level="F", tag="libc"), None)
    elif line.text.startswith("Cause: "):
        reading.crash_note = line.text.removeprefix("Cause: ")


def _frames_in(lines: list[Line]) -> Iterator[str]:
    frames = filter(None, (_FRAME.match(line.text) for line in lines if line.is_bare or line.tag == "DEBUG"))
    for index, frame in enumerate(frames):
        if index and int(frame[1]) == 0:  # A tombstone goes on with the other threads.
            return
        if not _ONLY_ABORTING.search(frame[0]):
            yield _without_arguments(frame[3]) if frame[3] else frame[2].rpartition("/")[2]


def _without_arguments(function: str) -> str:
    return function.replace("(anonymous namespace)::", "").partition("(")[0]


def _read_line(reading: Reading, line: Line, exit_code: int | None) -> None:
    relevant = line.pid is None or bool(_RELEVANT_TAG.fullmatch(line.tag))
    logged_as_error = line.level in ("E", "F") or line.tag == "System.err"
    # After exit code 0, a line with no level is more likely a model's words than an error.
    unmarked = not line.level and exit_code != 0
    fits = known.matches(line.text, trusted=logged_as_error or unmarked)
    cause = next((Cause(line, *found) for found in fits), None) if line.level != "D" else None
    thrown = bool(_EXCEPTION.match(line.text)) and (unmarked or logged_as_error)
    is_error = (
        cause is not None
        or (logged_as_error and (relevant or line.level == "F" or "ExecuTorch Error" in line.text))
        or (unmarked and (thrown or bool(_BARE_ERROR.match(line.text) or _STATUS.search(line.text))))
        or (unmarked and bool(line.source and _SOUNDS_BAD.search(line.text)))
    )
    if relevant or is_error:
        reading.last = line
    if not is_error:
        return
    if reading.finished:  # What came before a run that finished is not why a later one failed.
        reading.errors, reading.causes, reading.finished = [], [], False
    reading.fatal |= line.level == "F" or line.text.startswith("FATAL EXCEPTION")
    if not _SAYS_NOTHING.match(line.text) or cause:
        if cause and not (cause.known.vague and reading.errors) and len(reading.causes) < _MOST_ERRORS:
            reading.causes.append(cause)
        if len(reading.errors) < _MOST_ERRORS:
            reading.errors.append(line)
