"""Tell what each file is, by its contents, and read it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from observatory.errors import ObservatoryError
from observatory.formats import etdump, pickled, pte
from observatory.formats.logs.runs import SavedLog
from observatory.formats.logs.saved import read_saved
from observatory.schema.files import DataFile, Intermediates, ProgramFile
from observatory.schema.graph import Graph
from observatory.schema.words import size

_HEAD = 4096
"""This much of a file is enough to tell its kind."""
_LARGEST_HASHED = 2**26
"""Hashing reads every weight, and a huge program is to open at once."""
_LARGEST_ETDUMP = 2**30
"""An ETDump is read whole. Its format cannot hold more than twice this."""
_BINARY_SUFFIXES = (".pte", ".ptd", ".etdump", ".etdp", ".etrecord", ".pt2")
_KNOWN = "a .pte, a .ptd, an ETDump, an ETRecord, a .pt2 or the log of a run"


@dataclass
class Files:
    programs: dict[Path, tuple[ProgramFile, dict[str, Graph]]] = field(default_factory=dict)
    data: dict[Path, DataFile] = field(default_factory=dict)
    etdumps: dict[Path, Intermediates] = field(default_factory=dict)
    pickles: dict[Path, pickled.Pickled] = field(default_factory=dict)
    logs: dict[str, SavedLog] = field(default_factory=dict)


def read_files(given: Iterable[str | os.PathLike[str]], allow_pickle: bool) -> Files:
    """Reads all the files, or raises an error that names one and says what is wrong with it."""
    files, buffers = Files(), list[Path]()
    paths = list(dict.fromkeys(Path(path).expanduser() for path in given))
    heads = {path: _head(path) for path in paths}
    dumps = [path for path in paths if etdump.is_etdump(heads[path])]
    for path, head in heads.items():
        with _naming(path):
            if pte.is_pte(head):
                program, _ = files.programs[path] = pte.read_pte(path)
                program.digest = pte.digest_of(path) if program.size <= _LARGEST_HASHED else ""
            elif pte.is_ptd(head):
                files.data[path] = pte.read_ptd(path)
            elif head.startswith(b"PK\3\4") and (kind := pickled.kind_of_zip(path)):
                files.pickles[path] = _read_pickled(path, kind, allow_pickle)
            elif path in dumps:
                continue
            elif dumps and path.suffix == ".bin":  # A debug buffer has no header by which to know it.
                buffers.append(path)
            else:
                for name, log in _read_logs(path, head).items():
                    files.logs[str(path.parent / name) if name in files.logs else name] = log
    if buffers and len(buffers) + len(dumps) > 2:
        raise ObservatoryError("A debug buffer belongs to one ETDump. Inspect each such pair on its own.")
    for path in dumps:
        with _naming(path):
            if path.stat().st_size > _LARGEST_ETDUMP:
                raise ObservatoryError(
                    f"an ETDump may have {size(_LARGEST_ETDUMP)} at most. Profile fewer runs"
                )
            data = path.read_bytes()
            etdump.read_runs(data, 1)
            files.etdumps[path] = Intermediates(
                etdump.read_values(data, next(iter(buffers), None)), bool(buffers)
            )
    return files


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ObservatoryError(f"Cannot read {path}: {error.strerror}.") from None
    except ObservatoryError as error:
        raise ObservatoryError(f"Cannot read {path}: {error}.") from None


def _head(path: Path) -> bytes:
    with _naming(path):
        if path.exists() and not path.is_file():
            raise ObservatoryError("it is a folder" if path.is_dir() else "it is not a regular file")
        with path.open("rb") as file:
            head = file.read(_HEAD)
        if not head:
            raise ObservatoryError("it is empty")
        return head


def _read_pickled(path: Path, kind: str, allow_pickle: bool) -> pickled.Pickled:
    if not allow_pickle:
        raise ObservatoryError(
            f"it is {kind}, which can hold pickles that run any code when they are loaded. "
            "If you trust its sender, pass --allow-pickle, or allow_pickle=True in Python"
        )
    return pickled.read_pickled(path)


def _read_logs(path: Path, head: bytes) -> dict[str, SavedLog]:
    if head.startswith(b"SQLite"):
        raise ObservatoryError("it is a database. `observatory show` opens an archive")
    if head.startswith(b"version https://git-lfs"):
        raise ObservatoryError("it is a Git LFS pointer. `git lfs pull` fetches the file itself")
    if path.suffix in _BINARY_SUFFIXES:
        raise ObservatoryError(f"it does not begin as a {path.suffix} file does")
    logs = read_saved(path, head)
    with_runs = {name: log for name, log in logs.items() if log.runs}
    if found := with_runs or {name: log for name, log in logs.items() if log.is_logcat}:
        return found
    if head.startswith(b"PK\3\4"):
        raise ObservatoryError("it is a zip file with no log of a run in it. Unpack any other files first")
    raise ObservatoryError(f"it is text, but not {_KNOWN}" if logs else f"it is not {_KNOWN}")
