"""Choose the strongest confinement that this machine gives, and put the current process into it."""

from __future__ import annotations

import contextlib
import enum
import functools
import os
import sys
import tempfile
import warnings
from pathlib import Path

from observatory.errors import unknown

NETWORK_FLAG = "--allow-network"

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "WANDB_MODE": "offline"}
"""With these, libraries go straight to their caches. Without, they retry each request for half a minute."""


class Kind(enum.Enum):
    """Names what holds confined code. The strongest comes first."""

    OVERLAY = "overlay"
    DENY = "deny"
    NONE = "none"

    @property
    def description(self) -> str:
        if self is Kind.OVERLAY:
            return "Linux sends their writes to a throwaway overlay, and gives them no network or device."
        if self is Kind.DENY:
            return "Linux denies them writes, the network and devices. What Python writes goes to a scratch folder."
        return (
            "This system gives them no confinement. What Python writes goes to a scratch folder, "
            "but native code and child processes can reach your files and the network."
        )


_in_force: Kind | None = None


def in_force() -> Kind | None:
    """Returns the confinement of this process, which a fork inherits. It is None in the user's own process."""
    return _in_force


def chosen() -> Kind:
    """Returns the strongest kind that `OBSERVATORY_CONFINEMENT` allows."""
    setting = os.environ.get("OBSERVATORY_CONFINEMENT") or Kind.OVERLAY.value
    if setting not in (names := [kind.value for kind in Kind]):
        raise unknown("value of OBSERVATORY_CONFINEMENT", setting, names)
    return Kind(setting)


def available() -> Kind:
    """Returns the strongest kind that is allowed, and that this machine gives."""
    if _in_force:
        return _in_force
    if chosen() is Kind.OVERLAY and _overlay_works():
        return Kind.OVERLAY
    return Kind.DENY if chosen() is not Kind.NONE and _denial_works() else Kind.NONE


def confine(kind: Kind, scratch: Path, network: bool = False) -> None:
    """Confines this process and its children for good. Only `scratch`, an empty folder, really changes.

    A process that is confined already stays as it is.
    """
    from observatory.confinement import redirection, refusals

    global _in_force
    if _in_force:
        return
    scratch = scratch.resolve()
    sees_its_writes = kind is Kind.OVERLAY and _enter_overlay(scratch, network)
    if kind is Kind.DENY:
        _deny(scratch, network)
    if not sees_its_writes:
        (own := scratch / "tmp").mkdir()
        tempfile.tempdir = os.environ["TMPDIR"] = str(own)
        redirection.redirect_writes(scratch)
    if not network:
        _go_offline()
        refusals.refuse_connections_from_python()
    _in_force = kind


def _enter_overlay(scratch: Path, network: bool) -> bool:
    """Returns whether the current and the temporary folder can be written to. Some folders take no overlay."""
    from observatory.confinement import overlay

    overlay.enter(scratch, network)
    return not any(os.statvfs(it).f_flag & os.ST_RDONLY for it in (".", tempfile.gettempdir()))


def _deny(scratch: Path, network: bool) -> None:
    from observatory.confinement import landlock, seatbelt

    (seatbelt if sys.platform == "darwin" else landlock).enter(scratch, network)


def _denial_works() -> bool:
    from observatory.confinement import landlock

    return sys.platform == "darwin" or (sys.platform == "linux" and landlock.is_available())


@functools.cache
def _overlay_works() -> bool:
    """Tries an overlay in a child. Ubuntu lets a process enter a user namespace, and then leaves it there helpless."""
    if sys.platform != "linux":
        return False
    from observatory.confinement import overlay

    answers, answer = os.pipe()
    with tempfile.TemporaryDirectory(prefix="observatory-", ignore_cleanup_errors=True) as folder:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of a fork beside threads.
            child = os.fork()
        if child == 0:
            try:
                overlay.try_out(Path(folder))
                os.write(answer, b"y")
            finally:
                os._exit(0)
        os.close(answer)
        with open(answers, "rb") as pipe:
            works = pipe.read() == b"y"
        with contextlib.suppress(ChildProcessError):  # Where the user ignores SIGCHLD, the kernel reaps it.
            os.waitpid(child, 0)
    return works


def _go_offline() -> None:
    os.environ.update(_OFFLINE)
    if hub := sys.modules.get("huggingface_hub.constants"):  # It has read the variable already.
        vars(hub)["HF_HUB_OFFLINE"] = True
