"""`observatory inspect`."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from observatory import inspection
from observatory.commands.read import print_json
from observatory.views import terminal
from observatory.views.source import lens_views

_ROWS = 20


def inspect(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = options.output or Path(folder, "files.obs")
        session = inspection.inspect(*options.files, path=path, allow_pickle=options.allow_pickle)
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
