"""Find the Python programs in a command line, and tell which of them cannot be followed."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_SEPARATORS = ";&|()\n"
_LONGEST_SCRIPT = 2**16  # A longer one is an installer, and reading it would be felt.
_SHELLS = ("sh", "bash", "dash", "zsh")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_REPLACES_THE_PATH = re.compile(r"(?m)^[^#\n]*\bPYTHONPATH *:?=(?!.*\$[({]?PYTHONPATH)")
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


def python_commands(arguments: object, shell: bool, folder: Any = None) -> Iterator[PythonCommand]:
    """`arguments` and `folder` are as `Popen` takes them. The scripts and the Makefile that they run are read too."""
    given = arguments if isinstance(arguments, (list, tuple)) else [arguments]
    words = [os.fsdecode(word) for word in given if isinstance(word, (str, bytes, os.PathLike))]
    if not any(part in word for word in words for part in ("python", ".sh", "make")):
        return
    if shell:
        commands = _commands_in(words[0])
    elif os.path.basename(words[0]) in _SHELLS and "-c" in words[:-1]:
        commands = _commands_in(words[words.index("-c") + 1])
    else:
        commands = [words]
    exported: list[str] = []
    home = Path(os.fsdecode(folder or "."))
    for command in _with_their_scripts(commands, home, set()):
        if command[0] == "export":
            exported += command[1:]
        elif os.path.basename(command[0]) == "make" and _REPLACES_THE_PATH.search(
            _text_of(home / "Makefile")
        ):
            yield PythonCommand(
                command, "its Makefile replaces PYTHONPATH, which hides a Python that gets it"
            )
        elif python := _python_in(command, exported):
            yield python


def _with_their_scripts(commands: list[list[str]], folder: Path, read: set[str]) -> Iterator[list[str]]:
    """After a command like `./build.sh` or `bash build.sh` come those of that script, which may run itself."""
    for command in commands:
        yield command
        name = "".join(command[1:2]) if os.path.basename(command[0]) in _SHELLS else command[0]
        if name.endswith(".sh") and name not in read:
            read.add(name)
            yield from _with_their_scripts(_commands_in(_text_of(folder / name)), folder, read)


def _commands_in(script: str) -> list[list[str]]:
    """Returns the words of each simple command, as far as the script can be read."""
    without_comments = re.sub(r"(?m)(^|\s)#[^\n]*", "", script.replace("\\\n", " "))
    lexer = shlex.shlex(without_comments, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands = []
    with contextlib.suppress(ValueError):  # The shell will complain of an open quote itself.
        for is_separator, words in itertools.groupby(lexer, lambda word: not word.strip(_SEPARATORS)):
            if not is_separator:
                commands.append(list(words))
    return commands


def _text_of(script: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        if script.is_file() and script.stat().st_size <= _LONGEST_SCRIPT:
            return script.read_text(errors="replace")
    return ""


def _python_in(words: list[str], exported: list[str]) -> PythonCommand | None:
    at = next((at for at, word in enumerate(words) if _is_python(word)), None)
    if at is None:
        return None
    before = words[:at]
    programs = [os.path.basename(word) for word in before if not _ASSIGNMENT.fullmatch(word)]
    if programs and programs[0] not in _RUN_ANOTHER:
        return None  # It is only an argument, as in `which python`.
    command = [os.path.basename(words[at]), *words[at + 1 :]]
    return PythonCommand(command, _obstacle([*exported, *before], programs, command[1:]))


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word))) and not _ASSIGNMENT.fullmatch(word)


def _obstacle(before: list[str], programs: list[str], arguments: list[str]) -> str:
    if runner := next((it for it in programs if it in _ELSEWHERE), None):
        return f"`{runner}` does not pass the environment on"
    if "env" in programs and {"-i", "-", "--ignore-environment"} & set(programs):
        return "`env -i` does not pass the environment on"
    if any(it.startswith("PYTHONPATH=") and not re.search(r"\$\{?PYTHONPATH", it) for it in before):
        return "its command replaces PYTHONPATH. Add to it instead, as in `PYTHONPATH=src:$PYTHONPATH`"
    for word in itertools.takewhile(lambda it: it.startswith("-") and it not in ("-c", "-m"), arguments):
        if flag := re.match(r"-[bBdiOPqsuvx]*([IES])", word):
            return f"`-{flag[1]}` keeps observatory out of it"
    return ""
