"""Read a `.pte`."""

from __future__ import annotations

import hashlib
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


def digest_of(pte: bytes | bytearray | memoryview | str | PathLike[str]) -> str:
    """Empty for a file that cannot be read."""
    if isinstance(pte, (bytes, bytearray, memoryview)):
        return hashlib.sha256(pte).hexdigest()
    digest = hashlib.sha256()
    try:
        with open(pte, "rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
    except OSError:
        return ""
    return digest.hexdigest()
