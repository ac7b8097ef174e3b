"""List the Arm cores on offer, and find the folder in which `observatory.testbed.arm()` leaves their runner."""

from __future__ import annotations

import hashlib
import importlib.metadata
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from observatory.errors import ObservatoryError

SOURCE = Path(__file__).with_name("arm_runner.cpp")
EMULATOR = "qemu-aarch64"
HOW_TO_SET_UP = "Run once with `observatory run --arm`, or call `observatory.testbed.arm()`."

LIBRARIES = ("backend_xnnpack", "kernels_optimized", "kernels_quantized", "kernels_torchao")
"""These are the wheel's libraries of backends and kernels that need neither torch nor a device."""

_OLDEST_EXECUTORCH = (1, 6)
_ARMV8 = "fp asimd evtstrm aes pmull sha1 sha2 crc32 cpuid"
_ARMV8_2 = f"{_ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


@dataclass(frozen=True)
class Core:
    name: str
    label: str
    emulated_as: str = ""
    """This is the value of qemu's `-cpu`, and is empty for the CPU of this machine."""
    part: int = 0
    """This is its part number in `/proc/cpuinfo`, by which XNNPACK chooses among kernels for the same instructions."""
    features: str = ""

    def __str__(self) -> str:
        return f"an emulated {self.label}" if self.emulated_as else self.label


OLD = Core("cortex-a53", "Cortex-A53", "cortex-a53", 0xD03, _ARMV8)
COMMON = Core("cortex-a76", "Cortex-A76", "cortex-a76", 0xD0B, _ARMV8_2)
# Older versions of qemu have no model of it. Phones hide its SVE, so it is switched off here too.
NEW = Core(
    "cortex-a710", "Cortex-A710", "max,sve=off,sme=off,pauth=off", 0xD47, f"{_ARMV8_2} asimdfhm i8mm bf16"
)
CORES = {core.name: core for core in (OLD, COMMON, NEW)}
THIS_MACHINE = Core("native", "this machine's Arm CPU")


def host_is_arm() -> bool:
    return platform.machine().lower() in ("aarch64", "arm64")


def host_runtime_serves() -> bool:
    """On a Mac, `executorch.runtime` is itself an Arm runtime, so there is nothing to set up."""
    return host_is_arm() and platform.system() != "Linux"


def core_named(name: str) -> Core:
    """On an Arm host nothing is emulated, so every name stands for its own CPU."""
    if name.lower() not in CORES:
        raise ObservatoryError(f"There is no Arm core {name!r}; choose from {', '.join(CORES)}.")
    return THIS_MACHINE if host_is_arm() else CORES[name.lower()]


def executorch_version() -> str:
    """Returns the version without a local part such as `+cpu`, which the Arm wheel need not have."""
    return importlib.metadata.version("executorch").partition("+")[0]


def why_impossible() -> str:
    """Returns why no set-up could make the runner here, or nothing."""
    if platform.system() != "Linux":
        return f"an Arm CPU is emulated only on Linux, and this is {platform.system()}"
    try:
        version = executorch_version()
    except importlib.metadata.PackageNotFoundError:
        return "ExecuTorch is not installed"
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_EXECUTORCH:
        return f"the Arm runner needs the C++ libraries of ExecuTorch 1.6 or newer, and this is {version}"
    return ""


def folder() -> Path:
    """Returns the folder for this version of ExecuTorch and of the runner. It appears only when it is complete."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "observatory")
    recipe = SOURCE.read_bytes() + repr((CORES, platform.machine())).encode()
    name = f"arm-{executorch_version()}-{hashlib.sha256(recipe).hexdigest()[:8]}"
    return Path(os.environ.get("OBSERVATORY_ARM_DIR") or cache, name).absolute()


def is_set_up() -> bool:
    if host_runtime_serves():
        return True
    return not why_impossible() and folder().is_dir() and (host_is_arm() or bool(shutil.which(EMULATOR)))


def command(core: Core, libraries: tuple[str, ...] = LIBRARIES) -> list[str]:
    """Returns the command that starts the runner on that core, with only these libraries beside the core runtime."""
    kit = folder()
    emulator = [EMULATOR, "-cpu", core.emulated_as, "-L", str(kit / core.name)] if core.emulated_as else []
    files = (f"libexecutorch_{name}.so" for name in libraries)
    present = (file for file in files if (kit / "executorch/lib" / file).exists())
    return [*emulator, str(kit / "runner"), f"--libraries={','.join(present)}"]
