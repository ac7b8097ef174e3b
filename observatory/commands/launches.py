"""In a re-run, the Python programs that the script starts and waits for run in its own process.

A search needs the live objects of a pipeline, and a proof must see each changed line run. Neither reaches into a child.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from observatory.commands.script import Script
from observatory.lens_code import lens_code
from observatory.pipeline.places import is_the_users_file

_EXPORTERS = ("executorch", "optimum")
"""These libraries have modules that export a model when they are run."""
_NEEDS_A_SHELL = re.compile(r"[;&|<>()$`*?~#\n]")
_READ_AT_START = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHASHSEED", "PYTHONOPTIMIZE")
"""These variables have no effect on a process which is already running."""
_REPLAY = 'cat "$1/out"; cat "$1/err" >&2; exit "$2"'


class InlinedLaunches:
    """Takes the place of `subprocess.run`, `subprocess.call` and `os.system` within its `with` block."""

    def __init__(self) -> None:
        self.last_error: BaseException | None = None
        """It is what the newest of those programs died of."""
        self._run, self._call, self._system = subprocess.run, subprocess.call, os.system

    def __enter__(self) -> InlinedLaunches:
        if os.name == "posix":
            vars(subprocess).update(run=self.run, call=self.call)
            vars(os).update(system=self.system)
        return self

    def __exit__(self, *_: object) -> None:
        vars(subprocess).update(run=self._run, call=self._call)
        vars(os).update(system=self._system)

    def run(self, args: Any, *more: Any, **options: Any) -> subprocess.CompletedProcess[Any]:
        if more or not (program := _PythonProgram.started_by(args, options)):
            return self._run(args, *more, **options)
        with self._replay_of(program) as replay:
            done = self._run(replay, **{**options, "shell": False, "check": False})
        done.args = args
        if options.get("check"):
            done.check_returncode()
        return done

    def call(self, args: Any, *more: Any, **options: Any) -> int:
        if more or not (program := _PythonProgram.started_by(args, options)):
            return self._call(args, *more, **options)
        with self._replay_of(program) as replay:
            return self._call(replay, **{**options, "shell": False})

    def system(self, command: Any) -> int:
        if not (program := _PythonProgram.started_by(command, {"shell": True})):
            return self._system(command)
        with self._replay_of(program) as replay:
            return self._system(shlex.join(replay))

    @contextlib.contextmanager
    def _replay_of(self, program: _PythonProgram) -> Iterator[list[str]]:
        """Runs the program, and gives a command with its output and exit code, for `subprocess` to pass on."""
        with tempfile.TemporaryDirectory() as folder:
            with (
                _writing_to(Path(folder, "out"), 1) as out,
                _writing_to(Path(folder, "err"), 2) as err,
                contextlib.redirect_stdout(out),
                contextlib.redirect_stderr(err),
            ):
                error = program.run()
            code = _exit_code(error)
            self.last_error = error if code else None
            yield ["/bin/sh", "-c", _REPLAY, "sh", folder, str(code)]


@dataclass(frozen=True)
class _PythonProgram:
    script: Script
    folder: str
    environment: Mapping[str, str]

    @classmethod
    def started_by(cls, command: Any, options: Mapping[str, Any]) -> _PythonProgram | None:
        """Returns None unless the command starts a Python program that would behave here as it does in a process of its
        own."""
        if lens_code.running:  # What observatory starts is meant to be apart.
            return None
        if any(options.get(it) not in (None, subprocess.DEVNULL) for it in ("input", "stdin", "executable")):
            return None
        given = os.environ if options.get("env") is None else options["env"]
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        if any(environment.get(it) != os.environ.get(it) for it in _READ_AT_START):
            return None
        folder = os.path.abspath(os.fsdecode(options.get("cwd") or "."))
        match [it for at, it in enumerate(_words_of(command, options)) if (at, it) != (1, "-u")]:
            case [python, "-m", module, *arguments] if _is_this_python(python, environment):
                program = cls(Script(module, arguments, True), folder, environment)
            case [python, file, *arguments] if _is_this_python(python, environment):
                program = cls(Script(file, arguments, False), folder, environment)
            case _:
                return None
        return program if os.path.isdir(folder) and program._may_export() else None

    @property
    def _search_path(self) -> list[str]:
        entries = self.environment.get("PYTHONPATH", "").split(os.pathsep)
        return [os.path.join(self.folder, it) for it in entries if it]

    def _may_export(self) -> bool:
        """A tool such as pip is left in its own process."""
        if not self.script.is_module:
            path = os.path.join(self.folder, self.script.target)
            return os.path.isfile(path) and _is_own(path)
        package = self.script.target.partition(".")[0]
        if package in _EXPORTERS or PathFinder.find_spec(package, [self.folder, *self._search_path]):
            return True
        installed = importlib.util.find_spec(package) if package.isidentifier() else None
        return package != "observatory" and bool(installed and _is_own(installed.origin))

    def run(self) -> BaseException | None:
        with contextlib.ExitStack() as undo:
            undo.callback(os.chdir, os.getcwd())
            undo.callback(_set_environment, dict(os.environ))
            undo.callback(vars(sys).update, argv=sys.argv, path=sys.path)
            # The program imports the project's modules anew, and afterwards the script has its own back.
            own = {name: it for name, it in sys.modules.items() if _is_the_projects(name, it)}
            undo.callback(sys.modules.update, own)
            for name in own:
                del sys.modules[name]
            os.chdir(self.folder)
            _set_environment(self.environment)
            sys.argv = [self.script.target, *self.script.arguments]
            sys.path = [self.folder, *self._search_path, *sys.path[1:]]
            with _torch_as_at_the_start():
                return self.script.run()


def _words_of(command: Any, options: Mapping[str, Any]) -> list[str]:
    if not options.get("shell"):
        return [os.fsdecode(it) for it in command] if isinstance(command, list | tuple) else []
    if isinstance(command, str) and not _NEEDS_A_SHELL.search(command):
        with contextlib.suppress(ValueError):  # The shell will complain of an open quote itself.
            return shlex.split(command)
    return []


def _is_this_python(word: str, environment: Mapping[str, str]) -> bool:
    """Environments share one binary, so its folder must be the same too."""
    found = shutil.which(word, path=environment.get("PATH"))
    folder = os.path.dirname(sys.executable)
    return bool(
        found and os.path.samefile(found, sys.executable) and os.path.samefile(Path(found).parent, folder)
    )


def _is_own(file: object) -> bool:
    is_a_source = isinstance(file, str) and file.endswith(".py") and os.path.isabs(file)
    return (
        is_a_source
        and is_the_users_file(str(file))
        and not str(file).startswith(os.path.dirname(os.__file__))
    )


def _is_the_projects(name: str, module: ModuleType) -> bool:
    """Libraries stay even where they are installed from a checkout, as they cannot be imported twice."""
    is_a_library = name.partition(".")[0] in ("observatory", "torch", "torchao", *_EXPORTERS)
    return name == "__main__" or (
        not is_a_library and _is_own(getattr(module, "__dict__", {}).get("__file__"))
    )


def _set_environment(variables: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


@contextlib.contextmanager
def _torch_as_at_the_start() -> Iterator[None]:
    import torch

    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)


@contextlib.contextmanager
def _writing_to(path: Path, descriptor: int) -> Iterator[TextIO]:
    """Native code writes to the descriptor, and Python to the stream that is given."""
    earlier = os.dup(descriptor)
    with path.open("ab") as file:
        os.dup2(file.fileno(), descriptor)
    # It stays open, since a handler of `logging` may keep it.
    stream = os.fdopen(descriptor, "w", buffering=1, errors="replace", closefd=False)
    try:
        yield stream
    finally:
        with contextlib.suppress(ValueError):  # The program may have closed it.
            stream.flush()
        os.dup2(earlier, descriptor)
        os.close(earlier)


def _exit_code(error: BaseException | None) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return (error.code or 0) % 256
    return int(error is not None)
