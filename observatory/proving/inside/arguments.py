"""Take a model's arguments apart into leaves, also where export cannot, and read the sizes declared for them."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from observatory.pipeline.containers import members_of, with_members
from observatory.proving.sizes import DynamicSize

_DEEPEST_OBJECT = 3
"""This reaches the tensors of a cache of layers, and ends at an object that holds itself."""


def leaves_of(value: Any) -> list[Any]:
    """For whatever export takes, these are the inputs of its program, in their order."""
    found: list[Any] = []
    _mapped(value, found.append)
    return found


def with_leaves(value: Any, leaves: Sequence[Any]) -> Any:
    remaining = iter(leaves)
    return _mapped(value, lambda _: next(remaining))


def _mapped(value: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    def one(leaf: Any) -> Any:
        if (members := members_of(leaf)) is not None:
            return with_members(leaf, {key: _mapped(it, change, depth) for key, it in members.items()})
        if depth < _DEEPEST_OBJECT and _holds_a_tensor(leaf):
            twin = copy.copy(leaf)
            vars(twin).update(_mapped(vars(leaf), change, depth + 1))
            return twin
        return change(leaf)

    return pytree.tree_map(one, value)


def _holds_a_tensor(value: Any) -> bool:
    if isinstance(value, (torch.Tensor, torch.nn.Module, type)):
        return False
    return any(isinstance(it, torch.Tensor) for it in pytree.tree_leaves(getattr(value, "__dict__", {})))


def exported_sizes(program: Any) -> list[DynamicSize]:
    """Returns the dynamic sizes of an ExportedProgram's inputs."""
    specs = program.graph_signature.input_specs
    nodes = program.graph.find_nodes(op="placeholder")
    inputs = [node for node, spec in zip(nodes, specs, strict=True) if spec.kind.name == "USER_INPUT"]
    found = []
    for at, node in enumerate(inputs):
        for dimension, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if not (isinstance(size, torch.SymInt) and (expression := size.node.expr).free_symbols):
                continue
            bounds = program.range_constraints.get(expression) or size.node.shape_env.bound_sympy(expression)
            offset, rest = expression.as_coeff_Add()
            step, root = rest.as_coeff_Mul()
            most = int(bounds.upper) if bounds.upper < 2**62 else None
            found.append(
                DynamicSize(at, dimension, str(root), int(bounds.lower), most, int(step), int(offset))
            )
    return found


def declared_sizes(shapes: Any, forward: Callable[..., Any], args: Any, kwargs: Any) -> list[DynamicSize]:
    """Returns what `dynamic_shapes` asks for. It may be malformed, as export may have failed for that very reason."""
    try:
        named = inspect.signature(forward).bind(*args, **kwargs).arguments
    except TypeError:
        return []
    places = {id(leaf): at for at, leaf in enumerate(leaves_of((args, kwargs)))}
    given = named if isinstance(shapes, dict) else list(named.values())
    return [
        _declared(places[id(tensor)], dimension % tensor.dim(), size)
        for tensor, sizes in _by_tensor(shapes, given)
        for dimension, size in (members_of(sizes) or {}).items()
        if isinstance(dimension, int) and -tensor.dim() <= dimension < tensor.dim() and _is_dynamic(size)
    ]


def _by_tensor(shapes: Any, value: Any) -> Iterator[tuple[torch.Tensor, Any]]:
    if isinstance(value, torch.Tensor):
        yield value, shapes
        return
    wanted, members = members_of(shapes) or {}, members_of(value) or {}
    for key in (it for it in wanted if it in members):
        yield from _by_tensor(wanted[key], members[key])


def _is_dynamic(size: Any) -> bool:
    return hasattr(size, "min") and getattr(getattr(size, "type", None), "name", "") != "STATIC"


def _declared(at: int, dimension: int, size: Any) -> DynamicSize:
    most = int(size.max) if size.max is not None and size.max < 2**62 else None
    root = getattr(getattr(size, "root", size), "__name__", f"{at}.{dimension}")
    derive = getattr(size, "fn", lambda it: it)
    offset = int(derive(0))
    return DynamicSize(at, dimension, root, int(size.min or 0), most, int(derive(1)) - offset, offset)
