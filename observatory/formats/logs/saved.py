"""Open a log as people save it: packed or not, from a terminal, from Android Studio or inside a bugreport."""

from __future__ import annotations

import codecs
import functools
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from observatory.analysis.log_levels import cleaned
from observatory.errors import ObservatoryError
from observatory.formats.logs.runs import SavedLog, read_log
from observatory.schema.words import size

_LARGEST = 2**28
"""Every line is looked at, and a small packed file may unpack to any size."""
_HEAD = 4096
"""This much of a file is enough to tell its encoding and its form."""
_LONGEST_READ = 2**16
"""A file with no line breaks is read in pieces of this many characters."""
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_STUDIOS = re.compile(r'\s*\{\s*"(?:metadata|logcatMessages)"\s*:')
_BUGREPORTS_SECTION = re.compile("------ |DUMP OF SERVICE")
_BUGREPORTS_LOG = re.compile(r"------ (?:SYSTEM|KERNEL|CRASH) LOG ")
_BUGREPORTS_ENTRY = "main_entry.txt"
"""In the zip file of `adb bugreport`, this names the report itself."""


def read_saved(path: Path, head: bytes) -> dict[str, SavedLog]:
    """Returns the logs in a file, by name. A zip file may hold several, and a file that is not text holds none."""
    try:
        if head.startswith(b"PK\3\4"):
            return _read_zip(path)
        with gzip.open(path) if head.startswith(b"\x1f\x8b") else path.open("rb") as stream:
            return _read_text(path.name, cast("IO[bytes]", stream))
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
        raise ObservatoryError("it is cut short or damaged") from None


def _read_zip(path: Path) -> dict[str, SavedLog]:
    logs: dict[str, SavedLog] = {}
    with zipfile.ZipFile(path) as packed:
        members = [it for it in packed.infolist() if not it.is_dir() and "__MACOSX" not in it.filename]
        try:
            if _BUGREPORTS_ENTRY in packed.namelist():
                with packed.open(_BUGREPORTS_ENTRY) as entry:
                    report = entry.read(_HEAD).decode(errors="replace").strip()
                members = [it for it in members if it.filename == report]
            _check_size(sum(it.file_size for it in members))
            for member in members:
                with packed.open(member) as stream:
                    logs |= _read_text(f"{path.name}/{member.filename}", stream)
        except (RuntimeError, NotImplementedError):
            raise ObservatoryError("it has a password, or an unusual compression. Unpack it first") from None
    return logs


def _check_size(count: int) -> None:
    if count > _LARGEST:
        raise ObservatoryError(f"a log may have {size(_LARGEST)} at most. Keep the part around the run")


def _read_text(name: str, stream: IO[bytes]) -> dict[str, SavedLog]:
    head = stream.read(_HEAD)
    encoding = "utf-16" if head.startswith(_UTF_16) else "utf-8-sig"  # PowerShell's `>` writes UTF-16.
    start = head.decode(encoding, errors="replace")
    if start.count("\0") + start.count("\N{REPLACEMENT CHARACTER}") > len(start) // 10:
        return {}
    stream.seek(_LARGEST)  # A .gz file does not say how large its contents are.
    _check_size(_LARGEST + len(stream.read(1)))
    stream.seek(0)
    with io.TextIOWrapper(stream, encoding, errors="replace") as text:
        lines: Iterable[str] = iter(functools.partial(text.readline, _LONGEST_READ), "")
        if _STUDIOS.match(start):
            lines = _studios_lines(text)
        elif "== dumpstate: " in cleaned(start):
            lines = _bugreports_lines(lines)
        return {name: read_log(lines)}


def _studios_lines(text: IO[str]) -> list[str]:
    """Android Studio saves its Logcat window as JSON."""
    lines: list[str] = []

    def take_message(entry: dict[str, Any]) -> dict[str, Any] | None:
        if "header" not in entry:
            return entry
        header, time = entry["header"], entry["header"].get("timestamp", {})
        before = (
            f"{time.get('seconds', 0)}.{time.get('nanos', 0) // 10**6:03} {header['pid']} {header.get('tid', 0)} "
            f"{header['logLevel'][0]} {header['tag']}: "
        )
        lines.extend(before + line for line in entry["message"].splitlines())
        return None

    try:
        json.load(text, object_hook=take_message)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ObservatoryError(
            "it begins as Android Studio's .logcat does, but is cut short or damaged"
        ) from None
    return lines


def _bugreports_lines(lines: Iterable[str]) -> Iterator[str]:
    """Only the logs count. The dumps of services hold old exceptions, and the accounts and places of the owner."""
    in_a_log = False
    for line in lines:
        if ("------" in line or "DUMP" in line) and _BUGREPORTS_SECTION.match(title := cleaned(line)):
            in_a_log = bool(_BUGREPORTS_LOG.match(title))
        yield line if in_a_log or line.startswith("[ro.soc.model]") else "…"
