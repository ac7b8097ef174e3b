"""Run a script or module in this process, just as `python` would."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import os
import runpy
import sys
import types
import zipfile
from dataclasses import dataclass
from pathlib import Path

from observatory import api, startup, testbed
from observatory.errors import ObservatoryError
from observatory.recording import catalog
from observatory.sessions import Session


@dataclass(frozen=True)
class Script:
    target: str
    arguments: list[str]
    is_module: bool

    @classmethod
    def named_in(cls, options: argparse.Namespace) -> Script:
        is_module = options.module is not None
        words = [*(options.module or ()), *options.script]
        if not is_module and words[:1] == ["--"]:
            del words[0]
        if not words:
            raise ObservatoryError("Name a script to run, or a module after -m.")
        if not is_module and not os.path.exists(words[0]):
            raise ObservatoryError(f"Cannot open {words[0]}: No such file or directory.")
        if not is_module and words[0].lower().endswith(".ipynb"):
            raise ObservatoryError(
                f"{words[0]} is a notebook, not a script. Put `%load_ext observatory` in its first cell and run "
                "it in Jupyter, or with `jupyter execute`."
            )
        return cls(words[0], words[1:], is_module)

    @property
    def name(self) -> str:
        return self.target.rpartition(".")[2] if self.is_module else Path(self.target).resolve().stem

    @property
    def home(self) -> Path:
        """Returns the folder that it is in, or for a module the current one."""
        return Path.cwd() if self.is_module else Path(self.target).resolve().parent

    def prepare(self, options: argparse.Namespace) -> None:
        if options.qnn:
            try:
                testbed.qnn()
            except testbed.Unavailable as why:
                raise ObservatoryError(f"--qnn: {why}.") from None
        if options.arm:
            try:
                testbed.arm()
            except testbed.Unavailable as why:
                raise ObservatoryError(f"--arm: {why}") from None

    def begin_session(self, options: argparse.Namespace, path: Path) -> Session:
        config = catalog.check_config(catalog.parse_settings(options.set))
        self.prepare(options)
        sys.argv = [self.target, *self.arguments]
        if self.is_module:
            sys.argv.insert(0, "-m")
        return api.session(self.name, path, config)

    def run(self) -> BaseException | None:
        """Returns the exception that ended it, which has been printed as python prints it."""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins)
        if sys.version_info < (3, 14):
            vars(main).update(__annotations__={})
        try:
            self._execute(main)
        except BaseException as error:
            while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
                error.__traceback__ = error.__traceback__.tb_next
            if not isinstance(error, SystemExit):
                sys.excepthook(type(error), error, error.__traceback__)
            elif not isinstance(error.code, int | None):
                print(error.code, file=sys.stderr)
            return error
        return None

    def _execute(self, main: types.ModuleType) -> None:
        path = os.path.abspath(self.target)
        if self.is_module:
            _import_first_from(os.getcwd())
            sys.argv = ["-m", *self.arguments]
            # What `python -m` itself calls. The public run_module would drop the module's globals on return.
            runpy._run_module_as_main(self.target)  # type: ignore[attr-defined]
        elif os.path.isdir(path) or zipfile.is_zipfile(path):
            _import_first_from(path)
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        else:
            _import_first_from(os.path.dirname(os.path.realpath(path)))
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _import_first_from(folder: str) -> None:
    sys.path[0] = folder
    startup.give_way_to(folder)


def exit_as_python_would(error: BaseException | None) -> int:
    if isinstance(error, SystemExit):
        raise SystemExit(error.code if isinstance(error.code, int | None) else 1)
    if isinstance(error, KeyboardInterrupt):
        # Python dies of SIGINT, after its atexit functions, when one goes unhandled. It has been printed already.
        sys.excepthook = lambda *_: None
        raise error
    return 0 if error is None else 1
