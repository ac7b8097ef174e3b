"""`observatory skill` gives a coding assistant its instructions."""

from __future__ import annotations

import argparse
from importlib.resources import files


def skill(options: argparse.Namespace) -> int:
    print(files("observatory").joinpath("SKILL.md").read_text(encoding="utf-8"), end="")
    return 0
