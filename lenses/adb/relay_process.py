"""Pass a child's output on unchanged, and report a copy. `relay.py` starts it.

Its arguments are descriptors, three for each stream: source, target and report. It lives as long as something can
write to a source, even if the script has ended. When the other end of a report is shut, it passes on what the source
holds at that moment, and closes the report.
"""

import contextlib
import os
import select
import signal
import sys

_WHOLE_PIPE = 2**20
"""Linux lets a pipe hold this much by default at most, so one read empties it."""
_SLOW_READER_SECONDS = 0.1
"""A target that takes nothing for this long is not being read, and must not hold up the caller's wait."""


def relay(source: int, target: int, report: int) -> None:
    pending = memoryview(b"")
    while True:
        readable, writable = _ready([report] if pending else [report, source], [target] if pending else [])
        if report in readable:
            break
        if writable:
            pending = _write_some(target, pending)
        elif chunk := os.read(source, _WHOLE_PIPE):
            _tell(report, chunk)
            pending = memoryview(chunk)
        else:
            return
    if _ready([source], [], 0)[0]:
        _tell(report, chunk := os.read(source, _WHOLE_PIPE))
        pending = memoryview(bytes(pending) + chunk)
    # The caller may read only after its wait, which this would otherwise hold up.
    while pending and _ready([], [target], _SLOW_READER_SECONDS)[1]:
        pending = _write_some(target, pending)
    os.close(report)
    while pending or (pending := memoryview(os.read(source, _WHOLE_PIPE))):
        _ready([], [target])
        pending = _write_some(target, pending)


def _ready(reads: list[int], writes: list[int], seconds: float | None = None) -> tuple[list[int], list[int]]:
    return select.select(reads, writes, [], seconds)[:2]


def _write_some(target: int, data: memoryview) -> memoryview:
    """Writes no more than a writable pipe is sure to take without blocking, and returns the rest."""
    with contextlib.suppress(BlockingIOError):
        return data[os.write(target, data[: select.PIPE_BUF]) :]
    return data


def _tell(report: int, data: bytes) -> None:
    with contextlib.suppress(OSError):  # Whatever befalls the record, the user's output must go on.
        while data:
            data = data[os.write(report, data) :]


def main(descriptors: list[int]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    for start in range(0, len(descriptors), 3):
        # A fork is no child of the script, which may be counting its own.
        if not os.fork():
            # `select` takes only low numbers.
            own = [os.dup(each) for each in descriptors[start : start + 3]]
            for each in descriptors:
                os.close(each)
            # If the reader has gone, closing the source tells adb, as it would have been told.
            with contextlib.suppress(OSError):
                relay(*own)
            os._exit(0)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
