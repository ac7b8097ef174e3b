"""Open, write or refuse the SQLite file under an archive."""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from observatory.archive.codec import Malformed, checksum, deflate
from observatory.archive.tables import CREATE_INDEXES, CREATE_TABLES, check_rows
from observatory.archive.tail import BATCH, Row, Tail, rows_in, tail_path
from observatory.errors import ArchiveError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"OBSV", "big")
_SQLITE_MAGIC = b"SQLite format 3\0"
_LOCK_SECONDS = 30

# One for the process: closing any descriptor of a file drops every thread's lock on it, and a fork must not
# copy a transaction.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Unwritable(Exception):
    """The disk is full, the folder is read-only, or the like. The user's run goes on without recording."""


class Database:
    """This is one connection that any thread may use. Every statement commits by itself."""

    def __init__(self, path: Path, address: str) -> None:
        self.path = path
        self._connection = sqlite3.connect(
            address, uri=True, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._tails: dict[int, Tail] = {}
        self._is_behind = False

    def close(self) -> None:
        self._connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self.close()

    @classmethod
    def for_reading(cls, path: Path) -> Database:
        _check_header(path)
        with _refusing(path):
            # Not mode=ro: a killed writer's journal must be rolled back. SQLite copes with read-only files.
            database = cls(path, f"{path.absolute().as_uri()}?mode=rw")
        database._verify()
        with contextlib.suppress(Unwritable, OSError):  # Without write access it is read as it is.
            database.take_in_tails()
        return database

    @classmethod
    def for_writing(cls, path: Path) -> Database:
        try:
            if path.exists() and (not path.is_file() or path.stat().st_size):
                database = cls.for_reading(path)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                database = cls(path, path.absolute().as_uri())
        except (OSError, sqlite3.Error) as error:
            raise Unwritable(getattr(error, "strerror", None) or str(error)) from error
        return database._prepared()

    @classmethod
    def in_memory(cls, path: Path) -> Database:
        """Returns what a session reads from when `path` could not be written."""
        return cls(path, ":memory:")._prepared()

    def _prepared(self) -> Database:
        # A killed process loses nothing that the kernel was given, so fsync would only guard against power loss.
        self.write("PRAGMA synchronous = OFF")
        with self.transaction():
            if not self.read("SELECT name FROM sqlite_master"):
                for statement in (*CREATE_TABLES, *CREATE_INDEXES):
                    self.write(statement)
                self.write(f"PRAGMA application_id = {APPLICATION_ID}")
                self.write(f"PRAGMA user_version = {FORMAT}")
        return self

    def read(self, query: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with _lock, self.refusing():
            if self._is_behind:
                with contextlib.suppress(Unwritable):  # The next write says so.
                    self._catch_up()
            return self._connection.execute(query, values).fetchall()

    def write(self, statement: str, values: Sequence[Any] = (), many: bool = False) -> None:
        with _lock, self._writing():
            if self._is_behind:
                self._catch_up()
            (self._connection.executemany if many else self._connection.execute)(statement, values)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            # SQLite calls a file that has gone from under it read-only.
            raise Unwritable(
                str(error) if os.path.exists(self.path) else "it was moved or deleted"
            ) from error

    def put(self, table: str, row: tuple[Any, ...]) -> None:
        self.write(f"INSERT OR REPLACE INTO {table} VALUES (?{',?' * len(row)})", (*row, checksum(row)))

    def put_blob(self, key: str, text: str) -> None:
        """Unless it is there. A blob names no record, so the tails need not be taken in first."""
        with _lock, self._writing():
            if not self._connection.execute("SELECT 1 FROM blobs WHERE key = ?", (key,)).fetchall():
                row = key, deflate(text)
                self._connection.execute("INSERT OR REPLACE INTO blobs VALUES (?,?,?)", (*row, checksum(row)))

    def append(self, row: Row) -> None:
        """Stores one of many records. This connection reads it as if it were in the archive already."""
        with _lock:
            try:
                if (tail := self._tails.get(row[0])) is None:
                    [(body,)] = self.read("SELECT body FROM sessions WHERE id = ?", row[:1])
                    tail = self._tails[row[0]] = Tail(tail_path(self.path, row[0]), body)
                self._is_behind = True
                tail.append(row)
            except OSError as error:
                raise Unwritable(error.strerror) from error
            if len(tail.rows) >= BATCH:
                self._catch_up()

    def end_tail(self, session: int) -> None:
        with _lock:
            if session in self._tails:
                self._catch_up()
                self._tails.pop(session).remove()

    def _catch_up(self) -> None:
        self._is_behind = False
        try:
            for tail in (it for it in self._tails.values() if it.rows and it.pid == os.getpid()):
                self._put_records(list(tail.rows.values()))
                tail.clear()
        except BaseException:
            self._is_behind = True
            raise

    def _put_records(self, rows: list[Row]) -> None:
        with self.transaction():
            self.write(f"INSERT OR REPLACE INTO records VALUES (?{',?' * 11})", rows, many=True)

    def take_in_tails(self) -> None:
        """Moves the tails' rows in under the write lock, so that a live writer's later changes are not undone."""
        for session, body in self.read("SELECT id, body FROM sessions WHERE status = 'running'"):
            if (path := tail_path(self.path, session)).is_file():
                with self.transaction():
                    self._put_records([it for it in rows_in(path, body) if it[0] == session])
                    self._verify()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """One that is begun inside another is part of that one."""
        with _lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                self.write("BEGIN IMMEDIATE")
                yield
                self.write("COMMIT")
            finally:
                self._connection.rollback()

    def version(self) -> tuple[int, int]:
        """Changes whenever this or another process has written."""
        [(others,)] = self.read("PRAGMA data_version")
        return self._connection.total_changes, others

    def refusing(self) -> contextlib.AbstractContextManager[None]:
        """Turns any sign of damage into an `ArchiveError` that names this file."""
        return _refusing(self.path)

    def _verify(self) -> None:
        with self.refusing():
            # Rolling back a journal can take the file back to before it had a header.
            _check_format(self.path, self.read("PRAGMA application_id")[0][0], FORMAT)
            # An exact match also keeps out views and triggers, which would run a stranger's SQL.
            found = {sql for (sql,) in self.read("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")}
            if found - set(CREATE_INDEXES) != set(CREATE_TABLES):
                raise Malformed("its tables are not those of an archive")
            if (verdict := self.read("PRAGMA integrity_check(1)")[0][0]) != "ok":
                raise Malformed(" ".join(verdict.split()))
            check_rows(self.read)


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, Malformed, UnicodeDecodeError) as error:
        if re.search("locked|readonly|unable to open|disk I/O", str(error)):
            raise ArchiveError(f"{path} cannot be read just now: {error}.") from None
        raise ArchiveError(f"{path} is damaged: {error}. It was left as it is.") from None


def refuse_another_kind_of_file(path: Path) -> None:
    """Raises if `path` exists and is no archive. That it cannot be written is for its writer to say."""
    if os.path.exists(path):
        with contextlib.suppress(Unwritable):
            Database.for_writing(path).close()


def _check_header(path: Path) -> None:
    """Looks before SQLite does, which may write to a file that it takes for its own."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ArchiveError(f"{path} is {'a folder' if path.is_dir() else 'no regular file'}, not an archive.")
    try:
        with _lock, path.open("rb") as file:
            header = file.read(100)
    except OSError as error:
        raise ArchiveError(f"Cannot open {path}: {error.strerror}.") from None
    if not header:
        raise ArchiveError(f"{path} is empty, so it is not an observatory archive.")
    if len(header) < 100 and header.startswith(_SQLITE_MAGIC):
        raise ArchiveError(f"{path} is damaged: it is cut short. It was left as it is.")
    version, _, application = struct.unpack(">III", header[60:72]) if len(header) == 100 else (0, 0, 0)
    _check_format(path, application if header.startswith(_SQLITE_MAGIC) else 0, version)
    page_bytes, pages = struct.unpack(">H10xI", header[16:32])
    if os.path.exists(f"{path}-journal"):
        return  # In the middle of a commit, the header is ahead of the file.
    if (size := path.stat().st_size) < page_bytes * pages or size % 512:
        raise ArchiveError(f"{path} is damaged: it is cut short. It was left as it is.")


def _check_format(path: Path, application: int, version: int) -> None:
    if application != APPLICATION_ID or version < 1:
        raise ArchiveError(f"{path} is not an observatory archive. It was left as it is.")
    if version > FORMAT:
        raise ArchiveError(
            f"{path} has format {version}, which is newer than this observatory reads (format {FORMAT}). "
            "Upgrade executorch-observatory to open it."
        )
