"""Follow a value from the call that takes it back to where the user set it.

Names are matched without regard to scope. A wrong guess is made unlikely by asking that the constant at the end have
the value that the run had, and harmless by the proof.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

import libcst as cst

from observatory.patching.sources import Source, Sources, name_of, newest_only

Found = tuple[Source, cst.BaseExpression]

_MOST_HOPS = 4
_CONVERSIONS = ("list", "tuple", "int", "bool", "float")


def constant_behind(sources: Sources, start: Found, old: object) -> Found | None:
    """The constant `old`, unless changing it would change something else as well."""
    return _follow(
        sources, start, lambda source, node: is_constant(source, node, old), _MOST_HOPS, alone=True
    )


def display_behind(sources: Sources, start: Found) -> Found | None:
    """The tuple, list or dict in which the members are written out."""
    return _follow(
        sources, start, lambda _, node: isinstance(node, (cst.Tuple, cst.List, cst.Dict)), 1, alone=False
    )


def assigned_later(sources: Sources, attribute: str, old: object) -> Found | None:
    """A config's field that is set after it was made, as in `config.x = 1`."""
    values = (
        (source, node.value)
        for source in sources.all
        for node in source.nodes
        if isinstance(node, cst.Assign)
        and isinstance(target := node.targets[0].target, cst.Attribute)
        and target.attr.value == attribute
    )
    return next(filter(None, (constant_behind(sources, value, old) for value in values)), None)


def is_constant(source: Source, node: cst.BaseExpression, value: object) -> bool:
    if isinstance(node, cst.Attribute):  # Such as `QuantDtype.use_8a8w` or `torch.int4`.
        return node.attr.value == getattr(
            value, "name", str(value).removeprefix("torch.")
        ) and not isinstance(value, str)
    try:
        written = ast.literal_eval(source.text(node))
    except (ValueError, SyntaxError):
        return False
    return type(written) is type(value) and bool(written == value)


def _follow(
    sources: Sources,
    start: Found,
    is_the_end: Callable[[Source, cst.BaseExpression], bool],
    hops: int,
    alone: bool,
) -> Found | None:
    source, node = start
    if is_the_end(source, node):
        return start
    if isinstance(node, cst.Call) and name_of(node.func) in _CONVERSIONS and len(node.args) == 1:
        return _follow(sources, (source, node.args[0].value), is_the_end, hops, alone)
    if not hops or not (name := name_of(node)) or (alone and _reads(sources, name) > 1):
        return None
    for bindings in (_assignments, _arguments, _defaults):  # Each overrides those after it.
        values = newest_only(
            [(each, it) for each in sources.all for it in bindings(each, name) if it is not node]
        )
        ends = {end for value in values if (end := _follow(sources, value, is_the_end, hops - 1, alone))}
        if ends:
            return ends.pop() if len(ends) == 1 else None
    return None


def _reads(sources: Sources, name: str) -> int:
    """Handing a value on under its own name, or printing it, does not count."""

    def counts(source: Source, node: cst.CSTNode) -> bool:
        parent, *further = source.ancestors(node)
        match parent:
            case cst.AssignTarget() | cst.Param() | cst.ImportAlias():
                return False
            case cst.Attribute() if parent.attr is node:
                return False
            case cst.AnnAssign() if parent.target is node:
                return False
            case cst.Assign() if name_of(parent.targets[0].target) == name:
                return False
            case cst.Tuple() | cst.Element() if any(isinstance(it, cst.AssignTarget) for it in further[:2]):
                return False
            case cst.Arg() if parent.keyword is node:
                return False
        return not any(
            isinstance(it, cst.FormattedString) or (isinstance(it, cst.Call) and name_of(it.func) == "print")
            for it in (parent, *further)
        )

    reads = [
        (it, node) for it in sources.all for node in it.nodes if name_of(node) == name and counts(it, node)
    ]
    own = [(it, node) for it, node in newest_only(reads) if not _is_handed_on(it, node, name)]
    return len(own)


def _is_handed_on(source: Source, node: cst.CSTNode, name: str) -> bool:
    """As in `helper(size=size)`, where `helper` is the user's and reads it in turn."""
    parent, call = list(source.ancestors(node))[:2]
    if not (isinstance(parent, cst.Arg) and isinstance(call, cst.Call)):
        return False
    return any(value is node for value in _arguments(source, name, of_own_functions=True))


def _assignments(source: Source, name: str) -> Iterator[cst.BaseExpression]:
    for node in source.nodes:
        match node:
            case cst.Assign(
                targets=[cst.AssignTarget(target=cst.Tuple() as targets)], value=cst.Tuple() as values
            ):
                pairs = zip(targets.elements, values.elements, strict=False)
                yield from (value.value for target, value in pairs if name_of(target.value) == name)
            case cst.Assign() if any(name_of(each.target) == name for each in node.targets):
                yield node.value
            case cst.AnnAssign(value=cst.BaseExpression() as value) if name_of(node.target) == name:
                if not _is_a_field(source, node):
                    yield value
            case cst.DictElement(key=cst.SimpleString() as key) if key.evaluated_value == name:
                yield node.value


def _is_a_field(source: Source, node: cst.CSTNode) -> bool:
    scopes = (it for it in source.ancestors(node) if isinstance(it, (cst.ClassDef, cst.FunctionDef)))
    return isinstance(next(scopes, None), cst.ClassDef)


def _arguments(source: Source, name: str, of_own_functions: bool = False) -> Iterator[cst.BaseExpression]:
    positions = {
        node.name.value: names.index(name)
        for node in source.nodes
        if isinstance(node, cst.FunctionDef)
        and name in (names := [it.name.value for it in node.params.params if it.name.value != "self"])
    }
    for call in (node for node in source.nodes if isinstance(node, cst.Call)):
        position = positions.get(name_of(call.func))
        for at, argument in enumerate(call.args if position is not None or not of_own_functions else ()):
            if (argument.keyword.value == name) if argument.keyword else at == position:
                yield argument.value


def _defaults(source: Source, name: str) -> Iterator[cst.BaseExpression]:
    for node in source.nodes:
        match node:
            case cst.Param(default=cst.BaseExpression() as default) if node.name.value == name:
                yield default
            case cst.AnnAssign(value=cst.BaseExpression() as value) if name_of(node.target) == name:
                yield value
            case cst.Call() if name_of(node.func) == "add_argument" and name in _flags(node):
                yield from (it.value for it in node.args if it.keyword and it.keyword.value == "default")


def _flags(call: cst.Call) -> list[str]:
    strings = (it.value for it in call.args if isinstance(it.value, cst.SimpleString))
    return [str(it.evaluated_value).lstrip("-").replace("-", "_") for it in strings]
