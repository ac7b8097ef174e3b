"""Read raw files as tensors. The runners write bare memory; only the `.pte` says what it is."""

from __future__ import annotations

import math
from typing import Any

from observatory.schema.programs import Value


def shapes_in(text: bytes | None) -> list[list[int]]:
    """The shape files of a dynamic program have a line of sizes for each tensor."""
    lines = (text or b"").decode(errors="replace").splitlines()
    return [[int(size) for size in line.split(",") if size.strip().isdigit()] for line in lines]


def decode(data: bytes, value: Value, shape: list[int] | None = None, *, as_laid_out: bool = True) -> Any:
    """Raises ValueError where the bytes do not fit. A runner reads and writes them `as_laid_out`, in the dim order."""
    import torch

    dtype = getattr(torch, value.dtype, None)
    if value.shape is None or dtype is None:
        raise ValueError(f"a value is {value.dtype}")
    sizes = list(value.shape if shape is None else shape)
    count, spare = divmod(len(data), dtype.itemsize)
    if len(value.dynamic) == 1 and shape is None:
        sizes[value.dynamic[0]] = 1
        sizes[value.dynamic[0]] = count // (math.prod(sizes) or 1)
    if spare or count != math.prod(sizes):
        raise ValueError(f"a file of {len(data):,} bytes does not fit {value}")
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    if not (as_laid_out and value.dim_order):
        return flat.reshape(sizes)
    order = value.dim_order
    return flat.reshape([sizes[dim] for dim in order]).permute(
        [order.index(dim) for dim in range(len(order))]
    )
