"""Define what the quantization lens stores."""

from __future__ import annotations

from dataclasses import dataclass, field

PREPARE = "prepare"
CALIBRATION = "calibration"
CONVERT = "convert"
QUANTIZE = "quantize"
"""This is a call of torchao's `quantize_`."""
INPUT_RANGE = "input-range"

# The reasons for a weight to stay in float that are the user's own choice. They are stored, so their text is fixed.
NO_CONFIG_FOR_IT = "the FqnToConfig has no config for it"
FILTERED_OUT = "the filter_fn passed it over"


@dataclass
class Tensor:
    """This is one observer, as `convert_pt2e` found it."""

    node: str
    reader: str
    """This is the first operator that uses it."""
    weight: bool
    dtype: str
    scheme: str
    observed: tuple[float, float] | None = None
    unobserved: bool = False
    """This says whether its observer needed data and saw none."""
    scale: float | None = None
    """Where each channel has its own scale, this is the largest."""
    zero_point: int | None = None
    limits: tuple[float, float] | None = None
    """This is the range that the tensor can represent, if it has one fixed scale."""
    input: int | None = None
    """This is its place among the model's inputs."""
    channels: int = 0
    erased_channels: int = 0
    erased_weights: float = 0.0
    least_scale: float | None = None
    """This is the observer's `eps`, below which it chooses no scale."""


@dataclass
class Conversion:
    tensors: list[Tensor] = field(default_factory=list)
    in_float: list[str] = field(default_factory=list)
    """These are the nodes that compute float values and that the quantizer passed over."""


@dataclass
class Weight:
    """This is one matrix or kernel of a module, as `quantize_` left it."""

    module: str
    module_type: str
    name: str
    shape: list[int]
    float_bytes: int
    bytes: int
    """This includes the scales, and counts values of under 8 bits as packed."""
    dtype: str
    scheme: str = ""
    """It is empty where the weight stayed in float."""
    group_size: int | None = None
    activations: str = ""
    sqnr: float | None = None
    why_float: str = ""


@dataclass
class QuantizedModel:
    """This is a call of `quantize_`. What an earlier call had quantized is in that call's record."""

    config: str
    weights: list[Weight] = field(default_factory=list)


@dataclass
class InputRange:
    """This is an input of a run that the calibrated range does not suit."""

    convert: int
    inference: int
    tensor: Tensor
    low: float
    high: float
    clipped: float
    sqnr: float
