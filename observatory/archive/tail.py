"""Keep the newest records of a long loop or a long lowering, in a file beside the archive.

A commit takes longer than a small model's inference, or than most passes. An append does not, and the kernel keeps it
just as well when the process dies. The records move to the archive in batches, and whoever opens it takes in the rest.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BATCH = 256
_ORIGIN = re.compile(r'"began":"[^"]*"|"process":\[[^\]]*\]')

Row = tuple[Any, ...]
_NUMBERS = (0, 1, 2, 8, 9, 11)
"""These are the columns of `records` that are not text."""


def tail_path(archive: Path, session: int) -> Path:
    return archive.with_name(f"{archive.name}-tail-{session}")


def _mark(header: str) -> bytes:
    """Tells a session from one that had its number in an earlier archive of the same name."""
    return " ".join(_ORIGIN.findall(header)).encode()


class Tail:
    def __init__(self, path: Path, header: str) -> None:
        self.rows: dict[int, Row] = {}
        self.pid = os.getpid()
        self._path, self._mark = path, _mark(header) + b"\n"
        self._file = path.open("wb", buffering=0)
        self._file.write(self._mark)

    def append(self, row: Row) -> None:
        """A line holds the very bytes that the row's checksum is of."""
        line = ("%s\0" * len(row) % row).encode()
        checksum = zlib.crc32(line)
        self._file.write(b"%s%d\n" % (line, checksum))
        self.rows[row[1]] = (*row, checksum)

    def clear(self) -> None:
        self.rows.clear()
        self._file.truncate(self._file.seek(len(self._mark)))

    def remove(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()


def rows_in(path: Path, header: str) -> Iterator[Row]:
    """Yields the rows up to the first line that is cut short or damaged."""
    first, *lines = path.read_bytes().split(b"\n")
    for line in lines[:-1] if first == _mark(header) else ():
        try:
            columns: list[Any] = line.decode().split("\0")
            for at in _NUMBERS:
                columns[at] = None if columns[at] == "None" else int(columns[at])
        except (ValueError, IndexError):
            return
        if len(columns) != 12 or zlib.crc32(line[: line.rindex(b"\0") + 1]) != columns[-1]:
            return
        yield tuple(columns)
