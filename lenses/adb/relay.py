"""See a child process's output on its way to wherever its caller sent it.

The child writes to pipes of ours, and a small process passes each chunk on unchanged. A thread could not: it would
end with the script, and a fork would inherit its ends of the pipes. `Popen` does all the rest itself, so text mode,
time-outs, callbacks and exceptions are what they would have been.
"""

from __future__ import annotations

import codecs
import contextlib
import inspect
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from observatory.lens import Call

_PROGRAM = str(Path(__file__).with_name("relay_process.py"))
_PATIENCE = 5.0
"""A relay that does not answer, as when it has been stopped, is given this many seconds."""

_reports: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class Relay:
    def __init__(self, heard: Callable[[str], None]) -> None:
        self._heard = heard
        self._listeners: list[tuple[socket.socket, threading.Thread]] = []

    def start_child(self, call: Call, given: inspect.BoundArguments) -> Any:
        """Stands in for `Popen._execute_child`."""
        ends = given.arguments
        # -1 means that the child inherits ours.
        out, err = (
            ends[name] if ends[name] != -1 else own for name, own in (("c2pwrite", 1), ("errwrite", 2))
        )
        # It would have closed the child's ends of its own pipes, and now sees only ours.
        owned = [ends[f"{name}write"] for name in ("c2p", "err") if -1 not in _pair(ends, name)]
        try:
            taps = self._tap({out, err})
        except (OSError, subprocess.CalledProcessError):  # The stream is closed, or descriptors have run out.
            return call.function(*call.args, **call.kwargs)
        ends.update(c2pread=-1, c2pwrite=taps[out], errread=-1, errwrite=taps[err])
        try:
            return call.function(*given.args, **given.kwargs)
        finally:
            _close(*taps.values())
            if getattr(call.instance, "_closed_child_pipe_fds", False):
                _close(*owned)

    def wait(self) -> None:
        """Waits until all that the child has written is passed on. What its own children write later goes unheard."""
        for report, _ in self._listeners:
            with contextlib.suppress(OSError):
                report.shutdown(socket.SHUT_WR)
        for report, thread in self._listeners:
            thread.join(_PATIENCE)
            report.close()

    def _tap(self, targets: Iterable[int]) -> dict[int, int]:
        """Returns, for each target, a descriptor that leads to it through the relay."""
        taps: dict[int, int] = {}
        theirs: list[int] = []
        reports = []
        try:
            for target in targets:
                source, taps[target] = os.pipe()
                theirs.append(source)
                theirs.append(os.dup(target))
                report, far_end = socket.socketpair()
                far_end.settimeout(None)  # Whatever the script's default is.
                report.settimeout(None)
                theirs.append(far_end.detach())
                reports.append(report)
            # In a session of its own, so that Ctrl-C does not cut off adb's last words.
            subprocess.run(
                [sys.executable, "-I", "-S", _PROGRAM, *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=theirs,
                start_new_session=True,
                check=True,
            )
        except BaseException:
            _close(*taps.values(), *(report.detach() for report in reports))
            raise
        finally:
            _close(*theirs)
        for report in reports:
            thread = threading.Thread(target=self._listen, args=[report], name="observatory adb", daemon=True)
            thread.start()
            _reports.add(report)
            self._listeners.append((report, thread))
        return taps

    def _listen(self, report: socket.socket) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        with contextlib.suppress(OSError):
            while chunk := report.recv(2**20):
                self._tell(decoder.decode(chunk))
        self._tell(decoder.decode(b"", final=True))

    def _tell(self, text: str) -> None:
        with contextlib.suppress(Exception):  # Whatever befalls the record, the user's output must go on.
            self._heard(text)


def _pair(ends: dict[str, Any], name: str) -> tuple[int, int]:
    return ends[f"{name}read"], ends[f"{name}write"]


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _close_reports() -> None:
    """A fork that held one open would keep its relay waiting for a listener."""
    for report in list(_reports):
        report.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_reports)
