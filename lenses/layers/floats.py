"""Explain why weights of a quantized program are in float."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from observatory.lens import Node, Record
from observatory.lens_internals import exporter_of
from observatory.schema import quantization
from observatory.schema.graph import family_of
from observatory.schema.layers import FloatWeights
from observatory.schema.quantization import CONVERT, PREPARE, QUANTIZE, QuantizedModel

from .flow import DataFlow
from .ledger import Ledger
from .parts import Part, PartWeight

_CHOICES = ("filter_fn", "module_name_config", "module_type_config", "operator_type_config")
_QUALCOMMS_CHOICES = ("discard_nodes", "discard_ops")

_AS_LINEAR = (
    "Write the product as `torch.nn.functional.linear(x, weight)`, with the weight stored as (outputs, inputs), "
    "or use `nn.Linear`."
)
_EMBEDDING = (
    "Before the export, call torchao's `quantize_(model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), "
    "lambda module, name: isinstance(module, nn.Embedding))`, set their `padding_idx` to None, and give "
    "`to_executorch` an "
    "`ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)`. The runtime then needs the quantized kernels."
)
_UNDONE = (
    "Look between quantization and lowering for a step that folds constants, such as `constant_prop_pass`. "
    "Leave it out, or have it skip the dequantize operators."
)
_OWN_CHOICE = "If the size matters more than what this choice gains, quantize them too."


@dataclass(frozen=True)
class QuantizerSetup:
    """Describes what a PT2E quantizer was set up to do."""

    name: str = "the quantizer"
    is_selective: bool = False
    """This says whether the user told it to treat some layers differently from others."""
    patterns: frozenset[str] | None = None
    """These are the operators that it can quantize at all, if it says."""

    @classmethod
    def of(cls, live: Any) -> QuantizerSetup:
        members = getattr(live, "quantizers", None) or [live]
        is_selective = any(
            getattr(it, name, None) for it in members for name in (*_CHOICES, *_QUALCOMMS_CHOICES)
        )
        listed = getattr(live, "SUPPORTED_PATTERNS", None)
        ops = (op for pattern in listed or () for op in getattr(pattern, "op_overloads", ()))
        patterns = frozenset(family_of(str(op)) for op in ops) if listed else None
        return cls(f"`{type(live).__name__}`", is_selective, patterns)


@dataclass(frozen=True)
class _Reason:
    words: str
    advice: str
    on_purpose: bool = False
    was_quantized: bool = False


class _Quantization:
    """Knows what the calls that quantized a program's model did with each weight."""

    def __init__(self, program: Record, quantizers: Mapping[int, QuantizerSetup]) -> None:
        lineage = program.lineage()
        self._converted: list[tuple[DataFlow, QuantizerSetup]] = []
        for convert in (it for it in lineage if it.kind == CONVERT and it.graph):
            prepare = next((it.id for it in convert.lineage() if it.kind == PREPARE), 0)
            if convert.graph and any(node.quant for node in convert.graph):
                self._converted.append((DataFlow(convert.graph), quantizers.get(prepare, QuantizerSetup())))
        self._labels = [
            {node.label: node for node in flow.graph if node.role == "weight"} for flow, _ in self._converted
        ]
        # Oldest first, so that the last call to meet a weight has the last word on it.
        calls = [
            it.read(QuantizedModel) for it in reversed(lineage) if it.kind == QUANTIZE and it.status == "ok"
        ]
        self._weights = {f"{it.module}.{it.name}".lstrip("."): it for call in calls for it in call.weights}

    def __bool__(self) -> bool:
        return bool(self._converted or self._weights)

    def reason_for(self, part: Part, weight: PartWeight) -> _Reason | None:
        """Returns why a weight is in float, or None if no quantizer should take it, as with a table of positions."""
        for (flow, quantizer), labels in zip(self._converted, self._labels, strict=True):
            if node := labels.get(weight.label):
                return _left_by_pt2e(flow, node, quantizer, weight)
        # `quantize_` may have been given a part of the model that was exported.
        names = weight.label.split(".")
        for start in range(len(names)):
            known = self._weights.get(".".join(names[start:]))
            if known and not known.scheme and tuple(sorted(known.shape)) == _sorted_shape(weight):
                return _left_by_torchao(known)
        if part.node and not weight.is_estimate and self._was_quantized(part.node, weight):
            words = "quantization took them, but a later step folded them back into float"
            return _Reason(words, _UNDONE, was_quantized=True)
        return None

    def _was_quantized(self, reader: Node, weight: PartWeight) -> bool:
        """Says whether the same module had integer weights of this shape."""
        shape = _sorted_shape(weight)
        squeezed = [size for size in shape if size != 1]
        for known in self._weights.values():
            is_same_module = f".{reader.module}".endswith(f".{known.module}")
            if known.scheme and is_same_module and tuple(sorted(known.shape)) == shape:
                return True
        for (flow, _), labels in zip(self._converted, self._labels, strict=True):
            for node in labels.values():
                is_alike = "int" in node.dtype and sorted(it for it in node.sizes if it != 1) == squeezed
                if is_alike and any(way[-1].module == reader.module for way in flow.paths_to_operators(node)):
                    return True
        return False


def _sorted_shape(weight: PartWeight) -> tuple[int, ...]:
    """A backend may put the dimensions in another order."""
    return tuple(sorted(weight.stored.shape or ()))


def _left_by_pt2e(
    flow: DataFlow, node: Node, quantizer: QuantizerSetup, weight: PartWeight
) -> _Reason | None:
    ways = list(flow.paths_to_operators(node))
    if any(way[0].role == "dequantize" for way in ways):
        return None  # It holds the scales of a weight that is quantized by group.
    in_float = [way[-1] for way in ways if not any(step.role == "quantize" for step in way)]
    if not in_float:
        if ways and not weight.is_estimate:
            return _Reason(
                "they were converted with `fold_quantize=False`, and no backend quantized them while it compiled",
                "Call `convert_pt2e` with `fold_quantize=True`, which is its default.",
            )
        return None
    reader = in_float[0]
    family = family_of(reader.op)
    is_known = quantizer.patterns is None or family in quantizer.patterns
    if quantizer.is_selective and is_known:
        return _Reason(
            f"your filter or config for {quantizer.name} leaves them out", _OWN_CHOICE, on_purpose=True
        )
    if family.startswith("embedding"):
        return _Reason(f"{quantizer.name} does not quantize `{reader.op}`", _EMBEDDING)
    if family in ("matmul", "mm", "addmm", "bmm", "einsum"):
        advice = _AS_LINEAR
    elif family.startswith(("conv", "linear", "lstm", "gru", "rnn")):
        advice = "Build the layer from `nn.Linear` or `nn.Conv2d`, each with a weight of its own, which it does take."
    else:
        return None
    if is_known:
        return _Reason(f"{quantizer.name} did not annotate this `{reader.op}`", advice)
    return _Reason(f"{quantizer.name} has no pattern for `{reader.op}`", advice)


def _left_by_torchao(known: quantization.Weight) -> _Reason:
    if known.why_float in (quantization.FILTERED_OUT, quantization.NO_CONFIG_FOR_IT):
        return _Reason(known.why_float, _OWN_CHOICE, on_purpose=True)
    if "Embedding" in known.module_type:
        return _Reason(known.why_float, _EMBEDDING)
    return _Reason(known.why_float, "Give `quantize_` a config and a `filter_fn` that fit these layers.")


def account_for_floats(ledger: Ledger, program: Record, quantizers: Mapping[int, QuantizerSetup]) -> None:
    """Gives the table its `in_float`, and each such row its reason."""
    floats = [(part, it) for part, it in ledger.owned if _is_a_float_matrix(it)]
    # An LLM exporter has settings of its own for this, which the transforms lens names.
    if not floats or exporter_of(program) or not (quantized := _Quantization(program, quantizers)):
        return
    groups: dict[_Reason, FloatWeights] = {}
    for part, weight in sorted(floats, key=lambda pair: -pair[1].stored.size):
        if (reason := quantized.reason_for(part, weight)) is None:
            continue
        if reason not in groups:
            where = ledger.where(part)
            groups[reason] = FloatWeights(
                reason.words, reason.advice, reason.on_purpose, reason.was_quantized, where
            )
        group, row = groups[reason], ledger.row_of[part]
        group.bytes += weight.stored.size
        group.int8_bytes += min(weight.stored.values, weight.stored.size)
        if row.path not in group.layers:
            group.layers.append(row.path)
            group.multiply_adds += row.multiply_adds - row.integer_multiply_adds
        if reason.words not in row.why:
            row.why = "; ".join(filter(None, (row.why, f"in float, as {reason.words}")))
    ledger.table.in_float = sorted(groups.values(), key=lambda group: -group.bytes)


def _is_a_float_matrix(weight: PartWeight) -> bool:
    stored = weight.stored
    return (
        "float" in stored.dtype and not stored.is_state and sum(size > 1 for size in stored.shape or ()) > 1
    )
