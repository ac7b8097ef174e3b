"""Define a sentence about something that was not checked, which knows the record that it is about."""

from __future__ import annotations


class Unchecked(str):
    """A lens's `unchecked` yields this in place of a plain sentence, and the explorer then marks that record."""

    record: int | None

    def __new__(cls, sentence: str, record: int | None = None) -> Unchecked:
        self = super().__new__(cls, sentence)
        self.record = record
        return self
