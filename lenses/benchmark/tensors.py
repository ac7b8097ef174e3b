"""Write and read a benchmark's inputs and outputs, as the bare bytes that the runners read and write.

Files need no torch.
"""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from observatory.formats.dtypes import dtype_of, number_of
from observatory.lens import ObservatoryError, counted
from observatory.pipeline.running import bytes_of
from observatory.schema.gaps import rank, sqnr_of
from observatory.schema.plain import dtype_name
from observatory.schema.programs import Value

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def _shape_of(value: Value) -> list[int]:
    if value.shape is None:
        raise ObservatoryError(f"The standard runners take only tensors, and an input is {value.dtype}.")
    return value.shape


def _size_of(value: Value) -> int:
    return math.prod(_shape_of(value)) * dtype_of(number_of(value.dtype)).width


def made_up(value: Value, seed: int) -> bytes:
    """Makes noise for floats. Integers are zero, which is a valid index, position and token."""
    if value.dtype not in _FLOATS:
        return bytes(_size_of(value))
    noise = numpy.random.default_rng(seed).standard_normal(math.prod(_shape_of(value)))
    if value.dtype == "bfloat16":
        return bytes((noise.astype("float32").view("uint32") >> 16).astype("uint16"))
    return bytes(noise.astype(value.dtype))


def as_files(inputs: Sequence[Any], values: Sequence[Value]) -> list[bytes]:
    """Each input is a tensor, or a file with its bytes."""
    if len(inputs) != len(values):
        raise ObservatoryError(
            f"The method takes {counted(len(values), 'input')}, and was given {len(inputs)}."
        )
    return [_as_file(number, *pair) for number, pair in enumerate(zip(inputs, values, strict=True))]


def _as_file(number: int, given: Any, value: Value) -> bytes:
    wanted = f"Input {number} must be {value}" + (", at its largest" if value.dynamic else "")
    if isinstance(given, str | os.PathLike):
        try:
            content = Path(given).read_bytes()
        except OSError as error:
            raise ObservatoryError(f"Cannot open {given}: {error.strerror}.") from None
        if len(content) != _size_of(value):
            raise ObservatoryError(
                f"{wanted}, which is {_size_of(value):,} bytes. {given} has {len(content):,}."
            )
        return content
    if not hasattr(given, "dim_order"):
        raise ObservatoryError(f"{wanted}, not a {type(given).__name__}.")
    actual = Value(dtype_name(given.dtype), list(given.shape))
    if (actual.dtype, actual.shape) != (value.dtype, _shape_of(value)):
        raise ObservatoryError(f"{wanted}, not {actual}.")
    return bytes_of(given.permute(value.dim_order) if value.dim_order else given)


def sqnr_between(common: Sequence[bytes], other: Sequence[bytes], values: Sequence[Value]) -> float:
    """Returns the SQNR of the output that differs most. Integers that differ at all are simply wrong."""
    if [len(it) for it in common] != [len(it) for it in other] or len(common) != len(values):
        return -math.inf
    figures = [math.inf]
    for one, two, value in zip(common, other, values, strict=True):
        if one == two:
            continue
        if value.dtype not in _FLOATS:
            return -math.inf
        right, actual = _floats(one, value.dtype), _floats(two, value.dtype)
        # A mask's infinities are the same in both, and say nothing.
        judged = numpy.isfinite(right) | (right != actual)
        with numpy.errstate(invalid="ignore", over="ignore"):
            signal, noise = (float(numpy.square(it[judged]).sum()) for it in (right, actual - right))
        figures.append(sqnr_of(signal, noise))
    return min(figures, key=rank)


def _floats(content: bytes, dtype: str) -> Any:
    if dtype == "bfloat16":
        return (numpy.frombuffer(content, "uint16").astype("uint32") << 16).view("float32").astype("float64")
    return numpy.frombuffer(content, dtype).astype("float64")
