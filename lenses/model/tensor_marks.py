"""Tell which of a model's tensors have been replaced or written to, without reading their values."""

from __future__ import annotations

from typing import Any


class TensorMarks:
    def __init__(self, model: Any) -> None:
        tensors = _tensors_of(model)
        self._forms = _forms_of(tensors)
        self._identities = {name: id(it) for name, it in tensors.items()}
        self.forget_writes(model)

    def forget_writes(self, model: Any) -> None:
        """An export shares its tensors with the model, so a write reaches it until a later stage takes the values."""
        self._writes = {name: _writes_to(it) for name, it in _tensors_of(model).items()}

    def changed_in(self, model: Any, with_buffers: bool) -> dict[str, Any]:
        """Returns none for a model that has been trained, cast, quantized or rebuilt, since the user knows of that."""
        tensors = _tensors_of(model)
        changed = {
            name: it
            for name, it in tensors.items()
            if (id(it), _writes_to(it)) != (self._identities.get(name), self._writes.get(name))
        }
        if not changed or _forms_of(tensors) != self._forms:
            return {}
        weights = dict(model.named_parameters())
        trained = [name for name, it in weights.items() if it.requires_grad]
        has_gradients = any(it.grad is not None for name, it in weights.items() if name in changed)
        if has_gradients or 2 * sum(name in changed for name in trained) > len(trained):
            return {}
        return {name: it for name, it in changed.items() if with_buffers or name in weights}


def _tensors_of(model: Any) -> dict[str, Any]:
    return dict((*model.named_parameters(), *model.named_buffers()))


def _forms_of(tensors: dict[str, Any]) -> dict[str, object]:
    return {name: (type(it), it.dtype, it.device, it.shape) for name, it in tensors.items()}


def _writes_to(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
