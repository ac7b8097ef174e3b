"""Confine by denial on macOS, with the call that `sandbox-exec -p` makes. It has not been tried on a Mac."""

from __future__ import annotations

import ctypes
import json
from pathlib import Path


def profile(scratch: Path, network: bool) -> str:
    """Returns the rules in Apple's sandbox language, in which a later rule overrides an earlier one."""
    writable = (
        f'(subpath {json.dumps(str(scratch), ensure_ascii=False)}) (literal "/dev/null") (subpath "/dev/fd")'
    )
    rules = [
        "(version 1)",
        "(allow default)",
        "(deny file-write*)",
        f"(allow file-write* {writable})",
        '(deny iokit-open (iokit-user-client-class-regex #"USB"))',
    ]
    if not network:
        rules.append("(deny network*)")
    return "\n".join(rules)


def enter(scratch: Path, network: bool) -> None:
    error = ctypes.c_char_p()
    if ctypes.CDLL(None).sandbox_init(
        profile(scratch, network).encode(), ctypes.c_uint64(0), ctypes.byref(error)
    ):
        raise OSError(f"macOS refused the sandbox: {(error.value or b'').decode()}")
