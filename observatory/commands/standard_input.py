"""Give each run of a script the standard input that the command was given."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections.abc import Iterator

_CHUNK = 2**16
_POLL_SECONDS = 0.05


class RepeatedInput:
    """It reads only as far as a run does, so an input that never ends, or never comes, holds nothing up."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        """It holds what has been read so far. An empty one marks the end."""
        self._reading = threading.Lock()

    @contextlib.contextmanager
    def for_one_run(self) -> Iterator[int | None]:
        if os.name != "posix" or os.isatty(0):  # A run's output is not shown, so nobody would see its prompt.
            yield None
            return
        (source, sink), is_over = os.pipe(), threading.Event()
        os.set_blocking(sink, False)
        feeder = threading.Thread(target=self._feed, args=(sink, is_over), daemon=True)
        feeder.start()
        try:
            yield source
        finally:
            is_over.set()
            feeder.join()
            os.close(source)

    def _feed(self, sink: int, is_over: threading.Event) -> None:
        sent, pending = 0, b""
        try:
            while not is_over.is_set():
                if pending:
                    if select.select([], [sink], [], _POLL_SECONDS)[1]:
                        pending = pending[os.write(sink, pending) :]
                elif sent == len(self._chunks):
                    self._read_more(sent)
                elif pending := self._chunks[sent]:
                    sent += 1
                else:
                    return
        finally:
            os.close(sink)

    def _read_more(self, known: int) -> None:
        with self._reading:
            try:
                if len(self._chunks) == known and select.select([0], [], [], _POLL_SECONDS)[0]:
                    self._chunks.append(os.read(0, _CHUNK))
            except OSError:  # It is closed, or is not for reading.
                self._chunks.append(b"")
