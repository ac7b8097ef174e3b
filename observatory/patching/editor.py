"""All Python source is changed here: transforms are gathered for its nodes, and then made all at once."""

from __future__ import annotations

import keyword
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import libcst as cst

from observatory.patching import syntax
from observatory.patching.sources import Source, name_of

Transform = Callable[[Any], Any]
"""It takes a node with the changes inside it made, and returns what stands in its place."""


class Editor:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._transforms: defaultdict[cst.CSTNode, dict[object, Transform]] = defaultdict(dict)
        self._before: defaultdict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self._after: defaultdict[cst.CSTNode, list[cst.BaseStatement]] = defaultdict(list)
        self._imports: dict[str, None] = {}
        self._definitions: dict[str, None] = {}
        self._names = set(source.words)

    def change(self, node: cst.CSTNode, transform: Transform, key: object = None) -> None:
        """Of the transforms for a node that have the same key, only one is made."""
        self._transforms[node][key or transform] = transform

    def insert(
        self, new: Sequence[cst.BaseStatement], beside: cst.BaseStatement, after: bool = False
    ) -> None:
        """A transform for a node inside that statement may call this too."""
        known = (self._after if after else self._before)[beside]
        known += [it for it in new if not any(it.deep_equals(other) for other in known)]

    def require(self, imports: Iterable[str], definitions: Iterable[str] = ()) -> None:
        self._imports |= dict.fromkeys(imports)
        self._definitions |= dict.fromkeys(it for it in definitions if not self._has(it))

    def new_name(self, wanted: str) -> str:
        """Returns a name like the wanted one that nothing in the file has."""
        self._names.add(name := free_name(wanted, self._names))
        return name

    def result(self) -> cst.Module:
        changed = self.source.module.visit(_Visitor(self._leave))
        return syntax.with_preamble(changed, list(self._imports), list(self._definitions))

    def _has(self, definition: str) -> bool:
        """Tells whether the file has the definition already, as an earlier patch may have brought it."""
        known = (it for it in self.source.module.body if isinstance(it, cst.FunctionDef))
        return any(syntax.means_the_same(self.source.text(it), definition) for it in known)

    def _leave(self, original: Any, updated: Any) -> Any:
        for transform in self._transforms.get(original, {}).values():
            updated = transform(updated)
        if _has_become_idle(original, updated):
            return cst.RemoveFromParent()
        before, after = self._before.get(original, []), self._after.get(original, [])
        if before:  # The comments and the gap above the statement go above what now leads up to it.
            before = [before[0].with_changes(leading_lines=original.leading_lines), *before[1:]]
        if not (before or after):
            return updated
        if isinstance(updated, cst.RemovalSentinel):
            return cst.FlattenSentinel([*before, *after])
        return cst.FlattenSentinel(
            [*before, updated.with_changes(leading_lines=()) if before else updated, *after]
        )


def free_name(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken or keyword.iskeyword(name):
        number += 1
        name = f"{wanted}_{number}"
    return name


class _Visitor(cst.CSTTransformer):
    def __init__(self, leave: Callable[[Any, Any], Any]) -> None:
        self._leave = leave

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self._leave(original_node, updated_node)


def _has_become_idle(original: cst.CSTNode, updated: object) -> bool:
    """Tells whether a statement now does nothing, as `edge = edge.to_backend(p)` does once that call is gone."""
    match updated, original:
        case (cst.Assign(targets=[target], value=cst.Name() as value), cst.Assign(value=cst.Call())):
            return name_of(target.target) == value.value and isinstance(target.target, cst.Name)
    return False
