"""Lay out the libraries of Qualcomm's `onnxruntime-qnn` wheel as an SDK, to have real QNN without one."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import tempfile
from pathlib import Path

HOST_LIBRARIES = Path("lib/x86_64-linux-clang")

# Tells a child process that the QNN_SDK_ROOT it inherited is ours and not the user's.
_MARKER = ".made-by-observatory"
_PRELOADED = ("libQnnHtp.so", "libQnnSystem.so")
_OLDEST_EXECUTORCH = (1, 6)
_INSTALL = "install the qnn extra: pip install 'executorch-observatory[qnn]'"


class Unavailable(RuntimeError):
    """This machine cannot run that part of the testbed. The message says why."""


def qnn() -> Path:
    """Make QNN lowering and the HTP emulator work in this process, and return the SDK folder.

    It works in a running kernel and may be called again. A child process calls it for itself.
    A `QNN_SDK_ROOT` of your own is returned untouched.

    Raises:
        Unavailable: off Linux x86-64, without the `qnn` extra, or on ExecuTorch older than 1.6.
    """
    if own := users_sdk():
        return own
    libraries = wheel_libraries()
    inherited = os.environ.get("QNN_SDK_ROOT")
    sdk = Path(inherited) if inherited and _links_to(Path(inherited), libraries) else _cached_sdk(libraries)
    _preload(sdk / HOST_LIBRARIES)
    os.environ["QNN_SDK_ROOT"] = str(sdk)
    return sdk


def describe() -> str:
    """Returns QNN's state in one line, and loads nothing, torch included."""
    if own := users_sdk():
        if not own.is_dir():
            return f"QNN_SDK_ROOT is {own}, which is not a folder"
        return f"your own SDK at {own} (QNN_SDK_ROOT)"
    try:
        wheel_libraries()
    except Unavailable as why:
        return f"unavailable: {why}"
    version = importlib.metadata.version("onnxruntime-qnn")
    return f"onnxruntime-qnn {version}; call observatory.testbed.qnn() or use `observatory run --qnn`"


def users_sdk() -> Path | None:
    """Returns the SDK that the user chose, if they chose one."""
    root = os.environ.get("QNN_SDK_ROOT")
    return Path(root) if root and not Path(root, _MARKER).exists() else None


def wheel_libraries() -> Path:
    """Returns the wheel's folder of QNN libraries, once it is known that they can work here."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise Unavailable(f"QNN's host libraries exist only for Linux x86_64, and this is {system} {machine}")
    try:
        executorch = importlib.metadata.version("executorch")
    except importlib.metadata.PackageNotFoundError:
        raise Unavailable(f"ExecuTorch is not installed; {_INSTALL}") from None
    if tuple(map(int, re.findall(r"\d+", executorch)[:2])) < _OLDEST_EXECUTORCH:
        raise Unavailable(f"QNN from pip needs ExecuTorch 1.6 or newer, and this is {executorch}; {_INSTALL}")
    wheel = importlib.util.find_spec("onnxruntime_qnn")
    if wheel is None or wheel.origin is None:
        raise Unavailable(f"Qualcomm's onnxruntime-qnn wheel is not installed; {_INSTALL}")
    return Path(wheel.origin).resolve().parent


def lay_out(sdk: Path, libraries: Path | None) -> None:
    """Give `sdk` the shape that ExecuTorch expects. Safe when several processes do it at once."""
    link = sdk / HOST_LIBRARIES
    link.parent.mkdir(parents=True, exist_ok=True)
    (sdk / _MARKER).touch()
    if libraries:
        with contextlib.suppress(FileExistsError):
            link.symlink_to(libraries, target_is_directory=True)


def _links_to(sdk: Path, libraries: Path) -> bool:
    return (sdk / HOST_LIBRARIES).resolve() == libraries


def _cached_sdk(libraries: Path) -> Path:
    """Returns the folder for the installed wheel. It outlives this process, since children may too."""
    name = "qnn-" + hashlib.sha256(bytes(libraries)).hexdigest()[:12]
    with contextlib.suppress(OSError, RuntimeError):  # A read-only home, or none at all.
        sdk = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "observatory", name)
        lay_out(sdk, libraries)
        if _links_to(sdk, libraries):
            return sdk
    sdk = Path(tempfile.mkdtemp(prefix="observatory-qnn-"))
    lay_out(sdk, libraries)
    return sdk


def name_loaded_libraries(sdk: Path) -> None:
    """Tells the loader that the libraries which it has loaded are also those of `sdk`, a mirror of their own SDK.

    It knows a library by its path or its inode, and a confined worker sees other inodes. Asked for a new path there,
    it would load a second copy of QNN, which aborts.
    """
    for name in _PRELOADED:
        with contextlib.suppress(OSError):  # It is not loaded.
            ctypes.CDLL(str(sdk / HOST_LIBRARIES / name), mode=os.RTLD_NOLOAD)


def _preload(folder: Path) -> None:
    """ExecuTorch opens these by bare name, and it is too late to change LD_LIBRARY_PATH."""
    try:
        # The system's unwinder must come before the wheel's own, or a later `import torchao` segfaults.
        ctypes.CDLL("libgcc_s.so.1")
        for name in _PRELOADED:
            ctypes.CDLL(str(folder / name))
    except OSError as error:
        raise Unavailable(f"QNN's libraries do not load: {error}") from error
