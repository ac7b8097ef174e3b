"""Keep a copy-on-write view of the file system, for where the kernel gives no overlay."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path
from typing import Any

_NOT_FILES = ("/dev/", "/proc/")


class Mirror:
    """Says which file to use in place of a real one. It uses the real file functions, so it must not be redirected."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._root = scratch, scratch / "files"
        self._nowhere = scratch / "removed"
        self._removed: set[Path] = set()
        self._names: set[str] = set()
        """These are the last parts of all paths that were changed. Most paths have none of them, and need no more
        thought."""

    def for_reading(self, given: Any) -> Any:
        parts = os.path.abspath(os.fsdecode(given)).split(os.sep)
        if self._names.isdisjoint(parts) and not os.path.islink(given):
            return given
        if (real := self._real(given)) is None:
            return given
        own, is_removed = self._own(real), self._is_removed(real)
        if os.path.lexists(own) and (is_removed or not (own.is_dir() and real.is_dir())):
            return str(own)
        return str(self._nowhere / real.name) if is_removed else given

    def for_writing(self, given: Any, keep_content: bool = True) -> Any:
        if (real := self._real(given)) is None:
            return given
        own, old = self._own(real), self.for_reading(given)
        if not os.path.isdir(self.for_reading(real.parent)):
            raise _error(errno.ENOENT, given)
        own.parent.mkdir(parents=True, exist_ok=True)
        if os.path.isfile(old) and not own.exists():
            if keep_content:
                shutil.copyfile(old, own)
            else:
                own.touch()
        self._names |= {real.name, Path(os.fsdecode(given)).name}
        return str(own)

    def names_in(self, given: Any) -> list[str] | None:
        """Returns a folder's entries, or None if nothing in it has changed."""
        if (real := self._real(given)) is None:
            return None
        if not (self._own(real).is_dir() or self._is_removed(real)):
            return None
        places = {os.fspath(self.for_reading(real)), str(self._own(real))}
        names = {name for place in places for name in os.listdir(place)}
        return [name for name in names if os.path.lexists(self.for_reading(real / name))]

    def make_folder(self, given: Any, mode: int = 0o777) -> None:
        if os.path.lexists(self.for_reading(given)):
            raise _error(errno.EEXIST, given)
        os.mkdir(self.for_writing(given), mode)

    def remove(self, given: Any) -> None:
        """Removes a file, or a folder with all that is in it."""
        if not os.path.lexists(self.for_reading(given)):
            raise _error(errno.ENOENT, given)
        path = Path(os.fsdecode(given))
        if (parent := self._real(path.parent)) is None:
            own = path
        else:
            self._removed.add(parent / path.name)
            self._names.add(path.name)
            (own := self._own(parent / path.name)).parent.mkdir(parents=True, exist_ok=True)
        if own.is_dir() and not own.is_symlink():
            shutil.rmtree(own)
        else:
            own.unlink(missing_ok=True)

    def move(self, source: Any, target: Any) -> None:
        old, new = self.for_reading(source), self.for_writing(target, keep_content=False)
        if os.path.isdir(old):
            shutil.copytree(old, new, dirs_exist_ok=True)
        else:
            shutil.copyfile(old, new)
        self.remove(source)

    def _real(self, given: Any) -> Path | None:
        """Returns the user's file that a path leads to.

        It is None for a device and for the scratch folder's own files.
        """
        real = Path(os.path.realpath(os.fsdecode(given)))
        is_no_file = os.fsdecode(given).startswith(_NOT_FILES) and not real.is_relative_to("/dev/shm")
        return None if is_no_file or real.is_relative_to(self._scratch) else real

    def _own(self, real: Path) -> Path:
        return self._root.joinpath(*real.parts[1:])

    def _is_removed(self, real: Path) -> bool:
        return not self._removed.isdisjoint((real, *real.parents))


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
