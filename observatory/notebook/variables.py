"""Note which recorded objects a cell has replaced. `analysis/history.py` draws the conclusions."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from observatory.archive.records import Record
from observatory.recording.recorder import Recorder
from observatory.schema.export import EXPORT

_ITEMS_READ = 100


class Variables:
    """Follows one session from cell to cell."""

    def __init__(self) -> None:
        self._records = 0
        self._kinds_by_cell: dict[str, set[str]] = {}
        self._makers: dict[str, Record] = {}

    def cell_ended(self, recorder: Recorder, namespace: dict[str, Any]) -> None:
        session, header = recorder.session, recorder.header
        redone, rebound = dict(header.get("redone", {})), dict(header.get("rebound", {}))

        firsts = session._reader.first_calls(after=self._records)
        self._records = session.count()
        if recorder.cell:
            cell = recorder.cell[0]
            earlier = self._kinds_by_cell.setdefault(cell, set())
            if again := {kind: first for kind, first in firsts.items() if kind in earlier}:
                redone[cell] = {**redone.get(cell, {}), **again}
            earlier.update(firsts)

        makers = {
            name: session.record(maker).root
            for name, value in _torch_objects(namespace)
            if (maker := recorder.lineage.maker(value))
        }
        for name, new in makers.items():
            old = self._makers.get(name, new)
            if old.id < new.id and old.kind == new.kind and _models(old) == _models(new):
                rebound[str(old.id)] = new.id
        self._makers = makers

        if redone or rebound:
            recorder.note(redone=redone, rebound=rebound, held=sorted({it.id for it in makers.values()}))


def _torch_objects(namespace: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Looks only one level into lists and dicts, since to look into any other object could run the user's code."""
    for name, value in list(namespace.items()):
        if name.startswith("_") or name == "Out":  # IPython keeps every result.
            continue
        items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        for index, item in enumerate(list(itertools.islice(items, _ITEMS_READ))):
            if str(type(item).__module__).startswith(("torch.", "executorch.")):
                yield f"{name}[{index}]", item


def _models(call: Record) -> set[str]:
    """Returns the classes that it began with. To use a variable again for another model replaces nothing."""
    exports = (it for it in (call, *call.lineage()) if it.kind == EXPORT and not it.sources)
    return {export.data.get("model", "") for export in exports}
