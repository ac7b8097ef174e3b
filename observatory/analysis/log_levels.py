"""One line of a log: who wrote it, and how serious it is."""

from __future__ import annotations

import re
from typing import NamedTuple

_LONGEST = 4000
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_TIME = r"(?:(?:\d{4}-)?\d\d-\d\d +)?\d[\d:]*\.\d+(?: [+-]\d{4})?"
_LEVEL = r"(?P<level>[VDIWEFA])"
_LOGCAT = [
    re.compile(pattern)
    for pattern in (
        # threadtime, which may have a user before the process.
        rf"{_TIME}\s+(?:\w+:?\s+)??(?P<pid>\d{{1,9}})\s+\d+\s+{_LEVEL}\s+(?P<tag>.*?)\s*:(?:\s|$)",
        # time, brief and tag.
        rf"(?:{_TIME}:?\s+)?{_LEVEL}/(?P<tag>[^:]{{1,60}}?)\s*(?:\(\s*(?P<pid>\d{{1,9}})\))?:(?:\s|$)",
        # Android Studio before 2022, and since.
        rf"{_TIME}\s+(?P<pid>\d{{1,9}})-\d+/\S+\s+{_LEVEL}/(?P<tag>.*?):(?:\s|$)",
        rf"{_TIME}\s+(?P<pid>\d{{1,9}})-\d+\s+(?P<tag>\[.*?\]|\S+)\s+(?:\S+\s+)?{_LEVEL}(?:\s|$)",
    )
]
# These can begin in the middle of a line, after text that a model has generated.
_LOGGERS = [
    re.compile(pattern)
    for pattern in (
        rf"{_LEVEL} (?:[\d:.]+ )?\[?(?P<tag>executorch|tokenizers):(?P<source>[^\]]{{1,120}})\] ?",
        r"\[(?P<level>ERROR|WARNING|INFO|DEBUG|VERBOSE)\] (?P<tag>\[Qnn ExecuTorch\]):",
        r"^(?P<level>[IWEF])\d{4} [\d:.]+ +\d+ (?P<source>\S+)\] ",  # Abseil
        r"^\[(?P<source>[\w.]+\.(?:cpp|h|mm):\d+)\] ",  # ExecuTorch's Python bindings, with no level
        rf"^{_TIME}(?:[+-]\d{{4}})? (?P<source>\S+)\[\d+:\d+\] ",  # Apple's, likewise
        r"^\[(?P<level>ERROR|WARNING|INFO|DEBUG|VERBOSE)\]:? ",
        r"^(?P<level>[IWEF])(?::| \d[\d:.]+) ",
    )
]
_QNN_LEVEL = re.compile(r"(?:Qnn\w+ +)?<([EWIDV])> ")
_SOUNDS_LIKE_AN_ERROR = re.compile(r"\b(error|fatal|failed|abort(ed)?|segmentation fault)\b", re.IGNORECASE)

# Healthy runs print these too.
_HARMLESS = re.compile(
    "|".join(
        (
            r"unexpected GraphHtpSettings option|expected magic number|# LIBNATIVE|Heap profiling path is empty",
            r"ignoring error from set_output_data_ptr|is memory planned, or is a constant|\(ignored\)$",
            r"Overriding output data pointer allocated by memory plan|verification requested but not available",
            r"Cache Miss: Model with identifier",
            # The loader tries each format of tokenizer in turn.
            r"Error parsing json file|re2\.cc.*Error parsing|Failed to compile regex|invalid tiktoken line",
            r"tokenizer artifact is broken or of a different format|artifact, trying BPE|no tokenizer\.json found",
            # An LLM runner asks for figures that a program need not have.
            r"No method named '(get_\w+|use_\w+|enable_dynamic_shape)'",
        )
    )
)


class Line(NamedTuple):
    raw: str
    text: str
    """Without the loggers' prefixes."""
    level: str = ""
    """F, E, W, I or D. Empty where no logger gave one."""
    tag: str = ""
    source: str = ""
    """Such as `method.cpp:12`."""
    pid: int | None = None
    """Set for a line of logcat, and 0 where its form leaves the process out."""

    @property
    def is_bare(self) -> bool:
        """Whether no logger wrote it, so that it may be the shell's, the C++ library's or a model's."""
        return not (self.level or self.source)


def parse_line(raw: str) -> Line:
    raw = _COLOUR.sub("", raw[:_LONGEST]).replace("\N{NO-BREAK SPACE}", " ").rstrip()
    line = Line(raw, raw.lstrip())
    if found := next(filter(None, (form.match(line.text) for form in _LOGCAT)), None):
        line = _with(line, found)._replace(pid=int(found["pid"] or 0))
    elif found := next(filter(None, (form.search(line.text) for form in _LOGGERS)), None):
        line = _with(line._replace(raw=line.text[found.start() :]), found)
    if line.pid is not None and (found := _LOGGERS[0].match(line.text) or _LOGGERS[1].match(line.text)):
        line = _with(line, found)  # An app passes its standard error on to logcat.
    if found := _QNN_LEVEL.match(line.text):
        line = line._replace(text=line.text[found.end() :], level=_letter(found[1]), tag=line.tag or "Qnn")
    return line


def _with(line: Line, prefix: re.Match[str]) -> Line:
    parts = prefix.groupdict("")
    return line._replace(
        text=line.text[prefix.end() :].strip(),
        level=_letter(parts.get("level", "")),
        tag=parts.get("tag", ""),
        source=parts.get("source", ""),
    )


def _letter(level: str) -> str:
    return {"V": "D", "A": "F"}.get(level[:1], level[:1])


def is_harmless(line: str) -> bool:
    return bool(_HARMLESS.search(line))


def level_of(line: str) -> str:
    """E, W, I or D, for a line of ExecuTorch's log, QNN's or logcat."""
    if is_harmless(line):
        return "I"
    return parse_line(line).level.replace("F", "E") or ("E" if _SOUNDS_LIKE_AN_ERROR.search(line) else "I")
