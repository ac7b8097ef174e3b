"""In a worker, keep what the user's code does when it is run again from reaching the user's files and memory.

This guards against accidents, not against malice. docs/limits.md lists what gets through.
"""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import functools
import io
import mmap
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

_MAP_FIXED = 0x10
_WRITING = os.O_WRONLY | os.O_RDWR
_NOT_FILES = ("/dev/", "/proc/")
_DESTRUCTIVE = {"os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}
"""Audit events, and how many of their first arguments are paths."""


def unshare() -> None:
    """A fork shares its open files, with their positions, and its shared memory. Only Linux can list them."""
    if sys.platform == "linux":
        files = _open_files()
        _unshare_memory({(it.st_dev, it.st_ino): descriptor for descriptor, it in files.items()})
        for descriptor in files:
            with contextlib.suppress(OSError):
                _reopen(descriptor)


def _open_files() -> dict[int, os.stat_result]:
    found = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # That of the listing itself is closed by now.
            if descriptor > 2 and stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                found[descriptor] = status
    return found


def _reopen(descriptor: int) -> None:
    """What was open for writing now leads nowhere, and anything else can only be read."""
    import fcntl

    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY:
        own = os.open(os.devnull, os.O_WRONLY)
    else:
        own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, descriptor, inheritable=False)
    os.close(own)


def _unshare_memory(descriptors: dict[tuple[int, int], int]) -> None:
    """Maps each writable shared region again, in its place, as copy-on-write."""
    remap = ctypes.CDLL(None).mmap
    remap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" rw-s " not in line:
            continue
        span, _, offset, device, inode, *name = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split(b"-"))
        path = name[0] if name else b"/dev/zero"
        is_a_device = path.startswith((b"/dev/", b"anon_inode")) and not path.startswith(
            (b"/dev/shm", b"/dev/zero")
        )
        key = os.makedev(*(int(each, 16) for each in device.split(b":"))), int(inode)
        if is_a_device:
            continue
        if key in descriptors:
            remap(start, end - start, access, flags, descriptors[key], int(offset, 16))
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                remap(start, end - start, access, flags, file.fileno(), int(offset, 16))
        else:
            content = ctypes.string_at(start, end - start)
            remap(start, end - start, access, flags | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(start, content, end - start)


class ScratchFolder:
    """Stands in for the whole file system: a file is written here, and read from here once it has been."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder).resolve()
        self._mirror = self._folder / "files"

    def move_in(self) -> None:
        """For the rest of the process's life."""
        sys.path[:] = map(os.path.abspath, sys.path)
        (home := self._mirrored(Path.cwd())).mkdir(parents=True, exist_ok=True)
        os.chdir(home)  # For native code, whose calls are not seen.
        tempfile.tempdir = os.environ["TMPDIR"] = str(self._folder)
        builtins.open = io.open = self._redirected(io.open, _flags_of_open)
        os.open = self._redirected(
            os.open, lambda flags, *_, dir_fd=None, **__: flags if dir_fd is None else None
        )
        if native := sys.modules.get("torch._C"):
            writer = self._redirected(native.PyTorchFileWriter, lambda *_: os.O_WRONLY | os.O_TRUNC)
            vars(native)["PyTorchFileWriter"] = writer
        sys.addaudithook(self._refuse_the_rest)

    def _mirrored(self, path: Path) -> Path:
        return path if path.is_relative_to(self._folder) else self._mirror.joinpath(*path.parts[1:])

    def _redirected(self, function: Callable[..., Any], flags_of: Callable[..., int | None]) -> Any:
        @functools.wraps(function, updated=())
        def redirected(file: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                isinstance(file, (str, bytes, os.PathLike))
                and (flags := flags_of(*args, **kwargs)) is not None
            ):
                file = self._place(file, flags)
            return function(file, *args, **kwargs)

        return redirected

    def _place(self, file: Any, flags: int) -> Any:
        path = Path(os.path.realpath(os.fsdecode(file)))
        own = self._mirrored(path)
        if _is_no_file(file) or not own.is_relative_to(self._mirror):
            return file
        users = Path(path.anchor, own.relative_to(self._mirror))
        if not flags & _WRITING:
            return str(own) if own.is_file() else str(users) if users.exists() and users != path else file
        if users.parent.is_dir():
            own.parent.mkdir(parents=True, exist_ok=True)
        if users.is_file() and not own.exists() and not flags & os.O_TRUNC:
            with io.FileIO(users) as source, io.FileIO(own, "w") as target:
                shutil.copyfileobj(source, target)
        return str(own)

    def _refuse_the_rest(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            paths = arguments[:1] if arguments[2] & _WRITING else ()
        elif event in _DESTRUCTIVE:
            paths = arguments[: _DESTRUCTIVE[event]]
        else:
            return
        for path in (each for each in paths if not isinstance(each, int) and not _is_no_file(each)):
            if not Path(os.path.realpath(os.fsdecode(path))).is_relative_to(self._folder):
                raise PermissionError(f"a replay may not change {os.fsdecode(path)}")


def _is_no_file(path: Any) -> bool:
    return os.fsdecode(path).startswith(_NOT_FILES)


def _flags_of_open(mode: str = "r", *_: Any, **__: Any) -> int:
    if "w" in mode:
        return os.O_WRONLY | os.O_TRUNC
    return os.O_RDWR if set(mode) & set("ax+") else os.O_RDONLY
