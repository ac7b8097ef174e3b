"""Check what the bodies of rows must look like, so that nothing further on has to doubt them."""

from __future__ import annotations

from typing import Any

from observatory.archive.codec import Malformed

# A type stands for itself, `[x]` for a list of x, `{str: x}` for a mapping to x, and a tuple for a fixed list.
_SITE = {"file": str, "line": int}
_FAILURE = {"chain": [{"type": str, "message": str, "frames": [_SITE]}], "where": {str: str | int | None}}

RECORD = {
    "summary": str,
    "site": _SITE,
    "cell": (str, int),
    "error": _FAILURE,
    "own": bool,
    "sources": [int],
    "graphs": {str: str},
    "before": {str: str},
    "data_blob": str,
}
SESSION = {
    "versions": {str: str},
    "platform": str,
    "command": [str],
    "variables": {str: str},
    "began": str,
    "seconds": int | float,
    "process": (int, str | None),
    "parent": int,
    "lenses": {str: dict},
    "off": [str],
    "unmet": {str: [str]},
    "redone": {str: {str: int}},
    "rebound": {str: int},
    "held": [int],
    "records": int,
    "stopped": str,
    "signal": str,
    "error": _FAILURE,
    "data": dict,
    "data_blob": str,
}


def checked(body: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Any field may be absent, and unknown ones are let through for a later writer's sake."""
    if not isinstance(body, dict):
        raise Malformed("the body of a row is no JSON object")
    for name, value in body.items():
        if name in fields and not _fits(value, fields[name]):
            raise Malformed(f"a row's {name} has the wrong shape")
    if "error" in body and not body["error"]["chain"]:
        raise Malformed("a row's error is empty")
    return body


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, tuple):
        return isinstance(value, list) and len(value) == len(shape) and all(map(_fits, value, shape))
    if not isinstance(shape, dict):
        return isinstance(value, shape)
    if not isinstance(value, dict):
        return False
    if str in shape:
        return all(_fits(item, shape[str]) for item in value.values())
    return all(name in value and _fits(value[name], each) for name, each in shape.items())
