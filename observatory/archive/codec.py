"""Store values as stored text, and text as compressed blobs."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import types
import typing
import zlib
from typing import Any, TypeVar

T = TypeVar("T")

MAX_BLOB_BYTES = 256 * 2**20
MAX_VALUES = 8_000_000
"""This limit holds for one piece of JSON. Decoded, each takes up to a hundred bytes, however well it compresses."""
MAX_DEPTH = 100

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Malformed(Exception):
    """Stored bytes are not what a writer would have left. The reader adds the file's name."""


def too_many_values(text: str) -> bool:
    """Counts without decoding, so a bracket or comma within a string counts too."""
    return len(text) > MAX_VALUES and sum(map(text.count, ",:[]{}")) > MAX_VALUES


def is_readable(text: str) -> bool:
    return len(text) < MAX_BLOB_BYTES and not too_many_values(text)


def decode(text: str) -> Any:
    if too_many_values(text):
        raise Malformed(f"a piece of its data is past the limit of {MAX_VALUES:,} values")
    try:
        value = json.loads(text)
    except RecursionError:
        raise Malformed(f"data is nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise Malformed(f"data is not JSON ({error})") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        raise Malformed(f"data is nested more than {MAX_DEPTH} deep")
    return value


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, (dict, list))
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True


def key_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def deflate(text: str) -> bytes:
    return zlib.compress(text.encode(), 4)


def inflate(packed: bytes) -> str:
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(packed, MAX_BLOB_BYTES)
        if inflater.unconsumed_tail:
            raise Malformed(f"a blob inflates past the limit of {MAX_BLOB_BYTES // 2**20} MiB")
        return raw.decode()
    except (zlib.error, UnicodeDecodeError) as error:
        raise Malformed(f"a blob cannot be unpacked ({error})") from None


def checksum(row: tuple[Any, ...]) -> int:
    """Returns the CRC-32 of a row's other columns."""
    total = 0
    for column in row:
        total = zlib.crc32(column if isinstance(column, bytes) else f"{column}\0".encode(), total)
    return total


def storable(text: object) -> str:
    """SQLite refuses lone surrogates, which is what undecodable file names turn into."""
    return str(text).encode(errors="backslashreplace").decode()


def structure(shape: type[T], value: Any) -> T:
    """Rebuild a dataclass from its stored form. Unknown keys are left out, so old readers keep working."""
    return typing.cast("T", _structure(shape, value))


def _structure(shape: Any, value: Any) -> Any:
    if value is None or shape in (str, int, float, bool):
        return value
    if isinstance(shape, type) and dataclasses.is_dataclass(shape):
        hints = _fields(shape)
        return shape(**{name: _structure(hints[name], item) for name, item in value.items() if name in hints})
    origin, members = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Union, types.UnionType):
        choices = [member for member in members if member is not type(None)]
        return _structure(choices[0], value) if len(choices) == 1 else value
    if origin is tuple:
        each = members[:1] * len(value) if members[-1] is ... else members
        return tuple(_structure(member, item) for member, item in zip(each, value, strict=True))
    if members and isinstance(value, list):
        return [_structure(members[0], item) for item in value]
    if members and isinstance(value, dict):
        return {key: _structure(members[-1], item) for key, item in value.items()}
    return value


@functools.cache
def _fields(shape: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(shape)
    return {field.name: hints[field.name] for field in dataclasses.fields(shape)}
