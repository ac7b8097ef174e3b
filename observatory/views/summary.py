"""Findings and the tree as plain HTML, which stays readable in a saved notebook and on GitHub."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from observatory.schema import words
from observatory.schema.findings import Finding
from observatory.schema.views import Code, Facts, Order, Table, View
from observatory.views.text import cell_text, tree_lines

if TYPE_CHECKING:
    from observatory.sessions import Session

_COLOURS = {
    "error": "var(--jp-error-color1, #d32f2f)",
    "warning": "var(--jp-warn-color1, #e08600)",
    "note": "var(--jp-border-color1, #9e9e9e)",
}
_ROWS_SHOWN = 10
_FINDINGS_SHOWN = 10
_LONGEST_CELL = 160


def escaped(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs.
    return html.escape(words.printable(text)).replace("$", "<span>$</span>")


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(text))


def finding_html(finding: Finding) -> str:
    lines = [f"<b>{finding.severity.capitalize()}: {_prose(finding.title)}</b>"]
    if place := str(finding.where):
        lines.append(f'<span style="opacity:.7">{escaped(place)}</span>')
    lines += filter(None, (_prose(finding.detail), finding.fix and f"<b>Fix:</b> {_prose(finding.fix)}"))
    style = f"border-left:3px solid {_COLOURS[finding.severity]};padding:2px 10px;margin:6px 0;white-space:pre-wrap"
    return f'<div style="{style}">{"<br>".join(lines)}</div>'


def static_summary(
    sessions: list[Session], token: str = "", lens: str | None = None, views: Iterable[View] = ()
) -> str:
    """A live widget with the same `token` hides it."""
    parts = []
    for session in sessions:
        findings = [it for it in session._findings() if lens is None or it.code.startswith(f"{lens}.")]
        parts.append(
            f"<p><b>{escaped(session.name)}</b>{f' · {escaped(lens)}' if lens else ''} · {words.tally(findings)}</p>"
        )
        parts += map(finding_html, findings[:_FINDINGS_SHOWN])
        if lens is None:
            lines = ("".join(text for text, _ in line) for line in tree_lines(session))
            parts.append(f"<pre>{escaped(chr(10).join(lines))}</pre>")
    parts += map(_view_html, views)
    return f'<div class="observatory-static" data-observatory="{token}">{"".join(parts)}</div>'


def _view_html(view: View) -> str:
    title = f"<p><b>{escaped(view.title)}</b> {_prose(view.note)}</p>"
    match view:
        case Facts():
            return title + _table([], view.to_json()["items"])
        case Table():
            return title + _table(list(view.columns), view.to_json()["rows"])
        case Code():
            return f"{title}<pre>{escaped(view.text)}</pre>"
        case Order():
            rows = [
                [item.name, item.summary or item.state]
                for item in view.items
                if item.state in ("changed", "failed")
            ]
            return f"{title}<p>{_prose(view.problem)}</p>{_table([], rows)}"
    return ""


def _table(columns: list[str], rows: list[list[Any]]) -> str:
    def row(cells: list[Any], tag: str) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{escaped(_short(cell))}</{tag}>' for cell in cells)
            + "</tr>"
        )

    more = (
        f"<p>and {words.counted(len(rows) - _ROWS_SHOWN, 'more row')}</p>" if len(rows) > _ROWS_SHOWN else ""
    )
    body = "".join(row(cells, "td") for cells in rows[:_ROWS_SHOWN])
    return f"<table>{row(columns, 'th') if columns else ''}{body}</table>{more}" if rows else ""


def _short(cell: Any) -> str:
    text = cell_text(cell)
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"
