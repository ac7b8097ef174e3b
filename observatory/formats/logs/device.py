"""What a log gives away of the device."""

from __future__ import annotations

import re

_SOC = re.compile(r"(?:Detected Snapdragon SOC |ro\.soc\.model\]?[:=] ?\[?)([A-Z]{2,3}\d{3,4}[\w-]*)")
_HEXAGON = re.compile(r"libQnnHtpV(\d{2,3})(?:Stub|Skel)")


def soc_in(log: str) -> str:
    found = _SOC.search(log)
    return found[1] if found else ""


def hexagon_in(log: str) -> int | None:
    """QNN looks for the Stub and the Skel of the device's own version. A list of files may name several."""
    versions = set(_HEXAGON.findall(log))
    return int(versions.pop()) if len(versions) == 1 else None


def is_one_of(soc: str, models: list[str]) -> bool:
    """A device may add a variant, as in SM8650-AB or SM8650P."""
    return soc.upper().startswith(tuple(models))
