"""Read files of the installed ExecuTorch, without importing it."""

from __future__ import annotations

import importlib.util
from pathlib import Path


def installed_text(path: str) -> str:
    """Returns an empty string where ExecuTorch is not installed, or this version does not ship the file."""
    spec = importlib.util.find_spec("executorch")
    files = (Path(folder, path) for folder in (spec and spec.submodule_search_locations) or ())
    return next((file.read_text(encoding="utf-8") for file in files if file.is_file()), "")
