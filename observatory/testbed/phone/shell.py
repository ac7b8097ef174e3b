"""Interpret the device's shell commands, so that none ever reaches the host's shell.

It knows `; && || | ( )`, quotes, variables, redirections and globs.
"""

from __future__ import annotations

import contextlib
import fnmatch
import io
import os
import posixpath
import re
from collections import deque
from typing import BinaryIO

from . import android, coreutils
from .process import Process, Unsupported
from .state import RUNNER, Phone, on_device

_COMMANDS = coreutils.COMMANDS | android.COMMANDS
_PIECE = r"""[^\s'"\\;&|()<>`]+|\\.|'[^']*'|"(?:[^"\\]|\\.)*\""""
_REDIRECTION = r"[12]?>&[12]|[12&]?>>?|<"
_TOKEN = re.compile(rf"[ \t]*(?:#[^\n]*|({_REDIRECTION}|&&|\|\||[;|()\n]|(?:{_PIECE})+))", re.DOTALL)
_SEPARATORS = (";", "\n", "&&", "||", "|")
_KEYWORDS = ("if", "for", "while", "until", "case", "{")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class _Exit(Exception):
    pass


class _Clause:
    """This is one command, or a list in parentheses, with the operator that joins it to the one before."""

    def __init__(self, joint: str) -> None:
        self.joint = joint
        self.words: list[str] = []
        self.group: list[_Clause] | None = None
        self.redirections: list[tuple[str, str]] = []


def _tokens(script: str) -> deque[str]:
    tokens: deque[str] = deque()
    script, at = script.strip(), 0
    while at < len(script):
        match = _TOKEN.match(script, at)
        if match is None:
            raise Unsupported(f"the syntax at {script[at:].strip()[:20]!r}")
        if match[1]:
            tokens.append(match[1])
        at = match.end()
    return tokens


def _parse(tokens: deque[str], *, nested: bool = False) -> list[_Clause]:
    clauses = [_Clause(";")]
    while tokens:
        token, clause = tokens.popleft(), clauses[-1]
        started = bool(clause.words or clause.group)
        if token == ")" and nested:
            nested = False
            break
        if token == "(" and not started:
            clause.group = _parse(tokens, nested=True)
        elif token in "()":
            raise Unsupported("functions and command substitution")
        elif token in _SEPARATORS:
            if started or clause.redirections:
                clauses.append(_Clause(token))
        elif re.fullmatch(_REDIRECTION, token):
            clause.redirections.append((token, tokens.popleft() if tokens and ">&" not in token else ""))
        elif token in _KEYWORDS and not started:
            raise Unsupported(f"`{token}`")
        else:
            clause.words.append(token)
    if nested:
        raise Unsupported("a parenthesis that is not closed")
    return [clause for clause in clauses if clause.words or clause.group or clause.redirections]


class Shell:
    def __init__(self, phone: Phone, cwd: str = "/", variables: dict[str, str] | None = None) -> None:
        self.phone, self.cwd = phone, cwd
        self.variables = dict(variables or {"TMPDIR": "/data/local/tmp"})
        self.status = 0

    def run(self, script: str, stdout: BinaryIO, stderr: BinaryIO) -> int:
        process = Process(self.phone, self.cwd, b"", stdout, stderr)
        try:
            return self._subshell(_parse(_tokens(script)), process)
        except Unsupported as what:
            return process.fail(f"sh: the simulated device does not support {what}", 2)

    def _subshell(self, clauses: list[_Clause], outer: Process) -> int:
        shell = Shell(self.phone, self.cwd, self.variables)
        with contextlib.suppress(_Exit):
            shell._run_clauses(clauses, outer)
        return shell.status

    def _run_clauses(self, clauses: list[_Clause], outer: Process) -> None:
        stdin, skipping = outer.stdin, False
        for clause, following in zip(clauses, [*clauses[1:], None], strict=False):
            if clause.joint != "|":
                skipping = {"&&": self.status != 0, "||": self.status == 0}.get(clause.joint, False)
            if skipping:
                continue
            pipe = io.BytesIO() if following and following.joint == "|" else None
            process = Process(self.phone, self.cwd, stdin, pipe or outer.stdout, outer.stderr)
            self.status = self._run_clause(clause, process)
            outer.stdout.flush()
            stdin = pipe.getvalue() if pipe else b""

    def _run_clause(self, clause: _Clause, process: Process) -> int:
        with contextlib.ExitStack() as files:
            try:
                for operator, target in clause.redirections:
                    self._redirect(process, operator, self._text(target), files)
                if clause.group is not None:
                    return self._subshell(clause.group, process)
                words = list(clause.words)
                while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
                    self.variables[assignment[1]] = self._text(assignment[2])
                    del words[0]
                argv = [arg for word in words for arg in self._expand(word)]
                return self._command(argv[0], argv[1:], process) if argv else 0
            except BrokenPipeError:
                raise
            except OSError as error:
                name = str(error.filename or "").removeprefix(str(self.phone.files))
                return process.fail(f"/system/bin/sh: {name}: {error.strerror}")
            except (ValueError, re.error) as error:
                return process.fail(f"{' '.join(clause.words[:1])}: bad argument: {error}")

    def _redirect(self, process: Process, operator: str, target: str, files: contextlib.ExitStack) -> None:
        if operator == "<":
            process.stdin = b"" if target == "/dev/null" else process.path(target).read_bytes()
            return
        stream: BinaryIO
        if ">&" in operator:
            stream = process.stdout if operator.endswith("1") else process.stderr
        elif target == "/dev/null":
            stream = io.BytesIO()
        else:
            path = process.path(target, write=True)
            stream = files.enter_context(path.open("ab") if ">>" in operator else path.open("wb"))
        if operator[0] in "2&":
            process.stderr = stream
        if operator[0] != "2":
            process.stdout = stream

    def _command(self, name: str, args: list[str], process: Process) -> int:
        if name == "exit":
            self.status = int(args[0]) % 256 if args else self.status
            raise _Exit
        if name == "cd":
            folder = args[0] if args else "/"
            if not process.path(folder).is_dir():
                return process.fail(f"/system/bin/sh: cd: {folder}: No such file or directory", 2)
            self.cwd = on_device(folder, self.cwd)
            return 0
        if name == "export":
            self.variables.update((m[1], m[2]) for arg in args if (m := _ASSIGNMENT.fullmatch(arg)))
            return 0
        if name == "sh" and len(args) == 2 and args[0] == "-c":
            return self._subshell(_parse(_tokens(args[1])), process)
        if command := _COMMANDS.get(name.removeprefix("/system/bin/")):
            return command(process, args)
        if "/" not in name or not process.path(name).is_file():
            return process.fail(f"/system/bin/sh: {name}: inaccessible or not found", 127)
        if not process.path(name).stat().st_mode & 0o100:
            return process.fail(f"/system/bin/sh: {name}: can't execute: Permission denied", 126)
        # A pushed file is never executed. The runner is known by its name.
        if posixpath.basename(name) != RUNNER:
            return process.fail(f"/system/bin/sh: {name}: the simulated device runs only {RUNNER}", 126)
        return android.runner(process, args)

    def _text(self, word: str) -> str:
        """Returns a word with its quotes removed and its variables filled in."""
        values = self.variables | {"?": str(self.status), "PWD": self.cwd}

        def fill(match: re.Match[str]) -> str:
            if match[0] in ("$(", "`"):
                raise Unsupported("command substitution")
            return match[1] or values.get(match[2] or match[3], "")

        def unquote(match: re.Match[str]) -> str:
            piece = match[0]
            if piece[0] in "\\'":
                return piece[1:] if piece[0] == "\\" else piece[1:-1]
            inner = piece[1:-1] if piece[0] == '"' else piece
            return re.sub(r'\\([$"\\`])|\$\{(\w+)\}|\$(\w+|\?)|\$\(|`', fill, inner)

        return re.sub(_PIECE, unquote, word, flags=re.DOTALL)

    def _expand(self, word: str) -> list[str]:
        text = self._text(word)
        bare = [piece for piece in re.findall(_PIECE, word, re.DOTALL) if piece[0] not in "\\'\""]
        folder, pattern = posixpath.split(text)
        if "*" in "".join(bare) and (path := self.phone.path(folder or ".", self.cwd)).is_dir():
            names = sorted(fnmatch.filter(os.listdir(path), pattern))
            return [posixpath.join(folder, name) for name in names] or [text]
        return [text] if text or "".join(bare) != word else []
