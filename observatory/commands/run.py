"""`observatory run` runs a script as Python would, and says what is wrong."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import functools
import os
import shlex
import sys
import threading
from pathlib import Path

from observatory.archive.database import Database, Unwritable, refuse_another_kind_of_file
from observatory.archive.reader import Reader, session_ids
from observatory.archive.writer import note_signal
from observatory.commands.script import Script, exit_as_python_would
from observatory.commands.supervisor import continue_in_child
from observatory.errors import ObservatoryError
from observatory.recording import catalog
from observatory.schema import words
from observatory.sessions import Session, with_children
from observatory.views.stderr import say

_FINDINGS_SHOWN = 3
_CAN_FORK = hasattr(os, "fork")


def run(options: argparse.Namespace) -> int:
    script = Script.named_in(options)
    path = options.output or Path(f"{script.name}.obs")
    # Mistakes are named while there is still one process.
    catalog.check_config(catalog.parse_settings(options.set))
    refuse_another_kind_of_file(path)
    if _CAN_FORK:
        catalog.import_built_in()  # The child records with them, and this process then reads with them.
        continue_in_child(functools.partial(_after_the_script, path))
    session, pid = script.begin_session(options, path), os.getpid()
    error = script.run()
    if os.getpid() == pid:  # A child that the script forked also gets here.
        others = (it for it in threading.enumerate() if it is not threading.current_thread())
        if any(not thread.daemon for thread in others):
            session._flush()
            atexit.register(_end, session, path, error)  # Python waits for those threads, and so do we.
        else:
            _end(session, path, error)
    return exit_as_python_would(error)


def _end(session: Session, path: Path, error: BaseException | None) -> None:
    session.__exit__(None, error, None)
    if not _CAN_FORK:
        # The script may have closed its streams or removed the archive, and its exit code is still its own.
        with contextlib.suppress(OSError, ValueError, ObservatoryError):
            _sum_up(session, path)


def _after_the_script(path: Path, process: list[int | str | None], signal: str) -> None:
    with contextlib.suppress(OSError, ObservatoryError, Unwritable):
        database = Database.for_reading(path)
        readers = (Reader(database, number) for number in session_ids(database))
        # Any later one of that process is the script's own.
        if reader := next((it for it in readers if it.header().body.get("process") == process), None):
            if signal:
                note_signal(reader, signal)
            _sum_up(Session(database, reader.session), path)


def _sum_up(session: Session, path: Path) -> None:
    findings = session.findings
    # An exception outside any recorded call has just been printed, and there is nothing to add to it.
    if alarms := [it for it in findings if it.severity != "note" and it.code != "session.failed"]:
        from observatory.views import terminal

        terminal.print_findings(terminal.console(stderr=True), alarms[:_FINDINGS_SHOWN])
        print(file=sys.stderr)
    summary = words.counted(session.count(), "record")
    if children := with_children(session.children):
        records = words.counted(session.count() + sum(child.count() for child in children), "record")
        summary = f"{records} in {len(children) + 1} processes"
    summary += f", {words.tally(findings)}"
    if unchecked := session.unchecked:
        summary += f", {words.counted(len(unchecked), 'thing')} not checked"
    say(f"{summary}. See `observatory show {shlex.quote(str(path))}`.")
