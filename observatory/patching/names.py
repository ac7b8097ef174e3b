"""Resolve what a name in the user's source stands for, by Python's own rules of scope, across files and cells."""

from __future__ import annotations

import os
from collections.abc import Iterator

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import Assignment, BaseAssignment, ImportAssignment

from observatory.patching.sources import Source, Sources

Declared = tuple[Source, cst.CSTNode]
"""This is a name that is assigned to, a parameter, a function, a class, or one of the user's modules."""

_MOST_IMPORTS = 4
"""A name is followed through so many imports, which ends a cycle of them."""


def declarations(sources: Sources, source: Source, node: cst.CSTNode) -> list[Declared]:
    """Returns where a name, or `module.name`, is declared. There is no such place for what comes from a library."""
    if isinstance(node, cst.Attribute):
        owners = declarations(sources, source, node.value)
        modules = (each for each, it in owners if isinstance(it, cst.Module))
        return [it for each in modules for it in globals_of(sources, each, node.attr.value)]
    if not isinstance(node, cst.Name) or (scope := source.scope_of(node)) is None:
        return []
    reads = (it for it in scope.accesses[node] if it.node is node)
    bindings = [it for read in reads for it in read.referents] or list(scope[node.value])
    if bindings:
        return [it for each in bindings for it in _declared_by(sources, source, each, _MOST_IMPORTS)]
    # Cells share their globals, and the newest to set one has the say.
    elsewhere = sources.cells if source.is_cell else _imported_whole(sources, source)
    return next(filter(None, (globals_of(sources, it, node.value) for it in elsewhere)), [])


def globals_of(sources: Sources, source: Source, name: str, imports: int = _MOST_IMPORTS) -> list[Declared]:
    if not (imports and source.mentions(name) and (scope := source.scope_of(source.module))):
        return []
    return [it for each in scope.assignments[name] for it in _declared_by(sources, source, each, imports)]


def _declared_by(sources: Sources, source: Source, binding: BaseAssignment, imports: int) -> list[Declared]:
    if not isinstance(binding, Assignment):
        return []
    statement = binding.node
    if not isinstance(binding, ImportAssignment):
        return [(source, statement)]
    if not isinstance(statement, (cst.Import, cst.ImportFrom)) or isinstance(statement.names, cst.ImportStar):
        return []
    named = (it for it in statement.names if (it.evaluated_alias or it.evaluated_name) == binding.name)
    name = next((it.evaluated_name for it in named), binding.name)
    if module := _module(sources, source, statement, name):
        return [(module, module.module)]
    home = _module(sources, source, statement) if isinstance(statement, cst.ImportFrom) else None
    return globals_of(sources, home, name, imports - 1) if home else []


def _imported_whole(sources: Sources, source: Source) -> Iterator[Source]:
    for node in source.nodes:
        is_whole = isinstance(node, cst.ImportFrom) and isinstance(node.names, cst.ImportStar)
        if is_whole and (module := _module(sources, source, node)):
            yield module


def _module(sources: Sources, source: Source, statement: cst.CSTNode, member: str = "") -> Source | None:
    """Returns the user's file that an import names. `member` is a further part of its name."""
    parts, start = [member], os.sep
    if isinstance(statement, cst.ImportFrom):
        parts.insert(0, (statement.module and get_full_name_for_node(statement.module)) or "")
        if statement.relative:
            start = os.path.abspath(os.path.join(source.file, *[os.pardir] * len(statement.relative)))
    path = os.path.join(start, *".".join(filter(None, parts)).split(".")).rstrip(os.sep)
    files = f"{path}.py", os.path.join(path, "__init__.py")
    found = (it for it in sources.all if os.path.abspath(it.file).endswith(files))
    return min(found, key=lambda it: len(it.file), default=None)
