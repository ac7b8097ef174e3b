"""List what can be set in a call of torchao's `quantize_`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torchao.quantization import FqnToConfig, MappingType, PerAxis, PerGroup
from torchao.quantization.quantize_.workflows import IntxChooseQParamsAlgorithm

from observatory.formats.dtypes import bits_in
from observatory.lens import Backend, Edit, Invocation, SetArgument, Snippet
from observatory.pipeline.editing import (
    FLOAT,
    Knobs,
    Level,
    Option,
    Setting,
    SourceWriter,
    Together,
    TunableLayer,
    bracketed,
)

_SMALLEST_GROUP = 32
"""XNNPACK's groups are multiples of it, and below it the scales take as much room as the weights."""
_HQQ = IntxChooseQParamsAlgorithm.HQQ_SCALE_ONLY


class TorchaoKnobs(Knobs):
    parameter = "config"

    def __init__(
        self,
        call: Invocation,
        config: Any,
        backends: Sequence[Backend],
        layers: Sequence[TunableLayer],
        paths: Sequence[str],
    ) -> None:
        """`layers` are those that the call quantized, and `paths` name every module of what it was given."""
        super().__init__(call)
        self._layers, self._paths = layers, paths
        self._is_by_name = isinstance(config, FqnToConfig)
        if self._is_by_name:
            config = min(
                filter(None, config.fqn_to_config.values()), key=lambda it: str(vars(it).get("weight_dtype"))
            )
        if not hasattr(config, "intx_packing_format"):  # Only these have levels that ExecuTorch lowers.
            return
        is_dynamic = hasattr(config, "act_mapping_type")
        self._prefix, bits = "weight_" if is_dynamic else "", bits_in(str(config.weight_dtype))
        self._kind = type(config)
        self.present = Level(f"int{bits}", 8 if is_dynamic else 32, bits)
        self.levels[:0] = [Level(f"int{it}", self.present.activation_bits, it) for it in (4, 8) if it > bits]
        if not self._is_by_name:
            self.options = list(self._options(config, backends))
            if bits > 4:
                int4 = {"weight_dtype": torch.int4, f"{self._prefix}granularity": PerGroup(_SMALLEST_GROUP)}
                self.fewer_bits.append(Option(f"int4 in groups of {_SMALLEST_GROUP}", int4, weight_bits=4))
            self.config = call.value("config")

    def _options(self, config: Any, backends: Sequence[Backend]) -> Iterator[Option]:
        granularity, mapping = f"{self._prefix}granularity", f"{self._prefix}mapping_type"
        group = getattr(getattr(config, granularity), "group_size", math.inf)
        if self.present.weight_bits < 8 and group > _SMALLEST_GROUP:
            yield Option(f"groups of {_SMALLEST_GROUP}", {granularity: PerGroup(_SMALLEST_GROUP)})
        if config.intx_choose_qparams_algorithm != IntxChooseQParamsAlgorithm.AFFINE:
            return
        if getattr(config, mapping) == MappingType.SYMMETRIC:
            if all(backend.has_asymmetric_weights for backend in backends):
                yield Option("asymmetric weights", {mapping: MappingType.ASYMMETRIC})
            searched = {mapping: MappingType.SYMMETRIC, "intx_choose_qparams_algorithm": _HQQ}
            yield Option("scales chosen by HQQ", searched)

    def arguments_for(self, level: Level) -> dict[str, Any] | None:
        if level == FLOAT:
            return None
        granularity = PerAxis(0) if level.weight_bits == 8 else PerGroup(_SMALLEST_GROUP)
        return {"weight_dtype": getattr(torch, level.name), f"{self._prefix}granularity": granularity}

    def statements(self, setting: Setting, writer: SourceWriter) -> Iterator[str]:
        writer.imports.add("import torch")
        if setting.options:
            writer.imports.add("import dataclasses")
            yield bracketed("config = dataclasses.replace(", ["config", *writer.arguments(setting.arguments)])
        raised = dict.fromkeys(self._layers, setting.throughout) if setting.throughout else setting.raised
        for level in dict.fromkeys(it for it in raised.values() if it != FLOAT):
            arguments = self.arguments_for(level) or {}
            yield bracketed(f"{level.name} = {writer.expression(self._kind)}(", writer.arguments(arguments))
        entries = [
            f'"{layer.name}": {"None" if level == FLOAT else level.name}' for layer, level in raised.items()
        ]
        if self._is_by_name:  # A module's own name wins over the user's patterns.
            entries.insert(0, "**config.fqn_to_config")
        elif len(raised) < len(self._layers):
            entries += (
                f"{key}: config" for key in self._keys([it for it in self._layers if it not in raised])
            )
        yield bracketed("by_name = {", entries, "}")
        yield f"config = {writer.expression(FqnToConfig)}(by_name)"

    def _keys(self, layers: Sequence[TunableLayer]) -> Iterator[str]:
        """A pattern stands for the layers that differ only in their numbers, unless it would take in another."""
        quantized, alike = {it.name for it in self._layers}, dict[str, list[str]]()
        for layer in layers:
            alike.setdefault(re.sub(r"\d+", r"\\d+", re.escape(layer.name)), []).append(layer.name)
        for pattern, names in alike.items():
            if len(names) > 1 and quantized.issuperset(it for it in self._paths if re.fullmatch(pattern, it)):
                yield f'r"re:{pattern}"'
            else:
                yield from (f'"{name}"' for name in names)

    def code(self, setting: Setting) -> str:
        return f"{super().code(setting)}\nquantize_(model, config, filter_fn=None)"

    def wrapping(self, code: Snippet, words: str) -> Edit:
        """torchao refuses any `filter_fn` beside an `FqnToConfig`, even its own default."""
        edits = [super().wrapping(code, words), SetArgument(self.call, "filter_fn", Snippet("None"))]
        return Together(edits, words)
