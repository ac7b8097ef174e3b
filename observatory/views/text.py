"""A session as lines of text, as Markdown for a bug report, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from observatory.archive.database import FORMAT
from observatory.records import Record, Region, grow_tree
from observatory.sessions import Session
from observatory.views import words
from observatory.views.outline import Gap, abridged

Line = list[tuple[str, str]]
"""Pieces of text, each with the style that a terminal gives it."""

_KEPT_AT_EACH_END = 6


def one_line(text: object) -> str:
    return words.printable(text).replace("\n", "\\n")


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    return "" if value is None else f"{value:,}" if type(value) is int else one_line(value)


def tree_lines(session: Session, everything: bool = False) -> Iterator[Line]:
    """The user's calls, and below them only what failed, unless `everything` is asked for."""
    records = session.find()
    children: dict[int | None, list[Record]] = {}
    for record in records:
        children.setdefault(record.parent, []).append(record)

    def passes_in(record: Record) -> int:
        return sum((child.kind == "pass") + passes_in(child) for child in children.get(record.id, ()))

    def lines(siblings: Sequence[Region | Record], stem: str) -> Iterator[Line]:
        shown = list(siblings if everything else abridged(siblings, set(), _KEPT_AT_EACH_END))
        for each in shown:
            branch, below = ("└── ", "    ") if each is shown[-1] else ("├── ", "│   ")
            start = (stem + branch, "dim")
            if isinstance(each, Gap):
                yield [start, (f"… {words.counted(each.count, f'more {one_line(each.kind)} record')}", "dim")]
            elif isinstance(each, Region):
                yield [start, (f"{one_line(each.name)}/", "bold")]
                yield from lines(each.children, stem + below)
            else:
                count = passes_in(each)
                notes = (
                    words.duration(each.seconds),
                    one_line(each.summary),
                    words.counted(count, "pass") if count else "",
                )
                status = [] if each.status == "ok" else [(f"  {each.status}", "bold red")]
                yield [
                    start,
                    (one_line(each.name), ""),
                    *status,
                    (f"  {' · '.join(filter(None, notes))}".rstrip(), "dim"),
                ]
                inner = [
                    it
                    for it in children.get(each.id, ())
                    if everything or "ok" not in (it.status, each.status)
                ]
                yield from lines(inner, stem + below)

    return lines(grow_tree(session.name, records).children, "")


def as_json(sessions: list[Session]) -> dict[str, Any]:
    return {"format": FORMAT, "sessions": [_session_json(session) for session in sessions]}


def _session_json(session: Session) -> dict[str, Any]:
    """Statuses are ok, failed or interrupted, so what is still under way is listed apart."""
    fields = ("id", "name", "kind", "lens", "region", "status", "parent", "seconds")
    status = session.status
    records = [{name: getattr(record, name) for name in fields} for record in session.find()]
    return {
        "name": session.name,
        "status": "ok" if status == "running" else status,
        "live": status == "running",
        "versions": session.info["versions"],
        "records": [record for record in records if record["status"] != "running"],
        "running": [record for record in records if record["status"] == "running"],
        "findings": [finding.to_json() for finding in session.findings],
    }


def as_markdown(session: Session) -> str:
    info, findings = session.info, session.findings
    versions = ", ".join(f"{name} {version}" for name, version in (info["versions"] or {}).items())
    parts = [
        f"## {words.markdown(session.name)}: {session.status}, {words.tally(findings)}",
        words.markdown(f"{versions}; {info['platform']}"),
    ]
    for finding in findings:
        parts.append(f"### {finding.severity.capitalize()}: {words.markdown(finding.title)}")
        lines = (f"`{finding.code}` {finding.where}", finding.detail, finding.fix and f"Fix: {finding.fix}")
        parts += (words.markdown(line) for line in lines if line)
    parts.append(words.fenced("\n".join("".join(text for text, _ in line) for line in tree_lines(session))))
    if session.error:
        parts.append(
            f"<details><summary>Traceback</summary>\n\n{words.fenced(session.error.traceback())}\n\n</details>"
        )
    return "\n\n".join(parts) + "\n"
