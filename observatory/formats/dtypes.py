"""Name ExecuTorch's scalar types, by their numbers in scalar_type.fbs."""

from __future__ import annotations

import re
from typing import NamedTuple

MOST_DIMENSIONS = 255
"""A dim order is stored in bytes."""


class Dtype(NamedTuple):
    name: str
    width: int


_NAMES_BY_WIDTH = {
    1: {0: "uint8", 1: "int8", 11: "bool", 12: "qint8", 13: "quint8", 16: "quint4x2", 17: "quint2x4"}
    | {23: "float8_e5m2", 24: "float8_e4m3fn", 25: "float8_e5m2fnuz", 26: "float8_e4m3fnuz"},
    2: {2: "int16", 5: "float16", 15: "bfloat16", 22: "bits16", 27: "uint16"},
    4: {3: "int32", 6: "float32", 8: "complex32", 14: "qint32", 28: "uint32"},
    8: {4: "int64", 7: "float64", 9: "complex64", 29: "uint64"},
    16: {10: "complex128"},
}
_DTYPES = {
    number: Dtype(name, width) for width, names in _NAMES_BY_WIDTH.items() for number, name in names.items()
}


def dtype_of(number: int) -> Dtype:
    return _DTYPES.get(number, Dtype(f"scalar type {number}", 1))


def number_of(name: str) -> int:
    return {dtype.name: number for number, dtype in _DTYPES.items()}[name]


def bits_in(name: str) -> int:
    """Reads the bits from a name such as `int4` or `torch.float32`. A name without a number counts as a byte."""
    number = re.search(r"\d+", name)
    return int(number[0]) if number else 8
