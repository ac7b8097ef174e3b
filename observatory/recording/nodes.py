"""Describe one `torch.fx` node in plain words."""

from __future__ import annotations

import functools
import json
import operator
import re
from typing import Any, NamedTuple

from observatory.recording.sites import model_line
from observatory.schema.findings import Where
from observatory.schema.plain import dtype_name, is_tensor, plain

_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
_DYNAMO_ROOT = re.compile(r"^(L\['self'\]|L__self__|_export_root)\.?|_modules\['([^']*)'\]")
_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
"""This is what export writes for a node that it inserted itself."""
_LONGEST_LIST = 64
_NUMBERS = frozenset({int, bool, type(None)})


class Description(NamedTuple):
    """Holds what can be told from the node alone. `module` is None where the node does not say."""

    op: str
    role: str
    args: str
    shape: str
    dtype: str
    quant: str
    module: str | None
    module_type: str
    source: str
    code: str
    origin: str
    handle: int
    inputs: tuple[Any, ...]


def describe(node: Any) -> Description:
    meta = node.meta
    op, role, defaults = _operator(node.target) if node.op == "call_function" else _non_operator(node)
    inputs: dict[Any, int] = {}
    given = {name: _argument(value, inputs) for name, value in _named_arguments(node, defaults)}
    arguments = {**defaults, **given}
    line = model_line(meta.get("stack_trace") or "")
    handle = meta.get("debug_handle")
    return Description(
        op,
        role,
        _encode(arguments) if arguments else "",
        *_shape_and_dtype(meta.get("val")),
        _quantization(arguments) if role in ("quantize", "dequantize") else _folded_quantization(meta),
        *_module(meta.get("nn_module_stack")),
        str(line) if line else "",
        line.code if line else "",
        _origin(meta.get("from_node")),
        handle if isinstance(handle, int) else 0,
        tuple(inputs),
    )


def where_of(node: Any) -> Where:
    """Returns a live node's place in the user's model. A node that a pass inserted takes a neighbour's."""
    own = describe(node)
    neighbours = map(describe, (*node.users, *node.all_input_nodes))
    placed = own if own.module is not None else next((it for it in neighbours if it.module), own)
    file, _, line = placed.source.rpartition(":")
    return Where(placed.module or None, own.op, node.name, None, file or None, int(line) if file else None)


@functools.lru_cache(maxsize=2048)
def _operator(target: Any) -> tuple[str, str, dict[str, Any]]:
    """Returns the name, the role, and every argument's default in the schema's order."""
    if target is operator.getitem:
        return "getitem", "getitem", {"self": None, "index": None}
    name = str(getattr(target, "__name__", type(target).__name__))
    schema = getattr(target, "_schema", None)
    schema = getattr(schema, "schema", schema)  # Edge operators wrap theirs.
    if schema is None or not hasattr(schema, "overload_name"):
        if name == "executorch_call_delegate":
            return name, "delegate", {}
        return name, "control" if "HigherOrderOperator" in str(type(target).__mro__) else "op", {}
    name = f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
    kind = re.search(r"\.(quantize|dequantize)_(per|affine)", name)
    defaults = {argument.name: _argument(argument.default_value, {}) for argument in schema.arguments}
    return name, kind[1] if kind else "op", defaults


def _non_operator(node: Any) -> tuple[str, str, dict[str, Any]]:
    if node.op == "call_method":
        return f"Tensor.{node.target}", "op", {}
    if node.op == "call_module":
        return type(attribute(node.graph.owning_module, node.target)).__name__, "op", {}
    return node.op, {"placeholder": "input", "get_attr": "weight"}.get(node.op, "output"), {}


def attribute(module: Any, path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), module)


def _named_arguments(node: Any, schema: dict[str, Any]) -> list[tuple[str, Any]]:
    names = [*schema, *map(str, range(len(schema), len(node.args)))]
    return [*zip(names, node.args, strict=False), *node.kwargs.items()]


def _argument(value: Any, inputs: dict[Any, int]) -> Any:
    if type(value) in _NUMBERS:
        return value
    if hasattr(value, "all_input_nodes"):
        return f"%{inputs.setdefault(value, len(inputs))}"
    if isinstance(value, (list, tuple)):
        count = len(inputs)
        items = [_argument(item, inputs) for item in value]
        # A long list of constants is a weight in all but name.
        return items if len(items) <= _LONGEST_LIST or len(inputs) > count else f"<{len(items)} values>"
    if isinstance(value, dict):
        return {str(key): _argument(item, inputs) for key, item in value.items()}
    if isinstance(value, slice):
        return [_argument(part, inputs) for part in (value.start, value.stop, value.step)]
    if isinstance(value, float):
        return value if value - value == 0 else str(value)  # The front end's JSON has no NaN or infinity.
    return f"<tensor {_shape_and_dtype(value)[0]}>" if is_tensor(value) else plain(value)


def _shape_and_dtype(value: Any) -> tuple[str, str]:
    if isinstance(value, (list, tuple)):
        parts = [_shape_and_dtype(item) for item in value]
        return ";".join(shape for shape, _ in parts), ";".join(dtype for _, dtype in parts)
    if is_tensor(value):
        shape = ",".join([str(size).replace(",", " ") for size in value.shape])
        return shape or "()", dtype_name(value.dtype)
    return "", "" if value is None else type(value).__name__


def describe_value(value: Any) -> dict[str, str]:
    return dict(zip(("shape", "dtype"), _shape_and_dtype(value), strict=True))


def _quantization(parameters: dict[str, Any]) -> str:
    dtype, scale = dtype_name(parameters.get("dtype", "")), parameters.get("scale")
    if isinstance(scale, float):
        return f"{dtype} scale={scale:.6g} zero_point={parameters.get('zero_point')}"
    return (
        f"{dtype} per channel, axis={parameters['axis']}"
        if "axis" in parameters
        else f"{dtype} scaled by a tensor"
    )


def _folded_quantization(meta: dict[str, Any]) -> str:
    """Backends such as QNN move the parameters onto the operator and drop the quantize nodes."""
    parameters = meta.get("quant_attrs")
    return _quantization(parameters) if isinstance(parameters, dict) else ""


def _module(stack: Any) -> tuple[str | None, str]:
    if not stack or not isinstance(stack, dict):
        return None, ""
    entry = next(reversed(stack.values()))
    path, kind = entry if isinstance(entry, tuple) else (entry, "")
    if path == _NO_MODULE:
        return None, ""
    return _module_path(str(path)), (kind if isinstance(kind, str) else kind.__name__).rpartition(".")[2]


@functools.lru_cache(maxsize=4096)
def _module_path(traced: str) -> str:
    return _DYNAMO_ROOT.sub(lambda found: found[2] or "", traced)


def _origin(sources: Any) -> str:
    chain = []
    while sources and isinstance(sources, list):
        chain.append(sources[0])
        sources = getattr(sources[0], "from_node", None)
    return next((name for source in reversed(chain) if (name := getattr(source, "name", ""))), "")
