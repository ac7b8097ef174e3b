"""Keep what `quantize_` found in each layer that it changed.

What is exported later may be a wrapper around the model that was quantized, or only a part of it. So its float form
is made layer by layer.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils.weak import WeakIdKeyDictionary

from observatory.pipeline.keeping.models import ModelCopy
from observatory.pipeline.keeping.tensors import TensorStore, same


@dataclass(frozen=True, order=True)
class QuantizeCall:
    record: int
    name: str
    label: str = ""
    """Where an exporter made the call, this labels its rung."""


@dataclass
class _Change:
    call: QuantizeCall
    former: Module
    owner: ModelCopy
    """The store counts the former tensors for as long as this lives."""
    left: list[Tensor]


class QuantizedLayers:
    """Remembers what `quantize_` changed in each layer, for as long as the user's own layer lives."""

    def __init__(self, store: TensorStore) -> None:
        self._store = store
        self._changes = WeakIdKeyDictionary()

    def note(self, call: QuantizeCall, before: ModelCopy, model: Module) -> None:
        formers = before.modules()
        for path, layer in model.named_modules():
            if path in formers and _kinds(formers[path]) != _kinds(layer):
                left = self._store.values(list(_plain_tensors(layer)))
                self._changes.setdefault(layer, []).append(_Change(call, formers[path], before, left))

    def rungs_behind(self, model: Module, since: int = 0) -> list[tuple[QuantizeCall, dict[int, Module]]]:
        """Returns the last of each run of calls with one label, and stand-ins for the layers as the first found them.

        It is empty if a layer has been given other weights since, as by loading a quantized checkpoint.
        """
        changed = [
            (layer, changes)
            for layer in model.modules()
            if (changes := [it for it in self._changes.get(layer, ()) if it.call.record > since])
        ]
        if not all(_still_holds(layer, changes[-1].left) for layer, changes in changed):
            return []
        calls = sorted({it.call for _, changes in changed for it in changes})
        rungs = []
        for _, group in itertools.groupby(calls, lambda it: it.label):
            run = list(group)
            stand_ins = {
                id(layer): _stand_in(layer, undone[0].former)
                for layer, changes in changed
                if (undone := [it for it in changes if it.call >= run[0]])
            }
            rungs.append((run[-1], stand_ins))
        return rungs


def has_quantized_weights(model: Module) -> bool:
    is_unwrapped = any(type(it).__name__ == "UnwrapTensorSubclass" for it in model.modules())
    return is_unwrapped or any(type(it).__module__.startswith("torchao.") for it in model.parameters())


def _kinds(layer: Module) -> tuple[type, dict[str, type]]:
    return type(layer), {name: type(it) for name, it in layer._parameters.items()}


def _plain_tensors(layer: Module) -> Iterator[Tensor]:
    """torchao's `unwrap_tensor_subclass` moves the parts of a weight into a parametrization."""
    moved = layer._modules.get("parametrizations")
    waiting = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    if moved:
        waiting += moved.parameters()
    while waiting:
        if is_traceable_wrapper_subclass(tensor := waiting.pop()):
            waiting += (getattr(tensor, part) for part in tensor.__tensor_flatten__()[0])
        elif isinstance(tensor, torch.Tensor):
            yield tensor


def _still_holds(layer: Module, left: list[Tensor]) -> bool:
    now = [it.detach().cpu() for it in _plain_tensors(layer) if not it.is_meta]
    return all(any(same(kept, it) for it in now) for kept in left)


def _stand_in(layer: Module, former: Module) -> Module:
    """Returns a layer with the former class and tensors, and the present mode, hooks and children."""
    stand_in = object.__new__(type(former))
    vars(stand_in).update(
        vars(former) | vars(layer),
        _parameters=former._parameters,
        _buffers=former._buffers,
        _modules={name: layer._modules.get(name, it) for name, it in former._modules.items()},
    )
    return stand_in
