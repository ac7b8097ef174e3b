"""Find weights that a checkpoint holds under other keys than the model's, and that `strict=False` passes over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import Where
from observatory.schema.model import SKIPPED, LeftOut

from .suspicions import Suspicion

if TYPE_CHECKING:
    from observatory.pipeline.keeping import Stage

_VALUES_SAMPLED = 64
"""Any training or loading changes one of so many values."""


@dataclass
class _Skipped:
    name: str
    sample: Any
    """By these values the weight is known again, in a copy of the model too, for as long as nothing sets it."""
    key: str
    tensor: Any
    where: Where


class SkippedWeights:
    def __init__(self) -> None:
        self._by_model: dict[int, list[_Skipped]] = {}

    def note(self, model: Any, checkpoint: Mapping[str, Any], result: Any, where: Where) -> None:
        """`result` is what `load_state_dict` has returned."""
        missing = set(result.missing_keys)
        skipped = [it for it in self._by_model.pop(id(model), ()) if it.name in missing]
        if missing and result.unexpected_keys:
            unused = dict(_tensors_in({it: checkpoint.get(it) for it in result.unexpected_keys}))
            own = _left_as_they_were(model, missing)
            skipped += (
                _Skipped(name, _sample(own[name]), key, unused[key], where)
                for name, key in _paired(own, unused)
                if not _is_still(_sample(own[name]), unused[key])
            )
        if skipped:
            self._by_model[id(model)] = skipped

    def in_export(self, stage: Stage) -> Suspicion | None:
        """The model that was exported may be a wrapper around the one that was loaded, or a part of it."""
        if not (self._by_model and stage.parent and stage.parent.form in stage.models):
            return None
        model = stage.models[0]
        found = {
            name: skipped
            for skipped in (it for each in self._by_model.values() for it in each)
            for name, weight in model.weights.items()
            if _ends_alike(name, skipped.name) and _is_still(skipped.sample, weight)
            if weight.shape == skipped.tensor.shape
        }
        if not found:
            return None
        keys, where = [it.key for it in found.values()], next(iter(found.values())).where
        data = LeftOut(model.class_name, SKIPPED, list(found), where, keys)
        return Suspicion(stage.record, data, {name: it.tensor for name, it in found.items()})


def _tensors_in(checkpoint: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A trainer's checkpoint has the weights one level down, under a key such as `state_dict`."""
    for key, value in checkpoint.items():
        if isinstance(value, Mapping):
            yield from _tensors_in(value, f"{prefix}{key}.")
        elif _is_plain(value):
            yield f"{prefix}{key}", value


def _left_as_they_were(model: Any, missing: set[str]) -> dict[str, Any]:
    """A tied weight is missing under one name, and has been loaded under the other."""
    own = dict(
        (*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False))
    )
    loaded = {id(tensor) for name, tensor in own.items() if name not in missing}
    return {name: it for name, it in own.items() if id(it) not in loaded and _is_plain(it)}


def _paired(own: Mapping[str, Any], unused: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields each weight with the unused key that was meant for it: one of its shape, with the likest name."""
    free = defaultdict(list)
    for key, tensor in unused.items():
        free[tensor.shape].append(key)
    waiting = list(own)
    for are_alike in (_ends_alike, _have_one_role, lambda *_: True):
        for name in list(waiting):
            keys = free[own[name].shape]
            if key := next((it for it in keys if are_alike(name, it)), ""):
                keys.remove(key)
                waiting.remove(name)
                yield name, key


def _ends_alike(one: str, other: str) -> bool:
    return f".{one}".endswith(f".{other}") or f".{other}".endswith(f".{one}")


def _have_one_role(one: str, other: str) -> bool:
    """A role is the last part of a name, such as `bias`."""
    return one.rpartition(".")[2] == other.rpartition(".")[2]


def _is_plain(value: Any) -> bool:
    return type(value).__name__ in ("Tensor", "Parameter") and not (value.is_meta or value.is_quantized)


def _sample(tensor: Any) -> Any:
    flat = tensor.detach().flatten()
    return flat[:: 1 + len(flat) // _VALUES_SAMPLED].to("cpu", copy=True)


def _is_still(sample: Any, tensor: Any) -> bool:
    """The model may have been cast since."""
    return _is_plain(tensor) and bool(sample.to(tensor.dtype).equal(_sample(tensor)))
