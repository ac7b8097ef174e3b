"""A patch is what some files hold, and what they are to hold."""

from __future__ import annotations

import ast
import difflib
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

_NO_NEWLINE = "\n\\ No newline at end of file\n"


@dataclass(frozen=True)
class FilePatch:
    file: str
    name: str
    """The file is shown by this name. A notebook's cell has another name than its file."""
    before: bytes
    after: bytes
    encoding: str = "utf-8"
    statements: tuple[str, ...] = field(default=(), compare=False)
    """This is the same change as Python to paste: the statements that were added or changed, whole."""

    @property
    def is_cell(self) -> bool:
        return self.name != self.file

    @property
    def text(self) -> str:
        return self.after.decode(self.encoding)

    @property
    def diff(self) -> str:
        lines = difflib.unified_diff(*self._lines(), *self._headings())
        return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)

    def diff_bytes(self, top: str = os.curdir) -> bytes:
        """Returns the diff with paths that start at `top`.

        It has the file's own encoding, line ends and byte order mark, without which `patch` refuses it.
        """
        sides = self.before.splitlines(True), self.after.splitlines(True)
        old, new = map(os.fsencode, self._headings(top))
        lines = difflib.diff_bytes(difflib.unified_diff, *sides, old, new)
        return b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE.encode() for line in lines)

    def _headings(self, top: str = os.curdir) -> tuple[str, str]:
        name = self.name if self.is_cell else os.path.relpath(self.file, top).replace(os.sep, "/")
        return f"a/{name}", f"b/{name}"

    def _lines(self) -> tuple[list[str], list[str]]:
        before, after = (
            [line.decode(self.encoding) for line in it.splitlines(True)] for it in (self.before, self.after)
        )
        return before, after


@dataclass(frozen=True)
class Patch:
    files: tuple[FilePatch, ...]

    @property
    def diff(self) -> str:
        return "".join(file.diff for file in self.files)


def changed_statements(before: str, after: str) -> Iterator[str]:
    old, new = (text.replace("\r", "").split("\n") for text in (before, after))
    steps = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    changed = {line + 1 for kind, _, _, start, end in steps if kind != "equal" for line in range(start, end)}
    for statement in _touched(ast.parse("\n".join(new)).body, changed):
        text = textwrap.dedent("\n".join(new[statement.lineno - 1 : statement.end_lineno]))
        yield re.sub(r"\Aelif\b", "if", text).rstrip()


def _touched(body: list[ast.stmt], changed: set[int]) -> Iterator[ast.stmt]:
    for statement in body:
        span = set(range(statement.lineno, (statement.end_lineno or 0) + 1))
        inner = [it for it in ast.iter_child_nodes(statement) if isinstance(it, ast.stmt)]
        if inner and not span <= changed:
            yield from _touched(inner, changed)
        elif span & changed:
            yield statement
