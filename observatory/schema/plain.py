"""Turn live values into data that is safe to store: tensors become statistics, and nothing is pickled."""

from __future__ import annotations

import dataclasses
import enum
import math
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any

_MAX_DEPTH = 40
"""No real setting is nested this deeply, and Python's own limit on recursion is still far off."""
_AS_THEY_ARE = frozenset({str, int, float, bool, type(None)})
_SAFE_TO_PRINT = frozenset(
    {"dtype", "device", "layout", "memory_format", "qscheme", "SymInt", "SymFloat", "OpOverload"}
    | {"range", "slice", "datetime", "date", "timedelta", "Decimal", "UUID"}
)
_ELEMENTS_AT_ONCE = 2**22
"""This many values take 32 MB as float64, so the statistics of a large tensor need little memory."""


def plain(value: Any, _inside: tuple[int, ...] = ()) -> Any:
    """Returns a value as plain data. An unknown object becomes its type's name, as its repr may hold user data."""
    if type(value) in _AS_THEY_ARE:
        return value
    if len(_inside) > _MAX_DEPTH or id(value) in _inside:
        return "<nested too deeply>"
    inside = (*_inside, id(value))
    if isinstance(value, (list, tuple)):
        return [plain(item, inside) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {str(plain(key)): plain(item, inside) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name), inside) for field in dataclasses.fields(value)}
    if isinstance(value, (set, frozenset)):
        return sorted((plain(item, inside) for item in value), key=str)
    return _plain_leaf(value)


def _plain_leaf(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if is_tensor(value):
        return statistics(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray):
        return _array_statistics(value) if value.shape else plain(value[()])
    if numpy and isinstance(value, numpy.bool_):
        return bool(value)
    if isinstance(value, numbers.Complex):
        return str(value)
    if isinstance(value, (str, os.PathLike)) or type(value).__name__ in _SAFE_TO_PRINT:
        return str(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return f"<{len(value):,} bytes>"
    return f"<{getattr(value, '__qualname__', None) or type(value).__qualname__}>"


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def statistics(tensor: Any) -> dict[str, Any]:
    """Returns a tensor's shape, dtype and device, the spread of its values, and how many are NaN or infinite."""
    from torch._subclasses.fake_tensor import is_fake

    shape = ["ragged"] if tensor.is_nested else plain(tuple(tensor.shape))
    facts = {"shape": shape, "dtype": dtype_name(tensor.dtype), "device": str(tensor.device)}
    if tensor.is_meta or is_fake(tensor):
        return {**facts, "values": "unavailable: the tensor has no data"}
    try:
        return {**facts, **_of_values(tensor)}
    except Exception as error:  # Some dtypes and subclasses have no arithmetic.
        return {**facts, "values": f"unavailable: {type(error).__name__} on reading them"}


def _of_values(tensor: Any) -> dict[str, Any]:
    import torch

    facts = {}
    values = tensor.detach().to_dense() if tensor.is_mkldnn else tensor.detach()
    if values.is_quantized or type(values).__module__.startswith("torchao"):
        values = values.dequantize()
    if values.is_nested or values.layout != torch.strided:
        values = (values.coalesce() if values.is_sparse else values).values()
        facts["values"] = "of the stored entries only"
    if values.is_complex():
        values, facts["values"] = values.abs(), "of the magnitudes"
    # In parts, so that a large tensor is never copied whole; on the CPU, since not every device has float64.
    parts = (part.cpu().double().numpy(force=True) for part in values.reshape(-1).split(_ELEMENTS_AT_ONCE))
    return {**facts, **_spread(parts)}


def _array_statistics(array: Any) -> dict[str, Any]:
    facts = {"shape": list(array.shape), "dtype": str(array.dtype)}
    return {**facts, **_spread([array.astype("float64").ravel()])} if array.dtype.kind in "biuf" else facts


def _spread(parts: Any) -> dict[str, Any]:
    """`min`, `max`, `mean` and `std` are of the finite values, and NaN where there are none."""
    import numpy

    count = nan = infinite = 0
    low, high, mean, squares = math.inf, -math.inf, 0.0, 0.0
    for part in parts:
        nan += int(numpy.isnan(part).sum())
        infinite += int(numpy.isinf(part).sum())
        finite = part[numpy.isfinite(part)]
        if finite.size:
            with numpy.errstate(all="ignore"):
                shift, total = float(finite.mean()) - mean, count + finite.size
                squares += float(finite.var()) * finite.size + shift * shift * count * finite.size / total
            mean, count = mean + shift * finite.size / total, total
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    figures = (low, high, mean, math.sqrt(squares / count)) if count else (math.nan,) * 4
    return {**dict(zip(("min", "max", "mean", "std"), figures, strict=True)), "nan": nan, "inf": infinite}
