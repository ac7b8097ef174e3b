"""Write the explorer as one HTML file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from observatory.views.files import write_output
from observatory.views.source import ViewSource, bundled, packed
from observatory.views.summary import static_summary

if TYPE_CHECKING:
    from observatory.sessions import Session

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data: blob:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title} · observatory</title>
<style>{style}</style>
</head>
<body>
<div id="observatory"></div>
<noscript>{summary}</noscript>
<script type="application/json" id="observatory-data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def write_report(sessions: list[Session], path: Path, comparing: bool = False) -> Path:
    source = ViewSource(sessions, comparing, shared=True)
    answers = {key: base64.b64encode(packed(answer)).decode() for key, answer in _answers(source)}
    script = bundled("report.js").replace("</script", "<\\/script").replace("<!--", "\\x3C!--")
    page = _PAGE.format(
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        title=html.escape(", ".join(session.name for session in sessions)),
        style=bundled("explorer.css"),
        summary=static_summary(sessions),
        data=json.dumps(answers).replace("<", "\\u003c"),
        script=script,
    )
    return write_output(path, page)


def _answers(source: ViewSource) -> Iterator[tuple[str, Any]]:
    """Yields everything that the page can ask for, under the key by which it asks."""
    outline = source.outline()
    yield "outline", outline
    yield "comparison", source.answer("comparison", {})
    graphs: dict[str, int] = {}
    for session in outline["sessions"]:
        key = session["key"]
        yield f"session/{key}", source.answer("session", {"session": key})
        for lens in session["lenses"]:
            yield f"lens/{key}/{lens}", source.answer("lens", {"session": key, "lens": lens})
        for record in _records(session["tree"]):
            yield (
                f"record/{key}/{record['id']}",
                source.answer("record", {"session": key, "record": record["id"]}),
            )
            graphs.update(dict.fromkeys((*record["graphs"].values(), *record["before"].values()), key))
    for graph, key in graphs.items():
        yield f"graph/{graph}", source.answer("graph", {"session": key, "key": graph})


def _records(branches: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for branch in branches:
        if branch["type"] == "record":
            yield branch["record"]
        yield from _records(branch.get("children", []))
