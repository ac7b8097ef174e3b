"""List what can be set in an `XNNPACKQuantizer`. XNNPACK has no 16-bit integers, but runs float layers as well."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from observatory.pipeline.editing.settings import (
    FLOAT,
    LAYER_OF,
    Knobs,
    Level,
    Option,
    Setting,
    TunableLayer,
    bracketed,
    names_of,
)
from observatory.pipeline.editing.source import SourceWriter
from observatory.pipeline.invocations import Invocation, invocations_in

_MODULE = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
_CONFIG = "get_symmetric_quantization_config"
# Finding a range in each call costs something between 8 and 16 bits.
_DYNAMIC = Level("dynamic int8", 12, 8, only="linear")
_RELUS = {"relu", "relu_"}
# The quantizer takes a convolution and its ReLU together or not at all. So a block that is left in float for the sake
# of its sum would, through its ReLU, take a convolution along that nobody had named.
_IS_RELU = """\
def is_relu(node):  # It gets the precision of the layer before it.
    return "aten.relu" in str(node.target)
"""


class XnnpackKnobs(Knobs):
    def __init__(self, call: Invocation, quantizer: Any) -> None:
        super().__init__(call)
        self._has_filter = getattr(quantizer, "filter_fn", None) is not None
        config = quantizer.global_config
        if not (config and config.weight and config.input_activation):
            return
        weight, is_dynamic = config.weight, config.input_activation.is_dynamic
        self._arguments = {"is_per_channel": "per_channel" in str(weight.qscheme), "is_dynamic": is_dynamic}
        bits = ((weight.quant_max or 127) - (weight.quant_min or -127)).bit_length()
        if bits < 8:
            self._arguments |= {"weight_qmin": weight.quant_min, "weight_qmax": weight.quant_max}
        self.present = Level(f"dynamic int{bits}", 12, bits) if is_dynamic else Level(f"int{bits}", 8, bits)
        self.levels = [FLOAT] if self.present.name == _DYNAMIC.name else [_DYNAMIC, FLOAT]
        if not self._arguments["is_per_channel"]:
            self.options.append(Option("per-channel weights", {"is_per_channel": True}))
        dynamic = {"is_per_channel": True, "is_dynamic": True}
        if bits == 8:
            int4 = {**dynamic, "weight_qmin": -8, "weight_qmax": 7}
            self.fewer_bits.append(Option("dynamic int4", int4, is_final=True, weight_bits=4))
        if not is_dynamic:
            # It has no pattern for a depthwise convolution, so a convolutional model would be left half in float.
            self.options.append(Option("dynamic quantization", dynamic, only="linear", is_final=True))
            self.options.append(Option("min-max observers", {"observer": "MinMaxObserver"}))
        made = [it for it in invocations_in(call.value("quantizer")) if it.name == _CONFIG]
        self.config = made[0] if len(made) == 1 else None

    def statements(self, setting: Setting, writer: SourceWriter) -> Iterator[str]:
        if setting.throughout:
            yield "quantizer.set_filter_function(lambda node: False)"
            return
        if setting.options:
            yield from self._global(setting.arguments, writer)
        if layers := setting.by_level.get(_DYNAMIC):
            yield f"dynamic = {writer.imported(_MODULE, _CONFIG)}(is_per_channel=True, is_dynamic=True)"
            yield names_of("in_dynamic", layers)
            yield "for name in in_dynamic:\n    quantizer.set_module_name(name, dynamic)"
        if layers := setting.by_level.get(FLOAT):
            yield names_of("in_float", layers)
            yield f"\n{LAYER_OF}"
            if self._has_filter:
                yield "yours = quantizer.filter_fn"
            wanted = "yours(node) and " if self._has_filter else ""
            test = "layer_of(node) not in in_float"
            if any(layer.operators & _RELUS for layer in layers):
                yield _IS_RELU
                test = f"is_relu(node) or {test}"
                test = f"({test})" if wanted else test
            yield f"quantizer.set_filter_function(lambda node: {wanted}{test})"

    def can_raise(self, layer: TunableLayer, level: Level) -> bool:
        """A module's config holds for all that is in it, so only a module that is nothing else can be dynamic."""
        return level != _DYNAMIC or (layer.is_leaf and "linear" in layer.operators)

    def _global(self, changed: dict[str, Any], writer: SourceWriter) -> Iterator[str]:
        arguments = {name: value for name, value in (self._arguments | changed).items() if value}
        observer = arguments.pop("observer", None)
        yield bracketed(f"config = {writer.imported(_MODULE, _CONFIG)}(", writer.arguments(arguments))
        if observer:
            writer.imports.add("import dataclasses")
            yield f"observer = {writer.imported('torchao.quantization.pt2e', observer)}.with_args(eps=2**-12)"
            yield "spec = dataclasses.replace(config.input_activation, observer_or_fake_quant_ctr=observer)"
            yield "config = dataclasses.replace(config, input_activation=spec, output_activation=spec)"
        yield "quantizer.set_global(config)"
