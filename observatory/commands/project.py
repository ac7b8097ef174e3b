"""Treat the user's script as a project that `fix` and `prove` can run again and again, with no effect on anything."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import logging
import modulefinder
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from observatory import confinement
from observatory.commands.launches import InlinedLaunches
from observatory.commands.script import Script
from observatory.commands.standard_input import RepeatedInput
from observatory.errors import ObservatoryError
from observatory.pipeline.backend import backends
from observatory.proving import Project, Revision
from observatory.proving.projects import lay_out
from observatory.recording import catalog, worker
from observatory.sessions import Session

UNCONFINED_FLAG = "--risk-my-files"


class ScriptProject(Project):
    def __init__(self, options: argparse.Namespace) -> None:
        self.script = Script.named_in(options)
        catalog.check_config(catalog.parse_settings(options.set))
        if confinement.available() is confinement.Kind.NONE and not options.risk_my_files:
            raise ObservatoryError(
                "This machine cannot confine a re-run, so the script was not run. It would run several times, and "
                f"could change your files, devices and servers each time. Pass {UNCONFINED_FLAG} to accept that."
            )
        self.network = options.allow_network
        self._options = argparse.Namespace(
            **{**vars(options), "set": [*options.set, "cures.automatic=false"]}
        )
        self._input = RepeatedInput()

    def prepare(self) -> None:
        """Each run is a fork of this process, so what is slow to import or to fetch is done here, once."""
        self.script.prepare(self._options)
        self._options.arm = False
        with _quietly():
            try:
                import torch

                importlib.import_module("executorch.exir" if worker.can_fork() else "executorch")
            except ImportError as error:
                raise ObservatoryError(f"Running a script needs torch and ExecuTorch: {error}.") from None
            # A fork of a process that has used OpenMP's threads would wait for them for ever.
            self.threads = torch.get_num_threads()
            torch.set_num_threads(1)
            if worker.can_fork():
                self._warm_up()

    def _warm_up(self) -> None:
        """It only saves time, so a script that cannot be read or a library that has changed is no error."""
        finder = modulefinder.ModuleFinder([str(self.script.home)])
        with contextlib.suppress(Exception):
            (finder.import_hook if self.script.is_module else finder.run_script)(self.script.target)
            for backend in backends():
                # With only the project's folder to search, every library is among the modules that were not found.
                if own := [
                    it for it in finder.badmodules if backend.package and it.startswith(backend.package)
                ]:
                    backend.warm_up(own)

    def stdin(self) -> contextlib.AbstractContextManager[int | None]:
        return self._input.for_one_run()

    def begin(self, revision: Revision, archive: Path) -> Session:
        lay_out(revision)
        return self.script.begin_session(self._options, archive)

    def run(self, revision: Revision) -> BaseException | None:
        with InlinedLaunches() as launches:
            error = self.script.run()
        # A launcher's own exception says only that a program failed, and not why.
        return (launches.last_error or error) if isinstance(error, subprocess.CalledProcessError) else error

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_input": None}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """What libraries say as they are imported would be part of the script's output, which is not shown."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Turns a request to stop into an exception, so that every run is ended and every scratch folder removed."""

    def stop(number: int, _: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_IGN)  # A second one must not cut the cleaning short.
        raise SystemExit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise ObservatoryError(f"Cannot go on: {error.strerror or error}{place}.") from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
