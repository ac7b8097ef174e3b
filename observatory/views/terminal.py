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
from observatory.views.prose import blocks, nested
from observatory.views.text import cell_text, one_line, tree_lines

if TYPE_CHECKING:
    from observatory.sessions import Session

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_session(out: Console, session: Session, everything: bool = False) -> None:
    findings, gaps = session.findings, session.unchecked
    verdict = filter(None, (one_line(session.status), words.tally(findings), words.left_unchecked(gaps)))
    out.print(Text.assemble((one_line(session.name), "bold"), "  ", " · ".join(verdict)), soft_wrap=True)
    print_unchecked(out, gaps)
    print_findings(out, findings, everything)
    out.print()
    for line in tree_lines(session, everything):
        out.print(Text.assemble(*line), soft_wrap=True)


def print_unchecked(out: Console, reasons: Iterable[str]) -> None:
    for reason in reasons:
        _print_indented(out, Text.assemble(("Not checked: ", "yellow"), _prose(reason)))


def print_findings(out: Console, findings: Iterable[Finding], everything: bool = False) -> None:
    """Consequences get only their titles, and what was tried only a count, unless `everything` is asked for."""
    for cause, effects in nested(findings):
        out.print()
        severity = (f"{cause.severity}: ", _STYLES[cause.severity])
        out.print(Text.assemble(severity, _prose(cause.title, "bold")), soft_wrap=True)
        _print_explanation(out, cause, everything)
        for effect in effects:
            code = (f" [{one_line(effect.code)}]", "dim")
            _print_indented(out, Text.assemble(("As a result: ", "bold"), _prose(effect.title), code))
            if everything:
                _print_explanation(out, effect, everything, indent=4)


def _print_explanation(out: Console, finding: Finding, everything: bool, indent: int = 2) -> None:
    place = " · ".join(filter(None, (str(finding.where), finding.code)))
    _print_indented(out, Text(one_line(place), "dim"), indent)
    _print_blocks(out, Text(), finding.detail, indent)
    label = Text.assemble((f"{finding.fix_label}: ", "bold green" if finding.proof else "bold"))
    _print_blocks(out, label, finding.fix, indent)
    _print_blocks(out, Text.assemble(("Proof: ", "bold green")), str(finding.proof or ""), indent)
    if everything:
        for attempt in finding.tried:
            _print_indented(out, _prose(f"Also tried: {attempt.change}: {attempt.outcome}", "dim"), indent)
    elif finding.tried:
        folded = f"Also tried: {words.counted(len(finding.tried), 'other change')} (`observatory show --all`)"
        _print_indented(out, _prose(folded, "dim"), indent)


def _print_blocks(out: Console, label: Text, text: str, indent: int) -> None:
    for block in blocks(text):
        if block.language is None:
            _print_indented(out, label + _prose(block.text), indent)
        else:
            if label:
                _print_indented(out, label, indent)
            # Neither indented nor wrapped, so that it runs as it is copied.
            out.print(Text(f"\n{words.printable(block.text)}\n", "cyan"), soft_wrap=True)
        label = Text()


def _print_indented(out: Console, line: Text, indent: int = 2) -> None:
    if out.is_terminal:
        out.print(Padding(line, (0, 0, 0, indent), expand=False))
    else:  # A log or a pipe has no width, and a broken path cannot be searched for.
        out.print(Text.assemble(" " * indent, line), soft_wrap=True)


def print_views(out: Console, views: Iterable[View], most_rows: int | None = None) -> None:
    """Facts and tables. The other kinds need a browser."""
    for view in views:
        if not isinstance(view, (Facts, Table)):
            continue
        stored = view.to_json()
        rows = stored["rows" if isinstance(view, Table) else "items"]
        grid = Grid(box=box.SIMPLE_HEAD, show_header=isinstance(view, Table))
        for column in stored.get("columns", ("", "")):
            grid.add_column(Text(one_line(column)), overflow="fold")
        for row in rows[:most_rows]:
            grid.add_row(*(Text(cell_text(cell)) for cell in row))
        if most_rows and len(rows) > most_rows:
            grid.caption = f"and {words.counted(len(rows) - most_rows, 'more row')}"
        out.print(Text(one_line(view.title), "bold"))
        out.print(grid if rows else Text("  none\n", "dim"))


def _prose(text: str, style: str = "") -> Text:
    prose = Text(words.printable(text), style)
    prose.highlight_regex(r"`[^`]+`", "cyan")
    return prose
