"""Tell an exception that confinement caused from one that the code would have raised anyway."""

from __future__ import annotations

import enum
import errno
import os
import shlex
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterable
from typing import Any

_OFFLINE_ERRORS = frozenset({"OfflineModeIsEnabled", "LocalEntryNotFoundError"})
"""Hugging Face's hub raises these in place of making a request."""
_NO_NETWORK = frozenset({errno.ENETUNREACH, errno.EADDRNOTAVAIL, errno.ECONNREFUSED, errno.ENOTSOCK})
_NO_WRITING = frozenset({errno.EROFS, errno.EACCES, errno.EPERM, errno.EXDEV, errno.EOVERFLOW})
_NETWORK_PROGRAMS = frozenset(
    {"adb", "fastboot", "curl", "wget", "scp", "sftp", "ssh", "rsync", "git", "gh", "docker"}
    | {"aws", "gsutil", "gcloud", "az", "rclone", "hf", "huggingface-cli"}
)
_FILE_PROGRAMS = frozenset({"cp", "mv", "rm", "mkdir", "ln", "touch", "tar", "zip", "gzip", "install"})


class Refusal(enum.Enum):
    NETWORK = "the network or a device"
    WRITING = "to write where the kernel denies it"


def refuse_connections_from_python() -> None:
    """Refuses connections at once and with one error. The kernel refuses them too, but a name's look-up could wait."""

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
            raise OSError(errno.ENETUNREACH, "A re-run by observatory has no network")

    sys.addaudithook(refuse)


def refusal_behind(chain: Iterable[BaseException], denies_writes: bool, network: bool) -> Refusal | None:
    """Returns what the code was refused, if that is what an exception and its causes come from."""
    for error in chain:
        number, programs = getattr(error, "errno", None), _programs_that_failed(error)
        wants_network = (
            isinstance(error, socket.gaierror)
            or type(error).__name__ in _OFFLINE_ERRORS
            or number in _NO_NETWORK
            or not _NETWORK_PROGRAMS.isdisjoint(programs)
        )
        if wants_network and not network:
            return Refusal.NETWORK
        is_denied = number in _NO_WRITING or not _FILE_PROGRAMS.isdisjoint(programs)
        if number in (errno.EROFS, errno.EXDEV) or (denies_writes and is_denied):
            return Refusal.WRITING
    return None


def _programs_that_failed(error: BaseException) -> list[str]:
    """Names them from the error, or else from a failed process that the code looked at just before it raised."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    nearby = list(frames[-1].f_locals.values()) if frames and not isinstance(error, AssertionError) else []
    commands = [it.args for it in nearby if isinstance(it, subprocess.CompletedProcess) and it.returncode]
    if isinstance(error, (subprocess.CalledProcessError, subprocess.TimeoutExpired)):
        commands = [error.cmd]
    words = (shlex.split(it) if isinstance(it, str) else it for it in commands)
    return [os.path.basename(os.fsdecode(command[0])) for command in words if command]
