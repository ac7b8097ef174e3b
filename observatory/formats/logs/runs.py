"""Tell a run's own lines from those of other runs and of other processes."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from observatory.analysis.log_levels import Line, parse_line
from observatory.formats.logs import crashes, printed, privacy
from observatory.formats.logs.reading import read
from observatory.formats.logs.sieve import Sieve, shortened

_OUR_TAG = re.compile(r"executorch|ETLogging|^tokenizers$|[_-]runner$|^llama_main$", re.IGNORECASE)
_OUR_TEXT = re.compile(
    r"org\.pytorch\.executorch|lib\w*executorch\w*\.so|executorch::|torch::executor::|assert failed \("
    r"|(?:_runner|llama_main|executor_ru\w*)\b"
)
_ABOUT_ANOTHER = re.compile(r"Kill(?:ing)? '[^']+' \((\d{1,9})\)|Killed process (\d{1,9}) \(")
_NAMED = re.compile(
    r"pid \d+ \(([^)]+)\)$|>>> (\S+) <<<|^Process: (\S+), PID"
    r"|Killed process \d+ \(([^)]+)\)|Kill(?:ing)? '([^']+)' \(\d"
)
KERNELS_NAME = 15
"""The kernel keeps only this many characters of a process's name."""
# With these, the archive of any log stays under 2 MB.
_MOST_RUNS, _MOST_CHARACTERS = 100, 1_500_000


@dataclass
class LoggedProcess:
    pid: int | None = None
    lines: list[Line] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(line.raw for line in self.lines)

    @property
    def name(self) -> str:
        """Returns the process's name as a crash report gives it."""
        named = (_NAMED.search(line.text) for line in self.lines if not privacy.is_by_the_runtime(line))
        names = [next(filter(None, found.groups())).rpartition("/")[2] for found in named if found]
        return max(names, key=len, default="")

    @property
    def runs_executorch(self) -> bool:
        return any(map(_shows_executorch, self.lines)) or "executorch" in self.name.lower()

    def is_named(self, runner: str) -> bool:
        """FastRPC logs under the name of the process."""
        is_reported = self.name[:KERNELS_NAME] == runner[:KERNELS_NAME]
        return bool(runner) and (is_reported or any(line.tag == runner for line in self.lines))


@dataclass
class SavedLog:
    """Holds what is kept of a saved log."""

    runs: list[LoggedProcess]
    lines_read: int
    is_logcat: bool = False
    soc: str = ""
    is_shortened: bool = False
    """This says whether lines or runs of ExecuTorch's were left out because there were too many."""


def _shows_executorch(line: Line) -> bool:
    if _OUR_TAG.search(line.tag) or _OUR_TEXT.search(line.text):
        return True
    # Other frameworks use QNN too.
    return not line.tag.startswith("Qnn") and privacy.has_the_runtimes_words(line.text)


def lines_of(text: str) -> list[Line]:
    """Parses a log that is stored already. Nothing is left out."""
    return [line for line in map(parse_line, split_lines(text)) if line.raw]


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


def processes_in(lines: Iterable[Line]) -> list[LoggedProcess]:
    """Returns each process of a logcat, with what the crash reporter and the memory killers said of it."""
    lines = [line for line in lines if line.pid is not None or _ABOUT_ANOTHER.search(line.text)]
    reports = ((line.pid, crashes.REPORTED_PROCESS.match(line.text)) for line in lines)
    crashed = {reporter: int(found[1]) for reporter, found in reports if reporter and found}
    processes: dict[int, LoggedProcess] = {}
    for line in lines:
        killed = _ABOUT_ANOTHER.search(line.text)
        if killed and not (line.pid == 0 and killed[1]):  # A form with no process ids is all one process.
            pid = int(killed[1] or killed[2])
        else:
            pid = crashed.get(line.pid or 0, line.pid or 0)
        processes.setdefault(pid, LoggedProcess(pid)).lines.append(line)
    return list(processes.values())


def read_log(raws: Iterable[str]) -> SavedLog:
    """Finds the runs of ExecuTorch in a saved log, and keeps only those of their lines that may be stored."""
    sieve = Sieve()
    sifted, left_out = shortened(sieve.sift(raws))
    parts = [printed.without_generated_text(part) for part in printed.split_into_runs(sifted)]
    lines = [line for part in parts for line in part]
    processes = processes_in(lines)
    # An app's own lines are not stored, but a tag such as `ETLogging` still shows that it uses ExecuTorch.
    users = {pid for pid, tag in sieve.writers if _OUR_TAG.search(tag)}
    logged = [it for it in processes if it.runs_executorch or str(it.pid) in users]
    pids = {pid for pid, _ in sieve.writers}
    if not logged and len(processes) == 1 and pids <= {str(line.pid or "") for line in lines}:
        logged = processes  # A log of one process is taken to be of the right one.
    printed_runs = [run for run in map(_printed_run, parts) if run.lines]
    if logged and printed_runs and not (printed_runs[-1].runs_executorch and logged[-1].pid == 0):
        # What was printed and what was logged are two sides of the last run.
        own = set(map(id, (*logged[-1].lines, *printed_runs.pop().lines)))
        logged[-1].lines = [line for line in lines if id(line) in own]
    runs = [run for run in (*printed_runs, *logged) if _shows_a_run(run)]
    kept = _as_many_as_fit(runs)
    return SavedLog(kept, sieve.lines_read, bool(pids), sieve.soc, bool(left_out) or len(kept) < len(runs))


def _printed_run(part: list[Line]) -> LoggedProcess:
    run, has_started = LoggedProcess(), False
    for line in part:
        has_started = has_started or printed.is_logged(line)
        # Once the runner has started, the shell's complaints are about other commands.
        is_about_another = _ABOUT_ANOTHER.search(line.text) or (
            has_started and line.is_bare and privacy.SHELLS_ERROR.match(line.text)
        )
        if line.pid is None and not is_about_another:
            run.lines.append(line)
    return run


def _shows_a_run(process: LoggedProcess) -> bool:
    reading = read(process.lines)
    return process.runs_executorch or reading.failed or reading.finished


def _as_many_as_fit(runs: list[LoggedProcess]) -> list[LoggedProcess]:
    """Prefers the runs that failed, and then the newest."""
    room, chosen = _MOST_CHARACTERS, list[int]()
    for at in sorted(range(len(runs)), key=lambda at: (not read(runs[at].lines).failed, -at))[:_MOST_RUNS]:
        room -= len(runs[at].text)
        if room >= 0 or not chosen:
            chosen.append(at)
    return [runs[at] for at in sorted(chosen)]


def known_lines(text: str) -> list[Line]:
    """Returns the lines of one command's output, or of a stretch of logcat, that may be stored."""
    return printed.without_generated_text(shortened(Sieve().sift(split_lines(text)))[0])


def lines_of_run(output: str, logcat: str, runner: str) -> list[Line]:
    """Returns what a watched run printed, and its share of the logcat and kernel log of that time."""
    own = known_lines(output)
    processes = processes_in(known_lines(logcat))
    named = [it for it in processes if it.is_named(runner)]
    # A runner that prints ExecuTorch's log does not also send it to logcat, so what is there is another's.
    prints_its_log = any(line.tag == "executorch" for line in own)
    unnamed = [] if prints_its_log else [it for it in processes if it.runs_executorch and not it.name]
    logged = [line for process in (named or unnamed)[-1:] for line in process.lines]
    return [*own, *logged] if prints_its_log else [*logged, *own]
