"""Imported first of all, before observatory imports anything that a user's file might be named after."""

import os
import sys

MODULES = frozenset(sys.modules)
"""What was imported before observatory was."""

# `python -m observatory` looks in the current folder first, where `statistics.py` may be the user's.
_is_the_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "observatory"
if _is_the_command and sys.path[:1] == [os.getcwd()]:
    sys.path[0] = os.devnull  # Not removed: `run` puts the script's folder in its place.
