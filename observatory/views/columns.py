"""Fit a table to a terminal by leaving columns out, and never by breaking a number or a change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

_LONGEST_NAME = 20
"""A longer word may be broken, unless it is a number."""
_NUMBER = re.compile(r"[-+(\[]*\d[\d,.e+\-×%)\]]*")
_LONGEST_CHANGE = 30
"""A cell such as `2.36 MB → 9.44 MB` is read as one figure, so it keeps to one line unless it is longer than this."""
_GAP = 2


@dataclass
class Column:
    heading: str
    cells: list[str]
    width: int = 0

    def __post_init__(self) -> None:
        words = [word for text in (self.heading, *self.cells) for word in text.split()]
        widths = (cell_len(it) if _NUMBER.fullmatch(it) else min(cell_len(it), _LONGEST_NAME) for it in words)
        changes = (cell_len(it) for it in self.cells if " → " in it and cell_len(it) <= _LONGEST_CHANGE)
        self.width = max((*widths, *changes), default=1)

    @property
    def full_width(self) -> int:
        return max(map(cell_len, (self.heading, *self.cells)))


def fitted(columns: list[Column], minor: Sequence[str], width: int) -> tuple[list[Column], str]:
    """Returns the columns that fit, with their widths set, and a remark on the others.

    First to go are those that say the same in every row, then the `minor` ones, then the last.
    """
    shown = list(columns)

    def room() -> int:
        return width - 1 - sum(column.width + _GAP for column in shown)

    alike = [it for it in columns[1:] if len(it.cells) > 1 and len(set(it.cells)) == 1]
    lesser = [it for heading in minor for it in columns if it.heading == heading]
    for leaving in (*alike, *lesser, *columns[:1:-1]):
        if room() < 0 and len(shown) > 2:
            shown = [column for column in shown if column is not leaving]
    while room() > 0 and (wrapped := [it for it in shown if it.width < it.full_width]):
        # Cells before headings, and short before long, so that the most rows take one line.
        min(wrapped, key=lambda it: (max(map(cell_len, it.cells)) <= it.width, it.width)).width += 1

    gone = [column for column in columns if all(column is not it for it in shown)]
    constant = "; ".join(f"{it.heading}: {it.cells[0]}" for it in gone if it in alike and it.cells[0])
    hidden = "; ".join(it.heading for it in gone if it not in alike)
    remarks = (
        constant and f"In every row above: {constant}.",
        hidden and f"A wider terminal also shows: {hidden}.",
    )
    return shown, " ".join(filter(None, remarks))
