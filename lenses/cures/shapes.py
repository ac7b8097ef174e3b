"""Offer edits of dynamic shapes: their bounds, the example that they are traced with, and whether there are any."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from observatory.lens import Aim, Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline import leaves_in
from observatory.pipeline.editing import CopyArgument, ReplaceCall, Together, snippet_of, tuple_of
from observatory.pipeline.keeping import model_copy_in

from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH, ExampleTensor, exporting_calls, slots_of

_SUGGESTION = re.compile(r"^ +(\w+) = (.+)$", re.MULTILINE)
_HEADROOM = 2
"""Real inputs may be larger than this run's, so a new bound leaves this factor to spare."""
_REAL_BOUND = (
    "The bound comes from the sizes in this run. Set `max` to the largest size that you will really use."
)


@dataclass(frozen=True)
class _Dimension:
    """Describes one dimension of an example, with what the user declared for it."""

    slot: ExampleTensor
    index: int
    declared: Any

    def sizes_in(self, pipeline: Pipeline, method: str) -> list[int]:
        """Returns its size in the example and in each call."""
        at, example = self.slot.position, self.slot.value
        given = (it.inputs[at] for it in pipeline.inferences if it.method == method and at < len(it.inputs))
        alike = (it for it in given if isinstance(it, Tensor) and it.dim() == example.dim())
        return [it.shape[self.index] for it in (example, *alike)]


def shape_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    for method in pipeline.methods:
        if not (exports := exporting_calls(pipeline, method)):
            continue
        dimensions = [each for call in exports for each in declared_dimensions(call)]
        yield from _larger_example_edits(dimensions)
        yield from _bound_edits(pipeline, method, dimensions, evidence)
        yield from _dynamic_dimension_edits(pipeline, method, exports, dimensions)
        yield from _suggested_edits(dimensions, evidence)
        if dimensions:
            static = [
                SetArgument(call, "dynamic_shapes", None) for call in exports if call.value("dynamic_shapes")
            ]
            yield RankedEdit(Together(static, "static shapes", is_probe=True), 0)


def dynamic_methods(pipeline: Pipeline) -> set[str]:
    """Returns the methods whose last export demands a dynamic dimension. `Dim.AUTO` only allows one."""
    return {
        method
        for method in pipeline.methods
        for last in exporting_calls(pipeline, method)[-1:]
        if not all(_is_the_hint("AUTO", it.declared) for it in declared_dimensions(last))
    }


def declared_dimensions(call: Invocation) -> Iterator[_Dimension]:
    for order, slot in enumerate(slots_of(call)):
        entry = _entry_for(slot, order)
        for index, declared in entry.items() if isinstance(entry, dict) else enumerate(entry or ()):
            if isinstance(index, int) and index < slot.value.dim() and not _is_static(declared):
                yield _Dimension(slot, index, declared)


def _entry_for(slot: ExampleTensor, order: int) -> Any:
    """Returns a tensor's entry in `dynamic_shapes`, which goes by the names of `forward`'s parameters or by order."""
    shapes = slot.call.value("dynamic_shapes")
    if isinstance(shapes, (tuple, list)):
        return dict(enumerate(shapes)).get(slot.item if isinstance(slot.item, int) else order)
    if not isinstance(shapes, dict):
        return None
    if isinstance(slot.item, str):
        return shapes.get(slot.item)
    model = model_copy_in(slot.call.subject)
    names = list(model.forward_parameters) if model else []
    return shapes.get(names[slot.item]) if slot.item < len(names) else None


def _is_static(declared: Any) -> bool:
    return declared is None or isinstance(declared, int) or _is_the_hint("STATIC", declared)


def _is_the_hint(name: str, declared: Any) -> bool:
    return name in str(getattr(declared, "arguments", ""))


def _larger_example_edits(dimensions: list[_Dimension]) -> Iterator[RankedEdit]:
    small = [it for it in dimensions if it.slot.value.shape[it.index] == 1]
    if small:
        edits = [it.slot.changed(Snippet(f"$it.repeat_interleave(2, dim={it.index})")) for it in small]
        cause = (
            f"The example has size 1 in dimension {small[0].index} of {small[0].slot}, "
            "and export takes sizes 0 and 1 for constants"
        )
        yield RankedEdit(Together(edits, "an example of size 2 there", cause=cause), LIKELY + 4)


def _bound_edits(
    pipeline: Pipeline, method: str, dimensions: list[_Dimension], evidence: Evidence
) -> Iterator[RankedEdit]:
    """Mends bounds that are too tight or too loose. Those that are alike change together."""
    promised = [
        it for call in pipeline.stages for it in leaves_in(call.value("constant_methods")) if type(it) is int
    ]
    raised: dict[int, list[Edit]] = {}
    lowered: list[Edit] = []
    for dimension in dimensions:
        call, largest = dimension.declared, max(dimension.sizes_in(pipeline, method))
        if not (isinstance(call, Invocation) and "max" in call.parameters):
            continue
        bound, roomy = call.value("max"), 2 ** (largest - 1).bit_length()
        if bound is None or bound < largest:
            # A bound that the program tells its callers, such as a context length, is the one that was meant.
            meant = sorted(it for it in promised if it >= largest)[:1]
            choices = (*meant, roomy * (_HEADROOM if bound is None else 1), largest)
            for rank, choice in enumerate(dict.fromkeys(choices)):
                supposes = "" if choice in meant else _REAL_BOUND
                raised.setdefault(rank, []).append(SetArgument(call, "max", choice, supposes=supposes))
        elif bound > _HEADROOM * roomy:
            lowered.append(SetArgument(call, "max", _HEADROOM * roomy))
    for rank, edits in raised.items():
        is_unbounded = all(isinstance(it, SetArgument) and it.call.value("max") is None for it in edits)
        cause = (
            "A dynamic dimension has no upper bound of its own, and the program needs one"
            if is_unbounded
            else ""
        )
        yield RankedEdit(Together(edits, cause=cause), LIKELY + 3 - 3 * is_unbounded - rank)
    if lowered and (evidence.aim is Aim.SMALL or pipeline.inferences):
        advice = "Give each `Dim` the largest size that you will really use."
        yield RankedEdit(
            Together(lowered, advice=advice, supposes=_REAL_BOUND),
            LIKELY + 3 if evidence.aim is Aim.SMALL else 2.0,
        )


def _dynamic_dimension_edits(
    pipeline: Pipeline, method: str, exports: list[Invocation], dimensions: list[_Dimension]
) -> Iterator[RankedEdit]:
    """A call has another size than the example, in a dimension that the last export left static."""
    last = exports[-1]
    if last.value("dynamic_shapes") is None and exports[0].value("dynamic_shapes") is not None:
        copied = [
            CopyArgument(call, "dynamic_shapes", exports[0])
            for call in exports
            if not call.value("dynamic_shapes")
        ]
        yield RankedEdit(Together(copied), LIKELY + 3)
        return
    known = {(it.slot.position, it.index) for it in dimensions if it.slot.call is last}
    every = [_Dimension(slot, index, None) for slot in slots_of(last) for index in range(slot.value.dim())]
    varying = [it for it in every if len(set(it.sizes_in(pipeline, method))) > 1]
    if all((it.slot.position, it.index) in known for it in varying) or dimensions:
        return

    def spec(slot: ExampleTensor) -> str:
        own = [it for it in varying if it.slot.position == slot.position]
        bounds = (
            f"{it.index}: torch.export.Dim.DYNAMIC(max={max(it.sizes_in(pipeline, method))})" for it in own
        )
        return f"{{{', '.join(bounds)}}}" if own else "None"

    specs = {slot.position: spec(slot) for slot in slots_of(last)}
    count = sum(len(last.value(name) or ()) for name in ("args", "inputs", "kwargs"))
    code = Snippet(tuple_of(specs.get(at, "None") for at in range(count)), TORCH)
    edits = [SetArgument(call, "dynamic_shapes", code) for call in exports]
    yield RankedEdit(Together(edits, supposes=_REAL_BOUND), LIKELY + 1)


def _suggested_edits(dimensions: list[_Dimension], evidence: Evidence) -> Iterator[RankedEdit]:
    """Yields what export itself proposes, unless that gives up a dimension, and then lets export find the range."""
    named = {
        it.declared.value("name"): it.declared
        for it in dimensions
        if getattr(it.declared, "name", "") == "Dim"
    }
    proposals = dict(_SUGGESTION.findall(evidence.said.partition("Suggested fixes:")[2].partition("\n\n")[0]))

    def expanded(text: str) -> str:
        def one(found: re.Match[str]) -> str:
            name = found[0]
            if name in proposals and proposals[name] != text:
                return f"({inner})" if " + " in (inner := expanded(proposals[name])) else inner
            return snippet_of(named[name]).text if name in named else name

        return re.sub(r"(?<!['\"\w])[A-Za-z_]\w*(?![\w('\"=])", one, text)

    changes = {name: expanded(text) for name, text in proposals.items() if name in named}
    if changes and not any(text.isdigit() for text in changes.values()):
        imports = ("from torch.export import Dim",)
        edits = [
            ReplaceCall(named[name], Snippet(text.replace("'", '"'), imports))
            for name, text in changes.items()
        ]
        cause = "The model does not hold for every size in the range that was declared"
        yield RankedEdit(Together(edits, cause=cause), LIKELY + 2)
    if named and evidence.mentions("Constraints violated"):
        bounds = {
            call: ", ".join(f"{it}={call.value(it)}" for it in ("min", "max") if call.value(it))
            for call in named.values()
        }
        edits = [
            ReplaceCall(call, Snippet(f"torch.export.Dim.DYNAMIC({text})", TORCH))
            for call, text in bounds.items()
        ]
        cause = "A named `Dim` demands that export prove every size in its range, which it cannot"
        yield RankedEdit(Together(edits, cause=cause), LIKELY)
