"""Gather the figures that sum up a session's newest model."""

from __future__ import annotations

import functools

from observatory.analysis.asking import ask
from observatory.analysis.readable import ReadableSession
from observatory.schema.lowering import LOWERING
from observatory.schema.metrics import Score
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT

TOPICS = ("accuracy", "on Arm", "tokens", "delegation", "size", "memory", "decode", "latency")


def scores_of(session: ReadableSession) -> list[tuple[str, Score]]:
    """Returns each score with its lens's name. An older program's figures do not stand beside a newer one's."""
    made = [
        it.root for kind in (CONVERT, LOWERING, PROGRAM) for it in session.find(kind, status="ok", last=1)
    ]
    newest = max(made, key=lambda record: record.id, default=None)

    steps = {it.root for it in (newest, *newest.lineage())} if newest else set()

    def is_current(score: Score) -> bool:
        """Says whether it is a step on the way to the newest, or measures one, or measures a program from elsewhere."""
        record = session.record(score.record).root
        if record._keys("graphs"):
            return record in steps
        if record.sources:
            return not steps or any(session.record(source).root in steps for source in record.sources)
        return newest is None or record.id > newest.id

    found = [
        (name, score)
        for name, lens in session._lenses().items()
        for score in ask(functools.partial(lens.scores, session), Score)
        if 0 < score.record <= session.count() and is_current(score)
    ]
    return sorted(found, key=lambda pair: (*TOPICS, pair[1].topic).index(pair[1].topic))


def in_words(scores: list[tuple[str, Score]]) -> list[str]:
    return [str(score) for _, score in scores]
