"""Move state that a model keeps in plain attributes into buffers, in a copy that only export sees."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence

import torch

from observatory.lens import Edit, Pipeline, SetArgument, Snippet, listed
from observatory.pipeline.editing import Together
from observatory.pipeline.keeping import model_copy_in
from observatory.schema.export import Attribute

from ..inputs import first_exports
from ..rewrites import definitions_of


def with_buffers(model: torch.nn.Module, paths: list[str]) -> torch.nn.Module:
    """Export keeps state only in buffers. This copy has them, and shares the parameters."""
    model = copy.deepcopy(model, {id(it): it for it in model.parameters()})
    for path in paths:
        parent, _, name = path.rpartition(".")
        owner = model.get_submodule(parent)
        owner.register_buffer(name, torch.as_tensor(vars(owner).pop(name)))
    return model


def in_buffers(pipeline: Pipeline, attributes: Sequence[Attribute]) -> Iterator[Edit]:
    """Moves attributes that begin as tensors or numbers into buffers.

    What `None` should become is for the user to say.
    """
    firsts = list(first_exports(pipeline).values())
    if not firsts or (model := model_copy_in(firsts[0].subject)) is None:
        return
    modules = model.modules()
    values = [getattr(modules.get(it.where.module or ""), it.name, None) for it in attributes]
    if not all(isinstance(it, (int, float, torch.Tensor)) for it in values):
        return
    paths = list(dict.fromkeys(".".join(filter(None, (it.where.module, it.name))) for it in attributes))
    code = Snippet(
        f"with_buffers($it, {json.dumps(paths, ensure_ascii=False)})",
        ("import copy", "import torch"),
        definitions_of(with_buffers),
    )
    edits = [SetArgument(call, call.first_parameter, code) for call in firsts]
    yield Together(edits, f"`register_buffer` for {listed(dict.fromkeys(it.name for it in attributes), 3)}")
