"""What the quantization lens stores."""

from __future__ import annotations

from dataclasses import dataclass, field

PREPARE = "prepare"
CALIBRATION = "calibration"
CONVERT = "convert"
QUANTIZE = "quantize"
"""A call of torchao's `quantize_`."""
INPUT_RANGE = "input-range"

# The reasons for a weight to stay in float that are the user's own choice. They are stored, so their text is fixed.
NO_CONFIG_FOR_IT = "the FqnToConfig has no config for it"
FILTERED_OUT = "the filter_fn passed it over"


@dataclass
class Tensor:
    """One observer, as `convert_pt2e` found it."""

    node: str
    reader: str
    """The first operator that uses it."""
    weight: bool
    dtype: str
    scheme: str
    observed: tuple[float, float] | None = None
    unobserved: bool = False
    """Whether its observer needed data and saw none."""
    scale: float | None = None
    """The largest, where each channel has its own."""
    zero_point: int | None = None
    limits: tuple[float, float] | None = None
    """What it can represent, if it has one fixed scale."""
    input: int | None = None
    """Its place among the model's inputs."""
    channels: int = 0
    erased_channels: int = 0
    erased_weights: float = 0.0


@dataclass
class Conversion:
    tensors: list[Tensor] = field(default_factory=list)
    in_float: list[str] = field(default_factory=list)
    """The nodes that compute float values and that the quantizer passed over."""


@dataclass
class Weight:
    """One matrix or kernel of a module, as `quantize_` left it."""

    module: str
    module_type: str
    name: str
    shape: list[int]
    float_bytes: int
    bytes: int
    """With its scales, and with values of under 8 bits packed."""
    dtype: str
    scheme: str = ""
    """Empty where it stayed in float."""
    group_size: int | None = None
    activations: str = ""
    sqnr: float | None = None
    why_float: str = ""


@dataclass
class QuantizedModel:
    """A call of `quantize_`. What an earlier call had quantized is in that call's record."""

    config: str
    weights: list[Weight] = field(default_factory=list)


@dataclass
class InputRange:
    """An input of a run that the calibrated range does not suit."""

    convert: int
    inference: int
    tensor: Tensor
    low: float
    high: float
    clipped: float
    sqnr: float
