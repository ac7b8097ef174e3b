"""Say which transform each setting of an exporter stands for."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from observatory.lens import Call
from observatory.schema.transforms import OPTIMUM, Transform

LINEARS, EMBEDDING = "linears", "embedding"
# By the function that is, or that makes, the transform.
_OF_EXPORT_LLM = {
    "get_quant_embedding_transform": (EMBEDDING, "quantization.embedding_quantize"),
    "quantize": (LINEARS, "quantization.qmode"),
    "replace_sdpa_with_custom_op": ("custom SDPA", "model.use_sdpa_with_kv_cache"),
    "replace_kv_cache_with_custom_kv_cache": ("custom cache", "model.use_sdpa_with_kv_cache"),
    "replace_kv_cache_with_quantized_kv_cache": ("quantized cache", "model.quantize_kv_cache"),
    "replace_sdpa_with_quantized_sdpa": ("quantized SDPA", "model.quantize_kv_cache"),
    "replace_kv_cache_with_static_quantized_kv_cache": ("static cache", "model.static_quantize_kv_cache"),
    "replace_kv_cache_with_ring_kv_cache": ("ring cache", "model.local_global_attention"),
    "materialze_broadcast_of_rope_freq_cis": ("RoPE table", "model.expand_rope_table"),
    "_get_source_transforms": ("dtype", "model.dtype_override"),
}
_DEFAULT_GROUP_SIZE = {"8da4w": 128, "8da8w": 128, "4w": 256}


def of_export_llm(transform: Callable[..., Any]) -> Transform:
    function = getattr(transform, "func", transform)
    name = getattr(function, "__qualname__", type(function).__name__)
    is_executorchs = str(getattr(function, "__module__", "")).startswith("executorch.")
    if not (known := is_executorchs and _OF_EXPORT_LLM.get(name.partition(".")[0])):
        return Transform(name.rpartition(".")[2])
    data = Transform(*known)
    if data.label == LINEARS:
        arguments = getattr(transform, "keywords", {})
        data.value, group_size = str(arguments.get("qmode")), arguments.get("group_size")
        data.group_size = _DEFAULT_GROUP_SIZE.get(data.value, 0) if group_size is None else group_size
        data.bits = _bits(data.value)
    return data


def of_optimum(call: Call) -> Iterator[Transform]:
    """Yields a transform for each call of `quantize_` that this call of `quantize_model_` will make."""
    bound = inspect.signature(call.function).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    given, model = bound.arguments, bound.args[0]
    # It is not told which of the user's arguments it serves. An encoder takes pixels or sound, and cannot generate.
    is_encoder = getattr(model, "main_input_name", "input_ids") != "input_ids" and not hasattr(
        model, "generate"
    )
    part = "_encoder" if is_encoder else ""

    def transform(label: str, name: str, mode: str, group_size: int | None) -> Transform:
        value, bits = given[f"{name}_config"], _bits(mode)
        return Transform(label, name + part, OPTIMUM, value, group_size=group_size or 0, bits=bits)

    if mode := given["qembedding_config"]:
        yield transform(EMBEDDING, "qembedding", mode, given["qembedding_group_size"])
    if modes := given["qlinear_config"]:
        mode, _, fallback = modes.partition(",")
        yield transform(LINEARS, "qlinear", mode, given["qlinear_group_size"])
        yield transform("other linears", "qlinear", fallback, 0)


def _bits(mode: str) -> int:
    return int(bits[1]) if (bits := re.search(r"(\d)w", mode)) else 8
