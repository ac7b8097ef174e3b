"""Read what a log gives away of the device."""

from __future__ import annotations

import functools
import re

from observatory.formats.installed import installed_text

_SOC = re.compile(r"(?:Detected Snapdragon SOC |ro\.soc\.model\]?[:=] ?\[?)([A-Z]{2,3}\d{3,4}[\w-]*)")
_HEXAGON = re.compile(r"libQnnHtpV(\d{2,3})(?:Stub|Skel)")


def soc_in(log: str) -> str:
    found = _SOC.search(log)
    return found[1] if found else ""


def hexagon_in(log: str) -> int | None:
    """QNN looks for the Stub and the Skel of the device's own version. A list of files may name several."""
    versions = set(_HEXAGON.findall(log))
    return int(versions.pop()) if len(versions) == 1 else None


def runs_programs_for(soc: str, models: list[str]) -> bool:
    """A program depends only on the Hexagon version and the size of its memory, which some SoCs share."""
    if soc.upper().startswith(tuple(models)):  # A device may add a variant, as in SM8650-AB or SM8650P.
        return True
    npus = _npus()
    wanted = [npus[model] for model in models if model in npus]
    own = next((npu for name, npu in npus.items() if soc.upper().startswith(name)), None)
    return own is not None and any(own[0] == version and own[1] >= memory for version, memory in wanted)


@functools.cache
def _npus() -> dict[str, tuple[int, int]]:
    """Returns each SoC's Hexagon version and VTCM in MB, from the text of ExecuTorch's table.

    Importing it loads torch.
    """
    table = installed_text("backends/qualcomm/serialization/qc_schema.py")
    rows = re.findall(r"QcomChipset\.(\w+),\s*HtpInfo\(HtpArch\.V(\d+), (\d+)\)", table)
    return {name: (int(version), int(memory)) for name, version, memory in rows}
