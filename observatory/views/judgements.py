"""Render a patch's verdict, for a terminal, a notebook and a program."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from observatory.schema.judgements import Judgement
from observatory.schema.views import Table
from observatory.views import terminal
from observatory.views.summary import QUIET_STYLE, escaped, prose

Particulars = Mapping[str, Any] | None
"""This is a counterexample in words, where there is one."""

_STYLES = {"proved": "bold green", "refuted": "bold red", "unsettled": "bold yellow"}
_COLOURS = {
    True: "var(--jp-success-color1,#2e7d32)",
    False: "var(--jp-error-color1,#d32f2f)",
    None: "var(--jp-warn-color1,#b26a00)",
}
_LAYERS_SHOWN = 8
_CELL = "text-align:left;vertical-align:top;padding:2px 16px 2px 0"


def print_judgement(out: Console, judgement: Judgement, counterexample: Particulars = None) -> None:
    label = (f"{judgement.label.capitalize()}. ", _STYLES[judgement.label])
    out.print(Text.assemble(label, terminal.styled(judgement.reason)), soft_wrap=True)
    for name, text in _particulars(counterexample):
        terminal.print_indented(out, Text.assemble((f"{name}: ", "bold"), terminal.styled(text)))
    out.print()
    for answer in judgement.answers:
        why = "" if answer.why == judgement.reason else answer.why
        line = Text.assemble(f"{answer.question} ", (f"{answer.word}. ", "bold"), terminal.styled(why))
        terminal.print_indented(out, line)
    out.print()
    terminal.print_views(out, _tables(judgement), _LAYERS_SHOWN)
    for name, text in _asides(judgement):
        out.print(Text.assemble((f"{name}: ", "bold"), terminal.styled(text)), soft_wrap=True)


def judgement_text(judgement: Judgement, counterexample: Particulars = None) -> str:
    text = io.StringIO()
    out = Console(
        file=text,
        width=110,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        color_system=None,
    )
    print_judgement(out, judgement, counterexample)
    return "\n".join(line.rstrip() for line in text.getvalue().strip().splitlines())


def judgement_html(judgement: Judgement, counterexample: Particulars = None) -> str:
    colour = _COLOURS[{"proved": True, "refuted": False, "unsettled": None}[judgement.label]]
    answers = [
        [
            escaped(it.question),
            f'<b style="color:{_COLOURS[it.holds]}">{it.word}</b>',
            "See above." if it.why == judgement.reason else prose(it.why),
        ]
        for it in judgement.answers
    ]
    parts = [
        f'<div><b style="color:{colour}">{judgement.label.capitalize()}.</b> {prose(judgement.reason)}</div>',
        _grid(
            [[escaped(name), f"<code>{escaped(text)}</code>"] for name, text in _particulars(counterexample)]
        ),
        _grid(answers),
    ]
    for table in _tables(judgement):
        heading = [f"<b>{escaped(it or table.title)}</b>" for it in table.columns]
        parts.append(
            _grid([heading, *([prose(str(it)) for it in row] for row in table.rows[:_LAYERS_SHOWN])])
        )
    parts += (
        f'<div style="{QUIET_STYLE}"><b>{name}:</b> {prose(text)}</div>' for name, text in _asides(judgement)
    )
    style = f"border-left:3px solid {colour};padding:2px 10px;margin:6px 0"
    return f'<div class="observatory-judgement" style="{style}">{"".join(parts)}</div>'


def judgement_json(judgement: Judgement, counterexample: Particulars = None) -> dict[str, Any]:
    layers = judgement.layers
    return {
        "verdict": judgement.label,
        "reason": judgement.reason,
        **{name: value for name, value in dataclasses.asdict(judgement).items() if name != "layers"},
        "layers": [dict(zip(layers.columns, row, strict=True)) for row in layers.rows] if layers else [],
        "counterexample": counterexample,
    }


def _particulars(counterexample: Particulars) -> Iterator[tuple[str, str]]:
    if counterexample:
        yield from ((f"Input {at}", text) for at, text in enumerate(counterexample["inputs"]))
        for name, key in (("Unpatched", "before"), ("Patched", "after")):
            if counterexample[key]:
                yield name, counterexample[key]


def _tables(judgement: Judgement) -> Iterator[Table]:
    if judgement.figures:
        yield Table(
            "Figures", ["", "before", "after"], [[it.name, it.before, it.after] for it in judgement.figures]
        )
    if judgement.layers:
        yield dataclasses.replace(judgement.layers, note="")


def _asides(judgement: Judgement) -> Iterator[tuple[str, str]]:
    if judgement.price or judgement.label == "proved":
        yield "Price", " ".join(judgement.price) or "Nothing got worse."
    yield from (("Note", remark) for remark in judgement.remarks)
    yield from (("Not checked", gap) for gap in judgement.unchecked)


def _grid(rows: list[list[str]]) -> str:
    """Lays the cells out in a grid, since JupyterLab stripes and centres tables."""
    if not rows:
        return ""
    cells = "".join(f'<div style="{_CELL}">{cell}</div>' for row in rows for cell in row)
    columns = f"repeat({len(rows[0]) - 1},max-content) 1fr"
    return f'<div style="display:grid;grid-template-columns:{columns};margin:8px 0">{cells}</div>'
