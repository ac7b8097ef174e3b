"""Word advice for users of an LLM exporter, who have its settings and never wrote a quantizer."""

from __future__ import annotations

from observatory.schema.transforms import EXPORT_LLM, LLAMA_PY, OPTIMUM, Transform

_FLAGS = {
    "quantization.qmode": "--quantization_mode",
    "quantization.group_size": "--group_size",
    "quantization.embedding_quantize": "--embedding-quantize",
    "model.use_sdpa_with_kv_cache": "--use_sdpa_with_kv_cache",
    "model.quantize_kv_cache": "--quantize_kv_cache",
    "model.static_quantize_kv_cache": "--static_quantize_kv_cache",
    "model.dtype_override": "--dtype-override",
    "export.max_seq_length": "--max_seq_length",
    "export.max_context_length": "--max_context_length",
}
_GENTLER: dict[str, object] = {
    "quantization.qmode": "8da8w",
    "quantization.embedding_quantize": "8,0",
    "model.dtype_override": "fp32",
    "model.local_global_attention": None,
    "embedding-quantize": "8,0",
    "dtype-override": "fp32",
}
_SMALLEST_GROUP = 32
"""Smaller groups gain little accuracy for their extra scales, so no advice goes below this."""

CONTEXT_SETTING = {
    EXPORT_LLM: "export.max_context_length",
    OPTIMUM: "max_seq_len",
    LLAMA_PY: "max_context_len",
}
BETTER_CALIBRATION = {
    EXPORT_LLM: "Calibrate on text like the real prompts: set `quantization.calibration_data`, `calibration_tasks`, "
    "`calibration_limit` and `calibration_seq_length` in the `LlmConfig`, or the flags of those names.",
    LLAMA_PY: "Give `llama.py` text like the real prompts: more of them in `--calib_samples`, or `--calib_tasks` "
    "with a larger `--calib_limit`.",
}
MORE_PRECISION = {
    EXPORT_LLM: "Choose a scheme with more bits for `quantization.pt2e_quantize` in the `LlmConfig` (on the command "
    "line, `--pt2e_quantize`).",
    LLAMA_PY: "Run `llama.py` with `--quant_recipe_suggestion`, which writes a recipe with more bits for the layers "
    "that lose most, or train the loss away with `--qat`.",
}
"""This advice and `BETTER_CALIBRATION` are for the exporters that call `prepare_pt2e`."""


def llm_setting(name: str, value: object, exporter: str = EXPORT_LLM) -> str:
    """Returns the words that complete "Set ...", both for a call or a config and for the command line."""
    flag = _FLAGS.get(name) if exporter == EXPORT_LLM else f"--{name}"
    given = f"leave out `{flag}`" if value is False or value is None else f"`{flag} {value}`"
    if exporter == LLAMA_PY:
        return f"{given} for `llama.py`"
    place = "optimum-executorch's arguments" if exporter == OPTIMUM else "the `LlmConfig`"
    return f"`{name} = {value!r}` in {place}" + (f" (on the command line, {given})" if flag else "")


def gentler(transform: Transform) -> str:
    """Returns the fix for a transform that costs too much accuracy."""
    name, value = transform.setting, _GENTLER.get(transform.setting, False)
    if transform.exporter == LLAMA_PY and transform.value == value:
        return f"Leave out `--{name}`." if transform.quantizes else "`llama.py` has no flag to leave it out."
    if not name:
        return "Correct the transform, or leave it out."
    if transform.exporter == OPTIMUM:
        eight_bits = "8da8w" if transform.value.startswith("8da") else "8w"
        value = None if transform.bits >= 8 else eight_bits
        if value and transform.group_size > _SMALLEST_GROUP:
            name, value = f"{name}_group_size", _SMALLEST_GROUP
    elif name == "quantization.qmode" and transform.bits >= 8:
        value = None
    elif name == "quantization.qmode" and not 0 < transform.group_size <= _SMALLEST_GROUP:
        name, value = "quantization.group_size", _SMALLEST_GROUP
    return f"Set {llm_setting(name, value, transform.exporter)}."
