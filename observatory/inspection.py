"""`observatory.inspect` makes a session from files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from observatory import api
from observatory.errors import ArchiveError, ObservatoryError
from observatory.recording import catalog
from observatory.sessions import Session

# The others watch live objects, of which there are none.
_LENSES = ("program", "layers", "profile", "files")


def inspect(
    *files: str | os.PathLike[str], path: str | os.PathLike[str] | None = None, allow_pickle: bool = False
) -> Session:
    """Read `.pte` and `.ptd` files, ETDumps and logs into a finished session. This imports no torch.

    Args:
        files: In any order. A log or an ETDump is set against the `.pte` that is given with it.
        path: The archive, to which the session is added. By default a new file under `.observatory/`.
        allow_pickle: Also open an ETRecord or a `.pt2`, which runs any code that its author put in it.
    """
    from observatory.formats.files import read_files  # Late, as `import observatory` is to be quick.

    if not files:
        raise ObservatoryError("Name the files to inspect, such as a .pte and a log.")
    contents = read_files(files, allow_pickle)
    lenses = [name for name in _LENSES if name in catalog.names()]
    with api.begin(Path(files[0]).name, path, None, lenses) as session:
        lens: Any = session._lenses()["files"]
        lens.add(contents)
    if session._stopped:
        raise ArchiveError(f"Cannot write {session.path}: {session._stopped}.")
    return session
