"""`observatory reduce` shrinks a fault to a small script."""

from __future__ import annotations

import argparse
import contextlib
import functools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from observatory.commands.project import ScriptProject, cleaning_up_on_signals
from observatory.commands.script import Script
from observatory.errors import ObservatoryError
from observatory.proving import RevisionRun
from observatory.proving.fatal_calls import FatalCall, fatal_call_in
from observatory.recording import worker
from observatory.schema.reduction import Reduction
from observatory.schema.words import printable, signal_name
from observatory.views.stderr import say

if TYPE_CHECKING:
    from observatory.proving.inside.scene import Scene


def reduce(options: argparse.Namespace) -> int:
    """The script runs in a child. If it kills that, it runs again up to the fatal call, and is reduced from there."""
    script = Script.named_in(options)
    options.set.insert(0, "reduce.automatic_seconds=0")  # The whole reduction follows.
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "reduce.obs")
        code = in_a_child(_run_and_reduce, script, options, archive)
        if code >= 0:
            return code
        if not (fatal := fatal_call_in(archive)):
            raise ObservatoryError(f"The script died of {signal_name(-code)} outside any recorded call.")
    return _reduce_in_a_re_run(options, fatal)


def in_a_child(function: Callable[..., object], *args: object) -> int:
    """Returns its exit code, which is negative for a signal."""
    context = (
        multiprocessing.get_context("fork") if worker.can_fork() else multiprocessing.get_context("spawn")
    )
    child = context.Process(target=function, args=args)
    child.start()
    while child.exitcode is None:
        # The child gets a Ctrl-C too, and answers with its best so far.
        with contextlib.suppress(KeyboardInterrupt):
            child.join()
    if child.exitcode < 0:
        say(f"the script died of {signal_name(-child.exitcode)}.")
    return child.exitcode


def _run_and_reduce(script: Script, options: argparse.Namespace, archive: Path) -> NoReturn:
    folder = options.output.absolute()
    try:
        with script.begin_session(options, archive) as session:
            script.run()
            if not hasattr(session, "reduce"):
                raise ObservatoryError("The reduce lens is switched off.")
            result = session.reduce(folder=folder)
    except ObservatoryError as error:
        say(error)
        sys.exit(2)
    sys.exit(_tell(result))


def _reduce_in_a_re_run(options: argparse.Namespace, fatal: FatalCall) -> int:
    """The user asked for one run. The second is confined, so it hands its files over to be written here."""
    folder = options.output.absolute()
    with cleaning_up_on_signals():
        project = ScriptProject(options)
        project.prepare()
        with RevisionRun(project, {}, fatal=fatal) as run:
            _ = run.seen  # It waits for the run to end.
            [(result, files)] = run.call(functools.partial(_reduction_for, folder), is_interruptible=True)
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).unlink(missing_ok=True)
            if content is not None:
                (folder / name).write_bytes(content)
    return _tell(result)


def _reduction_for(folder: Path, scene: Scene) -> Iterator[tuple[Reduction, dict[str, bytes | None]]]:
    yield scene.session._lens("reduce").files_for(folder)


def _tell(result: Reduction) -> int:
    print(printable(result))
    return 0 if result.verified else 1
