"""Read which dimensions of an export's inputs were asked to be dynamic, and which are."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from observatory.lens import where_of
from observatory.schema.export import Attribute, Blame, Dimension, Input
from observatory.schema.plain import dtype_name

from .failures import blame_at


def describe(program: Any, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> list[Input]:
    import torch
    from torch.utils._pytree import tree_leaves

    asked = list(_asked(model, args, kwargs, dynamic_shapes))
    names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    values = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    inputs = []
    for name, example in zip(names, tree_leaves((args, dict(kwargs))), strict=False):
        if not isinstance(example, torch.Tensor) or not isinstance(traced := values.get(name), torch.Tensor):
            inputs.append(Input(name, type(example).__name__))
            continue
        index = next((index for index, (tensor, _) in enumerate(asked) if tensor is example), None)
        wishes = {} if index is None else asked.pop(index)[1]
        dimensions = [
            Dimension(
                dim, int(example.shape[dim]), _wish(wishes.get(dim)), _range(size, program.range_constraints)
            )
            for dim, size in enumerate(traced.shape)
        ]
        for dimension in dimensions:
            dimension.least, dimension.most = _declared(wishes.get(dimension.index))
            if dimension.asked and not dimension.obtained:
                dimension.fixed_by = _fixed_by(traced, dimension)
        inputs.append(Input(name, dtype_name(example.dtype), dimensions))
    return inputs


def _asked(model: Any, args: Any, kwargs: Any, spec: Any) -> Iterator[tuple[Any, dict[int, Any]]]:
    """Yields each example tensor that `dynamic_shapes` mentions, with its entries by dimension."""
    if hasattr(spec, "dynamic_shapes"):  # A ShapesCollection or AdditionalInputs.
        spec = spec.dynamic_shapes(model, args, kwargs)
    if isinstance(spec, Mapping):
        yield from _paired(
            {**kwargs, **inspect.signature(model.forward).bind(*args, **kwargs).arguments}, spec
        )
    elif spec:
        bound = inspect.signature(model.forward).bind(*args, **kwargs).arguments
        yield from _paired(
            list(bound.values()) if len(bound) == len(spec) else [*args, *kwargs.values()], spec
        )


def _paired(value: Any, spec: Any) -> Iterator[tuple[Any, dict[int, Any]]]:
    from torch.utils._pytree import tree_flatten

    if not isinstance(spec, (Mapping, list, tuple)):
        return
    if hasattr(value, "shape"):
        yield value, dict(spec if isinstance(spec, Mapping) else enumerate(spec))
    elif isinstance(spec, Mapping):
        for key, part in spec.items() if isinstance(value, Mapping) else ():
            yield from _paired(value.get(key), part)
    else:
        children, _ = tree_flatten(value, is_leaf=lambda child: child is not value)
        for child, part in zip((child for child in children if child is not value), spec, strict=False):
            yield from _paired(child, part)


def _wish(entry: Any) -> str:
    if entry is None or isinstance(entry, int):
        return ""
    kind = getattr(getattr(entry, "type", entry), "name", None)
    if kind == "STATIC":
        return ""
    name = f"Dim.{kind}" if kind else str(getattr(entry, "__name__", "Dim"))
    return name + (f" up to {entry.max}" if isinstance(getattr(entry, "max", None), int) else "")


def _declared(entry: Any) -> tuple[int | None, int | None]:
    """A `Dim` without ends has 0 and infinity for them."""
    least, most = (getattr(entry, end, None) for end in ("min", "max"))
    return (least or None if isinstance(least, int) else None), (most if isinstance(most, int) else None)


def _range(size: Any, constraints: Any) -> str:
    expression = getattr(getattr(size, "node", None), "expr", None)
    if expression is None or expression.is_number:
        return ""
    bounds = constraints.get(expression)
    return f"{bounds.lower}..{bounds.upper}".replace("int_oo", "∞") if bounds else str(expression)


def _fixed_by(traced: Any, dimension: Dimension) -> Blame | None:
    """torch notes where each symbol was replaced by a constant."""
    shapes: Any = getattr(getattr(traced, "fake_mode", None), "shape_env", None)
    for symbol, place in getattr(shapes, "replacements_slocs", {}).items():
        sources = str(shapes.var_to_sources.get(symbol))
        is_this_size = shapes.replacements.get(symbol) == dimension.example
        if is_this_size and f"idx={dimension.index})" in sources and (found := blame_at(place)):
            return found
    return None


def output_keys(program: Any) -> list[str]:
    """The list is empty unless the model returns its tensors by name, in a dict, a named tuple or a dataclass."""
    spec = program.call_spec.out_spec
    context = getattr(spec, "context", None)
    keys: Any = getattr(context, "_fields", context)
    if (
        isinstance(keys, list) and keys and isinstance(keys[0], list)
    ):  # A dataclass lists its `None` fields apart.
        keys = keys[0]
    is_flat = isinstance(keys, (list, tuple)) and len(keys) == spec.num_leaves == spec.num_children
    return list(keys) if is_flat and all(isinstance(key, str) for key in keys) else []


def mutated_buffers(program: Any) -> list[str]:
    """An export keeps in-place operators as they are, so the signature does not yet list these."""
    signature = program.graph_signature
    written = (signature.inputs_to_buffers.get(name) for name, _ in _writes(program))
    return list(dict.fromkeys(filter(None, (*signature.buffers_to_mutate.values(), *written))))


def mutated_constants(program: Any) -> list[Attribute]:
    """Returns the tensors that are changed in place, and that export took for constants."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    first = {name: node for name, node in reversed(list(_writes(program))) if name in constants}
    return [Attribute(constants[name], where_of(node)) for name, node in reversed(first.items())]


def _writes(program: Any) -> Iterator[tuple[str, Any]]:
    """Yields each in-place operator, after the name of the node whose tensor it changes."""
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is not None and schema.is_mutable and node.args and "detach" not in schema.name:
            written = node.args[0]
            while getattr(getattr(written, "target", None), "is_view", False) and not _copied(written):
                written = written.args[0]
            yield getattr(written, "name", ""), node


def _copied(view: Any) -> bool:
    """`to`, `reshape` and the like are views by their schema, but copy where they must."""
    from torch._prims_common import is_contiguous_or_false  # It adds no guard to the user's dynamic shapes.

    source, result = view.args[0].meta.get("val"), view.meta.get("val")
    if not (hasattr(source, "untyped_storage") and hasattr(result, "untyped_storage")):
        return False
    # Export traces a constant's views with storages of their own, so that alone proves no copy.
    apart = result.untyped_storage() is not source.untyped_storage()
    return apart and (result.dtype != source.dtype or not is_contiguous_or_false(source))


def training_modules(model: Any) -> list[str]:
    if hasattr(model, "graph") or not hasattr(model, "named_modules"):
        return []  # A graph module's flag means nothing: its mode is in its operators' arguments.
    training = {
        path for path, module in model.named_modules() if module.training and not hasattr(module, "graph")
    }
    return sorted(path for path in training if not path or path.rpartition(".")[0] not in training)


def parameter_count(model: Any) -> int | None:
    import torch

    if not isinstance(model, torch.nn.Module):
        return None
    return sum(it.numel() for it in model.parameters() if not torch.nn.parameter.is_lazy(it))
