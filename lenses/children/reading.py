"""What a session takes over from the sessions of its child processes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Finding, Metric, Record, Score, Session, listed
from observatory.lens_internals import metrics_of, scores_of
from observatory.schema.children import CHILD, MISSED, Child


def _with_records(session: Session) -> Iterator[tuple[Session, Record | None]]:
    """Yields each child with its newest record. A parent that was killed has made none."""
    children = session.children
    if not children:
        return
    records = {record.read(Child).index: record for record in session.find(CHILD)}
    # In a notebook, `find` may leave out the children of a cell that has since run again.
    was_killed = session.status == "interrupted" and session.info["seconds"] is None
    for index, child in enumerate(children):
        if index in records or was_killed:
            yield child, records.get(index)


def findings(session: Session) -> Iterator[Finding]:
    for child, record in _with_records(session):
        for finding in child.findings:
            if finding.severity == "note" and finding.code.startswith("session."):
                continue  # The gaps in its recording are listed as unchecked.
            title = f"In `{child.name}`: {finding.title}"
            yield replace(finding, title=title, record=record.id if record else None, log_line="")


def unchecked(session: Session) -> Iterator[str]:
    for record in session.find(MISSED):
        yield str(record.data["why"])
    own = set(session.info["lenses"])
    for child, _ in _with_records(session):
        if child.status == "running":
            yield f"The child process `{child.name}` is still running."
        if lacking := sorted(own - set(child.info["lenses"])):
            yield f"In `{child.name}`: Lenses that only its parent has did not run: {listed(lacking)}."
        # The parent says itself which lenses are off.
        yield from (
            f"In `{child.name}`: {why}" for why in child.unchecked if not why.endswith("switched off.")
        )


def scores(session: Session) -> Iterator[Score]:
    """Yields the scores of the newest child, unless it is one of several."""
    for child, record in list(_with_records(session))[-1:]:
        if record and record.read(Child).among == 1:
            for _, score in scores_of(child):
                yield replace(score, record=record.id, detail=f"In {child.name}: {score.detail}")


def metrics(session: Session) -> Iterator[Metric]:
    """Only a child with a command of its own can be matched with one of another run. A pool's workers cannot."""
    for child, _ in _with_records(session):
        if child.info["command"] != session.info["command"]:
            name = re.sub(r" \(\d+\)$", "", child.name)
            yield from (
                replace(it, name=f"{it.name} in {name}") for it in metrics_of(child).values() if it.better
            )
