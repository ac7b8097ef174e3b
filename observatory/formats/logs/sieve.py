"""Go through a log of any form and size once, and keep the lines that may be stored."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Iterable, Iterator

from observatory.analysis import log_levels
from observatory.analysis.log_levels import Line
from observatory.formats.logs import privacy
from observatory.formats.logs.device import soc_in

# These stand for lines that are not kept, where those show how a run began or ended. They have no `raw`.
RUNNER_STARTS = Line("", "a command that starts a runner")
GENERATOR_STARTS = Line("", "a command that starts a language model")
SHELL_GOES_ON = Line("", "a line of the shell or of the script, after a line with no logger")
TEXT_GOES_ON = Line("", "other text, after a line with no logger")

_STARTS_A_RUNNER = re.compile(
    r"/(?:\w*[_-]runner|lla[mv]a_main)(?: +-|$)|^\S*:/\S* [$#] \./|[$#%] \./\S+ .*\.pte\b"
)
_GENERATES = re.compile(r"--prompt|tokenizer|lla[mv]a")
_AFTER_A_RUN = re.compile(
    r"[$#%>+] |[$#%]$|\d{1,3}$|\^C|(?:\(\S+\) )?\S*[:@~/]\S*(?: \S+)? ?[$#%](?: |$)|PS \S+>|[A-Z]:\\.*>|➜"
    r"|Traceback \(most|make(?:\[\d+\])?: |##\[|.*\b(?:exit (?:code|status)|exited with|returned non-zero)"
    r"|\[?(?:INFO|ERROR|WARNING)\b|.*\d+ files? (?:pulled|pushed)|logout$|exit$|Connection to ",
)
# What CI services, `ts`, `grep -n`, Docker and mail put before each line. Other prefixes are learnt from the log.
_USUAL_PREFIX = re.compile(
    r"(?:(?:[^\t]*\t){0,2}\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d[.,\d]*Z?\]?:? |\d+:(?=\D)|[\w.-]+ +\| |> )+"
)
_CONTINUED = " " * 24
"""Android Studio indents the further lines of one message by at least this."""
_LINES_TO_LEARN_FROM = 1000
"""The first lines are all read closely, to learn which prefix a tool has put before each."""
_DIGITS_ALIKE = str.maketrans("0123456789", "0" * 10)
_MOST_REMEMBERED = 100_000
"""This bounds the memory that a log of ever new messages takes."""
# For each process, of its errors and of its other lines. Together they keep a run's record under a megabyte.
_FIRST_CHARACTERS, _LAST_CHARACTERS, _LAST_LINES = 250_000, 150_000, 1000


class Sieve:
    """Reads one log. `sift` may be called again as more of the log arrives."""

    def __init__(self) -> None:
        self.lines_read = 0
        self.writers: set[tuple[str, str]] = set()
        """This has the process and the tag of every line of logcat, whether it was kept or not."""
        self.soc = ""
        self._form = log_levels.THREADTIME
        self._header: re.Match[str] | None = None
        """This is the header of the last line of logcat, whose message may go on."""
        self._long: re.Match[str] | None = None
        self._long_has_begun = False
        self._prefix = _USUAL_PREFIX
        self._thrown: Line | None = None
        """This is an exception, which is kept only if the next line shows that ExecuTorch threw it."""
        self._last: Line | None = None
        """This is the last line that was read closely, if it was kept."""
        self._unknown: set[int] = set()
        """These are hashes of messages that were read closely in vain. A large log repeats them with other numbers."""
        self._message = 0

    def sift(self, raws: Iterable[str]) -> Iterator[Line]:
        for raw in raws:
            if not raw or raw.isspace():
                self._end_long_message()
                continue
            self.lines_read += 1
            self._message = 0
            if self._long is None and self._thrown is None and self._is_plainly_not_ours(raw):
                continue
            if line := self._parsed(log_levels.cleaned(raw)):
                yield from self._kept(line)

    def _is_plainly_not_ours(self, raw: str) -> bool:
        """Nearly all of a large log ends here, so this must be quick."""
        if header := self._form.search(raw):
            pid, level, tag = header.group("pid", "level", "tag")
            writer = privacy.writer_of(tag)
            if writer == "trusted" or level in "FA":
                return False
            self.writers.add((pid, tag))
            self._header, message = header, raw[header.end() :]
            if writer == "app" and level != "E":
                return "xecu" not in message and "Qnn" not in message
            return self._is_surely_unknown(f"{level} {tag} {message}")
        if (self._last and self._last.pid is None) or self.lines_read <= _LINES_TO_LEARN_FROM:
            return False
        return self._is_surely_unknown(raw)

    def _is_surely_unknown(self, message: str) -> bool:
        self._message = hash(message.translate(_DIGITS_ALIKE))
        return self._message in self._unknown or not privacy.may_matter(message)

    def _end_long_message(self) -> None:
        if self._long_has_begun:
            self._long, self._long_has_begun = None, False

    def _parsed(self, raw: str) -> Line | None:
        """Gives each line of a message the message's header. None is for a line with no message of its own."""
        if long := log_levels.LONG.search(raw):
            self._long, self._long_has_begun = long, False
            self._prefix = _prefix_like(raw[: long.start()])
            return None
        if self._long:
            if not (text := self._without_prefix(raw)):
                self._end_long_message()
                return None
            self._long_has_begun = True
            time, pid, level, tag = self._long.group("time", "pid", "level", "tag")
            raw = f"{time} {pid} {pid} {level} {tag}: {text}"
        header = log_levels.header_of(raw)
        if header is None:
            raw = self._without_prefix(raw)
            if raw.startswith(_CONTINUED) and self._header:
                raw = log_levels.cleaned(self._header.string[: self._header.end()]) + f" {raw.strip()}"
                return log_levels.parse_line(raw)
            self._header = None
            return log_levels.line_after(None, raw) if raw and not raw.startswith("--------- ") else None
        if log_levels.is_logcats(header):
            self._form, self._header = header.re, header
            self.writers.add((header["pid"], header["tag"]))
        if self._long is None:
            self._prefix = _prefix_like(raw[: log_levels.start_of(header)])
        return log_levels.line_after(header, raw)

    def _without_prefix(self, raw: str) -> str:
        found = self._prefix.match(f"{raw} ") or _USUAL_PREFIX.match(raw)
        return raw[found.end() :] if found else raw

    def _kept(self, line: Line) -> Iterator[Line]:
        last, thrown = self._last, self._thrown
        may_be_private = _continues_private_text(line, last)
        kept = privacy.known_part(line, trust_its_tag=not may_be_private)
        self._last, self._thrown = last if may_be_private else kept, None
        if thrown and privacy.RUNTIMES_FRAME.match(line.text):
            yield privacy.with_text(thrown, thrown.text)
        if kept is None and privacy.EXCEPTION.match(line.text):
            if last and last.text.startswith("Process: "):  # It is what the app died of.
                kept = privacy.with_text(line, line.text)
            else:
                self._thrown = line
        self.soc = self.soc or soc_in(line.text)
        if kept:
            yield kept
        elif line.pid is None and _STARTS_A_RUNNER.search(line.text):
            yield GENERATOR_STARTS if _GENERATES.search(line.text) else RUNNER_STARTS
        elif line.pid is None and last and last.is_bare:
            yield SHELL_GOES_ON if _AFTER_A_RUN.match(line.raw) else TEXT_GOES_ON
        elif self._message and not self._thrown and len(self._unknown) < _MOST_REMEMBERED:
            self._unknown.add(self._message)


def _continues_private_text(line: Line, last: Line | None) -> bool:
    """logcat repeats a message's header on each line, so a prompt's second line looks like the runtime's."""
    if last is None or line.pid is None or not last.text.endswith(privacy.MASK):
        return False
    return line.raw.removesuffix(line.text) == last.raw.removesuffix(last.text)


def _prefix_like(example: str) -> re.Pattern[str]:
    """Matches what a tool has put before a logger's line, with any other numbers in it."""
    if not example.strip():
        return _USUAL_PREFIX
    return _compiled(r"\d+".join(map(re.escape, re.split(r"\d+", example))))


@functools.lru_cache(maxsize=64)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def shortened(lines: Iterable[Line]) -> tuple[list[Line], int]:
    """Keeps the first and the last lines of each process, and of its errors. Also returns how many it left out."""
    kept: list[tuple[int, Line]] = []
    spent: collections.Counter[tuple[int | None, bool]] = collections.Counter()
    tails: dict[tuple[int | None, bool], collections.deque[tuple[int, Line]]] = collections.defaultdict(
        lambda: collections.deque(maxlen=_LAST_LINES)
    )
    count = 0
    for count, line in enumerate(lines, 1):
        group = line.pid, line.level in ("D", "I", "W")
        spent[group] += len(line.raw) + 1
        (kept if spent[group] <= _FIRST_CHARACTERS else tails[group]).append((count, line))
    for tail in tails.values():
        room = _LAST_CHARACTERS
        while tail and room > 0:
            kept.append(tail.pop())
            room -= len(kept[-1][1].raw) + 1
    return [line for _, line in sorted(kept)], count - len(kept)
