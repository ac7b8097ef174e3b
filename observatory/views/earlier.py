"""Read a session as it stood at an earlier moment, for an explorer that stays on what it was asked to show."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.analysis.history import NOTED_BY_CELLS
from observatory.archive.reader import Reader
from observatory.archive.rows import SessionRow, Siblings

if TYPE_CHECKING:
    from observatory.sessions import Session


@dataclass(frozen=True)
class Moment:
    """This says how far a session had come."""

    records: int
    history: dict[str, Any]
    """This is what the notebook had noted of cells that ran again, and of objects that were replaced."""
    alarms: frozenset[tuple[str, int | None]]

    @classmethod
    def of(cls, session: Session) -> Moment:
        header = session._reader.header().body
        history = {name: header.get(name, {}) for name in NOTED_BY_CELLS}
        alarms = frozenset((it.code, it.record) for it in session._findings() if it.severity != "note")
        return cls(session.count(), history, alarms)

    def has_rerun_a_cell_since(self, earlier: Moment) -> bool:
        return bool(self.history["redone"] != earlier.history["redone"])

    def has_replaced_the_run_of(self, earlier: Moment) -> bool:
        return self.history["rebound"] != earlier.history["rebound"] or not earlier.alarms <= self.alarms


def as_it_stood(session: Session, moment: Moment) -> Session:
    """Returns a reader of the session that sees nothing later than `moment`."""
    earlier = copy.copy(session)
    earlier._reader = _EarlierReader(session._reader, moment)
    earlier._readers, earlier._recorder = session._lenses(), None
    earlier._diagnosed, earlier._lenses_with_views = (None, []), set()
    return earlier


class _EarlierReader(Reader):
    def __init__(self, whole: Reader, moment: Moment) -> None:
        super().__init__(whole.database, whole.session)
        self._moment = moment

    def header(self) -> SessionRow:
        row = super().header()
        return row._replace(body={**row.body, **self._moment.history})

    def last_id(self) -> int:
        return self._moment.records

    def siblings(self) -> list[Siblings]:
        last = self._moment.records
        begun = [it for it in super().siblings() if it.ids[0] <= last]
        return [it._replace(ids=[number for number in it.ids if number <= last]) for it in begun]

    def _where(self, after: int, equal: dict[str, Any]) -> tuple[str, tuple[Any, ...]]:
        where, values = super()._where(after, equal)
        return f"{where} AND id <= ?", (*values, self._moment.records)
