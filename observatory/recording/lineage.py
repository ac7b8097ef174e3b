"""Know which record made a live object, without keeping that object alive."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any


class Lineage:
    def __init__(self) -> None:
        self._makers: dict[int, tuple[weakref.ref[Any], int]] = {}

    def note(self, product: Any, record: int) -> None:
        core = _core(product)
        makers, key = self._makers, id(core)
        with contextlib.suppress(TypeError):  # It cannot be weakly referenced.
            makers[key] = weakref.ref(core, lambda _: makers.pop(key, None)), record

    def maker(self, product: Any) -> int | None:
        known = self._makers.get(id(_core(product)))
        return known[1] if known else None


def _core(product: Any) -> Any:
    """An ExportedProgram and its graph module count as one thing."""
    return getattr(product, "graph_module", product)
