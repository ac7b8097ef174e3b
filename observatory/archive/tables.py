"""Define an archive's tables, and check that their rows are as a writer leaves them."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from observatory.archive.codec import MAX_DEPTH, Malformed, checksum

_COLUMNS = {
    "sessions": "id INTEGER PRIMARY KEY, name TEXT, status TEXT, body TEXT, crc INTEGER",
    "records": (
        "session INTEGER, id INTEGER, parent INTEGER, kind TEXT, lens TEXT, status TEXT, name TEXT, "
        "region TEXT, started_ns INTEGER, duration_ns INTEGER, body TEXT, crc INTEGER, "
        "PRIMARY KEY (session, id)"
    ),
    "logs": (
        "session INTEGER, record INTEGER, start INTEGER, text TEXT, crc INTEGER, "
        "PRIMARY KEY (session, record, start)"
    ),
    "blobs": "key TEXT PRIMARY KEY, packed BLOB, crc INTEGER",
}
IN_TROUBLE = "status IN ('failed', 'interrupted')"
CREATE_TABLES = [f"CREATE TABLE {name} ({columns})" for name, columns in _COLUMNS.items()]
CREATE_INDEXES = [
    "CREATE INDEX records_by_kind ON records (session, kind, id)",
    "CREATE INDEX records_by_parent ON records (session, parent, id) WHERE parent IS NOT NULL",
    f"CREATE INDEX records_in_trouble ON records (session, status, id) WHERE {IN_TROUBLE}",
]
_NULLABLE = ("parent", "duration_ns")
_ROWS_AT_ONCE = 500

Read = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]


def check_rows(read: Read) -> None:
    for table, definition in _COLUMNS.items():
        columns = dict(re.findall(r"(\w+) (INTEGER|TEXT|BLOB)", definition))
        if not _checksums_hold(read, table, columns):
            raise Malformed(f"a row of its {table} was altered")
        if read(f"SELECT 1 FROM {table} WHERE {_wrongly_typed(columns)} LIMIT 1", ()):
            raise Malformed(f"a row of its {table} has a value of the wrong type")
    _check_tree(read)


def _checksums_hold(read: Read, table: str, columns: dict[str, str]) -> bool:
    """Checks the rows in short reads, so as not to hold up a writer."""
    last, rest = 0, f"FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_ROWS_AT_ONCE}"
    while rows := read(f"SELECT rowid, {_spelt(columns)}, crc {rest}", (last,)):
        ids, contents, checksums = zip(*rows, strict=True)
        is_plainly_sound = tuple(map(zlib.crc32, contents)) == checksums
        if not is_plainly_sound and any(
            checksum(it[:-1]) != it[-1] for it in read(f"SELECT * {rest}", (last,))
        ):
            return False
        last = ids[-1]
    return True


def _spelt(columns: dict[str, str]) -> str:
    """Has SQLite, which is far faster, make the bytes that `checksum` sums. It gets blobs and zero bytes wrong."""
    names = list(columns)[:-1]
    values = (f"ifnull({name}, 'None')" if name in _NULLABLE else name for name in names)
    each_with_a_zero = ", ".join(f"{value}, ''" for value in values)
    return f"CAST(printf('{'%s%c' * len(names)}', {each_with_a_zero}) AS BLOB)"


def _wrongly_typed(columns: dict[str, str]) -> str:
    return " OR ".join(
        f"(typeof({name}) != '{kind.lower()}'{f' AND {name} IS NOT NULL' if name in _NULLABLE else ''})"
        for name, kind in columns.items()
    )


def _check_tree(read: Read) -> None:
    if read("SELECT session FROM records GROUP BY session HAVING count(*) != max(id) OR min(id) != 1", ()):
        raise Malformed("records are missing")
    depths: dict[tuple[int, int], int] = {}
    # A parent comes before its children, so in this order its own depth is known by then.
    nested = "SELECT session, id, parent FROM records WHERE parent IS NOT NULL ORDER BY session, parent"
    for session, record, parent in read(nested, ()):
        depths[session, record] = depths.get((session, parent), 0) + 1
        if not 0 < parent < record or depths[session, record] > MAX_DEPTH:
            raise Malformed(f"its records are nested in a loop or more than {MAX_DEPTH} deep")
