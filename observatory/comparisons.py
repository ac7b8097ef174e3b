"""Set sessions side by side, in the object that users hold."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from observatory.analysis.comparison import labels, side_by_side
from observatory.errors import ObservatoryError
from observatory.sessions import Archive, Session, Shown

if TYPE_CHECKING:
    import pandas


class Comparison(Shown):
    """Sets two or more sessions against the first of them, and displays as the explorer."""

    _comparing = True

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions
        for session in sessions:
            session._flush()

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(map(repr, labels(self.sessions)))}>"

    def to_frame(self) -> pandas.DataFrame:
        """Returns every version, option and figure, with a column for each session."""
        import pandas

        rows = [[*key, *values] for key, values in side_by_side(self.sessions).items()]
        return pandas.DataFrame(rows, columns=["section", "name", *labels(self.sessions)])

    def _shown(self) -> list[Session]:
        return self.sessions


def compare(*runs: Session | Archive | str | os.PathLike[str]) -> Comparison:
    """Compare sessions. An archive stands for its newest session, or, given alone, for all of them.

    `"run.obs:NAME"` picks a session of an archive by name.
    """
    opened = [run if isinstance(run, (Session, Archive)) else open_named(os.fspath(run)) for run in runs]
    if len(opened) == 1 and isinstance(opened[0], Archive):
        opened = list(opened[0])
    if len(opened) < 2:
        raise ObservatoryError(
            "A comparison needs two sessions, and this is one." if opened else "Nothing to compare."
        )
    return Comparison([run if isinstance(run, Session) else run[-1] for run in opened])


def open_named(address: str) -> Session | Archive:
    """Opens `FILE`, or `FILE:NAME` for one session. Either part may have colons of its own."""
    address = os.path.expanduser(address)
    for colon in () if os.path.exists(address) else re.finditer(":", address):
        if os.path.isfile(address[: colon.start()]):
            session: Session = Archive(address[: colon.start()])[address[colon.end() :]]
            return session
    return Archive(address)
