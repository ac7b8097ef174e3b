"""List what a session's silence does not vouch for."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from observatory.analysis.asking import ask
from observatory.analysis.history import without_history
from observatory.analysis.readable import ReadableSession
from observatory.schema.words import listed

_GAPS_IN_THE_RECORDING = frozenset(
    f"session.{name}" for name in ("lens-failed", "lens-missing", "hook-missing", "cut-off", "interrupted")
)


def unchecked(session: ReadableSession) -> list[str]:
    return list(dict.fromkeys(every_gap(session)))


def every_gap(session: ReadableSession) -> list[str]:
    """Returns the reasons with their repeats, since the same words may be said of several records."""
    return [reason for reasons in unchecked_by_lens(session).values() for reason in reasons]


def unchecked_by_lens(session: ReadableSession) -> dict[str, list[str]]:
    """The gaps in the recording itself come first, under "session"."""
    reasons = {"session": [*_without_a_lens(session)]}
    reasons["session"] += (f"{it.title}." for it in session._findings() if it.code in _GAPS_IN_THE_RECORDING)
    present = without_history(session)
    for name, lens in session._lenses().items():
        failed = functools.partial(_could_not_tell, name)
        reasons[name] = ask(functools.partial(lens.unchecked, present), str, failed)
    return reasons


def _without_a_lens(session: ReadableSession) -> Iterator[str]:
    header = session._reader.header().body
    for name in header.get("off", ()):
        yield f"The {name} lens was switched off."
    for name, kinds in header.get("unmet", {}).items():
        yield f"The {name} lens needs {listed(kinds)} records, which no lens made, so its checks are incomplete."


def _could_not_tell(lens: str, error: str) -> str:
    return f"The {lens} lens could not tell what it left out: {error}."
