"""Render a session as lines of text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from observatory.analysis.failures import error_line
from observatory.analysis.layers import layers_json, newest_layers
from observatory.archive.database import FORMAT
from observatory.archive.records import Record
from observatory.schema import words
from observatory.views.outline import Branch, Omitted, branches

if TYPE_CHECKING:
    from observatory.sessions import Session

Line = list[tuple[str, str]]
"""A line is pieces of text, each with the style that a terminal gives it."""

_KEPT_AT_EACH_END = 6


def one_line(text: object) -> str:
    return words.printable(text).replace("\n", "\\n")


def cell_text(value: Any, longest: int | None = None) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    text = f"{value:,}" if type(value) is int else one_line(value)
    return words.cut_short(text, longest) if longest else text


def tree_lines(session: Session, everything: bool = False) -> Iterator[Line]:
    """Yields the user's calls, and below them only what failed, unless `everything` is asked for."""

    def lines(siblings: list[Branch], stem: str) -> Iterator[Line]:
        for branch in siblings:
            fork, below = ("└── ", "    ") if branch is siblings[-1] else ("├── ", "│   ")
            yield [(stem + fork, "dim"), *_label(branch)]
            inner = [child for child in branch.children if everything or _is_told(child, branch)]
            yield from lines(inner, stem + below)

    return lines(branches(session, None if everything else _KEPT_AT_EACH_END), "")


def tree_text(session: Session) -> str:
    return "\n".join("".join(text for text, _ in line) for line in tree_lines(session))


def _is_told(child: Branch, holder: Branch) -> bool:
    if not isinstance(holder.item, Record):
        return True
    return isinstance(child.item, Record) and "ok" not in (child.item.status, holder.item.status)


def _label(branch: Branch) -> Line:
    item = branch.item
    if isinstance(item, Omitted):
        return [(f"… {words.counted(item.count, f'more {one_line(item.kind)} record')}", "dim")]
    if isinstance(item, str):
        return [(f"{one_line(item)}/", "bold")]
    passes = words.counted(branch.passes, "pass") if branch.passes else ""
    notes = " · ".join(
        filter(None, (words.duration(item.seconds), one_line(error_line(item) or item.summary), passes))
    )
    status = [] if item.status == "ok" else [(f"  {one_line(item.status)}", "bold red")]
    return [(one_line(item.name), ""), *status, (f"  {notes}".rstrip(), "dim")]


def as_json(sessions: list[Session]) -> dict[str, Any]:
    return {"format": FORMAT, "sessions": [_session_json(session) for session in sessions]}


def _session_json(session: Session) -> dict[str, Any]:
    """The records that are still under way are listed apart."""
    fields = ("id", "name", "kind", "lens", "region", "status", "parent", "seconds")
    status = session.status
    records = [{name: getattr(record, name) for name in fields} for record in session.find()]
    return {
        "name": session.name,
        "status": status,
        "live": status == "running",
        "versions": session.info["versions"],
        "records": [record for record in records if record["status"] != "running"],
        "running": [record for record in records if record["status"] == "running"],
        "findings": [finding.to_json() for finding in session.findings],
        "unchecked": session.unchecked,
        "layers": layers_json(layers) if (layers := newest_layers(session)) else None,
        "children": [_session_json(child) for child in session.children],
    }
