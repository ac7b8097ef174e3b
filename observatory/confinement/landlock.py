"""Confine by denial on Linux: Landlock refuses writes, and seccomp covers the calls that Landlock lets through.

It needs Linux 5.13, and no privilege.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
from dataclasses import dataclass
from pathlib import Path

from observatory.confinement.libc import call, harmless_devices

# These are from linux/landlock.h, linux/prctl.h, linux/seccomp.h and linux/filter.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_THE_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ANSWER_WITH_ERRNO = 0x7FFF0000, 0x00050000

_IO_URING_SETUP = 425
_NEWER_METADATA_CALLS = (452, 463, 466)
"""These are fchmodat2, setxattrat and removexattrat, which have the same numbers on every architecture."""


@dataclass(frozen=True)
class _Calls:
    """Holds the numbers of one architecture's system calls."""

    architecture: int
    socket: int
    truncate: int
    metadata: tuple[int, ...]
    """These are the families of chmod, chown, utime, setxattr and removexattr."""


_CALLS = {
    "x86_64": _Calls(
        0xC000003E, 41, 76, (90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280, 188, 189, 190, 197, 198, 199)
    ),
    "aarch64": _Calls(0xC00000B7, 198, 45, (52, 53, 54, 55, 88, 5, 6, 7, 14, 15, 16)),
}


def is_available() -> bool:
    return platform.machine() in _CALLS and _version() > 0


def enter(scratch: Path, network: bool) -> None:
    """From now on this thread, and all that it starts, can change only what is in `scratch`."""
    version, calls = _version(), _CALLS[platform.machine()]
    call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _allow_writes_only_in(scratch, version)
    # A change of a mode or a time reports success and does nothing, since `cp -p` and `shutil.copy` make them.
    answers = dict.fromkeys((*calls.metadata, *_NEWER_METADATA_CALLS), 0)
    answers[_IO_URING_SETUP] = errno.ENOSYS  # Its requests would not pass through the filter.
    if version < 3:
        answers[calls.truncate] = errno.EACCES
    if not network:
        answers[calls.socket] = errno.ENETUNREACH
    _answer_in_the_kernels_place(calls.architecture, answers)


def _version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, 0, 0, _ASK_FOR_THE_VERSION)
    except OSError:
        return 0


def _allow_writes_only_in(scratch: Path, version: int) -> None:
    of_a_file = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    of_a_folder = of_a_file | _REMOVE_AND_MAKE | (_MOVE if version >= 2 else 0)
    rules = call("syscall", _CREATE_RULESET, struct.pack("Q", of_a_folder), 8, 0)
    for path, access in {str(scratch): of_a_folder, **dict.fromkeys(harmless_devices(), of_a_file)}.items():
        opened = os.open(path, os.O_PATH)
        call("syscall", _ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", access, opened), 0)
        os.close(opened)
    call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)


def _answer_in_the_kernels_place(architecture: int, errors: dict[int, int]) -> None:
    """Makes each of these system calls end with its error number. Another architecture's calls all fail."""
    architecture_at, number_at = 4, 0
    program = [
        (_LOAD, 0, 0, architecture_at),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _ANSWER_WITH_ERRNO | errno.ENOSYS),
        (_LOAD, 0, 0, number_at),
    ]
    for number, error in errors.items():
        program += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ANSWER_WITH_ERRNO | error)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    call("prctl", _SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
