"""Read a flatbuffer in place, by the numbers of its fields. Damaged bytes raise one of `DAMAGE`."""

from __future__ import annotations

import struct
from typing import Any

DAMAGE = (struct.error, IndexError, KeyError, OverflowError, ValueError)


class FlatTable:
    """Reads one table of a flatbuffer."""

    def __init__(self, data: Any, pointer: int = 0) -> None:
        self._data = data
        self._at = self._follow(pointer)
        self._fields = self._at - self._read("<i", self._at)
        if self._fields < 0:
            raise IndexError("a table's fields lie before the start")

    def number(self, field: int, form: str, default: int = 0) -> int:
        return self._read(form, at) if (at := self._find(field)) else default

    def real(self, field: int) -> float:
        return float(struct.unpack_from("<d", self._data, at)[0]) if (at := self._find(field)) else 0.0

    def length(self, field: int) -> int:
        return self._vector(field)[1]

    def numbers(self, field: int, form: str) -> list[Any]:
        start, count = self._vector(field)
        return list(struct.unpack_from(f"<{count}{form}", self._data, start))

    def raw(self, field: int) -> bytes:
        start, count = self._vector(field)
        return bytes(self._data[start : start + count])

    def text(self, field: int) -> str:
        return self.raw(field).decode(errors="replace")

    def table(self, field: int) -> FlatTable | None:
        return FlatTable(self._data, at) if (at := self._find(field)) else None

    def member(self, field: int) -> FlatTable:
        """Returns the table in a union, which a sound file always has."""
        if (member := self.table(field)) is None:
            raise IndexError("a union is empty")
        return member

    def tables(self, field: int) -> list[FlatTable]:
        start, count = self._vector(field)
        return [FlatTable(self._data, start + 4 * index) for index in range(count)]

    def item(self, field: int, index: int) -> FlatTable:
        start, count = self._vector(field)
        return FlatTable(self._data, start + 4 * range(count)[index])

    def _find(self, field: int) -> int:
        entry = 4 + 2 * field
        offset = self._read("<H", self._fields + entry) if entry < self._read("<H", self._fields) else 0
        return self._at + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._find(field)):
            return 0, 0
        start = self._follow(at)
        if (count := self._read("<I", start)) > len(self._data) - start - 4:
            raise IndexError("a vector runs past the end")
        return start + 4, count

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("<I", pointer)

    def _read(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self._data, at)[0])
