"""Declare what a proof needs of the user's code, be it a script or a notebook's cells."""

from __future__ import annotations

import contextlib
import importlib.util
import stat
from collections.abc import Mapping
from pathlib import Path

from observatory import confinement
from observatory.sessions import Session

Revision = Mapping[str, bytes | None]
"""This is the content of some files by their real paths, or of some cells by their names. None is a file that is
absent."""


class Project:
    """This is the user's code, which can be run in any revision. All but `stdin` is called in a confined process."""

    noun: str = "script"
    """It is what a verdict calls it."""
    network: bool = False
    """It says whether the user has allowed its runs to use the network."""
    threads: int = 1
    """It says how many threads torch may use in a run."""
    is_in_files: bool = True
    """It says whether a new process could run it. A notebook's cells need a fork of their kernel."""

    def stdin(self) -> contextlib.AbstractContextManager[int | None]:
        """Returns a descriptor from which one run reads its standard input."""
        return contextlib.nullcontext()

    def begin(self, revision: Revision, archive: Path) -> Session:
        """Puts the revision in place, and begins the session that records its run."""
        raise NotImplementedError

    def run(self, revision: Revision) -> BaseException | None:
        """Returns the exception that ended the run."""
        raise NotImplementedError

    def as_python(self, name: str, source: bytes) -> bytes:
        """Returns a source as Python compiles it, line for line."""
        return source


def lay_out(files: Revision) -> None:
    """Gives files the content of a revision. Only a confined process may call it, in which that changes none."""
    assert confinement.in_force()
    for name, content in files.items():
        path = Path(name)
        if content is None:
            path.unlink(missing_ok=True)
        elif not path.is_file() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                path.chmod(path.stat().st_mode | stat.S_IWUSR)
            path.write_bytes(content)
            # Python takes cached bytecode for a source of the same size and the same second.
            Path(importlib.util.cache_from_source(name)).unlink(missing_ok=True)
    importlib.invalidate_caches()
