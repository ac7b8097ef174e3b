"""Note which lines of a few files run, and in what order."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

from observatory.proving.observations import Arc


class LineTracer:
    def __init__(self, names: Collection[str]) -> None:
        """`names` are the real paths of files, or the names under which cells are compiled."""
        from torch._dynamo.eval_frame import skip_code

        self.arcs: set[Arc] = set()
        self._names = names
        self._known: dict[str, str | None] = {}
        # Dynamo would otherwise try to compile the tracer itself.
        for function in (self._on_call, self._name_of, _on_line):
            skip_code(function.__code__)

    def start(self) -> None:
        if self._names:
            sys.settrace(self._on_call)

    def pause(self) -> None:
        if self._names:
            sys.settrace(None)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[set[Arc]]:
        """Yields the arcs of the block alone."""
        self.arcs = set()
        self.start()
        try:
            yield self.arcs
        finally:
            self.pause()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        file = frame.f_code.co_filename
        name = self._known[file] if file in self._known else self._name_of(file)
        if name is None:
            return None
        return functools.partial(_on_line, self.arcs, name, [0])

    def _name_of(self, file: str) -> str | None:
        self._known[file] = next((it for it in (file, os.path.realpath(file)) if it in self._names), None)
        return self._known[file]


def _on_line(arcs: set[Arc], name: str, last: list[int], frame: FrameType, event: str, _: object) -> Any:
    if event in ("line", "return"):
        line = frame.f_lineno if event == "line" else 0
        arcs.add((name, last[0], line))
        last[0] = line
    return frame.f_trace
