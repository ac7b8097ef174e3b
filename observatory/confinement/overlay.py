"""Confine by Linux's namespaces: every mount is read-only, and overlays on top of them take the writes.

It needs Linux 5.12, and either root or unprivileged user namespaces.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from observatory.confinement.libc import call, harmless_devices

# These are from linux/sched.h, linux/mount.h and linux/capability.h.
_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE, _NO_DEVICES = 0x1000, 0x4000, 0x40000, 0x4
_MOUNT_SETATTR, _AT_CURRENT_FOLDER, _AT_RECURSIVE = 442, -100, 0x8000
_IS_READ_ONLY, _HAS_NO_DEVICES = 0x1, 0x4
_CAPABILITIES_VERSION = 0x20080522

_OF_THE_KERNEL = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"
_MOST_OVERLAYS = 48
"""Each overlay takes a third of a millisecond. A host of containers has thousands of folders beside its mounts."""


def try_out(scratch: Path) -> None:
    """Raises an `OSError` unless `enter` would work. It leaves this process unfit for anything else."""
    _enter_namespaces(network=False)
    (lower := scratch / "lower").mkdir()
    _set_attributes("/", add=_HAS_NO_DEVICES, flags=_AT_RECURSIVE)
    _move_to_the_layers(scratch)
    _mount_overlay(str(lower), os.open(lower, os.O_PATH), "trial")


def enter(scratch: Path, network: bool) -> None:
    """The process must have one thread. What it writes from now on is kept in `scratch`."""
    home = os.getcwd()
    has_own_user = _enter_namespaces(network)
    mounts = _mounts()
    folders, endpoints = _beside_the_mounts(mounts)
    lowers = dict(_opened(_nearest_first(folders, home, mounts)))
    _make_all_read_only_but(scratch)
    for endpoint in endpoints:
        with contextlib.suppress(OSError):
            _mount(os.devnull, endpoint, flags=_BIND)
    _move_to_the_layers(scratch)
    own_scratch = os.open(scratch, os.O_PATH)
    for number, (folder, lower) in enumerate(sorted(lowers.items())):
        with contextlib.suppress(OSError):  # Overlayfs refuses some file systems, which then stay read-only.
            _mount_overlay(folder, lower, str(number))
        os.close(lower)
    _mount(f"/proc/self/fd/{own_scratch}", str(scratch), flags=_BIND)
    os.close(own_scratch)
    os.chdir(home)
    if has_own_user:  # Or the code could write to the user's read-only files, and so behave otherwise.
        call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))


def _enter_namespaces(network: bool) -> bool:
    """Returns whether it took a user namespace. Root does without, and so can still read everyone's files."""
    flags, user, group = _NEW_MOUNTS | (0 if network else _NEW_NETWORK), os.geteuid(), os.getegid()
    try:
        call("unshare", flags)
        has_own_user = False
    except PermissionError:
        call("unshare", flags | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        has_own_user = True
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)  # No mount of ours may spread to the user's namespace.
    return has_own_user


def _mounts() -> dict[str, bool]:
    """Says, for each mount point, whether it can be written to."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point, options = line.split()[4:6]
        name = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), point)
        found[os.fsdecode(name)] = options.startswith(b"rw")
    return found


def _beside_the_mounts(mounts: dict[str, bool]) -> tuple[list[str], list[str]]:
    """Returns the largest folders with no mount inside, since only those take an overlay without root.

    Also the sockets and named pipes outside them. A read-only mount does not keep those from being used.
    """
    above_a_mount = {str(parent) for point in mounts for parent in Path(point).parents}
    folders, endpoints, waiting = [_SHARED_MEMORY], [], ["/"]
    while waiting:
        folder = waiting.pop()
        if folder not in above_a_mount:
            if mounts.get(folder, True):
                folders.append(folder)
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in (it for it in entries if it.path not in _OF_THE_KERNEL):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif not (entry.is_symlink() or entry.is_file()):
                    endpoints.append(entry.path)
    return folders, endpoints


def _nearest_first(folders: list[str], home: str, mounts: dict[str, bool]) -> list[str]:
    wanted = [Path(it) for it in (home, tempfile.gettempdir(), os.path.expanduser("~"), _SHARED_MEMORY)]
    around = {str(each) for it in wanted for each in (it, *it.parents)}
    chosen = sorted(folders, key=lambda it: (it not in around, it.count("/")))[:_MOST_OVERLAYS]
    # A write first copies the folders above it, which fails for another user's. An overlay lower down avoids that.
    own = Path(home)
    while own.parent != own and _is_the_users(own.parent):
        own = own.parent
    has_a_mount = any(Path(point).is_relative_to(own) for point in mounts)
    if not has_a_mount and not {str(own), str(own.parent)} & set(chosen):
        chosen.append(str(own))
    return chosen


def _is_the_users(folder: Path) -> bool:
    status = folder.stat()
    return (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _opened(folders: list[str]) -> Iterator[tuple[str, int]]:
    """A descriptor still leads to the real folder once an overlay has covered its path."""
    for folder in folders:
        with contextlib.suppress(OSError):
            yield folder, os.open(folder, os.O_PATH)


def _make_all_read_only_but(scratch: Path) -> None:
    devices = harmless_devices()
    for path in (*devices, str(scratch)):
        _mount(path, path, flags=_BIND)
    _set_attributes("/", add=_IS_READ_ONLY | _HAS_NO_DEVICES, flags=_AT_RECURSIVE)
    _set_attributes(str(scratch), remove=_IS_READ_ONLY)
    for path in devices:
        _set_attributes(path, remove=_HAS_NO_DEVICES)


def _move_to_the_layers(scratch: Path) -> None:
    """Makes the folder for the overlays' upper layers the current one."""
    (layers := scratch / "layers").mkdir()
    try:
        os.setxattr(layers, "user.overlay.opaque", b"y")
    except OSError:  # The folder is on an overlay itself, as in a container, and so can hold no upper layer.
        _mount("tmpfs", str(layers), "tmpfs")
    os.chdir(layers)


def _mount_overlay(folder: str, lower: int, name: str) -> None:
    os.mkdir(f"upper{name}")
    os.mkdir(f"work{name}")
    os.chmod(f"upper{name}", stat.S_IMODE(os.fstat(lower).st_mode))
    # Without `volatile`, the end of the process would wait for the whole disk to be synced.
    layers = f"lowerdir=/proc/self/fd/{lower},upperdir=upper{name},workdir=work{name},userxattr,volatile"
    _mount("overlay", folder, "overlay", _NO_DEVICES, layers)


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    call("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def _set_attributes(path: str, add: int = 0, remove: int = 0, flags: int = 0) -> None:
    attributes = struct.pack("4Q", add, remove, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_CURRENT_FOLDER, os.fsencode(path), flags, attributes, len(attributes))
