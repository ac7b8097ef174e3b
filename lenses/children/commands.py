"""Find the Python programs in a command line, and tell which of them cannot be followed."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from observatory.formats.shell import ASSIGNMENT, commands_run, makefile_of, text_of

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_OTHER_INTERPRETERS = ("perl", "ruby", "node")
# A line that sets the variable in any language, and does not read it.
_REPLACES_THE_PATH = re.compile(r"""(?m)^[^#\n]*?\bPYTHONPATH['"\]}]* *:?[=:](?!=|.*\bPYTHONPATH\b)""")
_ELSEWHERE = ("sudo", "ssh", "docker", "podman")
_RUN_ANOTHER = (
    *_ELSEWHERE,
    "env",
    "time",
    "timeout",
    "nice",
    "nohup",
    "exec",
    "taskset",
    "do",
    "then",
    "else",
)


@dataclass(frozen=True)
class PythonCommand:
    words: list[str]
    obstacle: str
    """This is why it will not get the session's ticket, or an empty string."""


def python_commands(argv: list[str], folder: Any = None) -> Iterator[PythonCommand]:
    """The scripts and the Makefile that the command runs are read too."""
    exported: list[str] = []
    for command in commands_run(argv, folder):
        if command[0] == "export" or all(map(ASSIGNMENT.fullmatch, command)):
            exported += command
        elif command[0] == "unset":
            exported += (f"{name}=" for name in command[1:])
        elif python := _python_in(command, exported):
            yield python
        elif _REPLACES_THE_PATH.search(_foreign_script(command, folder)):
            yield PythonCommand(command, "its script replaces PYTHONPATH, which hides a Python that gets it")


def _foreign_script(command: list[str], folder: Any) -> str:
    """Returns the text of what the command runs, if that is in another language than the shell's."""
    program = os.path.basename(command[0])
    if program == "make":
        # A recipe's call of Python is judged by itself, where its target is made.
        return re.sub(r"(?m)^\t.*\bpython.*", "", makefile_of(command[1:], folder))
    if program in _OTHER_INTERPRETERS:
        return text_of("".join(command[1:2]), folder)
    text = text_of(command[0], folder) if "/" in command[0] else ""
    return text if re.match(rf"#!.*\b({'|'.join(_OTHER_INTERPRETERS)})\b", text) else ""


def _python_in(words: list[str], exported: list[str]) -> PythonCommand | None:
    at = next((at for at, word in enumerate(words) if _is_python(word)), None)
    if at is None:
        return None
    before = words[:at]
    programs = [os.path.basename(word) for word in before if not ASSIGNMENT.fullmatch(word)]
    if programs and programs[0] not in _RUN_ANOTHER:
        return None  # It is only an argument, as in `which python`.
    command = [os.path.basename(words[at]), *words[at + 1 :]]
    return PythonCommand(command, _obstacle([*exported, *before], programs, command[1:]))


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word))) and not ASSIGNMENT.fullmatch(word)


def _obstacle(before: list[str], programs: list[str], arguments: list[str]) -> str:
    if runner := next((it for it in programs if it in _ELSEWHERE), None):
        return f"`{runner}` does not pass the environment on"
    if "env" in programs and {"-i", "-", "--ignore-environment"} & set(programs):
        return "`env -i` does not pass the environment on"
    is_unset = "env" in programs and "PYTHONPATH" in programs
    if is_unset or any(
        it.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", it) for it in before
    ):
        return "its command replaces PYTHONPATH. Add to it instead, as in `PYTHONPATH=src:$PYTHONPATH`"
    for word in itertools.takewhile(lambda it: it.startswith("-") and it not in ("-c", "-m"), arguments):
        if flag := re.match(r"-[bBdiOPqsuvx]*([IES])", word):
            return f"`-{flag[1]}` keeps observatory out of it"
    return ""
