"""Read an adb command line: which device, what it does, and whether it runs a model."""

from __future__ import annotations

import itertools
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from observatory.formats.shell import ASSIGNMENT, SHELLS, commands_run, split

_TAKES_A_VALUE = ("-s", "-t", "-H", "-P", "-L", "--one-device")
_WRAPPERS = (
    "env",
    "exec",
    "nice",
    "nohup",
    "su",
    "sudo",
    "taskset",
    "time",
    "timeout",
    "toybox",
    "do",
    "then",
)
_WRAPPER_ARGUMENT = re.compile(r"-.*|(0x)?(?!adb)[0-9a-f.]+[smh]?|root")
_RUNNER = re.compile(r".*(_runner|-runner|llama_main|llava_main)")
_LLM_RUNNER = re.compile("llama|llava|llm|multimodal|whisper")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_SUBSTITUTION = re.compile(r"\$\((?![^()]*(?:runner|llama|\.pte))[^()]*\)")
"""This matches a command whose output the shell puts in its place, unless it is the run itself."""
_WORKING_FOLDER = re.compile(r"\$\(pwd\)|`pwd`")


@dataclass(frozen=True)
class AdbCommand:
    client: tuple[str, ...]
    """These are `adb` and the options that choose the device."""
    verb: str
    args: tuple[str, ...]

    @property
    def operands(self) -> list[str]:
        """Returns the paths of a push or a pull."""
        previous = ("", *self.args)
        return [
            arg for arg, last in zip(self.args, previous, strict=False) if arg[:1] != "-" and last != "-z"
        ]

    @property
    def script(self) -> str:
        """Returns what it asks the device's shell to do."""
        words = list(self.args) if self.verb in ("shell", "exec-out") else []
        while words and words[0].startswith("-"):
            del words[0]
        return " ".join(words)


@dataclass(frozen=True)
class Launch:
    """Describes a runner as the device's shell starts it."""

    runner: str = ""
    cwd: str = "/"
    flags: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    usual_results: tuple[str, ...] = ()
    """`SimpleADB` will pull from these places, whatever the command is."""

    def path(self, flag: str, default: str = "") -> str | None:
        name = self.flags.get(flag, default)
        return absolute(name, self.cwd) if name else None

    @property
    def is_qualcomms(self) -> bool:
        return self.runner.startswith("qnn_executor")

    @property
    def generates_text(self) -> bool:
        return bool(self.flags.keys() & {"prompt", "tokenizer_path"} or _LLM_RUNNER.search(self.runner))

    @property
    def outputs(self) -> str | None:
        """Returns the folder of `output_<sample>_<index>.raw` files."""
        return self.path("output_folder_path", "outputs" if self.is_qualcomms else "")

    @property
    def input_list(self) -> str | None:
        return self.path("input_list_path", "input_list.txt" if self.is_qualcomms else "")

    @property
    def etdump(self) -> str | None:
        if self.runner == "llama_main":
            return self.path("etdump_path", "etdump.in")
        return self.path("etdump_path", "etdump.etdp" if self.is_qualcomms else "model.etdump")

    @property
    def is_located(self) -> bool:
        """Says whether the place of its results is known without the device's shell."""
        return not any(mark in path for path in self.results for mark in "$`~")

    def output(self, sample: int, index: int) -> str:
        if self.outputs:
            return f"{self.outputs}/output_{sample}_{index}.raw"
        return f"{self.path('output_file')}-{index}.bin"

    @property
    def results(self) -> list[str]:
        """Returns patterns for every file that it is to write."""
        prefix = self.path("output_file")
        found = (
            self.outputs and f"{self.outputs}/*",
            prefix and f"{prefix}-*",
            self.path("output_path"),
            self.etdump,
        )
        return list(dict.fromkeys(filter(None, (*found, *self.usual_results))))


def absolute(name: str, cwd: str = "/") -> str:
    return posixpath.normpath(posixpath.join(cwd, name))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def adb_commands(argv: list[str]) -> list[AdbCommand]:
    """Returns the adb calls that a host command makes: one, several in a shell script, or mostly none."""
    if not any("adb" in word for word in argv):
        return []
    found = []
    for words in _unwrapped(argv):
        if os.path.basename(words[0]) in ("adb", "adb.exe"):
            at = 1
            while at < len(words) and words[at].startswith("-"):
                at += 2 if words[at] in _TAKES_A_VALUE else 1
            client, rest = words[:at], words[at:]
            if len(rest) > 1 and rest[0].startswith("wait-for-"):  # It may stand before any other command.
                del rest[0]
            found.append(AdbCommand(tuple(client), "".join(rest[:1]), tuple(rest[1:])))
    return found


def simple_commands(argv: list[str]) -> Iterator[list[str]]:
    """Yields the words of each command. In the place of an adb call come those that it has the device run."""
    for words in _unwrapped(argv):
        calls = adb_commands(words)
        yield from _unwrapped(["sh", "-c", calls[0].script]) if calls else [words]


def runs_a_model(argv: list[str], folder: Any = None) -> bool:
    """Says whether a host command, or a script or Makefile that it runs, starts a runner on a device."""
    commands = list(commands_run(argv, folder))
    if not any("adb" in word.lower() for command in commands for word in command):
        return False
    # A script keeps adb and the runner in variables, which may have defaults or come from outside.
    script = "\n".join(shlex.join(it) for it in commands if os.path.basename(it[0]) not in SHELLS)
    for _, (program, *words) in steps(re.sub(r"\$\{\w+:?[-=]([^{}]*)\}", r"\1", script)):
        is_adb = program.startswith("$") and "adb" in program.lower()
        if any(launch_in(it.script) for it in adb_commands(["adb" if is_adb else program, *words])):
            return True
    return False


def steps(script: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each simple command of a device script, with the folder in which it runs."""
    variables = {"PWD": "/"}
    script = _SUBSTITUTION.sub("${unknown}", _WORKING_FOLDER.sub("${PWD}", script))
    for written in _unwrapped(["sh", "-c", script]):
        if written[0] == "export":
            for name, _, value in (word.partition("=") for word in written[1:] if "=" in word):
                variables[name] = _expanded(value, variables)
            continue
        words = [part for at, word in enumerate(written) for part in _words_in(word, variables, at == 0)]
        if words[:1] == ["cd"]:
            variables["PWD"] = absolute(words[-1] if words[1:] else "/", variables["PWD"])
        elif words:
            yield variables["PWD"], words


def _expanded(word: str, variables: dict[str, str]) -> str:
    """A variable that the script did not set stays as it is written."""
    return _VARIABLE.sub(lambda found: variables.get(found[1] or found[2], found[0]), word)


def _words_in(word: str, variables: dict[str, str], is_first: bool) -> list[str]:
    """A variable that holds a command or options is split as the shell splits it."""
    value = _expanded(word, variables)
    return value.split() if _VARIABLE.fullmatch(word) and (is_first or value.startswith("-")) else [value]


def launch_in(script: str) -> Launch | None:
    """Returns a program of the user's own that is given a `.pte`, or that is named as a runner."""
    for cwd, (program, *args) in steps(script):
        flags = _flags(args)
        model = flags.get("model_path") or next(
            (v for v in (*flags.values(), *args) if v.endswith(".pte")), None
        )
        pushed = "/" in program and not program.startswith(("/system/", "/bin/"))
        asks_for_help = flags.keys() & {"help", "version"}
        if (_RUNNER.fullmatch(program) or (pushed and model)) and not asks_for_help:
            runner = posixpath.basename(program)
            default = "llama2.pte" if runner == "llama_main" else "model.pte"
            return Launch(runner, cwd, flags, absolute(model or default, cwd))
    return None


def _flags(args: list[str]) -> dict[str, str]:
    flags = {}
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        if arg.startswith("-"):
            name, equals, value = arg.lstrip("-").partition("=")
            if not equals and not following.startswith("--"):
                value = following
            flags[name] = value
    return flags


def _unwrapped(words: list[str]) -> Iterator[list[str]]:
    """Yields the simple commands behind `sh -c`, `su -c`, `timeout 5`, `A=b` and the like."""
    if words and all(map(ASSIGNMENT.fullmatch, words)):
        words = ["export", *words]
    while words and (ASSIGNMENT.fullmatch(words[0]) or os.path.basename(words[0]) in _WRAPPERS):
        if os.path.basename(words[0]) == "su" and "-c" in words[1:3] and words[1] != "sh":
            words = ["sh", "-c", " ".join(words[words.index("-c") + 1 :])]
            break
        words = list(itertools.dropwhile(_WRAPPER_ARGUMENT.fullmatch, words[1:]))
    if len(words) > 2 and os.path.basename(words[0]) in SHELLS and words[1] == "-c":
        for command in split(words[2]):
            yield from _unwrapped(command)
    elif words:
        yield words
