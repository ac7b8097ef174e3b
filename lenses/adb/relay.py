"""See a child process's output on its way to wherever its caller sent it.

The child writes to pipes of ours, and a thread passes each chunk on unchanged. `Popen` does all the
rest itself, so text mode, time-outs, callbacks and exceptions are what they would have been.
"""

from __future__ import annotations

import codecs
import contextlib
import inspect
import os
import select
import threading
from collections.abc import Callable
from typing import Any

from observatory.lens import Call

_PATIENCE = 2.0
"""Seconds to wait for the last output: a grandchild may hold the pipe, or the caller may not be reading."""


class Relay:
    def __init__(self, heard: Callable[[str], None]) -> None:
        self._heard = heard
        self._threads: list[threading.Thread] = []

    def start_child(self, call: Call, given: inspect.BoundArguments) -> Any:
        """Stands in for `Popen._execute_child`."""
        ends = given.arguments
        # -1 means that the child inherits ours.
        out, err = (
            ends[name] if ends[name] != -1 else own for name, own in (("c2pwrite", 1), ("errwrite", 2))
        )
        # It would have closed the child's ends of its own pipes, and now sees only ours.
        owned = [ends[f"{name}write"] for name in ("c2p", "err") if -1 not in _pair(ends, name)]
        taps: dict[int, int] = {}
        try:
            for target in {out, err}:
                taps[target] = self._tap(target)
        except OSError:  # The stream is closed, or descriptors have run out.
            _close(*taps.values())
            return call.function(*call.args, **call.kwargs)
        ends.update(c2pread=-1, c2pwrite=taps[out], errread=-1, errwrite=taps[err])
        try:
            return call.function(*given.args, **given.kwargs)
        finally:
            _close(*taps.values())
            if getattr(call.instance, "_closed_child_pipe_fds", False):
                _close(*owned)

    def wait(self) -> None:
        """Until all that the child wrote has been passed on."""
        for thread in self._threads:
            thread.join(_PATIENCE)

    def _tap(self, target: int) -> int:
        onward = os.dup(target)
        reading, writing = os.pipe()
        thread = threading.Thread(
            target=self._copy, args=(reading, onward), name="observatory adb", daemon=True
        )
        thread.start()
        self._threads.append(thread)
        return writing

    def _copy(self, source: int, target: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        try:
            while chunk := os.read(source, 2**16):
                self._tell(decoder.decode(chunk))
                _write_all(target, chunk)
            self._tell(decoder.decode(b"", final=True))
        except OSError:
            pass  # The reader has gone. Closing our end tells the child, as it would have been told.
        finally:
            _close(source, target)

    def _tell(self, text: str) -> None:
        with contextlib.suppress(Exception):  # Whatever befalls the record, the user's output must go on.
            self._heard(text)


def _pair(ends: dict[str, Any], name: str) -> tuple[int, int]:
    return ends[f"{name}read"], ends[f"{name}write"]


def _write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            os.close(descriptor)
