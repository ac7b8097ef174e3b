"""Read who wrote a line of a log, and how serious it is."""

from __future__ import annotations

import re
from typing import NamedTuple

_LONGEST = 4000
"""Many patterns are searched in each line, and a line of dumped data may have megabytes."""
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_TIME = r"(?:(?:\d{4}-)?\d\d-\d\d +)?\d[\d:]*\.\d+(?: [+-]\d{4})?"
_LEVEL = r"(?P<level>[VDIWEFA])"
_PID = r"(?P<pid>\d{1,9})"
_USER = r"(?:\w+: *)??"
# A form begins at the fraction of its time, because a search for a literal dot is quick.
_FRACTION = r"\.\d+(?: [+-]\d{4})?\s+"
_BEFORE_THE_FORM = re.compile(rf"(?:{_TIME}:? +|(?:(?:\d{{4}}-)?\d\d-\d\d +)?(?:\d\d:\d\d:\d\d|\d{{1,10}}))$")
THREADTIME = re.compile(rf"{_FRACTION}(?:\w+:?\s+)??{_PID}\s+\d+\s+{_LEVEL}\s+(?P<tag>.*?) *:(?:\s|$)")
LONG = re.compile(rf"\[ +(?P<time>{_TIME}) +{_USER}{_PID}: *(?:0x)?\w+ {_LEVEL}/(?P<tag>.{{1,100}}?) *\]\s*$")
"""This is the line that `logcat -v long` puts above each message."""
# As liblog's logprint.cpp and Android Studio write them. A tool may have put anything in front.
_LOGCAT = [
    THREADTIME,
    *map(
        re.compile,
        (
            # Android Studio before 2022, and since.
            rf"{_FRACTION}{_PID}-\d+/\S+\s+{_LEVEL}/(?P<tag>.*?):(?:\s|$)",
            rf"{_FRACTION}{_PID}-\d+\s+(?P<tag>\[.*?\]|\S+)\s+(?:\S+\s+)?{_LEVEL}(?:\s|$)",
            # time and brief.
            rf"\b{_LEVEL}/(?P<tag>[^:]{{1,60}}?)\s*\( *{_USER}{_PID}\):(?:\s|$)",
            # tag, process and thread.
            rf"\b{_LEVEL}/(?P<tag>\[[^\]]{{1,60}}\]|[\w.+-]{{2,60}}) *:(?:\s|$)(?P<pid>)",
            rf"\b{_LEVEL}\( *{_USER}{_PID}\) (?=.* {{2}}\((?P<tag>[^()]*)\)\s*$)",
            rf"\b{_LEVEL}\( *{_USER}{_PID}: *\d+\)(?: |$)(?P<tag>)",
        ),
    ),
]
# These can begin in the middle of a line, after text that a model has generated.
_RUNTIMES = [
    re.compile(rf"{_LEVEL} (?:[\d:.]+ )?\[?(?P<tag>executorch|tokenizers):(?P<source>[^\]]{{1,120}})\] ?"),
    re.compile(r"\[(?P<level>ERROR|WARNING|INFO|DEBUG|VERBOSE)\] ?(?P<tag>\[Qnn ExecuTorch\]):?"),
    # ExecuTorch's Python bindings, with no level.
    re.compile(r"(?<!\S)\[(?P<source>[\w.]+\.(?:cpp|h|mm):\d+)\] "),
]
_OTHER_LOGGERS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<level>[IWEF])\d{4} [\d:.]+ +\d+ (?P<source>\S+)\] ",  # Abseil
        rf"{_TIME}(?:[+-]\d{{4}})? (?P<source>\S+)\[\d+:\d+\] ",  # Apple's, with no level
        r"\[(?P<level>ERROR|WARNING|INFO|DEBUG|VERBOSE)\]:? ",
        r"(?P<level>[IWEF])(?::| \d[\d:.]+) ",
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
            r"Cache Miss: Model with identifier|Failed to open midr file|heap fallback this init",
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
    """This is the line without the loggers' prefixes."""
    level: str = ""
    """This is F, E, W, I or D, and is empty where no logger gave one."""
    tag: str = ""
    source: str = ""
    pid: int | None = None
    """A line of logcat has this, and has 0 where its form leaves the process out."""

    @property
    def is_bare(self) -> bool:
        """Says whether no logger wrote it, so that it may be the shell's, the C++ library's or a model's."""
        return not (self.level or self.source)


def cleaned(raw: str) -> str:
    """Takes off what a terminal or a web page has added."""
    return _COLOUR.sub("", raw[:_LONGEST]).replace("\N{NO-BREAK SPACE}", " ").rstrip()


def header_of(raw: str) -> re.Match[str] | None:
    """Finds what logcat or ExecuTorch wrote before the message. The first counts, as a message may quote another."""
    found = (form.search(raw) for form in (*_LOGCAT, *_RUNTIMES))
    return min(filter(None, found), key=re.Match.start, default=None)


def is_logcats(header: re.Match[str]) -> bool:
    return "pid" in header.re.groupindex


def start_of(header: re.Match[str]) -> int:
    """Returns where the logger's own part of the line begins, with its time."""
    time = _BEFORE_THE_FORM.search(header.string, max(0, header.start() - 40), header.start())
    return time.start() if time and is_logcats(header) else header.start()


def parse_line(raw: str) -> Line:
    """The line's `raw` leaves out whatever came before logcat's or ExecuTorch's header."""
    raw = cleaned(raw)
    return line_after(header_of(raw), raw)


def line_after(header: re.Match[str] | None, raw: str) -> Line:
    """Does what `parse_line` does, for a cleaned line whose header has been looked for."""
    line = Line(raw, raw.lstrip())
    if header:
        line = _with(Line(raw[start_of(header) :], raw), header)
        if is_logcats(header):
            text = line.text.removesuffix(f"  ({line.tag})")  # `-v process` puts the tag last.
            line = line._replace(text=text, pid=int(header["pid"] or 0))
            if inner := _RUNTIMES[0].match(text) or _RUNTIMES[1].match(text):
                line = _with(line, inner)  # An app passes its standard error on to logcat.
    elif found := next(filter(None, (form.match(line.text) for form in _OTHER_LOGGERS)), None):
        line = _with(line, found)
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
    """Returns E, W, I or D, for a line of ExecuTorch's log, QNN's or logcat."""
    if is_harmless(line):
        return "I"
    return parse_line(line).level.replace("F", "E") or ("E" if _SOUNDS_LIKE_AN_ERROR.search(line) else "I")
