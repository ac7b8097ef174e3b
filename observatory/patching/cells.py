"""Turn a notebook's cell into plain Python, and back into the cell as the user wrote it.

IPython keeps a cell's text with each magic turned into a call on `get_ipython()`. The code that `%time` runs is a
string in that call, so it is taken out to where it can be patched.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
from dataclasses import dataclass
from typing import Any

TIMED = "  # observatory: %time"
"""Ends a line that `%time` runs. Such a statement has to stay on one line."""
_OBSERVED = "# observatory: %%observe"
_MAGIC_CALL = re.compile(
    r"(?P<margin>\s*)(?P<target>[^=#]+= *)?get_ipython\(\)\."
    r"(?P<method>system|getoutput|run_line_magic|run_cell_magic|find_cell_magic\('observe'\)\.begin)"
    r"\((?P<arguments>.*)\)"
)


@dataclass(frozen=True)
class Cell:
    python: str
    heading: str
    """It is its cell magics, which stand above that code."""

    @classmethod
    def compiled_as(cls, file: str) -> Cell:
        text = _text_of(file)
        heading = _heading_above(text)
        if (magic := _cell_magic_in(text)) and magic[0].startswith("%%time\n"):
            heading, text = heading + magic[0], magic[1]
        return cls("\n".join(map(_as_python, text.split("\n"))), heading)

    def written(self, python: str) -> str:
        """Returns the cell, with other code in it."""
        return self.heading + with_magics(python)


def with_magics(python: str) -> str:
    return "\n".join(map(_as_written, python.split("\n")))


def cell_files() -> list[str]:
    """Returns the names under which cells were compiled, the newest first."""
    numbers = _shell().compile._filename_map if _shell() else {}
    return sorted(numbers, key=numbers.__getitem__)[::-1]


def _shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def _text_of(file: str) -> str:
    return "".join(linecache.getlines(file))


def _heading_above(text: str) -> str:
    """Returns the magics above a cell's code. One such as `%%capture` runs its body as a cell of its own."""
    for outer in map(_text_of, cell_files()):
        if (magic := _cell_magic_in(outer)) and magic[1] == text and not magic[0].startswith("%%time\n"):
            return _heading_above(outer) + magic[0]
    return ""


def _cell_magic_in(text: str) -> tuple[str, str] | None:
    """Returns a cell magic's line, and its body as IPython would compile that."""
    call = _magic_call(text.strip())
    if call is None or call.method != "run_cell_magic":
        return None
    name, line, body = call.arguments
    return f"%%{name} {line}".strip() + "\n", _shell().transform_cell(body)


@dataclass(frozen=True)
class _MagicCall:
    margin: str
    target: str
    method: str
    arguments: tuple[str, ...]


def _magic_call(line: str) -> _MagicCall | None:
    if not (found := _MAGIC_CALL.fullmatch(line)):
        return None
    try:
        arguments = ast.literal_eval(f"({found['arguments']},)")
    except (ValueError, SyntaxError):  # The user has written the call, with a variable in it.
        return None
    return _MagicCall(found["margin"], found["target"] or "", found["method"], arguments)


def _as_python(line: str) -> str:
    match _magic_call(line):
        case _MagicCall(margin, target, "run_line_magic", ("time", code)) if _is_python(target + code):
            return f"{margin}{target}{code}{TIMED}{' after ' + target if target else ''}"
        case _MagicCall(method=method, arguments=(settings,)) if method.endswith("begin"):
            return f"{_OBSERVED} {settings}".strip()  # As a comment, it stays above any new import.
    return line


def _as_written(line: str) -> str:
    if line.startswith(_OBSERVED):
        return line.replace(_OBSERVED, "%%observe", 1)
    code, is_timed, after = line.partition(TIMED)
    if is_timed:
        before = code[: len(code) - len(code.lstrip())] + after.removeprefix(" after ")
        return f"{before}%time {code.removeprefix(before)}"
    match _magic_call(line):
        case _MagicCall(margin, "", "system", (command,)):
            return f"{margin}!{command}"
        case _MagicCall(margin, target, "getoutput", (command,)):
            return f"{margin}{target or '!'}!{command}"
        case _MagicCall(margin, target, "run_line_magic", (name, rest)):
            return f"{margin}{target}%{name} {rest}".rstrip()
    return line


def _is_python(code: str) -> bool:
    try:
        ast.parse(code)
    except SyntaxError:
        return False
    return True
