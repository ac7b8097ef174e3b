"""This is imported first of all, before observatory imports anything that a user's file might be named after."""

import os
import sys
from importlib.machinery import PathFinder

MODULES = frozenset(sys.modules)
"""What was imported before observatory was."""

# `python -m observatory` looks in the current folder first, where `statistics.py` may be the user's.
_is_the_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "observatory"
if _is_the_command and sys.path[:1] == [os.getcwd()]:
    sys.path[0] = os.devnull  # Not removed: `run` puts the script's folder in its place.


def give_way_to(folder: str) -> None:
    """The script gets its own `statistics.py`, though observatory has imported Python's and keeps that."""
    imported = {name: module for name, module in sys.modules.items() if name not in MODULES}
    shadowed = {name for name, module in imported.items() if "." not in name and _is_shadowed(module, folder)}
    for name in imported:
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


def _is_shadowed(module: object, folder: str) -> bool:
    loaded = getattr(module, "__spec__", None)
    if loaded is None or not loaded.has_location:  # Built-in and frozen modules come before any folder.
        return False
    beside = PathFinder.find_spec(loaded.name, [folder])
    return bool(
        beside and beside.origin and os.path.realpath(beside.origin) != os.path.realpath(loaded.origin)
    )
