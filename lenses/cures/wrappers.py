"""Offer edits for a model that fails to export as it is called.

Its code may be a library's, so a wrapper calls it anew.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator

from observatory.lens import Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline.editing import unused_name
from observatory.pipeline.keeping import model_copy_in

from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH, first_exports

_WRAPPER = """\
class {name}(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.training = model, model.training

    def forward({parameters}):
        return self.model({arguments})"""


def wrapper_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    """Yields a wrapper for each flag of `forward` that the example leaves out and that the error speaks of."""
    if not (evidence.verdict and evidence.verdict.failure):
        return
    firsts = first_exports(pipeline).values()
    for export in (it for it in firsts if not it.succeeded and isinstance(it.value("args"), tuple)):
        if (model := model_copy_in(export.subject)) is None:
            continue
        parameters = list(model.forward_parameters.values())
        in_order, by_name = parameters[: len(export.value("args"))], list(export.value("kwargs") or {})
        if any(it.kind is it.VAR_POSITIONAL for it in in_order):
            continue
        for flag in (it for it in parameters[len(in_order) :] if it.name not in by_name and _is_a_flag(it)):
            if evidence.share_mentioned(flag.name) == 1:
                setting = f"{flag.name}={flag.default is False}"
                yield RankedEdit(_wrapped(export, [it.name for it in in_order], by_name, setting), LIKELY + 2)


def _is_a_flag(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, bool) or (
        parameter.default is None and "bool" in str(parameter.annotation)
    )


def _wrapped(export: Invocation, in_order: list[str], by_name: list[str], setting: str) -> SetArgument:
    """The wrapper's parameters keep their names, by which `dynamic_shapes` may know them."""
    name = unused_name("ForExport", export)
    definition = _WRAPPER.format(
        name=name,
        parameters=", ".join(("self", *in_order, *by_name)),
        arguments=", ".join((*in_order, *(f"{it}={it}" for it in by_name), setting)),
    )
    return SetArgument(
        export,
        export.first_parameter,
        Snippet(f"{name}($it)", TORCH, (definition,)),
        words=f"a wrapper that calls the model with `{setting}`",
    )
