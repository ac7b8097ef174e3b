"""Make the calls of Linux that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import glob
import os

_libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None

_HARMLESS_DEVICES = ("null", "zero", "full", "random", "urandom", "nvidia*", "dri", "kfd", "dxg")
"""Writing to these changes nothing that lasts. The last four are GPUs, which a script may compute on."""


def call(function: str, *arguments: int | bytes | object) -> int:
    """Calls a function of the C library, and raises an `OSError` where it fails."""
    widened = (ctypes.c_long(it) if isinstance(it, int) else it for it in arguments)
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")
    return result


def harmless_devices() -> list[str]:
    return [path for pattern in _HARMLESS_DEVICES for path in glob.glob(f"/dev/{pattern}")]
