"""`show`, `report`, `compare` and `trace` are the commands that only read archives."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path

from observatory import comparisons
from observatory.analysis import comparison
from observatory.inspection import inspect
from observatory.schema.views import strict_json
from observatory.sessions import Session, with_children
from observatory.views import markdown, terminal, text
from observatory.views.files import write_output
from observatory.views.report import write_report
from observatory.views.source import lens_views
from observatory.views.trace import trace as trace_events


def _sessions(address: str) -> list[Session]:
    return comparisons.open_named(address)._shown()


def print_json(sessions: list[Session]) -> None:
    print(json.dumps(strict_json(text.as_json(sessions)), allow_nan=False))


def show(options: argparse.Namespace) -> int:
    sessions, out = _sessions(options.file), terminal.console()
    if options.json:
        print_json(sessions)
        return 0
    if options.all or options.lens or options.markdown:
        sessions = with_children(sessions)
    for session in sessions:
        if session is not sessions[0]:
            print()
        if options.markdown:
            print(markdown.session_markdown(session), end="")
        elif options.lens:
            if len(sessions) > 1:
                out.print(text.one_line(session.name), style="bold")
            terminal.print_views(out, lens_views(session, options.lens))
        else:
            terminal.print_session(out, session, options.all)
    return 0


def report(options: argparse.Namespace) -> int:
    sessions = with_children(_sessions(options.file))
    print("Wrote", write_report(sessions, options.output or sessions[0].path.with_suffix(".html")))
    return 0


def _is_a_program(address: str) -> bool:
    """A session that is named after one is ARCHIVE:NAME.pte."""
    return address.endswith(".pte") and (os.path.exists(address) or ":" not in address)


def compare(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        programs = Path(folder, "programs.obs")
        runs = (inspect(file, path=programs) if _is_a_program(file) else file for file in options.files)
        compared = comparisons.compare(*runs)
        terminal.print_views(terminal.console(), comparison.comparison_views(compared.sessions))
        if options.output:
            print("Wrote", compared.report(options.output))
    return 0


def trace(options: argparse.Namespace) -> int:
    sessions = with_children(_sessions(options.file))
    events = json.dumps(strict_json(trace_events(sessions)), allow_nan=False)
    print("Wrote", write_output(options.output or sessions[0].path.with_suffix(".trace.json"), events))
    return 0
