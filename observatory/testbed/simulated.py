"""Simulate an Android device that Qualcomm's `SimpleADB`, or any script that calls `adb`, can use."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from observatory.pipeline import simple_adb
from observatory.testbed.phone.state import RUNNER, WRITABLE, Phone
from observatory.testbed.qnn_sdk import name_loaded_libraries, qnn

Fault = Literal["error", "watchdog", "hang", "lost-link", "no-outputs", "non-utf8", "throttle"]
PathLike = str | os.PathLike[str]

_HEXAGON_VERSIONS = (68, 69, 73, 75, 79, 81)
_ADB_ARGUMENTS = ("error_only", "runner", "expected_input_shape", "expected_output_shape")

# What QNN_SDK_ROOT has been, oldest first, less the folders of devices since closed.
_sdks: list[Path] = []


def device(soc_model: str = "SM8650") -> Device:
    """Plug in a simulated device. Use it in a `with` block, or call `close()` when done.

    Until then `adb` means this device, in this process and in those that it starts.

    Raises:
        Unavailable: where `qnn()` does.
    """
    return Device(soc_model)


class Device:
    """This is a folder that behaves like a phone. Its runner executes programs on the HTP emulator."""

    # A phone's clock is rarely the host's, and code that assumes so should fail here too.
    _skew = -97.0

    def __init__(self, soc_model: str = "SM8650", *, serial: str = "simulated") -> None:
        sdk = qnn()
        self.soc_model: str = getattr(soc_model, "name", soc_model)  # A QcomChipset will do as well.
        self.serial = serial
        self._cleanup = contextlib.ExitStack()
        # An unclosed device lasts as long as the interpreter: a notebook may well drop its only name.
        self._finalizer = weakref.finalize(Device, _close_in, os.getpid(), self._cleanup)
        try:
            root = Path(tempfile.mkdtemp(prefix="observatory-device-")).resolve()
            self._cleanup.callback(shutil.rmtree, root, ignore_errors=True)
            self._phone = Phone(root)
            self.build_folder = str(root / "build")
            self._lay_out(sdk)
            self._start_runner()
            self._plug_in()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else "offline" if self._phone.offline.exists() else "online"
        return f"<simulated {self.soc_model} device {self.serial!r}, {state}>"

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        """Stop the runner, delete the device's files and restore the environment."""
        self._finalizer()

    def simple_adb(
        self, pte: PathLike | Sequence[PathLike], workspace: str = "/data/local/tmp/executorch", **more: Any
    ) -> Any:
        """Returns a `SimpleADB` for this device. Other keywords go to it or to its `QnnConfig`."""
        self._require_open()
        from executorch.backends.qualcomm.export_utils import QnnConfig
        from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset

        paths = [os.fspath(path) for path in ([pte] if isinstance(pte, str | os.PathLike) else pte)]
        own = {name: more.pop(name) for name in _ADB_ARGUMENTS if name in more}
        settings = {"soc_model": self.soc_model, "build_folder": self.build_folder, "device": self.serial}
        settings |= more
        if settings["soc_model"] not in QcomChipset.__members__:
            known = ", ".join(name for name in QcomChipset.__members__ if name != "UNKNOWN_SM")
            raise ValueError(f"ExecuTorch knows no SoC called {settings['soc_model']!r}; it knows {known}")
        return simple_adb.installed()(QnnConfig(**settings), paths, workspace, **own)

    def inject(self, fault: Fault) -> None:
        """Make the next run of the runner meet this fault. After "throttle" it stays hot until `reset()`."""
        self._require_open()
        if fault not in get_args(Fault):
            raise ValueError(f"there is no fault called {fault!r}; choose from {', '.join(get_args(Fault))}")
        self._phone.fault.write_text(fault)

    def reconnect(self) -> None:
        """Bring the device back after "lost-link". Its files are as they were."""
        self._require_open()
        self._phone.offline.unlink(missing_ok=True)

    def reset(self) -> None:
        """Make it as new: online, cool, with no files, no log, no hung run and no fault waiting."""
        self.reconnect()
        self._wipe()

    def _wipe(self) -> None:
        phone = self._phone
        phone.hot.unlink(missing_ok=True)
        phone.fault.write_text("")
        phone.logcat.write_text("")
        for folder in (phone.runs, *map(phone.path, WRITABLE)):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True, exist_ok=True)

    def _require_open(self) -> None:
        if self.closed:
            raise RuntimeError("this simulated device is closed; call observatory.testbed.device() again")

    def _lay_out(self, real_sdk: Path) -> None:
        phone = self._phone
        properties = {
            "ro.observatory.simulated": "1",
            "ro.serialno": self.serial,
            "ro.product.manufacturer": "observatory",
            "ro.product.model": "Simulated device",
            "ro.product.cpu.abi": "arm64-v8a",
            "ro.soc.manufacturer": "QTI",
            "ro.soc.model": self.soc_model,
            "ro.build.version.release": "14",
            "ro.build.version.sdk": "34",
        }
        phone.settings.write_text(json.dumps({"properties": properties, "skew": self._skew}))
        self._wipe()
        _write(phone.path("/proc/sys/kernel/random/boot_id"), f"{uuid.uuid4()}\n")
        build = Path(self.build_folder)
        self._write_program(build / "examples/qualcomm/executor_runner" / RUNNER)
        _write(build / "backends/qualcomm/libqnn_executorch_backend.so", "")
        _mirror_sdk(real_sdk, phone.root / "sdk")
        self._use_sdk(real_sdk, phone.root / "sdk")

    def _start_runner(self) -> None:
        phone = self._phone
        os.mkfifo(phone.requests)
        reading = os.open(phone.requests, os.O_RDONLY | os.O_NONBLOCK)
        # While this end is open the warm process waits for more, so it also ends if we are killed.
        self._cleanup.enter_context(phone.requests.open("wb"))
        os.set_blocking(reading, True)
        with open(reading, "rb") as requests, (phone.root / "runner.log").open("wb") as log:
            warm = subprocess.Popen(
                [sys.executable, "-m", "observatory.testbed.warm", str(phone.root)],
                stdin=requests,
                stdout=log,
                stderr=log,
                cwd=phone.root,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Out of reach of a notebook's interrupt.
            )
        self._cleanup.callback(_stop, warm)

    def _plug_in(self) -> None:
        self._write_program(self._phone.root / "bin/adb")
        self._put_on_path(self._phone.root / "bin")

    def _write_program(self, path: Path) -> None:
        """Writes a launcher for the program of that name in `phone`. Its arguments pass through unread."""
        folder = str(Path(__file__).resolve().parent)
        code = f"import sys; sys.path.append({folder!r}); from phone.adb import main; sys.exit(main())"
        argv = [os.path.realpath(sys.executable), "-I", "-S", "-c", code, str(self._phone.root), path.name]
        _write(path, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
        path.chmod(0o755)

    def _put_on_path(self, folder: Path) -> None:
        def remove() -> None:
            entries = os.environ.get("PATH", "").split(os.pathsep)
            os.environ["PATH"] = os.pathsep.join(entry for entry in entries if entry != str(folder))

        os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        self._cleanup.callback(remove)

    def _use_sdk(self, before: Path, mirror: Path) -> None:
        def restore() -> None:
            # Devices may be closed in any order: the newest that is left, or else the real SDK, takes over.
            ours = os.environ.get("QNN_SDK_ROOT") == str(mirror)
            _sdks.remove(mirror)
            if ours:
                os.environ["QNN_SDK_ROOT"] = str(_sdks[-1])

        _sdks.extend([mirror] if before in _sdks[-1:] else [before, mirror])
        os.environ["QNN_SDK_ROOT"] = str(mirror)
        self._cleanup.callback(restore)
        name_loaded_libraries(mirror)


def _mirror_sdk(real: Path, mirror: Path) -> None:
    """Mirrors the real SDK, with empty files for the device libraries that `SimpleADB` insists on pushing."""
    android = ["libQnnHtp.so", "libQnnHtpPrepare.so", "libQnnSystem.so"]
    for version in _HEXAGON_VERSIONS:
        android.append(f"libQnnHtpV{version}Stub.so")
        _write(mirror / f"lib/hexagon-v{version}/unsigned/libQnnHtpV{version}Skel.so", "")
    for name in android:
        _write(mirror / "lib/aarch64-android" / name, "")
    for entry in (*real.glob("*"), *real.glob("lib/*")):
        if not (link := mirror / entry.relative_to(real)).exists():
            link.symlink_to(entry.resolve())


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _stop(warm: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(warm.pid, signal.SIGKILL)
    warm.wait()


def _close_in(owner: int, cleanup: contextlib.ExitStack) -> None:
    if os.getpid() == owner:  # A forked child that exits must not take the device with it.
        cleanup.close()
