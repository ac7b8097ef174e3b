"""Sessions, findings and views in a terminal. Recorded text is never taken for markup."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from observatory.schema import words
from observatory.schema.findings import Finding
from observatory.schema.views import Facts, Table, View
from observatory.views.text import cell_text, one_line, tree_lines

if TYPE_CHECKING:
    from observatory.sessions import Session

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_session(out: Console, session: Session, everything: bool = False) -> None:
    findings = session.findings
    out.print(
        Text.assemble(
            (one_line(session.name), "bold"), f"  {one_line(session.status)} · {words.tally(findings)}"
        )
    )
    print_findings(out, findings)
    out.print()
    for line in tree_lines(session, everything):
        out.print(Text.assemble(*line), soft_wrap=True)


def print_findings(out: Console, findings: Iterable[Finding]) -> None:
    for finding in findings:
        out.print()
        out.print(
            Text.assemble(
                (f"{finding.severity}: ", _STYLES[finding.severity]), _prose(finding.title, "bold")
            ),
            soft_wrap=True,
        )
        place = " · ".join(filter(None, (str(finding.where), finding.code)))
        fix = Text.assemble(("Fix: ", "bold green"), _prose(finding.fix)) if finding.fix else None
        for line in filter(None, (Text(one_line(place), "dim"), _prose(finding.detail), fix)):
            if out.is_terminal:
                out.print(Padding(line, (0, 0, 0, 2), expand=False))
            else:  # A log or a pipe has no width, and a broken path cannot be searched for.
                out.print(Text.assemble("  ", line), soft_wrap=True)


def print_views(out: Console, views: Iterable[View]) -> None:
    """Facts and tables. The other kinds need a browser."""
    for view in views:
        if not isinstance(view, (Facts, Table)):
            continue
        stored = view.to_json()
        rows = stored["rows" if isinstance(view, Table) else "items"]
        grid = Grid(box=box.SIMPLE_HEAD, show_header=isinstance(view, Table))
        for column in stored.get("columns", ("", "")):
            grid.add_column(Text(one_line(column)), overflow="fold")
        for row in rows:
            grid.add_row(*(Text(cell_text(cell)) for cell in row))
        out.print(Text(one_line(view.title), "bold"))
        out.print(grid if rows else Text("  none\n", "dim"))


def _prose(text: str, style: str = "") -> Text:
    prose = Text(words.printable(text), style)
    prose.highlight_regex(r"`[^`]+`", "cyan")
    return prose
