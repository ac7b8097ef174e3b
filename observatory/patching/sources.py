"""The user's files and notebook cells, parsed."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, ParentNodeProvider, PositionProvider

from observatory.pipeline.places import CallSite, Frame, is_the_users_file
from observatory.recording.sites import display_name

T = TypeVar("T")

_MOST_MODULES = 60


class Unpatchable(Exception):
    """The source has not the form that the change needs. The text says how."""


class Source:
    """A file, as bytes, so that its encoding and line ends are kept; or a cell."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.name = display_name(file)
        self.is_cell = self.name != file
        try:
            self.content = (
                "".join(linecache.getlines(file)).encode() if self.is_cell else Path(file).read_bytes()
            )
            self.module = cst.parse_module(self.content)
        except (OSError, cst.ParserSyntaxError) as error:
            raise Unpatchable(f"{self.name} cannot be read as Python: {error}") from None
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._ranges = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)
        self.nodes: list[cst.CSTNode] = list(self._ranges)

    def text(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def range(self, node: cst.CSTNode) -> CodeRange:
        found: CodeRange = self._ranges[node]
        return found

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            yield (node := self._parents[node])

    def statement_of(self, node: cst.CSTNode) -> cst.BaseStatement:
        return next(each for each in self.ancestors(node) if isinstance(each, cst.BaseStatement))

    def call_at(self, frame: Frame, name: str) -> cst.Call:
        calls = [it for it in self.nodes if isinstance(it, cst.Call)]
        if frame.end:
            line, offset = frame.end
            # As bytes, since a string is also split at a form feed, which ends no line of Python.
            column = len(self.module.code.encode().splitlines()[line - 1][:offset].decode())
            calls = [
                it for it in calls if (self.range(it).end.line, self.range(it).end.column) == (line, column)
            ]
        else:
            around = (
                it for it in calls if self.range(it).start.line <= frame.line <= self.range(it).end.line
            )
            calls = [it for it in around if name_of(it.func) == name]
        if not calls:
            raise Unpatchable(f"the call of `{name}` is not at {self.name}:{frame.line}")
        return calls[0]


class Sources:
    """Those that had a part in a pipeline, the newest first, and the user's modules that they can see."""

    def __init__(self, files: Iterable[str]) -> None:
        self._files = list(dict.fromkeys(files))
        self._parsed: dict[str, Source] = {}

    def __getitem__(self, file: str) -> Source:
        if file not in self._parsed:
            self._parsed[file] = Source(file)
        return self._parsed[file]

    @functools.cached_property
    def all(self) -> list[Source]:
        homes = tuple(
            {os.path.dirname(file) + os.sep for file in self._files if display_name(file) == file}
            | {os.getcwd() + os.sep}
        )
        loaded = (
            str(vars(module).get("__file__"))
            for name, module in list(sys.modules.items())
            if hasattr(module, "__dict__") and name.partition(".")[0] != "observatory"
        )
        own = [
            file
            for file in loaded
            if file.startswith(homes) and file.endswith(".py") and is_the_users_file(file)
        ]
        found = []
        for file in dict.fromkeys((*self._files, *_cells(), *own[:_MOST_MODULES])):
            try:
                found.append(self[file])
            except Unpatchable:
                continue
        return found

    def calls_at(self, site: CallSite) -> list[tuple[Source, cst.Call]]:
        """Where the making of an object was not seen, its class is looked for by name."""
        if site.place:
            source = self[site.place.frames[0].file]
            return [(source, source.call_at(site.place.frames[0], site.name))]
        found = [
            (source, node)
            for source in self.all
            for node in source.nodes
            if isinstance(node, cst.Call) and name_of(node.func) == site.name
        ]
        if not found:
            raise Unpatchable(f"`{site.name}` is not called in your own code")
        return newest_only(found)


def function_at(module: cst.Module, line: int, name: str) -> cst.FunctionDef:
    """`line` is that of its first decorator, or else of its `def`."""
    ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    for node in (it for it in ranges if isinstance(it, cst.FunctionDef) and it.name.value == name):
        if ranges[node.decorators[0] if node.decorators else node].start.line == line:
            return node
    raise Unpatchable(f"`{name}` is no longer defined at line {line}")


def _cells() -> list[str]:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return list(shell.compile._filename_map)[::-1][:_MOST_MODULES] if shell else []


def newest_only(found: list[tuple[Source, T]]) -> list[tuple[Source, T]]:
    """An older cell may be an earlier version of a newer one."""
    return [each for each in found if not each[0].is_cell or each[0] is found[0][0]]


def name_of(node: cst.CSTNode) -> str:
    """The name by which a value is reached: `x`, `config.x` and `config["x"]` all give `x`."""
    match node:
        case cst.Name():
            return node.value
        case cst.Attribute():
            return node.attr.value
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=cst.SimpleString() as key))]):
            return str(key.evaluated_value)
    return ""
