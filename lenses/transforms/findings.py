"""Report the layers that quantization passed over, and what that costs in size."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Finding, Record, listed, size
from observatory.schema.exporters import llm_setting
from observatory.schema.transforms import OPTIMUM, FloatLayer, Transform

from .settings import EMBEDDING

_GROUP_SIZES = (256, 128, 64, 32)
"""XNNPACK takes only multiples of 32."""
_SCALE_BYTES = 2
"""Each group of weights has one scale, in 16 bits."""
_WORTH_A_WARNING = 0.1
"""The user asked for these layers to be quantized, so a tenth of the model's size is too much to lose."""
_WORTH_A_NOTE = 0.25
"""An embedding in float may be meant, so it must be a larger share of the model."""


def left_in_float(records: list[Record], exports: list[int]) -> Iterator[Finding]:
    transforms = [(record, record.read(Transform)) for record in records]
    for at, (record, data) in enumerate(transforms):
        if skipped := [it for it in data.float_linears if data.group_size and it.width % data.group_size]:
            yield _skipped_linears(record, data, skipped)
        is_large = sum(it.bytes for it in data.float_embeddings) > _WORTH_A_NOTE * data.bytes_after
        # For a model of several parts, optimum-executorch comes to the embedding last.
        end = next((it for it in exports if it > record.id), math.inf)
        later = (it.label for each, it in transforms[at:] if each.id < end)
        comes_later = data.exporter == OPTIMUM and EMBEDDING in later
        if is_large and not comes_later:
            yield _float_embedding(record, data)


def _float_embedding(record: Record, data: Transform) -> Finding:
    count = sum(it.bytes for it in data.float_embeddings)
    name, value = (
        ("qembedding", "8w") if data.exporter == OPTIMUM else ("quantization.embedding_quantize", "8,0")
    )
    return Finding(
        "transforms.float-embedding",
        "note",
        "quantization",
        f"The embedding stays in float, and is {count / data.bytes_after:.0%} of the model",
        f"`{data.setting}` covers only the linears. With 8 bits the embedding would take "
        f"{size(sum(it.values for it in data.float_embeddings))}, and not {size(count)}.",
        f"Set {llm_setting(name, value, data.exporter)}.",
        record.id,
        replace(record.where(), module=data.float_embeddings[0].module),
    )


def _skipped_linears(record: Record, data: Transform, skipped: list[FloatLayer]) -> Finding:
    widths = sorted({it.width for it in skipped})
    # A divisor of the present size also suits the layers that were quantized. 0 is one scale for each row.
    fitting = next((it for it in _GROUP_SIZES if not any(n % it for n in (*widths, data.group_size))), 0)
    bits, setting = data.bits, llm_setting("quantization.group_size", fitting)
    if data.exporter == OPTIMUM and fitting:
        setting = llm_setting(f"{data.setting}_group_size", fitting, OPTIMUM)
    elif data.exporter == OPTIMUM:  # Some of its tasks ignore the group size, and all take a fallback.
        bits, setting = 8, llm_setting(data.setting, f"{data.value},8da8w", OPTIMUM)
    now = sum(it.bytes for it in skipped)
    then = sum(it.values * (bits / 8 + _SCALE_BYTES / (fitting or it.width)) for it in skipped)
    return Finding(
        "transforms.layers-skipped",
        "warning" if now - then > _WORTH_A_WARNING * data.bytes_after else "note",
        "quantization",
        f"Quantization skipped {len(skipped)} of {data.linears} linears, which stay in float",
        f"A linear is quantized only if its input width divides by the group size of {data.group_size}. That of "
        f"{listed((it.module for it in skipped), 3)} is {' or '.join(map(str, widths))}. They take {size(now)} "
        f"of the model's {size(data.bytes_after)}, and would take {size(then)}.",
        f"Set {setting}.",
        record.id,
        replace(record.where(), module=skipped[0].module),
    )
