"""Work out what a transform did to the live modules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from observatory.schema.transforms import FloatLayer, Transform


class Mark(NamedTuple):
    """A module's mark differs once it, or one of its tensors, has been replaced or written to."""

    kind: type
    tensors: list[tuple[object, ...]]
    quantized: bool


def _own_tensors(module: nn.Module) -> Iterator[Tensor]:
    yield from module.parameters(recurse=False)
    yield from module.buffers(recurse=False)


def _is_quantized(tensor: Tensor) -> bool:
    return type(tensor).__module__.startswith("torchao.") or tensor.dtype in (torch.int8, torch.uint8)


def marks(model: nn.Module) -> dict[str, Mark]:
    def mark(tensor: Tensor) -> tuple[object, ...]:
        is_plain = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_inference()
        return type(tensor), tensor.dtype, tensor.shape, is_plain and (tensor.data_ptr(), tensor._version)

    return {
        path: Mark(type(it), list(map(mark, _own_tensors(it))), any(map(_is_quantized, _own_tensors(it))))
        for path, it in model.named_modules()
    }


def stored_bytes(model: nn.Module) -> int:
    return sum(map(_stored_bytes, (*model.parameters(), *model.buffers())))


def _stored_bytes(tensor: Any) -> int:
    """torchao keeps a 4-bit value in a byte until the backend packs it."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return int(tensor.nbytes)
    if bits := re.search(r"int(\d)$", str(getattr(tensor, "target_dtype", ""))):
        return int(tensor.numel() * int(bits[1]) // 8 + tensor.scale.nbytes)
    return sum(_stored_bytes(getattr(tensor, part)) for part in tensor.__tensor_flatten__()[0])


def note_float_layers(data: Transform, model: nn.Module) -> None:
    for path, module in model.named_modules():
        if isinstance(module, (nn.Linear, nn.Embedding)):
            weight, is_linear = module.weight, isinstance(module, nn.Linear)
            data.linears += is_linear
            if not _is_quantized(weight):
                layers = data.float_linears if is_linear else data.float_embeddings
                layers.append(FloatLayer(path, weight.shape[1], weight.numel(), weight.nbytes))
