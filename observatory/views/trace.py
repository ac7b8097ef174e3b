"""Write sessions in the Trace Event format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from observatory.analysis.asking import ask
from observatory.schema.views import Span

if TYPE_CHECKING:
    from observatory.sessions import Session


def trace(sessions: list[Session]) -> dict[str, Any]:
    events = [event for process, session in enumerate(sessions, 1) for event in _events(process, session)]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _events(process: int, session: Session) -> Iterator[dict[str, Any]]:
    lanes: dict[str, int] = {}

    def event(
        name: str, category: str, lane: str, start: float, length: float | None, **args: Any
    ) -> dict[str, Any]:
        phase = {"ph": "i", "s": "t"} if length is None else {"ph": "X", "dur": round(length * 1e6, 3)}
        place = {"pid": process, "tid": lanes.setdefault(lane, len(lanes) + 1), "ts": round(start * 1e6, 3)}
        return {"name": name, "cat": category, **phase, **place, "args": args}

    for it in session.find():
        lane = "/".join(it.region) or "session"
        yield event(
            it.name, it.kind, lane, it.started, it.seconds, record=it.id, status=it.status, summary=it.summary
        )
    for name, lens in session._lenses().items():
        for span in ask(functools.partial(lens.spans, session), Span):
            yield event(span.label, name, span.lane or name, span.start, span.length)
    yield {"name": "process_name", "ph": "M", "pid": process, "args": {"name": session.name}}
    for lane, thread in lanes.items():
        yield {"name": "thread_name", "ph": "M", "pid": process, "tid": thread, "args": {"name": lane}}
