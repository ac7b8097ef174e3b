"""Name a change by what it does, so that its key is the same whatever words describe it."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import os
from collections.abc import Iterable, Mapping

from observatory.pipeline.invocations import Invocation
from observatory.pipeline.places import Place


def key_of(parts: Iterable[object]) -> str:
    """Returns a short digest of these parts, in whichever order they come.

    It is the same in another run of the script.
    """
    texts = sorted(set(map(_stable_text, parts)))
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


def _stable_text(value: object) -> str:
    if isinstance(value, Place):
        # Without the folder, since a script may be run again from a copy of it.
        frame = value.frames[0]
        return f"{os.path.basename(frame.file)}:{frame.line}:{frame.end}"
    if isinstance(value, Invocation):
        return f"{value.name}({_stable_text(value.place or value.arguments)})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return f"{type(value).__name__}{_stable_text(fields)}"
    if isinstance(value, Mapping):
        return _stable_text(list(value.items()))
    if isinstance(value, (list, tuple)):
        return f"({', '.join(map(_stable_text, value))})"
    if isinstance(value, (set, frozenset)):  # Their order changes from one process to the next.
        return _stable_text(sorted(map(_stable_text, value)))
    if inspect.isfunction(value):
        return f"{value.__qualname__}:{value.__code__.co_firstlineno}"
    return repr(value)
