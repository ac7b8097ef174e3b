"""Read what `quantize_` made of each weight, and why it left some in float."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from observatory.formats.dtypes import bits_in
from observatory.schema.gaps import sqnr_of
from observatory.schema.quantization import FILTERED_OUT, NO_CONFIG_FOR_IT, Weight

_VALUES_MEASURED = 2**17
"""So many values of each weight are enough for its SQNR, and copying them costs little."""


class WeightsBefore:
    """Notes the weights before `quantize_`. It copies only a few rows, so that the float weights are still freed."""

    def __init__(self, model: object) -> None:
        self._before = {
            (path, name): (_in_float(path, module, name, tensor), _rows(tensor).clone())
            for path, module, name, tensor in _matrices(model)
            if not _is_quantized(tensor) and tensor.is_floating_point()
        }

    def as_left(self, model: nn.Module, config: object, filter_fn: object) -> list[Weight]:
        modules = dict(model.named_modules())
        for (path, name), (weight, rows) in self._before.items():
            module = modules.get(path)
            tensor = getattr(module, "_parameters", {}).get(name)
            if _is_quantized(tensor):
                _describe(weight, tensor, rows)
            elif tensor is None or type(module).__name__ != weight.module_type:
                weight.why_float = f"its module became a {type(module).__name__}, which is not looked into"
            else:
                weight.why_float = _why_float(weight, module, config, filter_fn)
        return [weight for weight, _ in self._before.values()]


def _matrices(model: object) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    if not isinstance(model, nn.Module):
        return
    for path, module in model.named_modules():
        for name, tensor in module._parameters.items():
            if (
                tensor is not None
                and not nn.parameter.is_lazy(tensor)
                and tensor.dim() > 1
                and tensor.numel()
            ):
                yield path, module, name, tensor


def _is_quantized(tensor: object) -> bool:
    return type(tensor).__module__.startswith("torchao.")


def _named(value: object) -> str:
    return str(getattr(value, "value", value)).removeprefix("torch.").replace("_", " ")


def _in_float(path: str, module: nn.Module, name: str, tensor: Tensor) -> Weight:
    count = tensor.numel() * tensor.element_size()
    return Weight(path, type(module).__name__, name, list(tensor.shape), count, count, _named(tensor.dtype))


def _rows(tensor: Tensor) -> Tensor:
    count = max(1, _VALUES_MEASURED * len(tensor) // tensor.numel())
    first = (len(tensor) - count) // 2
    return tensor.detach()[first : first + count] if first > 0 else tensor.detach()


def _describe(weight: Weight, tensor: Any, rows: Tensor) -> None:
    """torchao's tensor classes share most of these attributes, and none has them all."""
    parts = {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    values = parts.pop("qdata", None)
    dtype = getattr(tensor, "target_dtype", None) or getattr(values, "dtype", None)
    is_packed = values is None or values.numel() != tensor.numel()
    weight.dtype = type(tensor).__name__.removesuffix("Tensor") if is_packed else _named(dtype)
    weight.bytes = tensor.numel() * bits_in(weight.dtype) // 8 + getattr(parts.get("scale"), "nbytes", 0)

    block = math.prod(getattr(tensor, "block_size", None) or ())
    if block == tensor.numel():
        weight.scheme = "per tensor"
    elif block == tensor.numel() // len(tensor):
        weight.scheme = "per channel"
    else:
        weight.scheme, weight.group_size = ("per group", block) if block > 1 else ("packed", None)
    if (zero_point := parts.get("zero_point")) is not None and not zero_point.is_meta:
        weight.scheme += " affine" if zero_point.any() else " symmetric"
    dynamic = getattr(tensor, "activation_quantization", None)
    weight.activations = (
        _named(dynamic) if dynamic else "dynamic" if getattr(tensor, "act_quant_kwargs", None) else "float"
    )
    # Not every one of torchao's classes can be sliced.
    with contextlib.suppress(NotImplementedError, AssertionError, RuntimeError):
        error = _rows(tensor).dequantize().to(rows.device).double() - rows.double()
        weight.sqnr = sqnr_of(float(rows.double().square().sum()), float(error.square().sum()))


def _why_float(weight: Weight, module: object, config: Any, filter_fn: object) -> str:
    if hasattr(config, "fqn_to_config"):
        return NO_CONFIG_FOR_IT
    is_default = filter_fn is None or getattr(filter_fn, "__module__", "").startswith("torchao.")
    if is_default and isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return "quantize_ passes over the projection of a MultiheadAttention"
    if is_default and not isinstance(module, nn.Linear):
        return "without a filter_fn, quantize_ takes only nn.Linear"
    granularity = getattr(config, "weight_granularity", None) or getattr(config, "granularity", config)
    group, width = getattr(granularity, "group_size", None), weight.shape[-1]
    if isinstance(module, nn.Linear) and isinstance(group, int) and group > 0 and width % group:
        return f"its input width of {width} does not divide by the group size of {group}"
    return f"{type(config).__name__} left it as it was" if is_default else FILTERED_OUT
