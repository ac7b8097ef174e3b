"""`observatory run`."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import os
import shlex
import sys
import threading
from pathlib import Path

from observatory.commands.script import Script, exit_as_python_would
from observatory.errors import ObservatoryError
from observatory.schema import words
from observatory.sessions import Session

_FINDINGS_SHOWN = 3


def run(options: argparse.Namespace) -> int:
    script = Script.named_in(options)
    path = options.output or Path(f"{script.name}.obs")
    session, pid = script.begin_session(options, path), os.getpid()
    error = script.run()
    if os.getpid() == pid:  # A child that the script forked also gets here.
        if any(
            not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()
        ):
            session._flush()
            atexit.register(_end, session, path, error)  # Python waits for those threads, and so do we.
        else:
            _end(session, path, error)
    return exit_as_python_would(error)


def _end(session: Session, path: Path, error: BaseException | None) -> None:
    recording = session.status == "running"
    session.__exit__(None, error, None)
    # The script may have closed its streams or removed the archive, and its exit code is still its own.
    with contextlib.suppress(OSError, ValueError, ObservatoryError):
        if recording:
            _sum_up(session, path)


def _sum_up(session: Session, path: Path) -> None:
    findings = session.findings
    if sys.stdout and not sys.stdout.closed:
        sys.stdout.flush()
    # An exception outside any recorded call has just been printed, and there is nothing to add to it.
    if alarms := [it for it in findings if it.severity != "note" and it.code != "session.failed"]:
        from observatory.views import terminal

        terminal.print_findings(terminal.console(stderr=True), alarms[:_FINDINGS_SHOWN])
        print(file=sys.stderr)
    summary = f"{words.counted(session.count(), 'record')}, {words.tally(findings)}"
    print(f"observatory: {summary}. See `observatory show {shlex.quote(str(path))}`.", file=sys.stderr)
