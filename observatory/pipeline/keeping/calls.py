"""Turn the user's calls, and the live objects in their arguments, into invocations."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch

from observatory.pipeline.containers import members_of, with_members
from observatory.pipeline.invocations import Invocation, undecorated
from observatory.pipeline.keeping.models import ModelCopy
from observatory.pipeline.keeping.tensors import TensorStore
from observatory.pipeline.places import here
from observatory.pipeline.running.building import assign, calibrated, with_submodule
from observatory.recording.hooks import Call
from observatory.schema.quantization import QUANTIZE

_CONFIGURED_BY_DATACLASSES = ("executorch.", "torchao.")


@dataclasses.dataclass
class _Known:
    alive: weakref.ref[Any]
    made_by: Invocation
    attributes: dict[str, int] | None
    """These are the identities of a set-up object's attributes, by which a later assignment to one is seen."""


class CallLog:
    """Knows which invocation made each live object, for as long as that object lives."""

    def __init__(self, store: TensorStore, copy_of: Callable[[torch.nn.Module], ModelCopy]) -> None:
        self._store, self._copy_of = store, copy_of
        self._known: dict[int, _Known] = {}
        self._tensors: dict[int, torch.Tensor] = {}

    def knows(self, value: object) -> bool:
        return id(_anchor(value)) in self._known

    def note(self, value: object, made_by: Invocation, is_set_up: bool = False) -> None:
        known, anchor = self._known, _anchor(value)
        key = id(anchor)
        attributes = {name: id(it) for name, it in vars(anchor).items()} if is_set_up else None
        with contextlib.suppress(TypeError):  # It cannot be weakly referenced.
            known[key] = _Known(weakref.ref(anchor, lambda _: known.pop(key, None)), made_by, attributes)

    def note_copy(self, twin: object, original: object) -> None:
        self.note(twin, Invocation("copy:deepcopy", {"x": self.described(original)}))

    def invocation(self, call: Call, kind: str = "", in_place: bool = False) -> Invocation:
        """Describes a hooked call. This must be done before the call is made, which may change its arguments."""
        real = undecorated(call.function)
        is_constructor = real.__name__ == "__init__"
        function = type(call.instance) if is_constructor else f"{real.__module__}:{real.__qualname__}"
        args = call.args if call.instance is None or is_constructor else (call.instance, *call.args)
        made = Invocation(function, {}, here(), in_place, kind)
        given = {**dict(zip(made.parameters, args, strict=False)), **call.kwargs}
        # A `ShapesCollection` knows tensors by identity, so it would not know their copies.
        if resolve := getattr(given.get("dynamic_shapes"), "dynamic_shapes", None):
            given["dynamic_shapes"] = resolve(given["mod"], given["args"], given.get("kwargs"))
        made.arguments, made.with_grad = self.described(given), torch.is_grad_enabled()
        return made

    def awaiting_calibration(self, prepared: object, prepare: Invocation) -> list[Any]:
        """Notes that a prepared model will be calibrated, and returns the list that takes the batches."""
        batches: list[Any] = []
        self.note(prepared, Invocation(calibrated, {"model": prepare, "batches": batches}, in_place=True))
        return batches

    def described(self, value: Any) -> Any:
        """Returns the value with invocations for what can be made again, and copies for what may change."""
        try:
            return self._described(value)
        finally:
            self._tensors.clear()

    def _described(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            # Export tells one tensor that is given twice from two equal ones, which share a copy here.
            alias = (kept := self._store.keep(value)).detach()
            weakref.finalize(alias, id, kept).atexit = False  # The store holds only what is referred to.
            return self._tensors.setdefault(id(value), alias)
        if isinstance(value, torch.nn.Module) and not isinstance(value, torch.fx.GraphModule):
            return self._model(value)
        if known := self._known.get(id(_anchor(value))):
            return self._with_assignments(value, known)
        if (members := members_of(value)) is not None:
            # QNN writes the program, weights and all, into the pass jobs that it is given.
            kept = {
                key: None if key == "edge_program" else self._described(it) for key, it in members.items()
            }
            return with_members(value, kept)
        if dataclasses.is_dataclass(value) and type(value).__module__.startswith(_CONFIGURED_BY_DATACLASSES):
            return Invocation(type(value), self._described(_settings_of(value)))
        return copy.copy(value) if isinstance(value, set) else value

    def _model(self, model: torch.nn.Module) -> ModelCopy | Invocation:
        """Where `quantize_` has changed the model or a part of it, that call stands in for the part."""
        whole: ModelCopy | Invocation = self._copy_of(model)
        for path, module in model.named_modules():
            if (known := self._known.get(id(module))) and known.made_by.kind == QUANTIZE:
                whole = Invocation(with_submodule, {"model": whole, "path": path, "part": known.made_by})
        return whole

    def _with_assignments(self, value: object, known: _Known) -> Invocation:
        made = known.made_by
        if known.attributes is not None and _anchor(value) is value:
            for name, item in vars(value).items():
                if known.attributes.get(name) != id(item):
                    made = Invocation(assign, {"target": made, "name": name, "value": item}, in_place=True)
        return made


def _anchor(value: Any) -> Any:
    """A list cannot be weakly referenced, so a list of compile specs is known by its first member."""
    return value[0] if type(value) is list and value and type(value[0]).__name__ == "CompileSpec" else value


def _settings_of(config: Any) -> dict[str, Any]:
    """Returns the fields that differ from their defaults."""
    settings = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name, field.default)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.init and not (type(default) is type(value) and default == value):
            settings[field.name] = value
    return settings
