"""Read what one run's lines show: its errors, the one that holds the cause, and how it ended."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from observatory.analysis.log_levels import Line, is_harmless
from observatory.formats.logs import crashes, known, privacy, qnn_codes
from observatory.formats.logs.known_line import KnownLine
from observatory.formats.logs.timings import has_final_line

_MOST_ERRORS = 2000
"""A loop may log one error without end, and the cause is among the first."""
_QNN_TAG = re.compile(r"\[Qnn ExecuTorch\]|Qnn\w*")
# Other libraries in the same process log errors in healthy runs too. FastRPC does, under the process's name.
_RELEVANT_TAG = re.compile(
    rf"{_QNN_TAG.pattern}|(?i:executorch)|ETLogging|tokenizers|XNNPACK|AndroidRuntime|libc\+\+abi|"
)
_EXCEPTION = re.compile(
    r"libc\+\+abi|terminat(e called|ing (due to|with) uncaught)|what\(\):|\*\*\* Terminating app"
    r"|(?:Caused by: )?[\w.$]*(Error|Exception): "
)
_BARE_ERROR = re.compile(
    r"(ERROR|[Ee]rror|FATAL|[Ff]atal)\b|In function \S+, assert failed|Check failed \(|CANNOT LINK|dyld"
)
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
# The demo apps and Apple's `NSError` print the same code as a decimal number.
_DECIMAL_STATUS = re.compile(
    r"(?:[Ll]oad failed: ?|could not load \(Error Code: |org\.pytorch\.executorch\.error Code=)([1-9]\d?)\b"
)
_USES_QNN = re.compile(r"\[Qnn ExecuTorch\]|QnnBackend|Fail to \w+ Qnn |for Backend ID|context from binary")


class Cause(NamedTuple):
    line: Line
    known: KnownLine
    figures: dict[str, str]


@dataclass
class Reading:
    errors: list[Line] = field(default_factory=list)
    """These are the real errors, earliest first."""
    causes: list[Cause] = field(default_factory=list)
    fatal: bool = False
    signal: str = ""
    frames: list[str] = field(default_factory=list)
    """These are a crash's frames, innermost first, without those that only carry out the abort."""
    crash_note: str = ""
    """This is what Android's crash reporter took for the cause."""
    last: Line | None = None
    """This is the last line before the end."""
    finished: bool = False
    """A known runner printed its last line, and no error came after."""
    unowned: list[Line] = field(default_factory=list)
    """These are errors that may be another process's, as the log's form has no process ids."""

    @property
    def certainly_failed(self) -> bool:
        """Says whether the run failed, whatever its exit code says."""
        return bool(self.fatal or self.signal or self.frames or (self.causes and not self.finished))

    @property
    def failed(self) -> bool:
        return self.certainly_failed or (bool(self.errors) and not self.finished)

    @property
    def qnn_codes(self) -> dict[int, Line]:
        """Returns each of QNN's error codes with the line that first gave it."""
        found: dict[int, Line] = {}
        for line in filter(is_from_qnn, self.errors):
            for code in qnn_codes.codes_in(line.text):
                found.setdefault(code, line)
        return found

    @property
    def statuses(self) -> dict[int, Line]:
        """Returns each of ExecuTorch's error codes with the line that first gave it."""
        found: dict[int, Line] = {}
        for line in self.errors:
            if is_from_qnn(line):
                continue
            if status := _STATUS.search(line.text):
                found.setdefault(int(status[1], 16), line)
            elif status := _DECIMAL_STATUS.search(line.text):
                found.setdefault(int(status[1]), line)
        return found


def is_from_qnn(line: Line) -> bool:
    return bool(_QNN_TAG.fullmatch(line.tag))


def read(lines: list[Line], exit_code: int | None = None) -> Reading:
    strays = _stray_qnn_errors(lines)
    reading = Reading(frames=list(crashes.frames_in(lines)), unowned=strays[:1])
    set_aside, in_a_report = {*strays, *_complaints_before_the_run(lines)}, False
    for at, line in enumerate(lines):
        if line in set_aside:
            continue
        in_a_report = line.tag == "DEBUG" or (
            not line.tag and not line.source and (in_a_report or _begins_a_report(line))
        )
        if signal := crashes.signal_in(line):
            _read_signal(reading, line, signal)
        elif in_a_report:
            _read_report(reading, line)
        elif has_final_line(line.text):
            reading.finished, reading.last = True, line
        elif not is_harmless(line.raw):
            _read_line(reading, line, exit_code, _is_thrown_by_the_runtime(lines[at : at + 2]))
    if not reading.errors and (exit_code or reading.signal) and (last := reading.last):
        reading.errors = [last] if not last.level and _SOUNDS_BAD.search(last.text) else []
    first = reading.causes[0].line if reading.causes else next(iter(reading.errors), None)
    if first and first.pid == 0 and not privacy.is_by_the_runtime(first):
        reading.unowned.append(first)
    return reading


def _stray_qnn_errors(lines: list[Line]) -> list[Line]:
    """Without process ids, QNN's errors are taken for another process's where ExecuTorch shows no use of QNN."""
    errors = [it for it in lines if not it.pid and it.tag.startswith("Qnn") and it.level in ("E", "F")]
    if not errors or any(_USES_QNN.search(line.raw) for line in lines):
        return []
    others = read([line for line in lines if not line.tag.startswith("Qnn")])
    return errors if others.causes or others.finished else []


def _complaints_before_the_run(lines: list[Line]) -> list[Line]:
    """A command that failed before the runner started is not why the runner did."""
    last = max((at for at, it in enumerate(lines) if it.pid is None and it.level), default=0)
    return [it for it in lines[:last] if it.is_bare and privacy.SHELLS_ERROR.match(it.text)]


def _begins_a_report(line: Line) -> bool:
    return crashes.is_of_a_report(line.text) and not line.text.startswith(("FATAL EXCEPTION", "Process: "))


def _read_signal(reading: Reading, line: Line, signal: str) -> None:
    if line.pid != 0:
        reading.signal = reading.signal or signal
        return
    reading.signal = signal  # Of several processes' crashes, the run's is the one that follows its errors.
    if not reading.errors:
        reading.unowned.append(line)


def _read_report(reading: Reading, line: Line) -> None:
    if message := crashes.ABORT_MESSAGE.match(line.text):
        _read_line(reading, line._replace(text=message[1], level="F", tag="libc"), None)
    elif line.text.startswith("Cause: "):
        reading.crash_note = line.text.removeprefix("Cause: ")


def _is_thrown_by_the_runtime(lines: list[Line]) -> bool:
    """Takes a line and the one after it. An app may catch ExecuTorch's exception, and log it under its own tag."""
    text = lines[0].text
    if "torch error 0x" in text.lower() or _DECIMAL_STATUS.search(text):
        return True
    if not privacy.EXCEPTION.match(text):
        return False
    return bool(privacy.RUNTIMES_FRAME.match(lines[-1].text) or _STATUS.search(text))


def _read_line(reading: Reading, line: Line, exit_code: int | None, is_the_runtimes: bool = False) -> None:
    relevant = line.pid is None or bool(_RELEVANT_TAG.fullmatch(line.tag))
    logged_as_error = line.level in ("E", "F") or line.tag == "System.err"
    # After exit code 0, a line with no level is more likely a model's words than an error.
    unmarked = not line.level and exit_code != 0
    fits = known.matches(line.text, trusted=logged_as_error or unmarked)
    cause = next((Cause(line, *found) for found in fits), None) if line.level != "D" else None
    thrown = bool(_EXCEPTION.match(line.text)) and (unmarked or logged_as_error)
    is_error = (
        cause is not None
        or (is_the_runtimes and (unmarked or line.pid is not None))
        or (logged_as_error and (relevant or line.level == "F"))
        or (unmarked and bool(privacy.SHELLS_ERROR.match(line.text)))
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
