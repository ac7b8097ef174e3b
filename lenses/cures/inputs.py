"""Offer edits of what the model is given: the export's example, and the inputs of each call."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from observatory.lens import Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline.editing import Change, NewArgument, Together
from observatory.schema.export import EXPORT
from observatory.schema.plain import dtype_name

from .evidence import LIKELY, Evidence, RankedEdit

TORCH = ("import torch",)
_WITHIN_INT32 = "The integers in this run fit in int32. Make sure that all of your real inputs do."


@dataclass(frozen=True)
class ExampleTensor:
    """Holds one tensor of an example, and where it stands in the call that takes it."""

    call: Invocation
    parameter: str
    item: int | str
    position: int
    """This is its index among the program's flat inputs."""
    value: Tensor

    def changed(self, code: Snippet) -> Edit:
        return SetArgument(self.call, self.parameter, code, self.item)

    def __str__(self) -> str:
        return f"input {self.position}" if isinstance(self.item, int) else f"`{self.item}`"


def exporting_calls(pipeline: Pipeline, method: str) -> list[Invocation]:
    """Returns the calls that export a method. A quantized model is exported twice, and a lowering may export too."""
    own = Pipeline(given).of_kind(EXPORT) if isinstance(given := pipeline.methods[method], Invocation) else []
    lowering = pipeline.lowering
    return own + ([lowering] if lowering and isinstance(lowering.value("inputs"), (tuple, list)) else [])


def first_exports(pipeline: Pipeline) -> dict[str, Invocation]:
    """Returns, by method, the call that is given the user's own model."""
    return {method: calls[0] for method in pipeline.methods if (calls := exporting_calls(pipeline, method))}


def slots_of(call: Invocation) -> Iterator[ExampleTensor]:
    position = 0
    for parameter in ("args", "inputs", "kwargs"):
        for item, value in _members(call.value(parameter)):
            if isinstance(value, Tensor):
                yield ExampleTensor(call, parameter, item, position, value)
            position += len(pytree.tree_leaves(value))


def _members(given: object) -> Iterable[tuple[Any, Any]]:
    if isinstance(given, dict):
        return given.items()
    return enumerate(given) if isinstance(given, (tuple, list)) else ()


@dataclass(frozen=True)
class ChangeCalls(Edit):
    """Changes one input of every call of a method or, without a position, the whole list."""

    method: str
    position: int | None
    code: Snippet
    pipeline: Pipeline

    def apply(self, pipeline: Pipeline) -> Pipeline:
        def changed(inputs: list[Any]) -> list[Any]:
            if self.position is None:
                return list(self.code.evaluated(it=inputs))
            return [self.code.evaluated(it=it) if at == self.position else it for at, it in enumerate(inputs)]

        # The patch changes a line, and a helper may send another method's calls through the same one.
        sites = {it.site for it in pipeline.inferences if it.method == self.method and it.site}
        calls = (
            replace(it, inputs=changed(it.inputs)) if it.method == self.method or it.site in sites else it
            for it in pipeline.inferences
        )
        return replace(pipeline, inferences=tuple(calls))

    def source(self) -> Change:
        calls = {it.site: it for it in self.pipeline.inferences if it.method == self.method}
        if None in calls:
            return ()
        return tuple(
            NewArgument(site, self.code, "inputs", self.position, members=len(call.inputs))
            for site, call in calls.items()
            if site
        )

    def __str__(self) -> str:
        name = "inputs" if self.position is None else f"inputs[{self.position}]"
        return f"`{self.code.filled({'it': name})}` in each call"


def input_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    for method in pipeline.methods:
        exports = exporting_calls(pipeline, method)
        for call in exports:
            if isinstance(call.value("args"), (Tensor, list)):
                code = Snippet("($it,)" if isinstance(call.value("args"), Tensor) else "tuple($it)")
                yield RankedEdit(
                    SetArgument(call, "args", code, cause="The example is not a tuple"), LIKELY + 3
                )
        if exports:
            yield from _example_edits(pipeline, method, exports, evidence)
            yield from _call_edits(pipeline, method, exports[-1])


def in_exports_and_calls(pipeline: Pipeline, method: str, positions: list[int], code: Snippet) -> list[Edit]:
    """Returns the same change to some inputs, in each export and in each call."""
    slots = [
        slot
        for call in exporting_calls(pipeline, method)
        for slot in slots_of(call)
        if slot.position in positions
    ]
    is_called = any(call.method == method for call in pipeline.inferences)
    calls = [ChangeCalls(method, position, code, pipeline) for position in positions if is_called]
    return [*(slot.changed(code) for slot in slots), *calls]


def _example_edits(
    pipeline: Pipeline, method: str, exports: list[Invocation], evidence: Evidence
) -> Iterator[RankedEdit]:
    slots = [slot for call in exports for slot in slots_of(call)]
    if strided := [slot for slot in slots if _has_other_strides(slot.value)]:
        first = strided[0].value
        # Where a dimension has size 1, a tensor can pass for contiguous and yet have other strides.
        text = (
            "$it.clone(memory_format=torch.contiguous_format)"
            if first.is_contiguous()
            else "$it.contiguous()"
        )
        positions = sorted({it.position for it in strided})
        edits = in_exports_and_calls(
            pipeline, method, positions, Snippet(text, TORCH if "torch." in text else ())
        )
        cause = f"The export example for {strided[0]} is not contiguous in memory"
        advice = (
            f"Export builds the program for the example's strides, here the dim order {tuple(first.dim_order())}, "
            "and not every kernel reads a tensor in that order."
        )
        yield RankedEdit(Together(edits, "contiguous inputs", cause=cause, advice=advice), LIKELY + 1)
    for one, second in itertools.combinations(slots_of(exports[0]), 2):
        if one.value is second.value:
            edits = [it.changed(Snippet("$it.clone()")) for it in slots if it.position == second.position]
            cause = f"The example has one tensor as {one} and {second}, so the program reads only one of them"
            yield RankedEdit(Together(edits, "an example of separate tensors", cause=cause), LIKELY + 2)
    for dtype, others in ((torch.int32, "int64"), (torch.int64, "int32"), (torch.float64, "float32")):
        if positions := sorted({slot.position for slot in slots if slot.value.dtype == dtype}):
            old = dtype_name(dtype)
            edits = in_exports_and_calls(
                pipeline, method, positions, Snippet(f"$it.to(torch.{others})", TORCH)
            )
            named = any(map(evidence.names_dtype, (old, others))) or evidence.mentions(
                r"\b(long|int|double)\b"
            )
            supposes = _WITHIN_INT32 if dtype == torch.int64 else ""
            edit = Together(
                edits, f"{others} inputs", cause=f"Inputs of {old} are the cause", supposes=supposes
            )
            yield RankedEdit(edit, 1.0 + 3 * named)


def _has_other_strides(tensor: Tensor) -> bool:
    return bool(tensor.stride() != torch.empty(tensor.shape, device="meta").stride())


def _call_edits(pipeline: Pipeline, method: str, export: Invocation) -> Iterator[RankedEdit]:
    """Makes the calls like the example, where they differ from it in what export fixes."""
    calls = [call for call in pipeline.inferences if call.method == method]
    if not calls:
        return
    example = pytree.tree_leaves([export.value(name) or () for name in ("args", "inputs", "kwargs")])
    inputs = next((call for call in calls if call.outputs is None), calls[-1]).inputs
    if len(inputs) != len(example):
        if code := _with_constants(example, inputs):
            cause = "The call leaves out the example's constants, which the program takes as inputs too"
            yield RankedEdit(ChangeCalls(method, None, code, pipeline, cause=cause), LIKELY + 3)
        return
    for position, (given, wanted) in enumerate(zip(inputs, example, strict=True)):
        if type(wanted) in (int, float) and type(given) is type(wanted) and given != wanted:
            code = Snippet("torch.tensor($it)", TORCH)
            exports = exporting_calls(pipeline, method)
            edits = [
                SetArgument(it, "inputs" if it.value("inputs") else "args", code, position) for it in exports
            ]
            edit = Together(
                [*edits, ChangeCalls(method, position, code, pipeline)], f"input {position} as a tensor"
            )
            yield RankedEdit(edit, LIKELY + 2)
        if isinstance(given, Tensor) and isinstance(wanted, Tensor):
            if given.dtype != wanted.dtype:
                yield from _dtype_edits(pipeline, method, position, given.dtype, wanted.dtype)
            for text, cause in _conversions(given, wanted):
                code = Snippet(text, TORCH if "torch." in text else ())
                yield RankedEdit(ChangeCalls(method, position, code, pipeline, cause=cause), LIKELY + 2)
        elif isinstance(wanted, Tensor):
            yield from _tensor_conversion_edits(pipeline, method, position, given, wanted.dtype)
        elif isinstance(given, Tensor):
            yield RankedEdit(ChangeCalls(method, position, Snippet("$it.item()"), pipeline), LIKELY + 2)


def _dtype_edits(
    pipeline: Pipeline, method: str, position: int, given: torch.dtype, wanted: torch.dtype
) -> Iterator[RankedEdit]:
    """A call is cast only to a dtype that holds all of its values. Otherwise it is the example that is wrong.

    The exception is NumPy's float64, for a model that cannot be exported with it. That model rounds to float32 anyway.
    """
    is_exact = holds_every_value(wanted, given)
    if is_exact or (given, wanted) == (torch.float64, torch.float32):
        cast = ChangeCalls(method, position, Snippet(f"$it.to({wanted})", TORCH), pipeline)
        yield RankedEdit(cast, LIKELY + 2 if is_exact else LIKELY + 1.8)
    if edits := _example_in(given, pipeline, method, position):
        old, new = dtype_name(wanted), dtype_name(given)
        cause = f"The example for input {position} is {old}, but the program is called with {new}"
        yield RankedEdit(Together(edits, f"an example of {new}", cause=cause), LIKELY + 1.9)


def _tensor_conversion_edits(
    pipeline: Pipeline, method: str, position: int, given: Any, wanted: torch.dtype
) -> Iterator[RankedEdit]:
    """Where the example's dtype would cut the caller's numbers short, the example takes theirs."""
    try:
        own = torch.as_tensor(given).dtype
    except (RuntimeError, TypeError, ValueError):  # It is no number, and no array of numbers.
        return
    dtype = wanted if torch.can_cast(own, wanted) else own
    edit: Edit = ChangeCalls(
        method, position, Snippet(f"torch.as_tensor($it, dtype={dtype})", TORCH), pipeline
    )
    if dtype != wanted:
        edit = Together([*_example_in(dtype, pipeline, method, position), edit])
    yield RankedEdit(edit, LIKELY + 2)


def _example_in(dtype: torch.dtype, pipeline: Pipeline, method: str, position: int) -> list[Edit]:
    slots = (slot for call in exporting_calls(pipeline, method) for slot in slots_of(call))
    return [slot.changed(Snippet(f"$it.to({dtype})", TORCH)) for slot in slots if slot.position == position]


def holds_every_value(wide: torch.dtype, narrow: torch.dtype) -> bool:
    """PyTorch promotes any integer to any float, though a float has only so many bits for whole numbers."""
    if narrow == torch.bool:
        return True
    if wide == torch.bool or wide.is_complex or narrow.is_complex:
        return False
    if narrow.is_floating_point:
        return bool(wide.is_floating_point and wide.itemsize > narrow.itemsize)
    values = torch.iinfo(narrow)
    if wide.is_floating_point:
        return bool(values.max <= 2 / torch.finfo(wide).eps)
    return bool(torch.iinfo(wide).min <= values.min and values.max <= torch.iinfo(wide).max)


def _with_constants(example: list[Any], inputs: list[Any]) -> Snippet | None:
    tensors = [at for at, value in enumerate(example) if isinstance(value, Tensor)]
    if len(tensors) != len(inputs):
        return None
    if tensors == list(range(len(tensors))):
        return Snippet(f"[*$it, {', '.join(map(repr, example[len(tensors) :]))}]")
    items = (
        f"$it[{tensors.index(at)}]" if at in tensors else repr(value) for at, value in enumerate(example)
    )
    return Snippet(f"[{', '.join(items)}]")


def _conversions(given: Tensor, wanted: Tensor) -> Iterator[tuple[str, str]]:
    """Yields each conversion with its cause.

    That is empty where the runtime refuses the input, and the finding already says why.
    """
    if given.dim() == wanted.dim() - 1:
        yield "$it.unsqueeze(0)", ""
    elif given.shape != wanted.shape and given.numel() == wanted.numel():
        for order in itertools.permutations(range(given.dim()) if given.dim() == wanted.dim() else ()):
            if order and given.permute(order).shape == wanted.shape:
                yield f"$it.permute{order}.contiguous()", ""
                return
        # Between two shapes of one rank, a reshape would move values from one row into another.
        if given.dim() != wanted.dim():
            yield f"$it.reshape{tuple(wanted.shape) if wanted.dim() > 1 else f'({wanted.numel()})'}", ""
    elif given.dim() == wanted.dim() and wanted.is_contiguous() != given.is_contiguous():
        layout = "" if wanted.is_contiguous() else "memory_format=torch.channels_last"
        yield (
            f"$it.contiguous({layout})",
            "The program is given an input with other strides than its example had",
        )
