"""Take over what the sessions of child processes have found."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Facts, Finding, Metric, Record, Score, Session, View, listed
from observatory.lens_internals import Unchecked, metrics_of, scores_of
from observatory.schema.children import CHILD, MISSED, Child
from observatory.schema.words import tally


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
        yield Unchecked(str(record.data["why"]), record.id)
    own = set(session.info["lenses"])
    for child, launch in _with_records(session):
        yield from (Unchecked(why, launch.id if launch else None) for why in _gaps_in(child, own))


def _gaps_in(child: Session, parents_lenses: set[str]) -> Iterator[str]:
    if child.status == "running":
        yield f"The child process `{child.name}` is still running."
    if lacking := sorted(parents_lenses - set(child.info["lenses"])):
        yield f"In `{child.name}`: Lenses that only its parent has did not run: {listed(lacking)}."
    # The parent says itself which lenses are off.
    yield from (f"In `{child.name}`: {why}" for why in child.unchecked if not why.endswith("switched off."))


def child_views(session: Session, record: Record) -> Iterator[View]:
    index = record.read(Child).index
    for child in session.children[index : index + 1]:
        facts = {"Status": child.status, "Findings": tally(child.findings)}
        facts |= {score.name.capitalize(): score.value for _, score in scores_of(child)}
        note = "It has a session of its own, which the menu at the top of the archive's explorer opens."
        yield Facts(f"The child process {child.name}", facts, note=note)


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
