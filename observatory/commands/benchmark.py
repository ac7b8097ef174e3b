"""`observatory benchmark` times a program on a device."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from observatory import api
from observatory.schema.views import Facts
from observatory.views import terminal

_LENSES = ("program", "adb", "benchmark")


def benchmark(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = options.output or Path(folder, "benchmark.obs")
        with api.begin(options.program.name, path, None, _LENSES) as session:
            result = session.benchmark(
                options.serial,
                options.program,
                runner=options.runner,
                inputs=options.input,
                method=options.method,
                files=options.push,
                runs=options.runs,
                iterations=options.iterations,
            )
        out, findings = terminal.console(), session.findings
        terminal.print_views(out, [Facts(f"Benchmark of {result.method}", result.summary())])
        terminal.print_findings(out, findings)
        terminal.print_unchecked(out, session.unchecked)
    if options.output:
        print("Wrote", options.output)
    return int(any(finding.severity != "note" for finding in findings))
