"""Find state that a model keeps in plain attributes, which export freezes at its first value.

Only behaviour can tell such state from a cache or a value kept for debugging. So the worker calls the model
twice, and an attribute counts if putting its old value back changes the second result.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import random
from collections.abc import Container, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from observatory.lens import Where, confined, model_line
from observatory.schema.export import Attribute

from .bytecode import line_that_writes, may_write, methods_of, reachable_code

_MOST_TRIED = 24
"""Each attribute that is tried costs runs of the model."""
_DEEPEST = 4
"""State lies close to its module, and a deeper walk would wander into libraries."""
_ABSENT = object()

_State = dict[tuple[str, str], Any]


def find(model: Any, args: Any, kwargs: Any, seconds: float) -> tuple[list[Attribute], str]:
    """Returns the attributes, or why the search could not be made."""
    codes = list(reachable_code(model)) if seconds > 0 and hasattr(model, "modules") else []
    if not any(map(may_write, codes)):
        return [], ""
    outcome = confined(lambda: _carried_over(model, args, kwargs), seconds)
    found = [Attribute(name, _where(model, path, name, codes)) for path, name in outcome.results]
    return found, "" if outcome.ending == "finished" else str(outcome)


def _where(model: Any, path: str, attribute: str, codes: list[CodeType]) -> Where:
    file, number = line_that_writes(attribute, codes, methods_of(type(model.get_submodule(path))))
    line = model_line(f'File "{file}", line {number}, in forward\n') if file else None
    return replace(line.where if line else Where(), module=path or None)


class _Caller:
    """Calls a model from a chosen state of its plain attributes, with all else the same each time."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # An attribute that only leads to a buffer, as a cache of transformers does, holds no state of its own.
        self._registered = {id(buffer): buffer for buffer in model.buffers()}
        self._buffers: dict[str, Any] = {}

    def attributes(self) -> _State:
        return {
            (path, name): _copied(value, self._registered)
            for path, module in self._model.named_modules()
            for name, value in vars(module).items()
            if name not in _own_attributes()
        }

    def hold_buffers(self) -> None:
        """Export does keep these, so each later call finds them as they are now."""
        self._buffers = {name: buffer.clone() for name, buffer in self._model.named_buffers()}

    def __call__(self, example: Any, state: _State) -> Any:
        import numpy
        import torch
        from torch.utils._pytree import tree_leaves

        with torch.no_grad():
            self._restore(state)
            torch.manual_seed(0)
            random.seed(0)
            numpy.random.seed(0)
            args, kwargs = _copied(example)
            return _copied(tree_leaves(self._model(*args, **kwargs)))

    def _restore(self, state: _State) -> None:
        for (path, name), value in state.items():
            attributes = vars(self._model.get_submodule(path))
            if value is _ABSENT:
                attributes.pop(name, None)
            else:
                attributes[name] = _copied(value, self._registered)
        for name, value in self._buffers.items():
            path, _, own = name.rpartition(".")
            held = self._model.get_submodule(path)._buffers
            is_in_place = id(held[own]) in self._registered and held[own].shape == value.shape
            held[own] = held[own].copy_(value) if is_in_place else value.clone()


def _varied(tensor: Any) -> Any:
    """An example of zeros leaves a state of zeros, and one that the model has just seen leaves the same state."""
    import torch

    if not tensor.is_floating_point():
        return tensor
    return tensor * (0.5 + torch.rand_like(tensor)) if tensor.any() else torch.randn_like(tensor)


def _carried_over(model: Any, args: Any, kwargs: Any) -> Iterator[tuple[str, str]]:
    import torch
    from torch.utils._pytree import tree_map_only

    earlier, later = (tree_map_only(torch.Tensor, _varied, (args, dict(kwargs))) for _ in range(2))
    call = _Caller(model)

    def attempt(state: _State) -> Any:
        try:
            return call(later, state)
        except Exception as error:
            return type(error).__name__

    fresh = call.attributes()
    call(earlier, {})
    used = call.attributes()
    call.hold_buffers()
    changed = {key: value for key, value in used.items() if not _equal(value, fresh.get(key, _ABSENT))}
    before = {key: fresh.get(key, _ABSENT) for key in changed}
    if not changed or _equal(second := attempt(changed), attempt(before)):
        return
    if not _equal(attempt(changed), second):
        raise RuntimeError("two calls from the same state give different results")
    tried = list(changed)[:_MOST_TRIED]
    if culprits := [key for key in tried if not _equal(attempt({**changed, key: before[key]}), second)]:
        yield from culprits
        return
    # None matters alone, so some matter together. Each that can be spared is left out.
    for key in tried:
        others = {other: value for other, value in before.items() if other != key}
        if not _equal(attempt({**changed, **others}), second):
            before = others
    yield from list(before)[:_MOST_TRIED]


@functools.cache
def _own_attributes() -> frozenset[str]:
    import torch

    return frozenset(vars(torch.nn.Module()))


def _copied(value: Any, shared: Container[int] = (), depth: int = 0) -> Any:
    """Unlike deepcopy, this takes tensors with a history, and shares what it does not know or is told to."""
    if hasattr(type(value), "detach"):
        return value if id(value) in shared else value.detach().clone()
    if depth > _DEEPEST or callable(value) or inspect.ismodule(value):
        return value
    if type(value) is tuple:
        return tuple(_copied(item, shared, depth + 1) for item in value)
    if type(value).__module__ == "numpy":
        return value.copy() if hasattr(value, "copy") else value
    if isinstance(value, (list, collections.deque, dict)):
        twin = copy.copy(value)
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            twin[key] = _copied(value[key], shared, depth + 1)
        return twin
    if isinstance(getattr(value, "__dict__", None), dict) and (twin := copy.copy(value)) is not value:
        vars(twin).update(_copied(vars(value), shared, depth + 1))
        return twin
    return value


def _equal(left: Any, right: Any) -> bool:
    import torch

    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if isinstance(left, torch.Tensor):
        alike = (left.shape, left.dtype) == (right.shape, right.dtype)
        return alike and bool(torch.allclose(left, right, rtol=1e-5, atol=1e-7, equal_nan=True))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_equal(left[key], right[key]) for key in left)
    if isinstance(left, (list, tuple, collections.deque)):
        return len(left) == len(right) and all(map(_equal, left, right))
    if type(left).__module__ == "numpy":
        return bool(left.shape == right.shape and (left == right).all())
    return _equal(vars(left), vars(right)) if hasattr(left, "__dict__") else bool(left == right)
