"""Call a program that takes and gives integers where its graphs have floats, as a quantized one for QNN may."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.ops import Op, Ref
from observatory.pipeline.samples import Sample


def in_float(graph: GraphCopy, sample: Sample) -> Sample:
    """Returns the same call in the graph's terms, by the scale that the graph has for each input and output."""
    if len(sample.inputs) != len(graph.inputs):
        return sample
    inputs = [
        _dequantized(value, _quantizer_of(graph, index))
        for index, value in zip(graph.inputs, sample.inputs, strict=True)
    ]
    return replace(sample, inputs=inputs, outputs=sample.outputs and outputs_in_float(graph, sample.outputs))


def outputs_in_float(graph: GraphCopy, outputs: Sequence[Any]) -> list[Any]:
    if len(outputs) != len(graph.outputs):
        return list(outputs)
    makers = (graph.ops[it.index] if isinstance(it, Ref) else None for it in graph.outputs)
    return [
        _dequantized(value, op if op and op.role == "dequantize" else None)
        for value, op in zip(outputs, makers, strict=True)
    ]


def _quantizer_of(graph: GraphCopy, index: int) -> Op | None:
    return next((graph.ops[user] for user in graph.users[index] if graph.ops[user].role == "quantize"), None)


def _dequantized(value: Any, op: Op | None) -> Any:
    if op is None or not torch.is_tensor(value) or value.is_floating_point():
        return value
    scale, zero_point = op.args[1:3]
    return (value.float() - zero_point) * scale if isinstance(scale, float) else value
