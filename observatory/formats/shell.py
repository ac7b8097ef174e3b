"""Read a shell's commands, with those of the scripts and the Makefile that they run."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

POSITION_OF_CWD, POSITION_OF_SHELL = 5, 9
"""These are positions among the arguments of `Popen._execute_child`."""
ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
SHELLS = ("sh", "bash", "dash", "zsh")

_READ_A_FILE = (*SHELLS, "source", ".")
_FIRST_LINE_OF_A_SCRIPT = re.compile(rf"#!.*\b({'|'.join(SHELLS)})\b")
_LONGEST_SCRIPT = 2**16
"""A longer one is an installer, and reading it would be felt."""
_MAKES_VARIABLE = re.compile(r"(?m)^(?:export +)?(\w+) *[:?]?= *(.*)")
_MAKES_RULE = re.compile(r"(?m)^([^\s#.:=][^:=\n]*):(?!=)(.*)((?:\n(?:\t.*)?(?=\n|\Z))*)")


def words_of(args: Any) -> list[str]:
    """Returns what was given to `Popen`, as text. An iterator is not ours to read."""
    words = args if isinstance(args, list | tuple) else [args]
    return [os.fsdecode(word) for word in words if isinstance(word, str | bytes | os.PathLike)]


def split(script: str) -> list[list[str]]:
    """Returns the words of each simple command, as far as the script can be read."""
    lexer = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    with contextlib.suppress(ValueError):  # The shell will complain of an open quote itself.
        for token in lexer:
            if token and not token.strip("<>&") and token.strip("&"):  # A redirection, such as 2>&1.
                if commands[-1][-1:] in (["1"], ["2"]):
                    commands[-1].pop()
                lexer.get_token()
            elif token and not token.strip("();|&\n"):
                commands.append([])
            else:
                commands[-1].append(token)
    return [command for command in commands if command]


def commands_run(argv: list[str], folder: Any = None) -> Iterator[list[str]]:
    """Yields each simple command of a launch in `folder`, and after it those of any script that it runs."""
    read: set[str] = set()

    def expanded(commands: Iterable[list[str]]) -> Iterator[list[str]]:
        for command in commands:
            yield command
            if (script := _script_of(command, folder)) not in read:  # A script may run itself.
                read.add(script)
                yield from expanded(split(re.sub(r"(?m)(^|\s)#[^\n]*", "", script)))

    return expanded([argv] if argv else [])


def text_of(name: str, folder: Any = None) -> str:
    """Returns the text of a small file, or else an empty string."""
    with contextlib.suppress(OSError, ValueError):
        path = Path(os.fsdecode(folder or "."), name)
        if path.is_file() and path.stat().st_size <= _LONGEST_SCRIPT:
            return path.read_text(errors="replace")
    return ""


def makefile_of(arguments: list[str], folder: Any = None) -> str:
    """Returns the text of the file that `make` reads when it is given those arguments."""
    values = dict(itertools.pairwise(arguments))
    return text_of(os.path.join(values.get("-C", ""), values.get("-f", "Makefile")), folder)


def _script_of(command: list[str], folder: Any) -> str:
    program, *arguments = [it for it in command if not ASSIGNMENT.fullmatch(it)] or [""]
    name = os.path.basename(program)
    if name in SHELLS and "-c" in command[:-1]:
        return command[command.index("-c") + 1]
    if name in _READ_A_FILE:
        return text_of(next((it for it in arguments if not it.startswith("-")), ""), folder)
    if name == "make":
        return _recipes(makefile_of(arguments, folder), arguments)
    text = text_of(program, folder) if "/" in program or program.endswith(".sh") else ""
    return text if program.endswith(".sh") or _FIRST_LINE_OF_A_SCRIPT.match(text) else ""


def _recipes(makefile: str, arguments: list[str]) -> str:
    """Returns, as one script, the recipes of the targets that were asked for and of those that they need."""
    makefile = makefile.replace("\\\n", " ")
    rules = {name: rule for rule in _MAKES_RULE.findall(makefile) for name in rule[0].split()}
    targets = [it for it in arguments if it in rules] or list(rules)[:1]
    for target in targets:
        targets += [it for it in rules[target][1].split() if it in rules and it not in targets]
    script = re.sub(r"(?m)^\t[@+-]*", "", "".join(rules[it][2] for it in targets))
    for name, value in reversed(_MAKES_VARIABLE.findall(makefile)):
        script = script.replace(f"$({name})", value).replace(f"${{{name}}}", value)
    return re.sub(r"\$\((\w+)\)", r"${\1}", script).replace("$$", "$")
