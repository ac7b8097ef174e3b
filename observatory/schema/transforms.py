"""Define the record of one source transform of an LLM."""

from __future__ import annotations

from dataclasses import dataclass, field

TRANSFORM = "transform"

EXPORT_LLM, OPTIMUM, LLAMA_PY = "export_llm", "optimum-executorch", "llama.py"


@dataclass
class FloatLayer:
    module: str
    width: int
    """This is the width of the layer's input."""
    values: int
    bytes: int


@dataclass
class Transform:
    label: str
    """This is the name of its rung on the ladder."""
    setting: str = ""
    """This is the exporter's field, argument or flag that governs it. It is empty for the user's own transform."""
    exporter: str = EXPORT_LLM
    value: str = ""
    """This is the setting's value, where it is known."""
    after_conversion: bool = False
    """This says whether the exporter converted the checkpoint before it loaded the model that this was given."""
    changed: int = 0
    """This says how many modules it replaced, or gave other tensors."""
    quantizes: bool = False
    bytes_before: int = 0
    bytes_after: int = 0
    """Both sizes count weights and buffers, with values of under 8 bits packed."""
    group_size: int = 0
    bits: int = 0
    linears: int = 0
    float_linears: list[FloatLayer] = field(default_factory=list)
    float_embeddings: list[FloatLayer] = field(default_factory=list)
    """`linears`, `float_linears` and `float_embeddings` are set for the transform that quantizes the linears."""
