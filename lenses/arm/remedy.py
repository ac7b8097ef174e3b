"""Cure a loss on Arm by exporting a copy of the model in which the guilty layers compute in float32."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Edit, Pipeline, SetArgument, Snippet, listed
from observatory.pipeline.running import stages_in
from observatory.schema.arm import LOW_BIT, ArmCheck
from observatory.schema.export import EXPORT
from observatory.schema.graph import is_within

_IMPORTS = ("import copy", "import torch", "from torch.utils._pytree import tree_map_only")
_DEFINITION = '''\
def with_float32_layers(model, *names):
    """A copy of the model in which these layers compute in float32, since Arm CPUs lose long sums in HALF."""

    def cast(values, old, new):
        return tree_map_only(torch.Tensor, lambda it: it.to(new) if it.dtype == old else it, values)

    def widen(layer, args, kwargs):
        return cast((args, kwargs), torch.HALF, torch.float32)

    def narrow(layer, args, output):
        return cast(output, torch.float32, torch.HALF)

    model = copy.deepcopy(model)
    for name in names:
        layer = copy.deepcopy(model.get_submodule(name)).float()  # Another layer may share its weight.
        layer.register_forward_pre_hook(widen, with_kwargs=True)
        layer.register_forward_hook(narrow)
        model.set_submodule(name, layer)
    return model
'''


def modules_to_widen(check: ArmCheck) -> list[str]:
    """Returns the outermost guilty modules, but never the whole model, as that would give up half precision."""
    culprits = check.faulty.culprits if check.faulty else []
    names = dict.fromkeys(it.where.module for it in culprits if it.arithmetic != LOW_BIT)
    modules = [name for name in names if name]
    return [
        name for name in modules if not any(name != outer and is_within(name, outer) for outer in modules)
    ]


def remedies(check: ArmCheck, pipeline: Pipeline) -> Iterator[Edit]:
    exports = [it for it in stages_in(pipeline.methods.get(check.method)) if it.kind == EXPORT]
    if not (exports and (modules := modules_to_widen(check))):
        return
    names = ", ".join(f'"{name}"' for name in modules)
    definition = _DEFINITION.replace("HALF", check.arithmetic[0])
    yield SetArgument(
        exports[0],
        "mod",
        Snippet(f"with_float32_layers($it, {names})", _IMPORTS, (definition,)),
        words=f"{listed(modules)} in float32",
        advice=f"Sum in float32 where it matters, and leave the rest of the model in {check.arithmetic[0]}.",
    )
