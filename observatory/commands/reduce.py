"""`observatory reduce`."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from observatory.commands.script import Script
from observatory.errors import ObservatoryError
from observatory.proving.fatal_calls import FatalCall, fatal_call_in, stop_before
from observatory.recording import worker
from observatory.schema.words import printable, signal_name
from observatory.views.stderr import say


def reduce(options: argparse.Namespace) -> int:
    """The script runs in a child. If it kills that, it runs again up to the fatal call, and is reduced from there."""
    script = Script.named_in(options)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "reduce.obs")
        code = in_a_child(_run_and_reduce, script, options, archive, None)
        if code < 0 and (fatal := fatal_call_in(archive)):
            code = in_a_child(_run_and_reduce, script, options, archive, fatal)
    if code < 0:
        raise ObservatoryError(f"The script died of {signal_name(-code)} outside any recorded call.")
    return code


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


def _run_and_reduce(
    script: Script, options: argparse.Namespace, archive: Path, fatal: FatalCall | None
) -> NoReturn:
    folder = options.output.absolute()
    options.set.insert(0, "reduce.automatic_seconds=0")  # The whole reduction follows.
    try:
        if fatal:
            stop_before(fatal)
        with script.begin_session(options, archive) as session:
            script.run()
            if not hasattr(session, "reduce"):
                raise ObservatoryError("The lens that reduces is switched off.")
            result = session.reduce(folder=folder)
    except ObservatoryError as error:
        say(error)
        sys.exit(2)
    print(printable(result))
    sys.exit(0 if result.verified else 1)
