"""Notice what the user's model is given after its export, while the program from before is still called."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from observatory.lens import Record, Session, Step, Where
from observatory.pipeline.keeping import shipped_methods
from observatory.schema.export import EXPORT
from observatory.schema.handovers import Run
from observatory.schema.lowering import LOWERING
from observatory.schema.model import LOADED_LATE, SET_LATE, WRITTEN_LATE, LeftOut
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT

from .suspicions import Suspicion, numbers_of
from .tensor_marks import TensorMarks


@dataclass
class _Load:
    names: set[str]
    where: Where
    after: int
    """This is the newest record at that time."""


@dataclass
class _Exported:
    """This is the newest export of a model. A script that exports again knows that the earlier program is another."""

    model: weakref.ref[Any]
    record: int
    numbers: dict[str, float]
    tensors: TensorMarks
    was_loaded: bool
    """A later load of such a model may only put back what it had, as after the export of averaged weights."""
    loads: list[_Load] = field(default_factory=list)
    suspected: dict[str, float] = field(default_factory=dict)
    """These are the changed numbers that have been looked into."""


class ExportedModels:
    def __init__(self) -> None:
        self._exported: list[_Exported] = []
        self._loaded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._newest = 0

    def follow(self, step: Step) -> None:
        self._newest = max(self._newest, step.id)
        if step.kind in (CONVERT, LOWERING, PROGRAM):
            for exported, alive in self._alive():
                exported.tensors.forget_writes(alive)
        model = step.live.model if step.kind == EXPORT and step.status == "ok" else None
        if not hasattr(model, "modules") or hasattr(model, "graph"):
            return
        parts = _parts_of(model)
        # A model that shares a part with this one, as another wrapper does, has been exported again.
        self._exported = [
            it for it in self._exported if it.model() and parts.isdisjoint(_parts_of(it.model()))
        ]
        was_loaded = not parts.isdisjoint(self._loaded)
        self._exported.append(
            _Exported(weakref.ref(model), step.id, numbers_of(model), TensorMarks(model), was_loaded)
        )

    def note_a_load(self, loaded: Any, keys: Iterable[str], where: Where) -> None:
        self._loaded[id(loaded)] = loaded
        for exported, model in self._alive():
            if id(loaded) not in _parts_of(model):
                continue
            exported.tensors = TensorMarks(model)
            if not exported.was_loaded:
                path = next(path for path, module in model.named_modules() if module is loaded)
                names = {f"{path}.{key}".lstrip(".") for key in keys}
                exported.loads.append(_Load(names, where, self._newest))

    def changed_before(self, run: Run, session: Session) -> Iterator[Suspicion]:
        """Yields what the models behind a program have been given since, once for each change."""
        for exported, model in self._alive():
            now = numbers_of(model)
            changed = {name: now[name] for name, it in exported.numbers.items() if now.get(name, it) != it}
            written = exported.tensors.changed_in(model, with_buffers=not _has_state(run, session))
            if not (run.program and (exported.loads or written or changed != exported.suspected)):
                continue
            lineage = session.record(run.program).lineage()
            if not (export := next((it for it in lineage if it.id == exported.record), None)):
                continue
            found = (
                _loaded_late(exported, lineage)
                or _written_late(written, export)
                or _set_late(exported, changed, export)
            )
            if found:
                exported.loads, exported.suspected, exported.tensors = [], changed, TensorMarks(model)
                found.inputs = [it.clone() if hasattr(it, "clone") else it for it in run.inputs]
                yield found

    def exported_by(self, record: int) -> Any:
        """Returns the live model of which that is the newest export, or None."""
        return next((model for it, model in self._alive() if it.record == record), None)

    def _alive(self) -> list[tuple[_Exported, Any]]:
        return [(it, model) for it in self._exported if (model := it.model()) is not None]


def _loaded_late(exported: _Exported, lineage: list[Record]) -> Suspicion | None:
    """An export shares its weights with the model, until a conversion or a lowering takes their values."""
    taken_at = min((it.id for it in lineage if it.kind in (CONVERT, LOWERING)), default=0)
    late, model = [it for it in exported.loads if it.after >= taken_at], exported.model()
    if not late or model is None:
        return None
    own = (*model.named_parameters(), *model.named_buffers())
    values = {name: it.detach().clone() for name, it in own if any(name in load.names for load in late)}
    data = LeftOut(type(model).__name__, LOADED_LATE, list(values), late[0].where)
    return Suspicion(exported.record, data, values)


def _has_state(run: Run, session: Session) -> bool:
    """Then the model's own calls write to its buffers."""
    return any(it.has_state for it in shipped_methods(session).values() if it.record == run.program)


def _written_late(written: dict[str, Any], export: Record) -> Suspicion | None:
    if not written:
        return None
    data = LeftOut(export.data["model"], WRITTEN_LATE, list(written), export.where())
    return Suspicion(export.id, data, {name: it.detach().clone() for name, it in written.items()})


def _set_late(exported: _Exported, changed: dict[str, float], export: Record) -> Suspicion | None:
    if not changed:
        return None
    data = LeftOut(export.data["model"], SET_LATE, list(changed), export.where())
    data.numbers = {name: (exported.numbers[name], value) for name, value in changed.items()}
    return Suspicion(exported.record, data, changed)


def _parts_of(model: Any) -> set[int]:
    return set(map(id, model.modules()))
