"""Find the archives that earlier kernels left."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from observatory.analysis.endings import ending
from observatory.api import default_folder
from observatory.errors import ArchiveError
from observatory.schema.findings import Finding
from observatory.sessions import Archive


def earlier_archives(ours: Collection[Path]) -> Iterator[Archive]:
    """Yields those that can be read and have records, newest first."""
    for path in sorted(set(default_folder().glob("*.obs")) - set(ours), key=os.path.getmtime, reverse=True):
        try:
            archive = Archive(path)
        except ArchiveError:
            continue
        if any(session.count() for session in archive):
            yield archive


def last_crash(ours: Collection[Path]) -> tuple[Archive, Finding] | None:
    """Returns the newest archive that is no longer written to, if its process died during a recorded call."""
    for archive in earlier_archives(ours):
        if any(session.status == "running" for session in archive):
            continue  # Another notebook's.
        cut = [it for it in archive if it.status == "interrupted"]
        crashes = (it for session in cut for it in ending(session) if it.code == "session.crashed")
        return next(((archive, crash) for crash in crashes), None)
    return None
