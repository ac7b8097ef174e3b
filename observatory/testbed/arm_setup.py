"""Fetch ExecuTorch's Arm wheel and build a runner on its libraries, to have a phone's CPU without a phone."""

from __future__ import annotations

import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from observatory.pipeline.running import arm_kit
from observatory.testbed.qnn_sdk import Unavailable
from observatory.views.stderr import say

_CROSS_COMPILER = "aarch64-linux-gnu-g++"
_PACKAGES = {arm_kit.EMULATOR: "qemu-user", _CROSS_COMPILER: "g++-aarch64-linux-gnu", "g++": "g++"}
_PLATFORM = "manylinux_2_28_aarch64"
_LAST_LINES = 6
"""A failed command's reason is in its last few lines, so an error quotes only these."""


def arm() -> Path:
    """Set up the runner that checks programs on a phone's CPU, and return its folder in your cache.

    The first call downloads ExecuTorch's aarch64 wheel with pip and compiles the runner. From then on every session
    uses it, a running one included. On an Arm host it is built on the installed wheel, and nothing is downloaded.

    Raises:
        Unavailable: off Linux, on ExecuTorch older than 1.6, without the system packages, or if pip fails.
    """
    if arm_kit.is_set_up():
        return arm_kit.folder()
    if why := arm_kit.why_impossible() or _missing_packages():
        raise Unavailable(why)
    kit = arm_kit.folder()
    say(f"setting up the Arm runner for ExecuTorch {arm_kit.executorch_version()}, once, in {kit}")
    try:
        kit.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kit.parent, prefix="unfinished-") as scratch:
            _build(Path(scratch, "kit")).rename(kit)
    except OSError as error:
        if not kit.is_dir():  # Or another process has finished first.
            raise Unavailable(f"cannot write to {kit.parent} ({error}); set OBSERVATORY_ARM_DIR") from error
    return kit


def describe() -> str:
    """Returns the runner's state in one line, and fetches nothing."""
    if arm_kit.host_runtime_serves():
        return "ready: ExecuTorch's runtime on this machine is an Arm runtime"
    if arm_kit.is_set_up():
        cores = "this machine's CPU" if arm_kit.host_is_arm() else f"{', '.join(arm_kit.CORES)} under qemu"
        return f"ready for {cores}, in {arm_kit.folder()}"
    if why := arm_kit.why_impossible() or _missing_packages():
        return f"unavailable: {why}"
    return "not set up; call observatory.testbed.arm() or use `observatory run --arm`"


def _compiler() -> str:
    return "g++" if arm_kit.host_is_arm() else _CROSS_COMPILER


def _missing_packages() -> str:
    tools = [_compiler()] if arm_kit.host_is_arm() else [arm_kit.EMULATOR, _compiler()]
    if not (missing := [tool for tool in tools if not shutil.which(tool)]):
        return ""
    packages = " ".join(_PACKAGES[tool] for tool in missing)
    return f"it needs {' and '.join(missing)} on PATH; on Debian or Ubuntu: sudo apt-get install {packages}"


def _build(kit: Path) -> Path:
    kit.mkdir()
    if arm_kit.host_is_arm():
        installed = importlib.metadata.distribution("executorch").locate_file("executorch")
        for part in ("include", "lib"):
            shutil.copytree(Path(str(installed), part), kit / "executorch" / part)
    else:
        _fetch_wheel(kit)
        for core in arm_kit.CORES.values():
            _lay_out_root(kit / core.name, core)
    include = kit / "executorch/include"
    # These are the flags of the wheel's executorch.pc.
    flags = [f"-I{include}", f"-I{include}/executorch/runtime/core/portable_type/c10"]
    flags += ["-DC10_USING_CUSTOM_GENERATED_MACROS", "-DET_EVENT_TRACER_ENABLED", "-DET_USE_THREADPOOL"]
    flags += [f"-L{kit}/executorch/lib", "-Wl,-rpath,$ORIGIN/executorch/lib", "-lexecutorch", "-ldl"]
    command = [_compiler(), "-std=c++17", "-w", str(arm_kit.SOURCE), "-o", str(kit / "runner"), *flags]
    _output_of(command, "the runner does not compile")
    return kit


def _fetch_wheel(kit: Path) -> None:
    """Fetches the wheel with pip, so that the user's index, proxy and credentials apply."""
    wanted = f"executorch=={arm_kit.executorch_version()}"
    options = ["--quiet", "--no-input", "--no-deps", "--only-binary=:all:", f"--platform={_PLATFORM}"]
    command = [sys.executable, "-m", "pip", "download", *options, "--dest", str(kit.parent), wanted]
    _output_of(command, f"pip cannot download the aarch64 wheel of {wanted}")
    with zipfile.ZipFile(next(kit.parent.glob("*.whl"))) as wheel:
        parts = ("executorch/include/", "executorch/lib/")
        wheel.extractall(kit, [name for name in wheel.namelist() if name.startswith(parts)])


def _lay_out_root(root: Path, core: arm_kit.Core) -> None:
    """qemu looks for files here first. Otherwise XNNPACK reads the host's /proc/cpuinfo, and knows no core."""
    loader = _output_of([_CROSS_COMPILER, "-print-file-name=ld-linux-aarch64.so.1"], "it has no C library")
    fields = {"processor": 0, "Features": core.features, "CPU implementer": "0x41", "CPU architecture": 8}
    fields |= {"CPU variant": "0x1", "CPU part": f"{core.part:#x}", "CPU revision": 0}
    files = {
        "proc/cpuinfo": "".join(f"{name}\t: {value}\n" for name, value in fields.items()),
        "sys/devices/system/cpu/possible": "0\n",
        "sys/devices/system/cpu/present": "0\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "lib").symlink_to(Path(loader.strip()).resolve().parent)


def _output_of(command: list[str], failure: str) -> str:
    ended = subprocess.run(
        command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
    )
    if ended.returncode:
        raise Unavailable(f"{failure}:\n" + "\n".join(ended.stderr.strip().splitlines()[-_LAST_LINES:]))
    return ended.stdout
