"""Offer edits for an argument of the wrong form, such as a class in the place of its instance."""

from __future__ import annotations

import difflib
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from typing import Any

from torch.utils import _pytree as pytree

from observatory.lens import Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline.editing import Before, Change, NewKey, Together, snippet_of
from observatory.pipeline.keeping import model_copy_in
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.quantization import PREPARE

from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH

_CLASS = re.compile(r"<class '([\w.]+)\.(\w+)'>")
_CONVERT = ("from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e",)


def form_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    yield from (RankedEdit(edit, LIKELY + 3) for edit in _misspelt_module_edits(pipeline))
    if not (evidence.verdict and evidence.verdict.failure):
        return
    for stage in pipeline.stages:
        edits = (
            *_wrong_subject_edits(stage),
            *_list_and_class_edits(stage),
            *_malformed_shape_edits(stage),
            *_misspelt_method_edits(pipeline, stage),
        )
        yield from (RankedEdit(edit, LIKELY + 3) for edit in edits)
    if exports := pipeline.of_kind(EXPORT):
        yield from (RankedEdit(edit, LIKELY + 3) for edit in _dataclass_registrations(exports[0], evidence))


def _wrong_subject_edits(stage: Invocation) -> Iterator[Edit]:
    """Mends a stage that was given the wrong kind of model, which the call that made that model shows."""
    parameter, made_by = stage.first_parameter, getattr(stage.subject, "name", "")
    if stage.kind in (EXPORT, PREPARE) and made_by in ("export", "run_decompositions"):
        cause = f"`{stage.name}` takes a module, and was given the ExportedProgram"
        yield SetArgument(stage, parameter, Snippet("$it.module()"), cause=cause)
    if stage.kind in (EXPORT, LOWERING) and made_by == "calibrated":
        cause = "The prepared model was exported with its observers, as `convert_pt2e` was not applied to it"
        yield SetArgument(stage, parameter, Snippet("convert_pt2e($it)", _CONVERT), cause=cause)


def _list_and_class_edits(stage: Invocation) -> Iterator[Edit]:
    for name in ("partitioner", "transform_passes", "passes", "quantizer"):
        given: Any = stage.arguments.get(name)
        is_a_list = isinstance(given, (list, tuple))
        for item, member in enumerate(given) if is_a_list else [(None, given)]:
            if inspect.isclass(member):
                cause = f"`{stage.name}` was given the class `{member.__name__}`, and not an instance of it"
                yield SetArgument(stage, name, Snippet("$it()"), item, cause=cause)
        wanted = str(stage.parameters[name].annotation) if name in stage.parameters else ""
        takes_a_list = bool(re.search("List|Sequence|Iterable", wanted, re.IGNORECASE))
        if wanted and given is not None and not isinstance(given, dict) and is_a_list != takes_a_list:
            cause = f"`{stage.name}` takes {'a list' if takes_a_list else 'no list'} as `{name}`"
            yield SetArgument(stage, name, Snippet("[$it]" if takes_a_list else "$it[0]"), cause=cause)


@dataclass(frozen=True)
class Rename(Edit):
    """Changes one key of an argument that is a dict."""

    call: Invocation
    parameter: str
    old: str
    new: str

    def apply(self, pipeline: Pipeline) -> Pipeline:
        given = self.call.arguments[self.parameter]
        renamed = {self.new if key == self.old else key: value for key, value in given.items()}
        return SetArgument(self.call, self.parameter, renamed).apply(pipeline)

    def source(self) -> Change:
        return (NewKey(self.call.site, snippet_of(self.new), self.parameter, self.old),)

    def __str__(self) -> str:
        return f"the key `{self.new}` in `{self.parameter}`"


def _misspelt_method_edits(pipeline: Pipeline, stage: Invocation) -> Iterator[Edit]:
    """Many of a lowering's arguments may be a dict by method."""
    if stage.kind != LOWERING:
        return
    for name, given in stage.arguments.items():
        if isinstance(given, dict) and name != "constant_methods":
            unserved = [method for method in pipeline.methods if method not in given]
            for key in (it for it in given if isinstance(it, str) and it not in pipeline.methods):
                for method in difflib.get_close_matches(key, unserved, n=1):
                    cause = f"`{name}` has the key `{key}`, but the method is called `{method}`"
                    yield Rename(stage, name, key, method, cause=cause)


def _misspelt_module_edits(pipeline: Pipeline) -> Iterator[Edit]:
    """Mends a module name that matches no module, which a quantizer takes in silence."""
    model = model_copy_in(pipeline.last)
    paths = [name.split(".") for name in (model.weights if model else ())]
    modules = {".".join(path[:end]) for path in paths for end in range(1, len(path))}
    for call in pipeline.calls():
        if isinstance(given := call.arguments.get("module_name"), str) and given not in modules:
            cause = f"`{call.name}` was given `{given}`, which is the name of no module with weights"
            for name in difflib.get_close_matches(given, modules, n=2, cutoff=0.4):
                yield SetArgument(call, "module_name", name, cause=cause)


def _malformed_shape_edits(stage: Invocation) -> Iterator[Edit]:
    """`dynamic_shapes` must have one entry for each argument of the example, under `forward`'s own names."""
    shapes, model = stage.value("dynamic_shapes"), model_copy_in(stage.subject)
    if stage.kind != EXPORT or not shapes or not model or not isinstance(stage.value("args"), tuple):
        return
    names = [*list(model.forward_parameters)[: len(stage.value("args"))], *(stage.value("kwargs") or {})]
    cause = (
        f"`dynamic_shapes` does not have one entry for each of the example's arguments, `{', '.join(names)}`"
    )
    if isinstance(shapes, dict) and shapes.keys() < set(names):
        missing = ", ".join(f'"{name}": None' for name in names if name not in shapes)
        text = f"{{**$it, {missing}}}"
    elif isinstance(shapes, dict) and all(isinstance(key, int) for key in shapes):
        text = f"($it,{' None,' * (len(names) - 1)})"
    elif isinstance(shapes, dict) and shapes.keys() != set(names) and len(shapes) == len(names):
        text = "tuple($it.values())"
    elif isinstance(shapes, (tuple, list)) and len(shapes) < len(names):
        text = f"(*$it{', None' * (len(names) - len(shapes))})"
    else:
        return
    yield SetArgument(stage, "dynamic_shapes", Snippet(text), cause=cause)


def _dataclass_registrations(export: Invocation, evidence: Evidence) -> Iterator[Edit]:
    """Export takes apart only the dataclasses that it has been told of. The error names the one that it met."""
    for module, name in dict.fromkeys(_CLASS.findall(evidence.said)):
        kind: Any = getattr(sys.modules.get(module), name, None)
        if is_dataclass(kind) and kind not in pytree.SUPPORTED_NODES:
            call = f'torch.export.register_dataclass({name}, serialized_type_name="{name}")'
            before = Before(export, "mod", Snippet(call, (*TORCH, f"from {module} import {name}")))
            cause = f"Export does not know how to take the dataclass `{name}` apart into tensors"
            yield Together(
                [before], f"`{name}` registered with `torch.export.register_dataclass`", cause=cause
            )
