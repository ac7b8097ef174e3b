"""Describe the process that records a session."""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import platform
import sys
from typing import Any

import psutil

from observatory.recording.masking import Secrets

DISTRIBUTION = "executorch-observatory"
_PACKAGES = (DISTRIBUTION, "executorch", "torch", "torchao", "onnxruntime-qnn")
_VARIABLES = ("QNN_SDK_ROOT", "ANDROID_NDK_ROOT", "ANDROID_SERIAL", "OMP_NUM_THREADS")


def versions() -> dict[str, str]:
    """Reads the versions from metadata, so that nothing is imported."""
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def describe_process(secrets: Secrets) -> dict[str, Any]:
    # A kernel's command line is only the paths of its launcher and its connection file.
    in_a_kernel = "ipykernel_launcher" in "".join(sys.argv[:1])
    return {
        "versions": versions(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "command": ["ipykernel"] if in_a_kernel else secrets.command(sys.argv),
        "variables": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def process_mark(pid: int) -> str | None:
    """Tells a running process from a later one with the same id, on this machine or another."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from boot, because setting the clock moves both.
        born = round(process.create_time() - psutil.boot_time(), 1)
    except (psutil.Error, ValueError, OverflowError):
        return None
    return hashlib.sha256(f"{platform.node()} {born}".encode()).hexdigest()[:12]
