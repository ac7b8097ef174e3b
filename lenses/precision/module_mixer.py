"""Mix precisions for `quantize_`, by taking each module from the model of its own level."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from torch.nn import Module

from observatory.formats.dtypes import bits_in
from observatory.lens import Invocation, Pipeline, Where
from observatory.pipeline import Outputs, Sample, by_instance
from observatory.pipeline.editing import TunableLayer
from observatory.pipeline.judging import leaves
from observatory.pipeline.keeping import ModelCopy, RunningModel, swapped_modules
from observatory.pipeline.running import Builder

_SCALE_BITS = 16
"""XNNPACK stores the scale of a group in bfloat16."""


class ModuleMixer:
    def __init__(self, quantize: Invocation, pipeline: Pipeline, exported: ModelCopy, call: Sample) -> None:
        """`exported` is the whole model as it was exported, of which `quantize` may have been given only a part."""
        self._quantize, self._exported = quantize, exported
        self._float: Module = Builder().evaluate(quantize.subject)
        self.own = self.form_of(pipeline)
        self.paths = [path for path, _ in self._float.named_modules()]
        holders = (it for it in pipeline.calls("with_submodule") if it.value("part") is quantize)
        self._prefix = next((it.value("path") for it in holders), "")
        self._host = exported.instance()
        self._buffers = {name: it.clone() for name, it in self._host.named_buffers()}
        self.layers = [
            TunableLayer(
                path, Where(self._whole(path) or None), weights=self._float.get_submodule(path).weight.numel()
            )
            for path in swapped_modules(self._float, self.own)
        ]
        self._count(call)

    def form_of(self, edited: Pipeline) -> Module:
        model: Module = Builder().evaluate(
            next(it for it in edited.stages if it.record == self._quantize.record)
        )
        for weight in model.parameters():
            if type(weight).__module__.startswith("torchao"):
                # Unpacking it anew would take most of each call.
                weight.dequantize = functools.cache(weight.dequantize)
        return model

    def _whole(self, path: str) -> str:
        return f"{self._prefix}.{path}".strip(".")

    def _count(self, call: Sample) -> None:
        def count(layer: TunableLayer, module: Module, _: object, result: Any) -> None:
            output = leaves(result)[0]
            # A linear layer may hold its weight transposed.
            outputs = output.shape[-1] if module.weight.dim() == 2 else len(module.weight)
            each = 1 if "Embedding" in type(module).__name__ else module.weight.numel() // outputs
            layer.work += each * output.numel()

        hooks = [
            self._float.get_submodule(layer.name).register_forward_hook(functools.partial(count, layer))
            for layer in self.layers
        ]
        self.run({}, [call])
        for hook in hooks:
            hook.remove()

    def stored_bits(self, form: Module, layer: TunableLayer) -> int:
        weight = form.get_submodule(layer.name).weight
        dtype = getattr(weight, "target_dtype", getattr(weight, "qdata", weight).dtype)
        scales = weight.scale.numel() if hasattr(weight, "scale") else 0
        return layer.weights * bits_in(str(dtype)) + scales * _SCALE_BITS

    def halves(self, form: Module, layer: TunableLayer) -> tuple[Module, None]:
        """A module is quantized as a whole, so its cost counts as that of its weights."""
        return form, None

    def run(self, forms: Mapping[TunableLayer, Module], calls: Sequence[Sample]) -> Outputs:
        for layer in self.layers:
            module = forms.get(layer, self._float).get_submodule(layer.name)
            if path := self._whole(layer.name):
                self._host.set_submodule(path, module)
            else:
                self._host = module
        model = RunningModel(self._host, self._exported.spec, self._exported, sparing=False)
        outputs: Outputs = []
        for series in by_instance(calls):
            model.set_buffers(self._buffers)
            outputs += (model(call.inputs) for call in series)
        return outputs
