"""Hold what one command on the device is given."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .state import Phone


class Unsupported(Exception):
    """A real device would do this, and the simulated one does not."""


class LinkLost(Exception):
    """The device went offline while a command ran."""


class Process:
    def __init__(self, phone: Phone, cwd: str, stdin: bytes, stdout: BinaryIO, stderr: BinaryIO) -> None:
        self.phone, self.cwd = phone, cwd
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        # A real adbd must carry on when the link drops: losing it is then the real client's business.
        self.watches_link = True

    def path(self, name: str, *, write: bool = False) -> Path:
        return self.phone.path(name, self.cwd, write=write)

    def say(self, text: str) -> None:
        self.stdout.write(text.encode(errors="surrogateescape") + b"\n")
        self.stdout.flush()

    def fail(self, text: str, code: int = 1) -> int:
        self.stderr.write(text.encode(errors="surrogateescape") + b"\n")
        self.stderr.flush()
        return code


Command = Callable[[Process, list[str]], int]


def options(args: list[str], switches: str, valued: str = "") -> tuple[dict[str, list[str]], list[str]]:
    """Split short options from operands. Each option maps to the values that it was given."""
    found: dict[str, list[str]] = {}
    operands = []
    rest = iter(args)
    for arg in rest:
        if not arg.startswith("-") or arg == "-":
            operands.append(arg)
            continue
        for at, letter in enumerate(arg[1:], start=2):
            if letter in valued:
                found.setdefault(letter, []).append(arg[at:] or next(rest, ""))
                break
            if letter not in switches:
                raise Unsupported(f"the option {arg}")
            found.setdefault(letter, [])
    return found, operands
