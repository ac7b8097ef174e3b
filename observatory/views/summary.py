"""Render findings and the tree as plain HTML, which stays readable in a saved notebook and on GitHub."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from observatory.analysis import scores
from observatory.analysis.unchecked import unchecked
from observatory.schema import words
from observatory.schema.findings import Figure, Finding
from observatory.schema.views import Code, Facts, Order, Table, Tokens, View
from observatory.views.prose import blocks, causes_left_out, follows_from, nested
from observatory.views.text import cell_text, tree_text

if TYPE_CHECKING:
    from observatory.sessions import Session

_COLOURS = {
    "error": "var(--jp-error-color1, #d32f2f)",
    "warning": "var(--jp-warn-color1, #e08600)",
    "note": "var(--jp-border-color1, #9e9e9e)",
}
QUIET_STYLE = "color:var(--jp-ui-font-color2,#757575);font-size:var(--jp-ui-font-size1,13px)"
# One click selects the whole block, in a page that may run no script.
_CODE = "user-select:all;margin:4px 0;padding:6px 8px;background:var(--jp-layout-color2, #eee);white-space:pre-wrap"
_FIGURES = "display:grid;grid-template-columns:repeat(4,auto);justify-content:start;gap:0 12px;margin:4px 0"
# Without its kernel, the widget in the next output is a bare line of text that says it cannot be displayed.
HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(.observatory-static, .observatory-correction) + .jp-OutputArea-child"
    ":not(:has(.jp-OutputArea-output *)) {display:none}</style>"
)
_TOKEN_COLOURS = {
    "good": "rgba(46,160,67,.2)",
    "warning": "rgba(224,134,0,.3)",
    "error": "rgba(248,81,73,.35)",
}
_ROWS_SHOWN = 10
_FINDINGS_SHOWN = 10
_LONGEST_CELL = 160


def escaped(text: object) -> str:
    # JupyterLab typesets what stands between two dollar signs.
    return html.escape(words.printable(text)).replace("$", "<span>$</span>")


def prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escaped(text))


def _blocks_html(text: str, lead: str = "") -> str:
    parts = [f"<b>{lead}:</b> " if lead else ""]
    for block in blocks(text):
        is_code = block.language is not None
        parts.append(f'<pre style="{_CODE}">{escaped(block.text)}</pre>' if is_code else prose(block.text))
    return f"<div>{''.join(parts)}</div>" if text else ""


def _folded(title: str, body: str) -> str:
    return f'<details><summary style="cursor:pointer">{title}</summary>{body}</details>'


def _listing(items: Iterable[str]) -> str:
    return f'<ul style="margin:0">{"".join(f"<li>{prose(item)}</li>" for item in items)}</ul>'


def figures_html(figures: Iterable[Figure], remarks: Iterable[tuple[str, str]]) -> str:
    """Lays the figures out in a grid, since JupyterLab stripes and centres tables."""
    cells = "".join(
        f'<span style="opacity:.7">{escaped(it.name)}</span><span style="text-align:right">{prose(it.before)}</span>'
        f"<span>→</span><b>{prose(it.after)}</b>"
        for it in figures
    )
    below = "".join(_blocks_html(text, heading) for heading, text in remarks)
    return f'<div style="{_FIGURES}">{cells}</div>{below}'


def _explanation(finding: Finding) -> str:
    place, proof = str(finding.where), finding.proof
    tried = _listing(f"{attempt.change}: {attempt.outcome}" for attempt in finding.tried)
    parts = (
        place and f'<div style="opacity:.7">{escaped(place)}</div>',
        _blocks_html(finding.detail),
        _blocks_html(finding.fix, finding.fix_label),
        proof and figures_html(proof.rows, proof.remarks),
        finding.tried and _folded(f"Also tried: {len(finding.tried)}", tried),
    )
    return "".join(part for part in parts if part)


def findings_html(findings: Sequence[Finding], among: Iterable[Finding] = ()) -> str:
    """`among` are all findings, where these are only some and may lack their causes."""
    cards, elsewhere = [], causes_left_out(findings, among)
    for cause, effects in nested(findings):
        title = f"<b>{cause.severity.capitalize()}: {prose(cause.title)}</b>"
        if cause in elsewhere:
            title += f"<div>{prose(follows_from(elsewhere[cause]))}</div>"
        results = "".join(_folded(f"As a result: {prose(it.title)}", _explanation(it)) for it in effects)
        style = f"border-left:3px solid {_COLOURS[cause.severity]};padding:2px 10px;margin:6px 0;white-space:pre-wrap"
        cards.append(f'<div style="{style}">{title}{_explanation(cause)}{results}</div>')
    return "".join(cards)


def _unchecked_html(reasons: Iterable[str]) -> str:
    return "".join(f"<div>Not checked: {prose(reason)}</div>" for reason in reasons)


def static_summary(
    sessions: list[Session], token: str = "", lens: str | None = None, views: Iterable[View] = ()
) -> str:
    """A live widget with the same `token` hides it."""
    parts = []
    told_by_their_parents = {child for session in sessions for child in session.children}
    for session in (it for it in sessions if it not in told_by_their_parents):
        findings = [it for it in session._findings() if lens is None or it.code.startswith(f"{lens}.")]
        gaps = unchecked(session)
        verdict = filter(None, (lens, words.tally(findings), words.left_unchecked(gaps)))
        parts.append(f"<p><b>{escaped(session.name)}</b> · {escaped(' · '.join(verdict))}</p>")
        if lens is None and (figures := scores.in_words(scores.scores_of(session))):
            parts.append(f"<p>{escaped(' · '.join(figures))}</p>")
        parts += _unchecked_html(gaps), findings_html(findings[:_FINDINGS_SHOWN], session._findings())
        if lens is None:
            parts.append(f"<pre>{escaped(tree_text(session))}</pre>")
    parts += map(_view_html, views)
    if any(re.search(r"\bdB\b", part) for part in parts):
        parts.append(f'<p style="{QUIET_STYLE}">{words.DECIBELS_MEAN}</p>')
    if token:
        parts.append(HIDE_DEAD_WIDGET)
    return f'<div class="observatory-static" data-observatory="{token}">{"".join(parts)}</div>'


def _view_html(view: View) -> str:
    title = f"<p><b>{escaped(view.title)}</b> {prose(view.note)}</p>"
    match view:
        case Facts():
            return title + _table([], view.to_json()["items"])
        case Table():
            return title + _table(list(view.columns), view.to_json()["rows"])
        case Code():
            return f"{title}<pre>{escaped(view.text)}</pre>"
        case Tokens() if view.legend:
            return _strip_html(view)
        case Order():
            rows = [
                [item.name, item.summary or item.state]
                for item in view.items
                if item.state in ("changed", "failed")
            ]
            return f"{title}<p>{prose(view.problem)}</p>{_table([], rows)}"
    return ""


def _strip_html(view: Tokens) -> str:
    """Tokens are numbered, since a saved notebook must not hold a prompt or an answer that the user did not print."""

    def chip(text: object, tone: str | None) -> str:
        style = f"background:{_TOKEN_COLOURS.get(tone or '', 'none')};padding:1px 4px;border-radius:3px"
        return f'<span style="{style}">{escaped(text)}</span>'

    legend = " ".join(chip(meaning, tone) for tone, meaning in view.legend)
    strip = " ".join(chip(number, token.tone) for number, token in enumerate(view.tokens, 1))
    return f'<p><b>{escaped(view.title)}</b> {legend}</p><p style="line-height:1.8">{strip}</p>'


def _table(columns: list[str], rows: list[list[Any]]) -> str:
    def row(cells: list[Any], tag: str) -> str:
        texts = (escaped(cell_text(cell, _LONGEST_CELL)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    more = (
        f"<p>and {words.counted(len(rows) - _ROWS_SHOWN, 'more row')}</p>" if len(rows) > _ROWS_SHOWN else ""
    )
    body = "".join(row(cells, "td") for cells in rows[:_ROWS_SHOWN])
    return f"<table>{row(columns, 'th') if columns else ''}{body}</table>{more}" if rows else ""
