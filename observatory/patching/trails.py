"""Read the user's source backwards, along the ways by which a value may have come to an expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from observatory.patching.names import Declared, declarations
from observatory.patching.sources import Source, Sources, key_of, name_of, newest_only

_MOST_STEPS = 24
"""No real value is handed on so often, and a recursive function would be followed for ever."""
_HAND_ON = (
    "list",
    "tuple",
    "int",
    "bool",
    "float",
    "dict",
    "vars",
    "copy",
    "deepcopy",
    "replace",
    "to_container",
)
"""Functions whose result has the value, or the members, of their first argument."""
_PARSERS = ("parse_args", "parse_known_args")


@dataclass(frozen=True)
class TrailPoint:
    """This is an expression that has the value, or that holds it under some keys or attributes."""

    source: Source
    node: cst.BaseExpression
    keys: tuple[str, ...] = ()


Trail = tuple[TrailPoint, ...]


def trails_to(sources: Sources, start: TrailPoint) -> Iterator[Trail]:
    """Yields the trails from `start` back to where the source tells no more. Where two meet, only the first goes on."""
    reader, seen = _Reader(sources), {start}
    pending: list[Trail] = [(start,)]
    while pending:
        trail = pending.pop()
        passed = {it.node for it in trail}
        earlier = [it for it in dict.fromkeys(reader.before(trail[-1])) if it.node not in passed]
        if not earlier or len(trail) == _MOST_STEPS:
            yield trail
        else:
            pending += ((*trail, it) for it in earlier if it not in seen)
            seen.update(earlier)


def stores_of(sources: Sources, key: str) -> Iterator[tuple[Source, cst.BaseExpression, cst.BaseExpression]]:
    """Yields the owner and the value in each `owner.key = value` and `owner["key"] = value`."""
    for source in sources.mentioning(key):
        for node in source.nodes:
            if (taken := key_of(node)) and taken[1] == key and (value := _assigned_to(source, node)):
                yield source, taken[0], value


@dataclass(frozen=True)
class _Reader:
    sources: Sources

    def before(self, point: TrailPoint) -> Iterator[TrailPoint]:
        source, node, keys = point.source, point.node, point.keys
        if declared := declarations(self.sources, source, node):
            yield from self._stored_in(declared, keys)
            for each in declared:
                yield from self._bound_to(*each, keys)
        elif taken := key_of(node):
            yield TrailPoint(source, taken[0], (taken[1], *keys))
        elif isinstance(node, cst.Dict) and keys:
            yield from _in_dict(point, node)
        elif isinstance(node, cst.Call):
            yield from self._returned_by(point, node)

    def _stored_in(self, variable: list[Declared], keys: tuple[str, ...]) -> Iterator[TrailPoint]:
        """Yields what is put into a variable after it is made, as by `settings.quantizer.size = 4`."""
        for count, key in enumerate(keys, 1):
            for source, owner, value in stores_of(self.sources, key):
                path = [key]
                while len(path) < count and (taken := key_of(owner)):
                    owner, path = taken[0], [taken[1], *path]
                is_the_same = set(declarations(self.sources, source, owner)) & set(variable)
                if tuple(path) == keys[:count] and is_the_same:
                    yield TrailPoint(source, value, keys[count:])

    def _bound_to(self, source: Source, node: cst.CSTNode, keys: tuple[str, ...]) -> Iterator[TrailPoint]:
        if isinstance(node, cst.Param):
            yield from self._given_for(source, node, keys)
        elif isinstance(node, cst.ClassDef) and keys:
            if value := _fields_of(node).get(keys[0]):
                yield TrailPoint(source, value, keys[1:])
        elif value := _assigned_to(source, node):
            yield TrailPoint(source, value, keys)

    def _given_for(self, source: Source, parameter: cst.Param, keys: tuple[str, ...]) -> Iterator[TrailPoint]:
        _, function, _, *around = (*source.ancestors(parameter), None)
        if not isinstance(function, cst.FunctionDef):
            return
        names = [it.name.value for it in (*function.params.posonly_params, *function.params.params)]
        owner = around[0] if isinstance(around[0], cst.ClassDef) else None
        if owner and names[:1] == ["self"] and names.pop(0) == parameter.name.value:
            # The object is whatever a call of its class has made.
            yield from (TrailPoint(each, call, keys) for each, call in self._calls_of(source, owner))
            return
        if owner and function.name.value != "__init__":
            calls = self._calls_named(function.name.value)
        else:
            calls = self._calls_of(source, owner or function)
        for each, call in calls:
            given = list(_argument_for(each, call, names, parameter.name.value, keys))
            yield from given
            if parameter.default and all(it.keys != keys for it in given):
                yield TrailPoint(source, parameter.default, keys)

    def _calls_named(self, name: str) -> list[tuple[Source, cst.Call]]:
        nodes = ((each, it) for each in self.sources.mentioning(name) for it in each.nodes)
        return newest_only(
            [(each, it) for each, it in nodes if isinstance(it, cst.Call) and name_of(it.func) == name]
        )

    def _calls_of(
        self, source: Source, callee: cst.FunctionDef | cst.ClassDef
    ) -> list[tuple[Source, cst.Call]]:
        named = self._calls_named(callee.name.value)
        return [
            (each, it) for each, it in named if (source, callee) in declarations(self.sources, each, it.func)
        ]

    def _returned_by(self, point: TrailPoint, call: cst.Call) -> Iterator[TrailPoint]:
        source, keys, name = point.source, point.keys, name_of(call.func)
        callees = declarations(self.sources, source, call.func)
        for home, callee in callees:
            if isinstance(callee, cst.FunctionDef):
                yield from (TrailPoint(home, it, keys) for it in _returns_of(home, callee))
            elif isinstance(callee, cst.ClassDef) and keys:
                yield from self._in_object(point, call, home, callee)
        if callees:
            return
        if keys and name in _PARSERS:
            yield from self._default_of_option(keys)
        elif keys and (given := list(_argument_for(source, call, [], keys[0], keys[1:]))):
            yield from given  # As for `dict(size=4)` and `SimpleNamespace(size=4)`.
        elif name in _HAND_ON and call.args and not call.args[0].keyword:
            yield TrailPoint(source, call.args[0].value, keys)

    def _in_object(
        self, point: TrailPoint, call: cst.Call, home: Source, kind: cst.ClassDef
    ) -> Iterator[TrailPoint]:
        key, rest, fields = point.keys[0], point.keys[1:], _fields_of(kind)
        for source, owner, value in stores_of(self.sources, key):
            if name_of(owner) == "self" and kind in source.ancestors(owner):
                yield TrailPoint(source, value, rest)
        given = list(_argument_for(point.source, call, list(fields), key, rest)) if key in fields else []
        yield from given
        if (default := fields.get(key)) and all(it.keys != rest for it in given):
            yield TrailPoint(home, default, rest)

    def _default_of_option(self, keys: tuple[str, ...]) -> Iterator[TrailPoint]:
        for source, call in self._calls_named("add_argument"):
            strings = (it.value for it in call.args if isinstance(it.value, cst.SimpleString))
            if keys[0] in (str(it.evaluated_value).lstrip("-").replace("-", "_") for it in strings):
                yield from _argument_for(source, call, [], "default", keys[1:])


def _assigned_to(source: Source, target: cst.CSTNode) -> cst.BaseExpression | None:
    match list(source.ancestors(target)):
        case [cst.AssignTarget(), cst.Assign(value=value), *_]:
            return value
        case [cst.AnnAssign() | cst.NamedExpr() as assignment, *_] if assignment.target is target:
            return assignment.value
        case [
            element,
            cst.Tuple() as targets,
            cst.AssignTarget(),
            cst.Assign(value=cst.Tuple() as values),
            *_,
        ]:
            pairs = zip(targets.elements, values.elements, strict=False)
            if all(isinstance(it, cst.Element) for it in (*targets.elements, *values.elements)):
                return next((value.value for each, value in pairs if each is element), None)
    return None


def _argument_for(
    source: Source, call: cst.Call, positions: list[str], name: str, keys: tuple[str, ...]
) -> Iterator[TrailPoint]:
    """Yields a call's argument for a parameter. One that is not written out may be in what is given with `**`."""
    for at, argument in enumerate(call.args):
        is_in_place = positions[at : at + 1] == [name] and not any(it.star for it in call.args[: at + 1])
        if argument.keyword.value == name if argument.keyword else is_in_place:
            yield TrailPoint(source, argument.value, keys)
            return
    yield from (TrailPoint(source, it.value, (name, *keys)) for it in call.args if it.star == "**")


def _in_dict(point: TrailPoint, display: cst.Dict) -> Iterator[TrailPoint]:
    for element in reversed(display.elements):  # A later one overrides an earlier.
        if not isinstance(element, cst.DictElement):
            yield TrailPoint(point.source, element.value, point.keys)
        elif getattr(element.key, "evaluated_value", None) == point.keys[0]:
            yield TrailPoint(point.source, element.value, point.keys[1:])
            return


def _fields_of(kind: cst.ClassDef) -> dict[str, cst.BaseExpression | None]:
    """Returns what its body declares, in order, with the defaults."""
    fields: dict[str, cst.BaseExpression | None] = {}
    for line in kind.body.body:
        match line:
            case cst.SimpleStatementLine([cst.AnnAssign(target=cst.Name(name), value=value)]):
                fields[name] = value
            case cst.SimpleStatementLine([cst.Assign([cst.AssignTarget(cst.Name(name))], assigned)]):
                fields[name] = assigned
    return fields


def _returns_of(source: Source, function: cst.FunctionDef) -> Iterator[cst.BaseExpression]:
    for node in source.nodes:
        if isinstance(node, cst.Return) and node.value and source.function_of(node) is function:
            yield node.value
