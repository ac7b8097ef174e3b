"""Find Qualcomm's class for running on a device: `SimpleADB`, which ExecuTorch 1.7 calls `Device`."""

from __future__ import annotations

import importlib
from typing import Any

MODULE = "executorch.backends.qualcomm.export_utils"

COMMAND_RUNNER = f"{MODULE}:SimpleADB._adb|ADB._exec"
FAILURES = ("adb command failed", "device command failed")
"""The message for any command that fails begins with one of these."""


def installed() -> Any:
    """Returns the class, under whichever name this ExecuTorch has it."""
    module = importlib.import_module(MODULE)
    return getattr(module, "SimpleADB", None) or module.Device


def method(name: str) -> str:
    """Returns the hook target of one of its methods."""
    return f"{MODULE}:SimpleADB.{name}|Device.{name}"


def uses_adb(instance: object) -> bool:
    """A `Device` for Windows on Snapdragon runs on the machine itself."""
    return not getattr(instance, "is_windows_target", False)
