"""Find Qualcomm's class for running on a device: `SimpleADB`, which ExecuTorch 1.7 calls `Device`."""

from __future__ import annotations

import importlib
from typing import Any

MODULE = "executorch.backends.qualcomm.export_utils"
_NAMES = ("SimpleADB", "Device")

COMMAND_RUNNERS = (f"{MODULE}:SimpleADB._adb", f"{MODULE}:ADB._exec")
FAILURES = ("adb command failed", "device command failed")
"""The message for any command that fails begins with one of these."""


def installed() -> Any:
    """Returns the class, under whichever name this ExecuTorch has it."""
    module = importlib.import_module(MODULE)
    return getattr(module, "SimpleADB", None) or module.Device


def methods(*names: str) -> list[str]:
    """Returns the hook targets of these methods in every version."""
    return [f"{MODULE}:{owner}.{name}" for owner in _NAMES for name in names]


def uses_adb(instance: object) -> bool:
    """A `Device` for Windows on Snapdragon runs on the machine itself."""
    return not getattr(instance, "is_windows_target", False)
