"""Show a fix in a notebook: its diff, and under that the buttons that put it into the cells."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from observatory.schema.judgements import Account
from observatory.views import outputs
from observatory.views.summary import HIDE_DEAD_WIDGET, escaped, figures_html, prose

_LINE_COLOURS = {"+": "rgba(46,160,67,.18)", "-": "rgba(248,81,73,.18)"}
_FILE = re.compile(r"^--- a/(.*)\n\+\+\+ b/.*\n", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


def show_correction(
    account: Account | None,
    listing: str,
    text: str,
    reruns: list[dict[str, str | None]],
    asides: Sequence[str],
) -> None:
    """`text` is for a reader without HTML. There are buttons where there are `reruns`, with the `asides` above them."""
    html = correction_html(account, listing)
    if reruns:
        html += "".join(f'<div style="margin-left:13px">{prose(it)}</div>' for it in asides)
        html += HIDE_DEAD_WIDGET
    outputs.show({"text/html": html, "text/plain": text})
    if reruns:
        from observatory.views.fix_buttons import FixButtons

        outputs.show_widget(FixButtons(reruns))


def correction_html(account: Account | None, listing: str) -> str:
    """`listing` is a unified diff, or plain code."""
    code, *files = _FILE.split(listing)
    parts = [_account_html(account) if account else "", _block(escaped(code)) if code else ""]
    for name, hunks in zip(files[::2], files[1::2], strict=True):
        parts += f'<div style="margin-top:6px"><b>{escaped(name)}</b></div>', _block("".join(_rows(hunks)))
    return f'<div class="observatory-correction" style="margin:6px 0 6px 13px">{"".join(parts)}</div>'


def _account_html(account: Account) -> str:
    lines = "".join(f"<div>{prose(line)}</div>" for line in account.headline.splitlines())
    if not (account.figures or account.remarks):
        return lines
    return f'<div style="font-weight:bold">{lines}</div>{figures_html(account.figures, account.remarks)}'


def _block(html: str) -> str:
    return f'<pre style="margin:2px 0;white-space:pre-wrap">{html}</pre>'


def _rows(hunks: str) -> Iterator[str]:
    """Each line has the number that it has in the user's text now. An added line has none yet."""
    number = 0
    for line in hunks.removesuffix("\n").split("\n"):
        if hunk := _HUNK.match(line):
            if number:
                yield _row("⋮", "")
            number = int(hunk[1])
        elif line.startswith("+"):
            yield _row("", line)
        elif not line.startswith("\\"):
            yield _row(str(number), line)
            number += 1


def _row(number: str, line: str) -> str:
    margin = f'<span style="flex:0 0 4ch;text-align:right;opacity:.55;user-select:none">{number}</span>'
    style = f"display:flex;gap:1ch;background:{_LINE_COLOURS.get(line[:1], 'none')}"
    return f'<div style="{style}">{margin}<span>{escaped(line)}</span></div>'
