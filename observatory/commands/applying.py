"""Write a proved patch into the user's files: all of it, or none."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from observatory.patching.patches import FilePatch


class Declined(Exception):
    """Nothing was written. The text says why."""


def apply(files: Sequence[FilePatch]) -> None:
    """Files are rewritten in place, so that each keeps its owner, its mode and its links."""
    begun: list[FilePatch] = []
    with _undisturbed():
        try:
            for file in files:
                _check(file)
            for file in files:
                begun.append(file)
                _rewrite(Path(file.file), file.after)
        except OSError as error:
            for earlier in begun:
                _rewrite(Path(earlier.file), earlier.before)
            raise Declined(f"{os.path.relpath(file.file)} cannot be written: {error.strerror}") from None


def _check(file: FilePatch) -> None:
    path = Path(file.file)
    if path.read_bytes() != file.before:
        raise Declined(f"{os.path.relpath(path)} has changed meanwhile")
    if not os.access(path, os.W_OK):
        raise Declined(f"{os.path.relpath(path)} is read-only")


def _rewrite(path: Path, content: bytes) -> None:
    """The file grows first, so that a full disk is met before any of its old content is overwritten."""
    with open(path, "r+b") as file:
        file.write(content[file.seek(0, os.SEEK_END) :])
        file.flush()
        file.seek(0)
        file.write(content)
        file.truncate()


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """A request to stop waits until the files are whole."""
    waiting: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    earlier = {it: signal.signal(it, lambda number, _: waiting.append(number)) for it in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if waiting:
            signal.raise_signal(waiting[0])
