"""`observatory reduce`."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from observatory.commands.script import Script
from observatory.errors import ObservatoryError
from observatory.recording import catalog
from observatory.recording.hooks import Call, Hook, declared_hooks, hook
from observatory.recording.lens_base import Lens
from observatory.schema.words import printable
from observatory.sessions import Archive


def reduce(options: argparse.Namespace) -> int:
    """The script runs in a child. If it kills that, it runs again up to the fatal call, and is reduced from there."""
    script = Script.named_in(options)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "reduce.obs")
        code = _in_a_child(script, options, archive, None)
        cut_short = (
            [it for it in Archive(archive)[-1].find(status="interrupted") if it.parent is None]
            if code < 0
            else []
        )
        if cut_short and cut_short[-1].kind != "reduction":
            fatal = cut_short[-1]
            print(
                f"observatory: {signal.Signals(-code).name} during {printable(fatal.name)}.", file=sys.stderr
            )
            earlier = [it for it in fatal._session.find(fatal.kind) if it.parent is None and it.id < fatal.id]
            code = _in_a_child(script, options, archive, (fatal.kind, len(earlier)))
    if code < 0:
        raise ObservatoryError(f"The script died of {signal.Signals(-code).name} outside any recorded call.")
    return code


def _in_a_child(
    script: Script, options: argparse.Namespace, archive: Path, stop_at: tuple[str, int] | None
) -> int:
    child = multiprocessing.get_context("fork").Process(
        target=_run_and_reduce, args=(script, options, archive, stop_at)
    )
    child.start()
    while child.exitcode is None:
        with contextlib.suppress(
            KeyboardInterrupt
        ):  # The child has it too, and answers with its best so far.
            child.join()
    return child.exitcode


def _run_and_reduce(
    script: Script, options: argparse.Namespace, archive: Path, stop_at: tuple[str, int] | None
) -> NoReturn:
    folder = options.output.absolute()
    try:
        if stop_at:
            catalog.register_lens(_stopping_at(*stop_at))
        with script.begin_session(options, archive) as session:
            script.run()
            if not hasattr(session, "reduce"):
                raise ObservatoryError("The lens that reduces is switched off.")
            result = session.reduce(folder=folder)
    except ObservatoryError as error:
        print(f"observatory: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    print(printable(result))
    sys.exit(0 if result.verified else 1)


class _Stopped(BaseException):
    """Stands in for the call that killed the first run."""


def _stopping_at(kind: str, ordinal: int) -> type[Lens]:
    """A lens that ends the script in place of one call, which the stage lenses have by then recorded."""
    stages = (lens for lens in map(catalog.load, catalog.names()) if lens.order <= -10)
    targets = {str(target) for lens in stages for target, _ in declared_hooks(lens)}

    def stop() -> NoReturn:
        raise _Stopped("observatory stopped the script here, before the call that crashes")

    class Stopper(Lens):
        name = "stopper"
        order = 100

        @hook(*targets, optional=True)
        def before(self, call: Call) -> Hook:
            step = self.current
            is_such_a_call = step and step.parent is None and step.kind == kind
            if is_such_a_call and sum(it.parent is None for it in self.session.find(kind)) > ordinal:
                call.stand_in = stop
            yield

    return Stopper
