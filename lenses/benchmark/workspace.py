"""Keep a folder of the benchmark's own on the device, and run adb commands in it."""

from __future__ import annotations

import contextlib
import copy
import os
import re
import shlex
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from observatory.lens import ObservatoryError
from observatory.lens_internals import hooked

PEAK_KIB = re.compile(r"Max RSS \(KiB\): (\d+)")
"""This is what `toybox time -v` prints. Android's toybox has it."""

_QUICK_SECONDS = 30
"""Commands such as `mkdir` end at once on a device that answers at all."""


class Workspace:
    def __init__(self, device: Any) -> None:
        """`device` is a serial number, a `SimpleADB`, the simulated device, or None for adb's own choice."""
        self._simple_adb = device if hasattr(device, "qnn_config") else None
        serial = getattr(device, "device_id", getattr(device, "serial", device))
        if not isinstance(serial, str | None):
            raise ObservatoryError(
                f"`device` is a serial number or a `SimpleADB`, not a {type(device).__name__}."
            )
        host = getattr(device, "host_id", None)
        self._client = ["adb", *(["-H", host] if host else []), *(["-s", serial] if serial else [])]
        self.folder = f"/data/local/tmp/observatory-benchmark-{uuid.uuid4().hex[:8]}"
        self._measures_memory = False

    def adb(self, *words: str, seconds: float | None = None) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self._client, *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=seconds,
            )
        except FileNotFoundError:
            raise ObservatoryError("There is no `adb` on PATH. Install Android's platform tools.") from None

    def _adb_or_raise(self, *words: str, seconds: float | None = None) -> None:
        try:
            ended = self.adb(*words, seconds=seconds)
        except subprocess.TimeoutExpired:
            raise ObservatoryError(f"The device gave no answer within {seconds} s.") from None
        if ended.returncode:
            raise ObservatoryError(f"`adb {words[0]}` failed: {ended.stdout.strip()[-500:]}")

    def fill(self, pte: Path, runner: Path, others: Sequence[Path]) -> None:
        """The adb lens sees these pushes, and so knows the program and the inputs of each run."""
        self._adb_or_raise("shell", f"mkdir -p {self.folder}", seconds=_QUICK_SECONDS)
        with hooked():
            if self._simple_adb:  # It knows which of QNN's libraries this chip needs.
                own = copy.copy(self._simple_adb)
                own.workspace, own.pte_path, own.skip_push, own.error_only = self.folder, [], False, True
                own.expected_input_shape = None
                own.push()
            self._adb_or_raise("push", *map(os.fspath, (pte, runner, *others)), self.folder)
        self._adb_or_raise(
            "shell", f"chmod +x {shlex.quote(f'{self.folder}/{runner.name}')}", seconds=_QUICK_SECONDS
        )
        self._measures_memory = bool(PEAK_KIB.search(self.adb("shell", "toybox time -v true").stdout))

    def run(self, command: Sequence[str], seconds: float) -> str:
        """Returns what it printed. The adb lens records it as an inference, however it ends."""
        started = f"LD_LIBRARY_PATH=. ADSP_LIBRARY_PATH=. {shlex.join(command)}"
        if self._measures_memory:  # With a shell between them, a signal still gives its usual exit code.
            started = f"toybox time -v sh -c {shlex.quote(f'{started}; exit $?')}"
        script = f"cd {self.folder} && rm -rf outputs && mkdir outputs && {started}"
        with hooked(), contextlib.suppress(subprocess.TimeoutExpired):
            return self.adb("shell", script, seconds=seconds).stdout
        return ""

    def pull_outputs(self, to: Path, is_compared: bool) -> list[bytes]:
        """Where the adb lens sees a pull, it has the outputs compared with PyTorch's."""
        with hooked() if is_compared else contextlib.nullcontext():
            self.adb("pull", f"{self.folder}/outputs", str(to))
        # Their names differ only in a number, which is then in order.
        return [it.read_bytes() for it in sorted(to.glob("*"), key=lambda it: (len(it.name), it.name))]

    def remove(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired, ObservatoryError):
            self.adb("shell", f"rm -rf {self.folder}", seconds=_QUICK_SECONDS)
