"""Cut a worker off from what it shares with its parent: open files, connections and shared memory.

No sandbox applies to these, as they were opened before it began. Only Linux can list them all.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import stat
import sys
from collections.abc import Collection
from pathlib import Path

_MAP_FIXED = 0x10
_LARGEST_PRIVATE_COPY = 16 * 2**20
"""Copying that much takes about 10 ms. A larger file that is open for writing can only be read."""


def detach(kept: Collection[int]) -> None:
    """Leaves only the standard streams and the `kept` descriptors as they are."""
    if sys.platform != "linux":
        return
    opened = {number: status for number, status in _open_descriptors().items() if number not in kept}
    files = {(it.st_dev, it.st_ino): number for number, it in opened.items() if stat.S_ISREG(it.st_mode)}
    mapped = _unshare_memory(files)
    for number, status in opened.items():
        with contextlib.suppress(OSError):
            if (own := _stand_in(number, status, (status.st_dev, status.st_ino) in mapped)) is not None:
                os.dup2(own, number, inheritable=False)
                os.close(own)


def _open_descriptors() -> dict[int, os.stat_result]:
    found = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # That of the listing itself is closed by now.
            if descriptor > 2:
                found[descriptor] = os.fstat(descriptor)
    return found


def _stand_in(descriptor: int, status: os.stat_result, is_mapped: bool) -> int | None:
    """Returns a descriptor through which nothing reaches the parent, or None where the old one can stay."""
    import fcntl

    mode, access = status.st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    if stat.S_ISCHR(mode) and access == os.O_RDONLY:
        return None
    if not stat.S_ISREG(mode) or access == os.O_WRONLY:
        return os.open(os.devnull, os.O_RDWR)
    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    if access == os.O_RDWR and status.st_size <= _LARGEST_PRIVATE_COPY and not is_mapped:
        # A hook that logs to an open database goes on working, on the copy.
        original, own = own, os.memfd_create("copy")
        os.sendfile(own, original, 0, status.st_size)
        os.close(original)
    os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    return own


def _unshare_memory(descriptors: dict[tuple[int, int], int]) -> set[tuple[int, int]]:
    """Maps each writable shared region again, in its place, as copy-on-write. Returns the files behind them."""
    remap = ctypes.CDLL(None).mmap
    remap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    mapped = set()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if b" rw-s " not in line:
            continue
        span, _, offset, device, inode, *name = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in span.split(b"-"))
        path = name[0] if name else b"/dev/zero"
        if path.startswith((b"/dev/", b"anon_inode")) and not path.startswith((b"/dev/shm", b"/dev/zero")):
            continue  # It is a device's memory.
        mapped.add(key := (os.makedev(*(int(each, 16) for each in device.split(b":"))), int(inode)))
        if key in descriptors:
            remap(start, end - start, access, flags, descriptors[key], int(offset, 16))
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                remap(start, end - start, access, flags, file.fileno(), int(offset, 16))
        else:
            content = ctypes.string_at(start, end - start)
            remap(start, end - start, access, flags | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(start, content, end - start)
    return mapped
