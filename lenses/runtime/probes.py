"""Ask the live runtime and its tensors what they can tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from observatory.formats.dtypes import dtype_of
from observatory.lens import Record
from observatory.schema.plain import dtype_name
from observatory.schema.programs import Program, Value


def form_of(values: Sequence[Any]) -> tuple[object, ...]:
    """Returns a key that is equal wherever `described` is, and far quicker to make."""
    return tuple(
        [
            (it.dtype, it.shape, hasattr(it, "stride") and it.stride()) if hasattr(it, "shape") else type(it)
            for it in values
        ]
    )


def described(value: Any) -> dict[str, Any]:
    """Returns the fields of a `Value` as a dict."""
    if not hasattr(value, "shape"):
        return {"dtype": type(value).__name__}
    facts = {"dtype": dtype_name(value.dtype), "shape": list(value.shape)}
    if hasattr(value, "is_contiguous") and not value.is_contiguous():
        order = sorted(range(value.dim()), key=lambda dim: -value.stride(dim))
        facts["dim_order"] = order if value.permute(order).is_contiguous() else []
    return facts


def expected_inputs(metadata: Callable[[], Any]) -> list[Value] | None:
    """Asks the runtime itself, for a `.pte` that this session did not lower. It gives no sign of what is dynamic."""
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
    return Value(dtype_of(tensor.dtype()).name, sizes, dynamic=list(range(len(sizes))))


def lacking(program: Record, method: str) -> dict[str, list[str]]:
    """Returns the kernels and backends that a method needs and this runtime has not."""
    from executorch.extension.pybindings import portable_lib

    needs = program.read(Program).methods.get(method)
    if needs is None:
        return {}
    return {
        "missing_kernels": sorted(set(needs.operators) - set(portable_lib._get_operator_names())),
        "missing_backends": sorted(set(needs.backends) - set(portable_lib._get_registered_backend_names())),
    }
