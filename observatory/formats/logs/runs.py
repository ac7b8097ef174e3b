"""Tell a run's own lines from those of other processes, and from the text that a model generated."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass, field

from observatory.analysis.log_levels import Line, parse_line

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTINUED = " " * 24
_STATISTICS = "PyTorchObserver {"
_GENERATION_BEGINS = re.compile(
    r"Max new tokens resolved|RSS after (loading model|prompt prefill)|Prompt Processor: "
)
_LAST_WORDS = re.compile(
    r"(?:libc\+\+abi|terminate called|what\(\):).*"
    r"|(?:Aborted|Segmentation fault|Killed|Illegal instruction|Bus error|Trap)(?: +\(core dumped\))?$"
)

_OUR_TAG = re.compile(r"executorch|ETLogging|^tokenizers$|[_-]runner$|^llama_main$", re.IGNORECASE)
_OUR_TEXT = re.compile(
    r"org\.pytorch\.executorch|lib\w*executorch\w*\.so|executorch::|torch::executor::|assert failed \("
    r"|(?:_runner|llama_main)\b"
)
_CRASH_TAGS = ("DEBUG", "libc", "linker", "AndroidRuntime", "System.err")
_CRASH_REPORT = re.compile(r"pid: (\d{1,9}), (?:ppid: \d+, )?tid: \d+, name: ")
_ABOUT_ANOTHER = re.compile(r"Kill(?:ing)? '[^']+' \((\d{1,9})\)")
_NAMED = re.compile(r"pid \d+ \(([^)]+)\)$|>>> (\S+) <<<|^Process: (\S+), PID")


@dataclass
class Process:
    pid: int | None = None
    lines: list[Line] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As a crash report gives it. The kernel keeps only 15 characters."""
        named = (_NAMED.search(line.text) for line in self.lines if line.is_bare or line.tag in _CRASH_TAGS)
        names = [next(filter(None, found.groups())).rpartition("/")[2] for found in named if found]
        return max(names, key=len, default="")

    @property
    def runs_executorch(self) -> bool:
        return any(
            _OUR_TAG.search(line.tag) or (line.tag in _CRASH_TAGS and _OUR_TEXT.search(line.text))
            for line in self.lines
        )


def decode(data: bytes) -> str:
    """PowerShell's `>` writes UTF-16."""
    return data.decode("utf-16" if data.startswith(_UTF_16) else "utf-8-sig", errors="replace")


def lines_of(text: str) -> list[Line]:
    lines: list[Line] = []
    for raw in re.split(r"[\r\n]+", text):
        line = parse_line(raw)
        # Android Studio indents the further lines of one message.
        if line.is_bare and raw.startswith(_CONTINUED) and lines and lines[-1].pid is not None:
            line = lines[-1]._replace(raw=line.raw, text=line.text)
        if line.raw and not line.text.startswith("--------- "):
            lines.append(line)
    return _without_generated_text(lines)


def _without_generated_text(lines: list[Line]) -> list[Line]:
    """A prompt and its answer are printed bare, and may hold anything."""
    ends = [index for index, line in enumerate(lines) if _STATISTICS in line.text]
    kept, generating = [], False
    for index, line in enumerate(lines):
        if _STATISTICS in line.text:
            generating = False
            if line.is_bare:
                line = parse_line(line.text[line.text.index(_STATISTICS) :])
        elif not line.is_bare:
            generating = generating or (line.pid is None and bool(_GENERATION_BEGINS.search(line.text)))
        elif ends and index < ends[-1]:
            continue
        elif generating:
            # Where a generation breaks off, the last lines are the C++ library's and the shell's.
            if index < len(lines) - 3 or not (last := _LAST_WORDS.search(line.text)):
                continue
            line = parse_line(last[0])
        kept.append(line)
    return kept


def processes_in(lines: list[Line]) -> list[Process]:
    """Each process of a logcat, with what the crash reporter and the memory killer said of it."""
    crashed = {
        line.pid: int(found[1])
        for line in lines
        if line.tag == "DEBUG" and line.pid and (found := _CRASH_REPORT.match(line.text))
    }
    processes: dict[int, Process] = {}
    for line in lines:
        if line.pid is not None:
            killed = _ABOUT_ANOTHER.search(line.text) if line.pid else None
            pid = int(killed[1]) if killed else crashed.get(line.pid, line.pid)
            processes.setdefault(pid, Process(pid)).lines.append(line)
    return list(processes.values())


def runs_in(text: str) -> list[Process]:
    """The processes of a saved log that ran ExecuTorch. A log of one process is taken to be of the right one."""
    lines = lines_of(text)
    processes = processes_in(lines)
    runs = [it for it in processes if it.runs_executorch]
    printed = [line for line in lines if line.pid is None]
    if not runs and len(processes) == 1 and all(line.is_bare for line in printed):
        runs = processes
    if not runs:
        return [Process(None, printed)] if printed else []
    # What was printed and what was logged are two sides of the last run.
    own = set(map(id, runs[-1].lines))
    runs[-1].lines = [line for line in lines if line.pid is None or id(line) in own]
    return runs


def lines_of_run(output: str, logcat: str, runner: str) -> list[Line]:
    """Of a run that was watched: what it printed, and its share of the logcat of that time."""
    printed = lines_of(output)
    processes = processes_in(lines_of(logcat))
    name = runner[:15]
    named = [
        it for it in processes if name and (it.name[:15] == name or any(x.tag == runner for x in it.lines))
    ]
    # A runner that prints ExecuTorch's log does not also send it to logcat, so what is there is another's.
    prints_its_log = any(line.tag == "executorch" for line in printed)
    unnamed = [] if prints_its_log else [it for it in processes if it.runs_executorch and not it.name]
    logged = [line for process in (named or unnamed)[-1:] for line in process.lines]
    return [*printed, *logged] if prints_its_log else [*logged, *printed]
