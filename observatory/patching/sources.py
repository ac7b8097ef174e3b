"""Parse the user's files and notebook cells."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import libcst as cst
from libcst.metadata import (
    CodeRange,
    ExpressionContext,
    ExpressionContextProvider,
    MetadataWrapper,
    ParentNodeProvider,
    PositionProvider,
    Scope,
    ScopeProvider,
)

from observatory.patching.cells import Cell, cell_files
from observatory.pipeline.places import CallSite, Frame, is_the_users_file
from observatory.recording.sites import display_name

T = TypeVar("T")

_MOST_MODULES = 60
"""LibCST parses slowly, so a value is looked for in only so many cells, and so many of the user's modules."""


class Unpatchable(Exception):
    """The source has not the form that the change needs. The text says how."""


class Source:
    """This is a file, as bytes, so that its encoding and line ends are kept; or a cell. `text` stands in for either."""

    def __init__(self, file: str, text: str | None = None) -> None:
        self.file = file
        self.name = display_name(file)
        self.is_cell = self.name != file
        self._cell = Cell.compiled_as(file) if self.is_cell and text is None else None
        try:
            code = self._cell.python if self._cell else text
            self.module = cst.parse_module(Path(file).read_bytes() if code is None else code)
        except (OSError, ValueError, cst.ParserSyntaxError) as error:
            raise Unpatchable(f"{self.name} cannot be read as Python: {error}") from None
        self._wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)

    @functools.cached_property
    def nodes(self) -> list[cst.CSTNode]:
        return list(self._wrapper.resolve(PositionProvider))

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Returns every name that it may use. They spare most files a closer look."""
        return frozenset(re.findall(r"\w+", self.module.code))

    def mentions(self, name: str) -> bool:
        return self.words.issuperset(re.findall(r"\w+", name))

    def content_with(self, module: cst.Module) -> bytes:
        """Returns what the file or the cell holds once it has that code."""
        return self._cell.written(module.code).encode() if self._cell else module.bytes

    def scope_of(self, node: cst.CSTNode) -> Scope | None:
        return self._wrapper.resolve(ScopeProvider).get(node)

    def is_read(self, node: cst.CSTNode) -> bool:
        """Tells whether a node is read. What is assigned to is not, and neither is the name of an attribute or a
        keyword."""
        if isinstance(node, cst.Name):
            scope = self.scope_of(node)
            return scope is not None and any(it.node is node for it in scope.accesses[node])
        return self._wrapper.resolve(ExpressionContextProvider).get(node) in (None, ExpressionContext.LOAD)

    def text(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def range(self, node: cst.CSTNode) -> CodeRange:
        found: CodeRange = self._wrapper.resolve(PositionProvider)[node]
        return found

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        parents = self._wrapper.resolve(ParentNodeProvider)
        while node in parents:
            yield (node := parents[node])

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        return next((it for it in self.ancestors(node) if isinstance(it, cst.FunctionDef)), None)

    def function_at(self, line: int, name: str) -> cst.FunctionDef:
        """`line` is that of its first decorator, or else of its `def`."""
        for node in (it for it in self.nodes if isinstance(it, cst.FunctionDef) and it.name.value == name):
            if self.range(node.decorators[0] if node.decorators else node).start.line == line:
                return node
        raise Unpatchable(f"`{name}` is no longer defined at line {line}")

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
    """It holds the sources that had a part in a pipeline, the newest first, and the user's modules that they can
    see."""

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
            | {f"{folder}{os.sep}" for folder in (Path.cwd(), repository_of(Path.cwd())) if folder}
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
        for file in dict.fromkeys((*self._files, *cell_files()[:_MOST_MODULES], *own[:_MOST_MODULES])):
            try:
                found.append(self[file])
            except Unpatchable:
                continue
        return found

    @functools.cached_property
    def cells(self) -> list[Source]:
        """Returns the notebook's cells, the newest first."""
        readable = {it.file: it for it in self.all}
        return [readable[file] for file in cell_files() if file in readable]

    def mentioning(self, name: str) -> list[Source]:
        return [it for it in self.all if it.mentions(name)]

    def calls_at(self, site: CallSite) -> list[tuple[Source, cst.Call]]:
        """Where the making of an object was not seen, its class is looked for by name."""
        if site.place:
            source = self[site.place.frames[0].file]
            return [(source, source.call_at(site.place.frames[0], site.name))]
        found = [
            (source, node)
            for source in self.mentioning(site.name)
            for node in source.nodes
            if isinstance(node, cst.Call) and name_of(node.func) == site.name
        ]
        if not found:
            raise Unpatchable(f"`{site.name}` is not called in your own code")
        return newest_only(found)


def repository_of(folder: Path) -> Path | None:
    """Returns the top of the git repository that a folder is in. That is the user's project."""
    return next((it for it in (folder, *folder.parents) if (it / ".git").exists()), None)


def newest_only(found: list[tuple[Source, T]]) -> list[tuple[Source, T]]:
    """An older cell may be an earlier version of a newer one."""
    return [each for each in found if not each[0].is_cell or each[0] is found[0][0]]


def key_of(node: cst.CSTNode) -> tuple[cst.BaseExpression, str] | None:
    """Returns the owner and the key in `owner.key`, `owner["key"]` and `owner.get("key")`."""
    match node:
        case cst.Attribute():
            return node.value, node.attr.value
        case cst.Subscript(owner, [cst.SubscriptElement(cst.Index(cst.SimpleString() as key))]):
            return owner, str(key.evaluated_value)
        case cst.Call(cst.Attribute(owner, cst.Name("get")), [cst.Arg(cst.SimpleString() as key), *_]):
            return owner, str(key.evaluated_value)
    return None


def name_of(node: cst.CSTNode) -> str:
    """Returns the name by which a value is reached: `x`, `config.x` and `config["x"]` all give `x`."""
    if isinstance(node, cst.Name):
        return node.value
    return taken[1] if (taken := key_of(node)) else ""
