"""A delegate's compile specs as named options."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from observatory.schema.plain import plain

_QNN_KEY = "qnn_compile_spec"
_LONGEST_TEXT = 200


def options_of(specs: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for spec in specs or ():
        value = bytes(spec.value)
        options |= qnn_options(value) if spec.key == _QNN_KEY else {spec.key: _readable(value)}
    return options


@functools.lru_cache(maxsize=32)  # Decoding starts flatc.
def qnn_options(flatbuffer: bytes) -> dict[str, Any]:
    """Every field, by its dotted path, such as `backend_options.htp_options.precision`."""
    from executorch.backends.qualcomm.serialization.qc_schema_serialize import flatbuffer_to_option

    return dict(_flattened(plain(flatbuffer_to_option(flatbuffer)), ""))


def _flattened(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}".lstrip("."))
    elif value is not None:
        yield path, value


def _readable(value: bytes) -> str:
    text = value.decode(errors="replace")
    if len(value) <= _LONGEST_TEXT and text.isprintable() and "\N{REPLACEMENT CHARACTER}" not in text:
        return text
    return value.hex() if len(value) <= 16 else f"<{len(value):,} bytes>"
