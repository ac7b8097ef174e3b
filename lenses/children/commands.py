"""Find the Python programs in a command line, and tell which of them cannot be followed."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

_PYTHON = re.compile(r"python[\d.]*(\.exe)?")
_SHELLS = ("sh", "bash", "dash", "zsh")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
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
    """Why it will not get the session's ticket, or an empty string."""


def python_commands(arguments: object, shell: bool) -> Iterator[PythonCommand]:
    """`arguments` are as `Popen` takes them."""
    given = arguments if isinstance(arguments, (list, tuple)) else [arguments]
    words = [os.fsdecode(word) for word in given if isinstance(word, (str, bytes, os.PathLike))]
    if not any("python" in word for word in words):
        return
    if shell:
        yield from _in_script(words[0])
    elif os.path.basename(words[0]) in _SHELLS and "-c" in words[:-1]:
        yield from _in_script(words[words.index("-c") + 1])
    else:
        yield from _in_command(words, [])


def _in_script(script: str) -> Iterator[PythonCommand]:
    lexer = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    exported: list[str] = []
    with contextlib.suppress(ValueError):  # The shell will complain of an open quote itself.
        for is_separator, group in itertools.groupby(lexer, lambda word: not word.strip(";&|()\n")):
            words = list(group)
            if words[0] == "export":
                exported += words[1:]
            elif not is_separator:
                yield from _in_command(words, exported)


def _in_command(words: list[str], exported: list[str]) -> Iterator[PythonCommand]:
    at = next((at for at, word in enumerate(words) if _is_python(word)), None)
    if at is None:
        return
    before = words[:at]
    programs = [os.path.basename(word) for word in before if not _ASSIGNMENT.fullmatch(word)]
    if programs and programs[0] not in _RUN_ANOTHER:
        return  # It is only an argument, as in `which python`.
    command = [os.path.basename(words[at]), *words[at + 1 :]]
    yield PythonCommand(command, _obstacle([*exported, *before], programs, command[1:]))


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
