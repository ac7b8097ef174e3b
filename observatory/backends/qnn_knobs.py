"""List what can be set in a `QnnQuantizer`. Float is no level: QNN refuses a float layer among quantized ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from executorch.backends.qualcomm.quantizer.quantizer import ModuleQConfig, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import HtpArch, _soc_info_table
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver

from observatory.pipeline.editing.changes import Change, NewArgument
from observatory.pipeline.editing.edits import Edit, SetArgument
from observatory.pipeline.editing.settings import (
    LAYER_OF,
    Knobs,
    Level,
    Option,
    Setting,
    TunableLayer,
    bracketed,
    names_of,
)
from observatory.pipeline.editing.source import SourceWriter, snippet_of
from observatory.pipeline.invocations import Invocation, Snippet, invocations_in
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.graph import is_within

_LEVELS = (Level("8a8w", 8, 8), Level("16a8w", 16, 8), Level("16a16w", 16, 16))
_PER_CHANNEL = {"is_conv_per_channel": True, "is_linear_per_channel": True}
_UTILS = "executorch.backends.qualcomm.export_utils"
_BUILD = "build_executorch_binary"
_WITH_CHANNELS = ("linear", "conv2d")
_PRIORITY = 100
"""The rules that raise a layer must outrank the recipe's own."""
_LEAST_SCALE = 1e-6
"""With a smaller scale, the largest bias is given 2**31, which wraps around in an int32."""


class QnnKnobs(Knobs):
    def __init__(self, call: Invocation, quantizer: Any, pipeline: Pipeline) -> None:
        super().__init__(call)
        self._has_blocks = bool(quantizer.block_size_map)
        config, blank = quantizer.default_quant_config, ModuleQConfig()
        self._arguments = {
            name: getattr(config, name)
            for name in ModuleQConfig.__dataclass_fields__
            if name == "quant_dtype" or getattr(config, name) != getattr(blank, name)
        }
        self._set_levels(config.quant_dtype, quantizer, pipeline)
        if not (config.is_conv_per_channel and config.is_linear_per_channel):
            self.options.append(Option("per-channel weights", _PER_CHANNEL))
        if getattr(config, "eps", 0) is None and self.present.activation_bits == 16:
            self.options.append(Option(f"scales of at least {_LEAST_SCALE:g}", {"eps": _LEAST_SCALE}))
        if config.act_symmetric:
            self.options.append(Option("asymmetric activations", {"act_symmetric": False}))
        if config.act_observer is not MinMaxObserver:
            self.options.append(Option("min-max observers", {"act_observer": MinMaxObserver}))
        if config.act_observer is not HistogramObserver and self.present.activation_bits == 8:
            self.options.append(Option("histogram observers", {"act_observer": HistogramObserver}))
        if self.present.weight_bits > 4 and not self.present.name.startswith("fp"):
            self.fewer_bits.append(
                Option("16a4w", {"quant_dtype": QuantDtype.use_16a4w, **_PER_CHANNEL}, weight_bits=4)
            )
        made = [it for it in invocations_in(call.value("quantizer")) if it.name == "set_default_quant_config"]
        self.config = made[0] if len(made) == 1 and not _is_in_build(made[0]) else None

    def _set_levels(self, dtype: Any, quantizer: Any, pipeline: Pipeline) -> None:
        name = dtype.name.removeprefix("use_")
        activations, weights = map(int, re.findall(r"\d+", name))
        self.present = Level(name, activations, weights)
        most_weight_bits = 16 if _oldest_htp(quantizer, pipeline) >= HtpArch.V73 else 8
        self.levels = [
            level
            for level in _LEVELS
            if level.activation_bits >= activations
            and weights <= level.weight_bits <= most_weight_bits
            and level != self.present
            and not name.startswith("fp")
        ]

    def statements(self, setting: Setting, writer: SourceWriter) -> Iterator[str]:
        default = self._arguments | setting.arguments
        if setting.throughout:
            default |= _config_of(setting.throughout)
        if setting.options or setting.throughout:
            yield bracketed("quantizer.set_default_quant_config(", writer.arguments(default))
        if setting.raised:
            yield f"\n{LAYER_OF}" if setting.options else LAYER_OF
        for level, layers in setting.by_level.items():
            yield names_of(f"in_{level.name}", layers)
            yield bracketed(
                f"config = {writer.expression(ModuleQConfig)}(", writer.arguments(_config_of(level))
            )
            yield f"rule = (lambda node: layer_of(node) in in_{level.name}, config)"
            yield "quantizer.set_submodule_qconfig_list([rule, *quantizer.submodule_qconfig_list])"
        if self._has_blocks and setting.throughout:  # The other levels have no blocks.
            yield "quantizer.set_block_size_map({})"
        elif self._has_blocks and setting.raised:
            yield bracketed(
                "whole = [", [f'"{node}"' for it in setting.raised if it.weights for node in it.nodes], "]"
            )
            yield "quantizer.set_block_size_map({k: v for k, v in quantizer.block_size_map.items() if k not in whole})"

    def arguments_for(self, level: Level) -> dict[str, Any] | None:
        return None if self._has_blocks else _config_of(level)

    def wrapping(self, code: Snippet, words: str) -> Edit:
        kind = _SetInBuild if _is_in_build(self.call) else SetArgument
        return kind(self.call, self.parameter, code, words=words)


class RecipeKnobs(QnnKnobs):
    """A recipe overrides all else that a quantizer is told, and picks its layers by regular expressions."""

    def __init__(self, call: Invocation, quantizer: Any, pipeline: Pipeline) -> None:
        super().__init__(call, quantizer, pipeline)
        self._set_levels(quantizer.recipe._default_quant_dtype, quantizer, pipeline)
        self.options, self.fewer_bits, self.config = [], [], None

    def can_raise(self, layer: TunableLayer, level: Level) -> bool:
        return bool(layer.where.module)

    def as_made(self, setting: Setting, layers: Sequence[TunableLayer]) -> Setting:
        raised: dict[TunableLayer, Level] = {}
        for layer in layers:
            around = [its for it, its in setting.raised.items() if is_within(layer.name, it.name)]
            if around:
                raised[layer] = max(around, key=self.levels.index)
        return replace(setting, raised=raised)

    def statements(self, setting: Setting, writer: SourceWriter) -> Iterator[str]:
        from executorch.backends.qualcomm.quantizer.quant_recipe import QuantGranularity

        def rule(method: str, chosen: str, level: Level, per_channel: bool) -> str:
            arguments = {
                "quant_dtype": QuantDtype[f"use_{level.name}"],
                "is_qat": False,
                "act_observer": MinMaxObserver,
                "granularity": QuantGranularity[
                    "PER_CHANNEL" if per_channel and _has_channels(level) else "PER_TENSOR"
                ],
                "priority": _PRIORITY + 2 * self.levels.index(level) + per_channel,
            }
            return bracketed(f"quantizer.recipe.{method}(", [chosen, *writer.arguments(arguments)])

        if level := setting.throughout:
            writer.imports.add("import torch")
            targets = [f"torch.ops.aten.{name}.default" for name in _WITH_CHANNELS]
            yield rule("add_node_target", "quantizer.get_supported_ops()", level, False)
            yield rule("add_node_target", bracketed("{", targets, "}"), level, True)
        for level, layers in setting.by_level.items():
            for per_channel in (False, True):  # A recipe refuses channels for any other operator.
                alike = [
                    it for it in layers if (it.is_leaf and it.operators <= {*_WITH_CHANNELS}) == per_channel
                ]
                if patterns := [f'r"^{re.escape(it.name)}$"' for it in alike]:
                    yield rule("add_regex", bracketed("{", patterns, "}"), level, per_channel)


@dataclass(frozen=True)
class _SetInBuild(SetArgument):
    """`build_executorch_binary` calls `prepare_pt2e` itself, and makes the quantizer too unless it is given one."""

    def source(self) -> Change:
        assert self.call.place
        build = Invocation(f"{_UTILS}:{_BUILD}", place=replace(self.call.place, library=""))
        code, made = self._code, {it.name: it for it in invocations_in(self.call.value("quantizer"))}
        if (own := made.get("QnnQuantizer")) and _is_in_build(own):
            arguments = {
                "quant_dtype": made["set_default_quant_config"].value("quant_dtype"),
                **own.arguments,
            }
            same = snippet_of(Invocation(f"{_UTILS}:make_quantizer", arguments))
            code = replace(code, text=code.filled({"it": same.text}), imports=(*same.imports, *code.imports))
        return (NewArgument(build.site, code, "custom_quantizer"),)


def _is_in_build(call: Invocation) -> bool:
    return bool(call.place and call.place.library.endswith(f":{_BUILD}"))


def _config_of(level: Level) -> dict[str, Any]:
    """With 16 bits there is room for the whole range, and any clipping would be most of the error."""
    weights: dict[str, Any] = dict.fromkeys(_PER_CHANNEL, _has_channels(level))
    if not _has_channels(level):
        weights["eps"] = _LEAST_SCALE
    return {"quant_dtype": QuantDtype[f"use_{level.name}"], **weights, "act_observer": MinMaxObserver}


def _has_channels(level: Level) -> bool:
    """A per-channel bias takes the product of two scales, and with 16 bits in both it overflows its 32."""
    return level.weight_bits < 16


def _oldest_htp(quantizer: Any, pipeline: Pipeline) -> Any:
    """The quantizer is often left with its default chip, so the compile specs count too."""
    named = [call.value("soc_model") for call in pipeline.calls("generate_qnn_executorch_compiler_spec")]
    chips = [chip for each in named for chip in (each if isinstance(each, (list, tuple)) else [each])]
    return min(
        info.htp_info.htp_arch for info in (quantizer.soc_info, *map(_soc_info_table.__getitem__, chips))
    )
