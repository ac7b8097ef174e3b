"""Keep the notebook as its kernel can know it: the newest text of each cell that has run, in the order of the page."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

_SAME_CELL = 0.7
"""A cell that has no id, or is new, stands for an earlier one with which it shares this much of its text."""
_LEAST_COMPARED = 2
"""Cells of fewer lines are alike by chance, unless the earlier one failed."""


@dataclass(frozen=True)
class RanCell:
    key: int
    """It stays the same when the cell is edited."""
    id: str | None
    count: int
    """This is the number in the prompt of its newest run."""
    source: str
    failed: bool = False
    is_faulty: bool = False
    """This says whether it, or an earlier form of it, drew a warning or an error."""

    @property
    def name(self) -> str:
        return f"Cell In[{self.count}]"


class RanCells:
    def __init__(self) -> None:
        self.cells: list[RanCell] = []
        self.current: RanCell | None = None
        self.is_new = False
        """This says whether the current cell has run for the first time."""

    def began(self, cell_id: str | None, count: int, source: str) -> None:
        earlier = self._earlier_form_of(cell_id, source)
        self.is_new = earlier is None
        key, is_faulty = (earlier.key, earlier.is_faulty) if earlier else (count, False)
        self.current = RanCell(key, cell_id, count, source, is_faulty=is_faulty)
        self.cells = [self.current if it is earlier else it for it in self.cells]
        if earlier is None:
            self.cells.append(self.current)

    def mark(self, **marks: bool) -> None:
        """Sets `failed` or `is_faulty` on the current cell."""
        if self.current:
            marked = replace(self.current, **marks)  # type: ignore[arg-type]
            self.cells, self.current = [marked if it is self.current else it for it in self.cells], marked

    def _earlier_form_of(self, cell_id: str | None, source: str) -> RanCell | None:
        for cell in self.cells:
            if cell.id == cell_id if cell_id else cell.source == source:
                return cell
        # With ids, a new cell replaces only a faulty one, as when the user corrects a copy of it.
        comparable = (
            it
            for it in self.cells
            if it.failed or it.is_faulty or (not cell_id and len(it.source.splitlines()) >= _LEAST_COMPARED)
        )
        likeness = {
            it: difflib.SequenceMatcher(None, it.source.split(), source.split()).ratio() for it in comparable
        }
        return max(
            (it for it in likeness if likeness[it] >= _SAME_CELL), key=likeness.__getitem__, default=None
        )


def with_new_cells_in_place(then: Sequence[RanCell], now: Iterable[RanCell]) -> list[RanCell]:
    """A cell that was added since stands before the first old cell that was run after it, or else at the end."""
    known = {it.key for it in then}
    ordered = [it for it in now if it.key in known]
    for cell in (it for it in now if it.key not in known):
        later = (at for at, it in enumerate(ordered) if it.key in known and it.count > cell.count)
        ordered.insert(next(later, len(ordered)), cell)
    return ordered
