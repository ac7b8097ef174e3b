"""Where the kernel only denies writes, let a script's usual outputs work by sending them to a mirror.

This is a convenience and no guard. What it misses, such as a child process's writes, the kernel refuses.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import wrapt

from observatory.confinement.mirror import Mirror

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NATIVE_READERS = {
    "torch._C": ("PyTorchFileReader",),
    "executorch.extension.pybindings.portable_lib": ("_load_program", "_load_for_executorch"),
}
_MARK = "_observatory_redirects"
_busy = threading.local()

Replacement = Callable[..., Any]
"""It is given the real function, and then the caller's arguments, of which the first is a path."""


def redirect_writes(scratch: Path) -> None:
    """From now on Python's file functions see the mirror in `scratch` on top of the real files."""
    mirror = Mirror(scratch)

    def read(real: Any, *paths: Any, **options: Any) -> Any:
        def placed(value: Any) -> Any:
            return mirror.for_reading(value) if isinstance(value, (str, os.PathLike)) else value

        return real(*map(placed, paths), **{name: placed(it) for name, it in options.items()})

    def write(real: Any, path: Any, *rest: Any, **options: Any) -> Any:
        is_no_file = os.fsdecode(path) in ("", ":memory:") or options.get("uri")  # SQLite has such names.
        return real(path if is_no_file else mirror.for_writing(path), *rest, **options)

    def open_file(real: Any, path: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        if options.get("opener"):  # It will call `os.open`, and perhaps for another path.
            with _redirecting():
                return real(path, mode, *rest, **options)
        writes = not set(mode).isdisjoint("wax+")
        place = mirror.for_writing(path, "w" not in mode) if writes else mirror.for_reading(path)
        return real(place, mode, *rest, **options)

    def open_descriptor(real: Any, path: Any, flags: int, *rest: Any, **options: Any) -> Any:
        writes = flags & _WRITING and not os.path.isdir(path)
        place = mirror.for_writing(path, not flags & os.O_TRUNC) if writes else mirror.for_reading(path)
        return real(place, flags, *rest, **options)

    def list_folder(real: Any, path: Any) -> Any:
        names = mirror.names_in(path)
        return real(path) if names is None else names

    def scan_folder(real: Any, path: Any) -> Any:
        names = mirror.names_in(path)
        return real(path) if names is None else _Listing(_Entry(path, it, mirror) for it in names)

    def remove_folder(real: Any, path: Any, **_: Any) -> None:
        if list_folder(os.listdir, path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(path))
        mirror.remove(path)

    def remove_tree(real: Any, path: Any, ignore_errors: bool = False, *_: Any, **__: Any) -> None:
        with contextlib.suppress(OSError) if ignore_errors else contextlib.nullcontext():
            mirror.remove(path)

    of_the_system: dict[str, Replacement] = {
        **dict.fromkeys(("stat", "access", "listxattr", "getxattr"), read),
        **dict.fromkeys(("truncate", "chmod", "utime", "setxattr"), write),
        **dict.fromkeys(("remove", "unlink"), lambda _, path, **__: mirror.remove(path)),
        **dict.fromkeys(("rename", "replace"), lambda _, source, target, **__: mirror.move(source, target)),
        "mkdir": lambda _, path, mode=0o777, **__: mirror.make_folder(path, mode),
        "lstat": lambda real, path, **_: real(path if os.path.islink(path) else mirror.for_reading(path)),
        "rmdir": remove_folder,
        "open": open_descriptor,
        "listdir": list_folder,
        "scandir": scan_folder,
    }
    # The import system uses `posix` and `_io` themselves, and it must see a patched module too.
    for owner in (os, sys.modules[os.name]):
        for name, replacement in of_the_system.items():
            if hasattr(owner, name):
                _replace(owner, name, replacement)
    for owner in (builtins, io):
        _replace(owner, "open", open_file)
    _replace(sys.modules["_io"], "open_code", read)
    _replace(io, "open_code", read)
    # Tracebacks and `inspect` read through it.
    vars(sys.modules["tokenize"])["_builtin_open"] = builtins.open
    _replace(shutil, "rmtree", remove_tree)
    _replace_once_imported("sqlite3", ("connect",), write)
    _replace_once_imported("torch._C", ("PyTorchFileWriter",), write)
    _replace_once_imported("safetensors.torch", ("safe_open",), read)
    _replace_once_imported("safetensors.torch", ("serialize_file",), _write_to_the_second(mirror))
    for module, names in _NATIVE_READERS.items():
        _replace_once_imported(module, names, read)
    wrapt.register_post_import_hook(_load_data_without_workers, "torch.utils.data.dataloader")
    sys.dont_write_bytecode = True


def is_redirected(function: object) -> bool:
    return isinstance(function, FunctionType) and _MARK in vars(function)


def _write_to_the_second(mirror: Mirror) -> Replacement:
    return lambda real, content, path, **options: real(content, mirror.for_writing(path, False), **options)


def _load_data_without_workers(module: Any) -> None:
    """A loader's workers need shared memory and sockets, which are denied."""
    module.DataLoader._get_iterator = _in_this_process


def _in_this_process(loader: Any) -> Any:
    loader.num_workers = loader.timeout = 0
    return sys.modules["torch.utils.data.dataloader"]._SingleProcessDataLoaderIter(loader)


@contextlib.contextmanager
def _redirecting(is_on: bool = True) -> Iterator[None]:
    before, _busy.is_off = getattr(_busy, "is_off", False), not is_on
    try:
        yield
    finally:
        _busy.is_off = before


def _replace_once_imported(module: str, names: tuple[str, ...], replacement: Replacement) -> None:
    def replace_all(loaded: Any) -> None:
        for name in (it for it in names if hasattr(loaded, it)):
            _replace(loaded, name, replacement)

    wrapt.register_post_import_hook(replace_all, module)


def _replace(owner: Any, name: str, replacement: Replacement) -> None:
    real = getattr(owner, name)

    @functools.wraps(real, updated=())
    def redirected(*args: Any, **options: Any) -> Any:
        has_a_path = args and isinstance(args[0], (str, bytes, os.PathLike, dict))
        if not has_a_path or getattr(_busy, "is_off", False) or options.get("dir_fd") is not None:
            return real(*args, **options)
        with _redirecting(False):
            return replacement(real, *args, **options)

    vars(redirected)[_MARK] = True
    setattr(owner, name, redirected)


class _Entry:
    """Stands for what `os.scandir` yields, in a folder that has changed."""

    def __init__(self, folder: Any, name: str, mirror: Mirror) -> None:
        self.name, self.path = name, os.path.join(folder, name)
        self._place = Path(mirror.for_reading(self.path))

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._place.is_dir() and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._place.is_file() and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return self._place.is_symlink()

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._place, follow_symlinks=follow_symlinks)


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = iter(list(entries))

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
