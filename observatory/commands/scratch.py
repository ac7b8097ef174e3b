"""A copy of the user's folders, in which their script can run without changing theirs."""

from __future__ import annotations

import collections
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from observatory.errors import ObservatoryError

_LARGEST_COPY = 32 * 2**20
_ALL_COPIES = 2**30
_MOST_FILES = 10_000
_WRITING = os.O_WRONLY | os.O_RDWR


class Scratch:
    """Small files are copied. Large ones, environments, and the folders around are linked."""

    def __init__(self, root: Path, folders: Iterable[Path]) -> None:
        self.root = root.resolve()
        self._bytes_left, self._files_left = _ALL_COPIES, _MOST_FILES
        wanted = [folder.resolve() for folder in folders]
        for folder in wanted:
            self.inside(folder).mkdir(parents=True, exist_ok=True)
        for folder in wanted:
            self._copy(folder)
        for parent in {parent for folder in wanted for parent in folder.parents}:
            self._link_the_rest(parent)

    def inside(self, path: str | Path) -> Path:
        real = Path(path).resolve()
        return real if real.is_relative_to(self.root) else self.root / real.relative_to(real.anchor)

    def outside(self, path: str | Path) -> Path:
        given = Path(path)
        return (
            Path(self.root.anchor, given.relative_to(self.root)) if given.is_relative_to(self.root) else given
        )

    def write(self, path: Path, content: bytes) -> None:
        copy = self.inside(path)
        if not copy.parent.resolve().is_relative_to(self.root):
            raise ObservatoryError(
                f"{path} is outside the script's folder and the current one, so no patch of it can be proved"
            )
        copy.unlink(missing_ok=True)
        copy.write_bytes(content)

    def enter(self) -> None:
        """For the rest of this process."""
        sys.path[:] = (str(self.inside(it)) if self._is_copied(it) else it for it in sys.path)
        os.chdir(self.inside(Path.cwd()))
        sys.dont_write_bytecode = True
        sys.addaudithook(self._copy_before_writing)

    def _is_copied(self, folder: str) -> bool:
        return (
            bool(folder)
            and self.inside(folder).is_dir()
            and self.inside(folder).resolve().is_relative_to(self.root)
        )

    def _copy_before_writing(self, event: str, args: tuple[object, ...]) -> None:
        if event != "open" or not isinstance(name := args[0], (str, os.PathLike)):
            return
        flags, link = args[2], Path(name).absolute()
        if (
            isinstance(flags, int)
            and flags & _WRITING
            and link.is_relative_to(self.root)
            and link.is_symlink()
        ):
            real = link.resolve()
            link.unlink()
            if not flags & os.O_TRUNC:
                shutil.copy2(real, link)

    def _copy(self, top: Path) -> None:
        waiting = collections.deque([top])
        while waiting:
            for entry in _entries(waiting.popleft()):
                copy = self.root / entry.relative_to(entry.anchor)
                if entry == self.root or copy.is_symlink() or copy.is_file() or entry.name == "__pycache__":
                    continue
                self._files_left -= 1
                if copy.is_dir() or (self._files_left > 0 and _is_a_project_folder(entry)):
                    copy.mkdir(exist_ok=True)
                    waiting.append(entry)
                elif self._has_room_for(entry):
                    shutil.copy2(entry, copy)
                    copy.chmod(copy.stat().st_mode | 0o200)
                else:
                    copy.symlink_to(entry)

    def _has_room_for(self, file: Path) -> bool:
        if self._files_left <= 0 or not file.is_file() or not os.access(file, os.R_OK):
            return False
        if fits := (count := file.stat().st_size) <= min(_LARGEST_COPY, self._bytes_left):
            self._bytes_left -= count
        return fits

    def _link_the_rest(self, folder: Path) -> None:
        for entry in _entries(folder):
            if not os.path.lexists(copy := self.root / entry.relative_to(entry.anchor)):
                copy.symlink_to(entry)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _is_a_project_folder(path: Path) -> bool:
    is_tooling = path.name.startswith(".") or path.name == "node_modules" or (path / "pyvenv.cfg").exists()
    return path.is_dir() and not path.is_symlink() and not is_tooling
