"""The record of one source transform of an LLM, and the settings of `export_llm` in its users' words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from observatory.archive.records import Record

TRANSFORM = "transform"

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


@dataclass
class FloatLayer:
    module: str
    width: int
    """Of its input."""
    values: int
    bytes: int


@dataclass
class Transform:
    label: str
    """The name of its rung on the ladder."""
    setting: str = ""
    """The field of `LlmConfig` that asks for it. Empty for a transform of the user's own."""
    changed: int = 0
    """How many modules it replaced, or gave other tensors."""
    quantizes: bool = False
    bytes_before: int = 0
    bytes_after: int = 0
    """Of weights and buffers, with values of under 8 bits packed."""
    group_size: int = 0
    bits: int = 0
    linears: int = 0
    float_linears: list[FloatLayer] = field(default_factory=list)
    float_embeddings: list[FloatLayer] = field(default_factory=list)
    """These last five are set for the transform that quantizes the linears."""


def llm_setting(name: str, value: object) -> str:
    """Completes "Set ...", for a config in Python or YAML and for the flags of `export_llama`."""
    flag = _FLAGS.get(name)
    given = f"leave out `{flag}`" if value is False or value is None else f"`{flag} {value}`"
    return f"`{name} = {value!r}` in the `LlmConfig`" + (f" (on the command line, {given})" if flag else "")


def came_from_export_llm(record: Record) -> bool:
    return any(it.kind == TRANSFORM and it.data["setting"] for it in record.lineage())
