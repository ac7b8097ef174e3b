"""`observatory check` is the gate for CI."""

from __future__ import annotations

import argparse
from fnmatch import fnmatchcase

from observatory.analysis.comparison import regressions
from observatory.comparisons import open_named
from observatory.schema import words
from observatory.schema.children import MISSED
from observatory.schema.findings import SEVERITIES
from observatory.views import terminal
from observatory.views.text import cell_text, one_line


def check(options: argparse.Namespace) -> int:
    session = open_named(options.file)._shown()[-1]
    baseline = open_named(options.baseline)._shown()[-1] if options.baseline else None
    patterns = [pattern.strip().lower() for given in options.ignore for pattern in given.split(",")]

    def ignored(name: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)

    failing = SEVERITIES[: SEVERITIES.index(options.severity) + 1]
    findings = [it for it in session.findings if it.severity in failing and not ignored(it.code)]
    problems = [
        f"regression: {now.section} / {now.name} went from {cell_text(then.value)} to {cell_text(now.value)}"
        for now, then in (regressions(session, baseline) if baseline else ())
        if not ignored(now.section) and not ignored(now.name)
    ]
    # A run that was cut short, or saw nothing, has no findings either. That is no pass.
    if session.status in ("interrupted", "running") and not ignored("session.cut-off"):
        problems.append(f"the session did not finish: it is {session.status}")
    if session.count() == session.count(MISSED):
        problems.append("the session recorded nothing")
    unchecked = session.unchecked
    if unchecked and options.require_checked:
        problems.append("--require-checked: not everything was checked")

    out = terminal.console()
    terminal.print_findings(out, findings)
    for reason in unchecked:
        out.print(f"not checked: {one_line(reason)}", style="yellow", soft_wrap=True)
    for problem in problems:
        out.print(one_line(problem), style="red", soft_wrap=True)
    verdict = "failed" if findings or problems else "passed"
    summary = f"{words.tally(findings)} at {options.severity} or above"
    if unchecked:
        summary += f", but {words.counted(len(unchecked), 'thing')} not checked"
    out.print(f"{one_line(session.name)} {verdict}: {summary}", soft_wrap=True)
    return 1 if findings or problems else 0
