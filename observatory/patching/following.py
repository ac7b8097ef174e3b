"""Choose where a value is to be changed, among the places by which it came to the call that takes it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from observatory.patching.names import declarations
from observatory.patching.sources import Source, Sources, key_of, name_of
from observatory.patching.trails import Trail, TrailPoint, stores_of, trails_to

_LOADERS = ("load", "loads", "safe_load", "full_load", "compose")
_REPORTS = ("print", "debug", "info", "warning")


def origins_of(sources: Sources, start: TrailPoint, old: object, alone: bool = True) -> list[TrailPoint]:
    """Returns the places at which the value `old` was set, or none if the source does not show them.

    With `alone`, each is the furthest back at which a change reaches nothing else.
    """
    trails = [cut for it in trails_to(sources, start) if (cut := _as_far_as(it, old))]
    shared = _read_by_others(sources, trails) if alone else set()
    places = []
    for trail in trails:
        own = [it for it in trail if not it.keys and it not in shared]
        if not own or (own[-1] == start and len(trail) > 1):
            return []
        places.append(own[-1])
    return list(dict.fromkeys(places))


def keys_in_a_file(sources: Sources, start: TrailPoint) -> list[tuple[str, ...]]:
    """Returns the keys that lead to the value in a file, where it may have been loaded, as by `yaml.safe_load`."""
    ends = (trail[-1] for trail in trails_to(sources, start))
    return list(dict.fromkeys(it.keys for it in ends if it.keys and _is_loaded(sources, it)))


def _is_loaded(sources: Sources, end: TrailPoint) -> bool:
    """Tells whether it is what a loader returns, or what `@hydra.main` hands to its function."""
    if isinstance(end.node, cst.Call):
        return name_of(end.node.func) in _LOADERS
    parameters = (it for it in declarations(sources, end.source, end.node) if isinstance(it[1], cst.Param))
    functions = filter(None, (source.function_of(it) for source, it in parameters))
    decorators = (it.decorator for function in functions for it in function.decorators)
    return any(isinstance(it, cst.Call) and name_of(it.func) == "main" for it in decorators)


def is_a_setting(sources: Sources, start: TrailPoint) -> bool:
    """Tells whether a function is handed it, so that a constant in its place would overrule every caller."""
    source, root = start.source, start.node
    while True:
        if taken := key_of(root):
            root = taken[0]
        elif isinstance(root, cst.Call) and name_of(root.func) in ("int", "bool", "float") and root.args:
            root = root.args[0].value
        else:
            break
    parameters = [it for _, it in declarations(sources, source, root) if isinstance(it, cst.Param)]
    if not parameters or not (scope := source.scope_of(root)):
        return False
    # A parameter that the function reads elsewhere too keeps a meaning.
    return root is not start.node or len(scope.accesses[name_of(root)]) == 1


def display_behind(sources: Sources, start: TrailPoint) -> TrailPoint | None:
    """Returns the tuple, list or dict in which the members are written out, if there is only one that it can be."""
    match [trail[-1] for trail in trails_to(sources, start)]:
        case [TrailPoint(node=cst.Tuple() | cst.List() | cst.Dict(), keys=()) as end]:
            return end
    return None


def assigned_later(sources: Sources, call: cst.Call, attribute: str) -> Iterator[TrailPoint]:
    """Yields what is stored in a field of the object that `call` makes, as by `config.size = 1`."""
    for source, owner, value in stores_of(sources, attribute):
        if any(it.node is call for trail in trails_to(sources, TrailPoint(source, owner)) for it in trail):
            yield TrailPoint(source, value)


def is_constant(source: Source, node: cst.BaseExpression, value: object) -> bool:
    if isinstance(node, cst.Attribute):  # Such as `QuantDtype.use_8a8w` or `torch.int4`.
        name = getattr(value, "name", str(value).removeprefix("torch."))
        return node.attr.value == name and not isinstance(value, str)
    try:
        written = ast.literal_eval(source.text(node))
    except (ValueError, SyntaxError):
        return False
    return type(written) is type(value) and bool(written == value)


def _as_far_as(trail: Trail, old: object) -> Trail:
    """Cuts a trail off at the constant `old`. The result is empty where that is not on it."""
    for count, point in enumerate(trail, 1):
        if not point.keys and is_constant(point.source, point.node, old):
            return trail[:count]
    return ()


def _read_by_others(sources: Sources, trails: list[Trail]) -> set[TrailPoint]:
    """Returns the points that some other expression gets its value from. The first of a trail is never among them."""
    own = {it.node for trail in trails for it in trail}
    names = {name for trail in trails for it in trail for name in (name_of(it.node), *it.keys) if name}
    # A cell that was run again has left a copy of itself behind.
    copies = {_line_of(it.source, it.node) for trail in trails for it in trail if it.source.is_cell}
    homes = {it.source for trail in trails for it in trail}
    reads = (
        TrailPoint(source, node)
        for name in names
        for source in sources.mentioning(name)
        for node in source.nodes
        if isinstance(node, cst.BaseExpression) and name_of(node) == name and node not in own
        if _is_used(source, node) and (source in homes or _line_of(source, node) not in copies)
    )
    reached = {it for read in reads for trail in trails_to(sources, read) for it in trail}
    return reached - {trail[0] for trail in trails}


def _line_of(source: Source, node: cst.CSTNode) -> str:
    return source.module.code.split("\n")[source.range(node).start.line - 1]


def _is_used(source: Source, node: cst.CSTNode) -> bool:
    """Assigning to it and printing it do not count."""
    ancestors = list(source.ancestors(node))
    is_shown = any(
        isinstance(it, cst.FormattedString) or (isinstance(it, cst.Call) and name_of(it.func) in _REPORTS)
        for it in ancestors
    )
    return source.is_read(node) and not is_shown
