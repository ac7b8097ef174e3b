"""Keep the scratch folder that is the whole of a simulated device, shared by its processes."""

from __future__ import annotations

import errno
import json
import os
import posixpath
import time
from pathlib import Path

RUNNER = "qnn_executor_runner"
WRITABLE = ("/data/local/tmp", "/sdcard")


class Phone:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self.files = self.root / "files"
        self.settings = self.root / "settings.json"
        self.logcat = self.root / "logcat"
        # A named pipe to the warm runner, which answers in a folder under `runs`.
        self.requests = self.root / "requests"
        self.runs = self.root / "runs"
        # Holds the name of the fault that the next run will meet.
        self.fault = self.root / "fault"
        # These two say what they say by existing.
        self.offline = self.root / "offline"
        self.hot = self.root / "hot"

    @property
    def properties(self) -> dict[str, str]:
        return dict(json.loads(self.settings.read_text())["properties"])

    @property
    def skew(self) -> float:
        """Returns the seconds by which the device's clock is ahead of the host's."""
        return float(json.loads(self.settings.read_text())["skew"])

    def now(self) -> float:
        return time.time() + self.skew

    def path(self, name: str, cwd: str = "/", *, write: bool = False) -> Path:
        """Returns where a device path lies on the host. Every file access passes through here."""
        if not name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        absolute = on_device(name, cwd)
        if write and not any(f"{absolute}/".startswith(f"{folder}/") for folder in WRITABLE):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), name)
        found = self.files / absolute.lstrip("/")
        if not found.resolve().is_relative_to(self.files.resolve()):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
        return found

    def log(self, level: str, tag: str, text: str) -> None:
        with self.logcat.open("a") as file:
            file.write(json.dumps([self.now(), os.getpid(), level, tag, text]) + "\n")


def on_device(name: str, cwd: str) -> str:
    """Returns the absolute form of a device path. As on any system, `..` stops at the root."""
    return "/" + posixpath.normpath(posixpath.join("/", cwd, name)).lstrip("/")
