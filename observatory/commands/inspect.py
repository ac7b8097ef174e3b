"""`observatory inspect` explains programs, ETDumps and logs that came as files."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from observatory import inspection
from observatory.commands.read import print_json
from observatory.errors import ObservatoryError
from observatory.views import terminal
from observatory.views.report import write_report
from observatory.views.source import lens_views

_ROWS = 20
_PAGES = (".html", ".htm")
_OTHER_FORMATS = (".json", ".md", ".txt", ".log", ".csv", ".pdf")


def inspect(options: argparse.Namespace) -> int:
    suffix = options.output.suffix.lower() if options.output else ""
    if suffix in _OTHER_FORMATS:
        raise ObservatoryError(
            f"-o writes an archive (.obs) or a report (.html), not {suffix}. For text or JSON, redirect the output."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = options.output if options.output and suffix not in _PAGES else Path(folder, "files.obs")
        session = inspection.inspect(*options.files, path=path, allow_pickle=options.allow_pickle)
        if suffix in _PAGES:
            write_report([session], options.output)
        if options.json:
            print_json([session])
            return 0
        out = terminal.console()
        terminal.print_session(out, session)
        out.print()
        for lens in session._lenses():
            terminal.print_views(out, lens_views(session, lens), _ROWS)
    if options.output:
        print("Wrote", options.output)
    return 0
