"""Write a report or a trace without losing what was there."""

from __future__ import annotations

import os
from pathlib import Path

from observatory.errors import ObservatoryError


def write_output(path: Path, text: str) -> Path:
    """It never replaces an archive, and leaves an earlier file whole if the disk fills."""
    encoded = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(encoded)  # Such as /dev/stdout.
            return path
        if path.exists():
            with path.open("rb") as existing:
                if existing.read(6) == b"SQLite":
                    raise ObservatoryError(
                        f"{path} is an archive, so it was not overwritten. Choose another name."
                    )
        path.parent.mkdir(parents=True, exist_ok=True)
        real = path.resolve()
        draft = real.with_name(f".observatory-{os.getpid()}.tmp")
        try:
            draft.write_bytes(encoded)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ObservatoryError(f"Cannot write {path}: {error.strerror}.") from None
    return path
