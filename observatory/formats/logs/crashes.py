"""Recognise the lines with which a shell, the C++ library, a debugger or Android's crash reporter tell of a crash."""

from __future__ import annotations

import re
from collections.abc import Iterator

from observatory.analysis.log_levels import Line

TAGS = ("", "libc", "DEBUG")
"""A native crash is reported under these tags. The empty one is for the forms that have no tag."""

_SIGNALS = {
    "abo": "SIGABRT",
    "seg": "SIGSEGV",
    "kil": "SIGKILL",
    "ill": "SIGILL",
    "bus": "SIGBUS",
    "tra": "SIGTRAP",
    "flo": "SIGFPE",
}
_WORDS = "Aborted|Segmentation fault|Killed|Illegal instruction|Bus error|Trap|Floating point exception"
_SHELLS_WORD = re.compile(
    rf"(?:^|\d +|: |\| )(?i:({_WORDS}|abort|Trace/BPT|trace))"
    r"(?: trap)?(?:: \d+)?(?: +\(core dumped\))?(?:$|  +\S| \./)"
    # A model's text has no line break before the shell's word.
    rf"|(?:(?<! )|(?=Segm))({_WORDS})(?: +\(core dumped\))?$"
)
_SIGNAL = re.compile(
    r"(?:^|Fatal )signal \d+ \((SIG\w+)\)|(?:received signal|stop reason = signal|^Thread \d+: signal) (SIG[A-Z]+)"
    r"|^Exception Type: +\w+ \((SIG\w+)\)"
)
_ANDROIDS_FRAME = re.compile(
    r"#(?P<number>\d{1,4}) pc [0-9a-f]+ +(?P<library>\S+)(?: \(offset \w+\))?"
    r"(?: \((?!BuildId)(?P<function>.+?)(?:\+\d+)?\)(?= \(B|$))?"
)
# Only as far as the function's name, because a debugger goes on with the values of its arguments.
_DEBUGGERS_FRAMES = (
    re.compile(r"(?:\* )?frame #(?P<number>\d{1,4}): 0x\w+ (?P<library>[^\s`]+)`(?P<function>[\w:~<>]+)"),
    re.compile(r"#(?P<number>\d{1,4}) +0x\w+ in (?P<function>[\w:~<>]+)(?P<library>)"),
)
_ONLY_ABORTING = re.compile(
    r"/libc\.so|libsystem_|abort|terminate|__cxa_|\bvlogf\b|raise\b|pthread_kill", re.IGNORECASE
)

CPP_LAST_WORDS = re.compile(
    r"libc\+\+abi(?:\.dylib)?: |terminate called |what\(\): |terminating (?:due to|with) uncaught"
    r"|\*\*\* Terminating app"
)
ABORT_MESSAGE = re.compile(r"Abort message: '(.*?)'?$")
REPORTED_PROCESS = re.compile(r"pid: (\d{1,9}), (?:ppid: \d+, )?tid: \d+, name: ")
# Not the command line, which has the prompt, nor the dumps of memory, which have anything.
_IN_A_REPORT = re.compile(
    rf"\*\*\* \*\*\* \*\*\*|backtrace:$|Abort message: '|{REPORTED_PROCESS.pattern}"
    r"|Cause: (?:null pointer|stack (?:overflow|pointer)|call to null|execute-only|seccomp|\[\w[\w-]*\]: )"
    r"|FATAL EXCEPTION: |Process: \S+, PID: \d+$"
)


def shell_signal_message(text: str) -> str:
    """Returns what a shell says of a process that a signal ended, without the command that it may repeat."""
    found = _SHELLS_WORD.search(text)
    return (found[1] or found[2]) if found else ""


def signal_in(line: Line) -> str:
    if line.is_bare and (word := shell_signal_message(line.text)):
        return _SIGNALS[word[:3].lower()]
    found = _SIGNAL.search(line.text) if line.tag in TAGS else None
    return next(filter(None, found.groups())) if found else ""


def is_of_a_report(text: str) -> bool:
    return bool(_IN_A_REPORT.match(text) or _frame_in(text))


def known_part(text: str) -> str:
    """Returns the part of a line that is known to tell of a crash, or nothing."""
    if _IN_A_REPORT.match(text) or _ANDROIDS_FRAME.match(text):
        return text
    if found := _SIGNAL.search(text) or CPP_LAST_WORDS.search(text):
        return text[found.start() :]
    frame = _frame_in(text)
    return frame[0] if frame else ""


def _frame_in(text: str) -> re.Match[str] | None:
    return next(filter(None, (form.match(text) for form in (_ANDROIDS_FRAME, *_DEBUGGERS_FRAMES))), None)


def frames_in(lines: list[Line]) -> Iterator[str]:
    """Yields the crashed thread's functions, innermost first, without those that only carry out the abort."""
    frames = filter(None, (_frame_in(line.text) for line in lines if line.tag in TAGS))
    for index, frame in enumerate(frames):
        if index and int(frame["number"]) == 0:  # A tombstone goes on with the other threads.
            return
        if _ONLY_ABORTING.search(frame[0]):
            continue
        if function := frame["function"]:
            yield function.replace("(anonymous namespace)::", "").partition("(")[0]
        else:
            yield frame["library"].rpartition("/")[2]
