"""The record of a call that gave a program its inputs in another order than it takes them."""

from __future__ import annotations

from dataclasses import dataclass

INPUT_ORDER = "input order"


@dataclass
class InputOrder:
    method: str
    names: list[str]
    """In the program's order."""
    order: list[int]
    """For each of them, where it stood in the call."""
    by_keyword: bool
    """Whether export took that order from its keywords, against `forward`'s."""

    @property
    def given(self) -> list[str]:
        return [name for _, name in sorted(zip(self.order, self.names, strict=True))]
