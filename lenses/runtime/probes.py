"""What the live runtime and its tensors can tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from observatory.lens import Record
from observatory.schema.plain import dtype_name
from observatory.schema.programs import Program, Value

_SCALAR_TYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    15: "bfloat16",
}


def form_of(values: Sequence[Any]) -> tuple[object, ...]:
    """It is the same wherever `described` is, and far quicker."""
    return tuple(
        [
            (it.dtype, it.shape, hasattr(it, "stride") and it.stride()) if hasattr(it, "shape") else type(it)
            for it in values
        ]
    )


def described(value: Any) -> dict[str, Any]:
    """A `Value` as a dict."""
    if not hasattr(value, "shape"):
        return {"dtype": type(value).__name__}
    facts = {"dtype": dtype_name(value.dtype), "shape": list(value.shape)}
    if hasattr(value, "is_contiguous") and not value.is_contiguous():
        order = sorted(range(value.dim()), key=lambda dim: -value.stride(dim))
        facts["dim_order"] = order if value.permute(order).is_contiguous() else []
    return facts


def expected_inputs(metadata: Callable[[], Any]) -> list[Value] | None:
    """From the runtime itself, for a `.pte` that this session did not lower. It gives no sign of what is dynamic."""
    try:
        method = metadata()
    except RuntimeError:
        return None
    return [_expected(method, index) for index in range(method.num_inputs())]


def _expected(method: Any, index: int) -> Value:
    try:
        tensor = method.input_tensor_meta(index)
    except (RuntimeError, IndexError):
        return Value("")
    sizes = list(tensor.sizes())
    return Value(_SCALAR_TYPES.get(tensor.dtype(), ""), sizes, dynamic=list(range(len(sizes))))


def lacking(program: Record, method: str) -> dict[str, list[str]]:
    """The kernels and backends that a method needs and this runtime has not."""
    from executorch.extension.pybindings import portable_lib

    needs = program.read(Program).methods.get(method)
    if needs is None:
        return {}
    return {
        "missing_kernels": sorted(set(needs.operators) - set(portable_lib._get_operator_names())),
        "missing_backends": sorted(set(needs.backends) - set(portable_lib._get_registered_backend_names())),
    }
