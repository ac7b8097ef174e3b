"""Rebind the names that `from x import f` has already made."""

from __future__ import annotations

import ctypes
import sys
import traceback
from collections.abc import Iterable
from types import ModuleType
from typing import Any

Swaps = dict[int, Any]
"""This maps the id of an object to the object that takes its place."""


def rebind_everywhere(swaps: Swaps) -> None:
    """In every module, and in the functions that are running now."""
    if not swaps:
        return
    rebind_in(sys.modules.copy().values(), swaps)
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if str(frame.f_globals.get("__name__")).startswith("observatory."):
            continue
        _rebind(frame.f_globals, swaps)
        # Before 3.13 a function's f_locals is a copy, which has to be written back.
        if _rebind(frame.f_locals, swaps) and sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def rebind_in(modules: Iterable[Any], swaps: Swaps) -> None:
    for module in modules:
        if issubclass(type(module), ModuleType):
            # Not vars(): a lazy module loads itself when any attribute is asked for.
            _rebind(object.__getattribute__(module, "__dict__"), swaps)


def _rebind(namespace: Any, swaps: Swaps) -> bool:
    if swaps.keys().isdisjoint(map(id, list(namespace.values()))):
        return False
    for name, value in list(namespace.items()):
        if id(value) in swaps:
            namespace[name] = swaps[id(value)]
    return True
