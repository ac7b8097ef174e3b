"""Private copies of the user's tensors and modules, so that later changes do not reach a replay."""

from __future__ import annotations

import collections
import copy
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from observatory.lens import size

_PROBED_VALUES = 8
_DEEPEST_OBJECT = 3
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class NotReplayable(Exception):
    """Its text completes "... was not replayed: "."""


class Vault:
    """Holds each distinct tensor once, for as long as something else refers to the copy."""

    def __init__(self, budget_bytes: float) -> None:
        self.budget = budget_bytes
        self.used = 0
        self._by_content: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
        self._by_identity: dict[int, tuple[weakref.ref[Any], Any, weakref.ref[Any]]] = {}

    def keep(self, tensor: Any, quickly: bool = False) -> Any:
        """`quickly` trusts the version counter, which misses only edits through `.data`."""
        if tensor.is_meta or is_fake(tensor):
            raise NotReplayable("its tensors have no data")
        if type(tensor) not in _PLAIN or tensor.layout != torch.strided or tensor.is_quantized:
            return self.charged(tensor.detach().clone().cpu())
        mark = (None if tensor.is_inference() else tensor._version, tensor.data_ptr())
        known = self._by_identity.get(id(tensor))
        if (
            quickly
            and known
            and known[0]() is tensor
            and known[1] == mark
            and (kept := known[2]()) is not None
        ):
            return kept
        kept = self._keep_content(tensor.detach())
        marks, key = self._by_identity, id(tensor)
        marks[key] = weakref.ref(tensor, lambda _: marks.pop(key, None)), mark, weakref.ref(kept)
        return kept

    def _keep_content(self, tensor: Any) -> Any:
        flat = tensor.reshape(-1)
        probe = repr(flat[:: max(1, len(flat) // _PROBED_VALUES)].tolist())
        key = (tensor.shape, tensor.stride(), tensor.dtype, probe)
        for variant in range(2**31):
            kept = self._by_content.get((key, variant))
            if kept is None or same(kept, tensor.cpu()):
                break
        if kept is None:
            self._check(tensor.nbytes)
            kept = self._by_content[key, variant] = self.charged(tensor.to("cpu", copy=True))
        return kept

    def charged(self, tensor: Any) -> Any:
        """Counts a tensor against the budget while it lives."""
        count = tensor.numel() * tensor.element_size()
        self._check(count)
        self.used += count
        weakref.finalize(tensor, self._release, count).atexit = False
        return tensor

    def _check(self, count: int) -> None:
        if self.used + count > self.budget:
            raise NotReplayable(f"its copy would not fit in {size(self.budget)}; raise `accuracy.memory_mb`")

    def _release(self, count: int) -> None:
        self.used -= count

    def values(self, values: list[Any]) -> list[Any]:
        return [self.keep(value) if isinstance(value, torch.Tensor) else value for value in values]


def same(left: Any, right: Any) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    return bool(torch.equal(left, right) or torch.allclose(left, right, rtol=0, atol=0, equal_nan=True))


def twin_of(model: Any, tensor_for: Callable[[Any], Any]) -> Any:
    """A copy of a module with other tensors. Unlike deepcopy it runs none of the user's code."""
    twins: dict[int, Any] = {}

    def twin(value: Any, depth: int) -> Any:
        if id(value) in twins:
            return twins[id(value)]
        if isinstance(value, torch.Tensor):
            return twins.setdefault(id(value), tensor_for(value))
        if isinstance(value, types.MethodType) and isinstance(value.__self__, torch.nn.Module):
            return types.MethodType(value.__func__, twin(value.__self__, depth))
        if type(value) is tuple:
            return tuple(twin(item, depth) for item in value)
        if type(value) in (list, dict, collections.OrderedDict, collections.deque):
            twins[id(value)] = container = copy.copy(value)
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                container[key] = twin(item, depth)
            return container
        if isinstance(value, torch.fx.Graph):
            return None  # It would keep the user's module alive, and the compiled `forward` needs none.
        is_module = isinstance(value, torch.nn.Module)
        if not is_module and (depth >= _DEEPEST_OBJECT or not _is_plain_object(value)):
            return value
        twins[id(value)] = new = object.__new__(type(value))
        inner = 0 if is_module else depth + 1
        vars(new).update({name: twin(item, inner) for name, item in vars(value).items()})
        return new

    return twin(model, 0)


def _is_plain_object(value: Any) -> bool:
    kind: Any = type(value)
    has_own_life = (
        hasattr(kind, "__del__") or hasattr(kind, "__slots__") or kind.__new__ is not object.__new__
    )
    return not has_own_life and isinstance(getattr(value, "__dict__", None), dict)
