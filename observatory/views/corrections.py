"""A proved fix in a notebook: its diff, and a button that inserts the corrected cell."""

from __future__ import annotations

import html
import json
from collections.abc import Mapping

from observatory.views.summary import escaped, prose

_LINE_COLOURS = {"+": "rgba(46,160,67,.18)", "-": "rgba(248,81,73,.18)"}
_INSERT = ["notebook:insert-cell-below", "notebook:replace-selection"]


def correction_html(verdict: str, diff: str, cells: Mapping[str, str]) -> str:
    lines = "".join(map(_line, (it for it in diff.splitlines() if not it.startswith(("+++", "@@")))))
    code = f'<pre style="margin:6px 0;white-space:pre-wrap">{lines}</pre>' if diff else ""
    buttons = "".join(_button(name, text, len(cells) > 1) for name, text in cells.items())
    said = f"<div>{prose(verdict)}</div>" if verdict else ""
    return f'<div class="observatory-correction" style="margin:6px 0 6px 13px">{said}{code}{buttons}</div>'


def _line(line: str) -> str:
    if line.startswith("--- a/"):
        return f"<b>{escaped(line.removeprefix('--- a/'))}</b>"
    return (
        f'<div style="background:{_LINE_COLOURS.get(line[:1], "none")};padding:0 6px">{escaped(line)}</div>'
    )


def _button(name: str, text: str, is_one_of_several: bool) -> str:
    """JupyterLab and Notebook 7 run the commands that such a button names. It needs no kernel."""
    arguments = html.escape(json.dumps({"commands": _INSERT, "args": {"text": text}}))
    label = f"Insert the corrected {escaped(name) if is_one_of_several else 'cell'} below"
    return (
        '<button class="jp-mod-styled jp-mod-accept" style="margin:2px 8px 2px 0;cursor:pointer" '
        f'data-commandlinker-command="apputils:run-all-enabled" data-commandlinker-args="{arguments}">{label}</button>'
    )
