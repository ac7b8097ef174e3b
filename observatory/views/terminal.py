"""Render sessions, findings and views in a terminal. Recorded text is never taken for markup."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from observatory.analysis.scores import scores_of
from observatory.schema import words
from observatory.schema.findings import Finding, Proof
from observatory.schema.views import Facts, Table, View
from observatory.views.columns import Column, fitted
from observatory.views.prose import blocks, nested
from observatory.views.text import cell_text, one_line, tree_lines

if TYPE_CHECKING:
    from observatory.sessions import Session

_LONGEST_IN_A_TREE = 80
_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_session(out: Console, session: Session, everything: bool = False) -> None:
    findings, gaps = session.findings, session.unchecked
    verdict = filter(None, (one_line(session.status), words.tally(findings), words.left_unchecked(gaps)))
    out.print(Text.assemble((one_line(session.name), "bold"), "  ", " · ".join(verdict)), soft_wrap=True)
    print_unchecked(out, gaps)
    figures = [score for _, score in scores_of(session)]
    width = max((len(score.name) for score in figures), default=0)
    for score in figures:
        value = (one_line(score.value), "bold yellow" if score.alarming else "bold")
        detail = ("  " + one_line("; ".join(filter(None, (score.caveat, score.detail)))), "dim")
        print_indented(out, Text.assemble(f"{one_line(score.name):<{width}}  ", value, detail))
    print_findings(out, findings, everything)
    out.print()
    for line in tree_lines(session, everything):
        out.print(Text.assemble(*line), soft_wrap=True)


def print_unchecked(out: Console, reasons: Iterable[str]) -> None:
    for reason in reasons:
        print_indented(out, Text.assemble(("Not checked: ", "yellow"), styled(reason)))


def print_findings(out: Console, findings: Iterable[Finding], everything: bool = False) -> None:
    """Consequences get only their titles, and what was tried only a count, unless `everything` is asked for."""
    for cause, effects in nested(findings):
        out.print()
        severity = (f"{cause.severity}: ", _STYLES[cause.severity])
        out.print(Text.assemble(severity, styled(cause.title, "bold")), soft_wrap=True)
        _print_explanation(out, cause, everything)
        for effect in effects:
            code = (f" [{one_line(effect.code)}]", "dim")
            print_indented(out, Text.assemble(("As a result: ", "bold"), styled(effect.title), code))
            if everything:
                _print_explanation(out, effect, everything, indent=4)


def _print_explanation(out: Console, finding: Finding, everything: bool, indent: int = 2) -> None:
    place = " · ".join(filter(None, (str(finding.where), finding.code)))
    print_indented(out, Text(one_line(place), "dim"), indent)
    _print_blocks(out, Text(), finding.detail, indent)
    label = Text.assemble((f"{finding.fix_label}: ", "bold green" if finding.label == "proved" else "bold"))
    _print_blocks(out, label, finding.fix, indent)
    if finding.proof:
        _print_proof(out, finding.proof, indent)
    if everything:
        for attempt in finding.tried:
            print_indented(out, styled(f"Also tried: {attempt.change}: {attempt.outcome}", "dim"), indent)
    elif finding.tried:
        folded = f"Also tried: {words.counted(len(finding.tried), 'other change')} (`observatory show --all`)"
        print_indented(out, styled(folded, "dim"), indent)


def _print_proof(out: Console, proof: Proof, indent: int) -> None:
    names, befores = [styled(f"{it.name}:") for it in proof.rows], [styled(it.before) for it in proof.rows]
    for column in (names, befores):
        width = max(it.cell_len for it in column)
        for cell in column:
            cell.pad_right(width - cell.cell_len)
    for name, before, row in zip(names, befores, proof.rows, strict=True):
        print_indented(out, Text.assemble(name, " ", before, " → ", styled(row.after, "bold")), indent + 2)
    for heading, text in proof.remarks:
        _print_blocks(out, Text.assemble((f"{heading}: ", "bold")), text, indent)


def _print_blocks(out: Console, label: Text, text: str, indent: int) -> None:
    for block in blocks(text):
        if block.language is None:
            print_indented(out, label + styled(block.text), indent)
        else:
            if label:
                print_indented(out, label, indent)
            # Neither indented nor wrapped, so that it runs as it is copied.
            out.print(Text(f"\n{words.printable(block.text)}\n", "cyan"), soft_wrap=True)
        label = Text()


def print_indented(out: Console, line: Text, indent: int = 2) -> None:
    if out.is_terminal:
        out.print(Padding(line, (0, 0, 0, indent), expand=False))
    else:  # A log or a pipe has no width, and a broken path cannot be searched for.
        out.print(Text.assemble(" " * indent, line), soft_wrap=True)


def print_views(out: Console, views: Iterable[View], most_rows: int | None = None) -> None:
    """Prints facts and tables. The other kinds need a browser."""
    for view in views:
        if not isinstance(view, (Facts, Table)):
            continue
        out.print(Text(one_line(view.title), "bold"))
        if view.note:
            out.print(styled(view.note, "dim"))
        stored = view.to_json()
        rows = [list(map(cell_text, row)) for row in stored["rows" if isinstance(view, Table) else "items"]]
        if not rows:
            out.print(Text("  none\n", "dim"))
            continue
        tree = view if isinstance(view, Table) and view.depths else None
        if tree:
            rows = _as_a_tree(tree, rows, most_rows)
        headings = [one_line(heading) for heading in stored.get("columns", ("", ""))]
        cells = itertools.zip_longest(*rows[:most_rows], fillvalue="")
        columns = [Column(heading, list(texts)) for heading, texts in zip(headings, cells, strict=False)]
        for column in columns if tree else ():
            column.width = max(column.width, *map(cell_len, column.cells))
        shown, remark = fitted(columns, getattr(view, "minor", ()), out.width)
        grid = Grid(box=box.SIMPLE_HEAD, show_header=isinstance(view, Table), padding=(0, 1, 0, 0))
        for column in shown:
            grid.add_column(Text(column.heading), overflow="fold", width=column.width)
        for row in zip(*(column.cells for column in shown), strict=True):
            grid.add_row(*map(Text, row))
        if most_rows and len(rows) > most_rows:
            grid.caption = f"and {words.counted(len(rows) - most_rows, 'more row')}"
        out.print(grid)
        if remark:
            out.print(Text(f"{remark}\n", "dim"))


def _as_a_tree(view: Table, rows: list[list[str]], most_rows: int | None) -> list[list[str]]:
    """Each path is cut to what its parent's does not say, and each row kept to one line.

    Where rows are too many, the deepest are folded away. If that is not enough, the largest come first.
    """
    deepest = max(view.depths)
    while most_rows and deepest and sum(depth <= deepest for depth in view.depths) > most_rows:
        deepest -= 1
    parents: dict[int, str] = {}
    shown: dict[int, list[str]] = {}
    for index, ((path, *cells), depth) in enumerate(zip(rows, view.depths, strict=False)):
        parents[depth] = path
        if depth <= deepest:
            name = path.removeprefix(f"{parents[depth - 1]}.") if depth - 1 in parents else path
            shown[index] = [cell_text(text, _LONGEST_IN_A_TREE) for text in ("  " * depth + name, *cells)]
    if most_rows and len(shown) > most_rows and view.bars and view.bars[0] in view.columns:
        column = list(view.columns).index(view.bars[0])
        return [shown[index] for index in sorted(shown, key=lambda index: -(view.rows[index][column] or 0))]
    return list(shown.values())


def styled(text: str, style: str = "") -> Text:
    """Styles a sentence in which backticks mark code."""
    prose = Text(words.printable(text), style)
    prose.highlight_regex(r"`[^`]+`", "cyan")
    return prose
