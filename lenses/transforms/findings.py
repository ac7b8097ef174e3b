"""The layers that quantization passed over, and what that costs in size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Finding, Record, listed, size
from observatory.schema.transforms import FloatLayer, Transform, llm_setting

_GROUP_SIZES = (256, 128, 64, 32)
"""XNNPACK takes only multiples of 32."""
_SCALE_BYTES = 2
_WORTH_A_WARNING = 0.1
_WORTH_A_NOTE = 0.25
"""Shares of the model's size."""


def left_in_float(record: Record) -> Iterator[Finding]:
    data = record.read(Transform)
    if skipped := [it for it in data.float_linears if data.group_size and it.width % data.group_size]:
        yield _skipped_linears(record, data, skipped)
    if (count := sum(it.bytes for it in data.float_embeddings)) > _WORTH_A_NOTE * data.bytes_after:
        yield Finding(
            "transforms.float-embedding",
            "note",
            "quantization",
            f"The embedding stays in float, and is {count / data.bytes_after:.0%} of the model",
            f"`quantization.qmode` covers only the linears. With 8 bits the embedding would take "
            f"{size(sum(it.values for it in data.float_embeddings))}, and not {size(count)}.",
            f"Set {llm_setting('quantization.embedding_quantize', '8,0')}.",
            record.id,
            replace(record.where(), module=data.float_embeddings[0].module),
        )


def _skipped_linears(record: Record, data: Transform, skipped: list[FloatLayer]) -> Finding:
    widths = sorted({it.width for it in skipped})
    # A divisor of the present size also suits the layers that were quantized. 0 is one scale for each row.
    fitting = next((it for it in _GROUP_SIZES if not any(n % it for n in (*widths, data.group_size))), 0)
    now = sum(it.bytes for it in skipped)
    then = sum(it.values * (data.bits / 8 + _SCALE_BYTES / (fitting or it.width)) for it in skipped)
    return Finding(
        "transforms.layers-skipped",
        "warning" if now - then > _WORTH_A_WARNING * data.bytes_after else "note",
        "quantization",
        f"Quantization skipped {len(skipped)} of {data.linears} linears, which stay in float",
        f"A linear is quantized only if its input width divides by the group size of {data.group_size}. That of "
        f"{listed((it.module for it in skipped), 3)} is {' or '.join(map(str, widths))}. They take {size(now)} "
        f"of the model's {size(data.bytes_after)}, and would take {size(then)}.",
        f"Set {llm_setting('quantization.group_size', fitting)}.",
        record.id,
        replace(record.where(), module=skipped[0].module),
    )
