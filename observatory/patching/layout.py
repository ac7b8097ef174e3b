"""Wrap the lines that a patch has made too long. Every other line keeps its layout."""

from __future__ import annotations

import subprocess
import sys
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from observatory.patching.cells import TIMED

_NARROWEST, _WIDEST = 100, 120
"""A file's own longest line tells its width, within the limits that projects commonly set."""
_BLOCKS = ("body", "orelse", "leading_lines")
_HEADED = (cst.If, cst.For, cst.While, cst.With, cst.FunctionDef)


def wrapped(new: cst.Module, old: cst.Module) -> cst.Module:
    old_lines = set(old.code.split("\n"))
    width = min(max(_NARROWEST, *(len(line.rstrip()) for line in old_lines)), _WIDEST)
    too_long = [
        number
        for number, line in enumerate(new.code.split("\n"), 1)
        if len(line.rstrip()) > width and line not in old_lines and TIMED not in line
    ]
    if not too_long:
        return new
    wrapper = MetadataWrapper(new)
    ranges = wrapper.resolve(PositionProvider)
    widths: dict[cst.CSTNode, int] = {}
    for number in too_long:
        around = (
            it
            for it in ranges
            if isinstance(it, cst.BaseStatement) and ranges[it].start.line <= number <= ranges[it].end.line
        )
        if innermost := max(around, key=lambda it: ranges[it].start.line, default=None):
            widths[innermost] = width - ranges[innermost].start.column
    return wrapper.module.visit(_Wrapping(wrapper.module, widths))


class _Wrapping(cst.CSTTransformer):
    def __init__(self, module: cst.Module, widths: dict[cst.CSTNode, int]) -> None:
        self._module, self._widths = module, widths

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        width = self._widths.get(original_node)
        if width and isinstance(updated_node, cst.SimpleStatementLine) and len(updated_node.body) == 1:
            # Its comments are no reason to break the code apart.
            bare = cst.SimpleStatementLine(updated_node.body)
            return updated_node.with_changes(body=self._formatted(bare, width).body)
        if width and isinstance(updated_node, _HEADED):
            kept = {name: getattr(updated_node, name) for name in _BLOCKS if hasattr(updated_node, name)}
            empty = {"body": cst.IndentedBlock([]), "orelse": None, "leading_lines": ()}
            heading = updated_node.with_changes(**{name: empty[name] for name in kept})
            return self._formatted(heading, width).with_changes(**kept)
        return updated_node

    def _formatted(self, statement: cst.BaseStatement, width: int) -> Any:
        indent = self._module.default_indent
        settings = (
            f"line-length = {max(width, _NARROWEST // 2)}",
            "format.quote-style = 'preserve'",
            "format.indent-style = 'tab'" if "\t" in indent else f"indent-width = {len(indent)}",
        )
        command = [sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "-"]
        command += (f"--config={it}" for it in settings)
        code = self._module.code_for_node(statement)
        done = subprocess.run(command, input=code, capture_output=True, encoding="utf-8", check=True)
        return cst.parse_statement(done.stdout)
