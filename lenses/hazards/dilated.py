"""Find the fp16 dilated convolution that hangs the HTP, and offer the split that avoids it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

from observatory.lens import fenced, size
from observatory.lens_internals import variable_holding
from observatory.schema.programs import QNN

from .rules import Candidate, Rule

if TYPE_CHECKING:
    import torch

# The reported phone's on-chip memory. It separates every reported row: 10.2 MB hangs; 5.5 and 4.6 MB run.
_LIMIT_BYTES = 8 * 2**20
_FP16_BYTES = 2


def _window(found: Candidate) -> tuple[int, list[int]] | None:
    """Returns the input channels and the extents of a dilated convolution."""
    arguments, weight = found.node.arguments, found.graph.argument(found.node, "weight")
    if weight is None or arguments["transposed"] or max(arguments["dilation"]) == 1:
        return None
    _, channels, *kernel = map(int, weight.sizes)
    rates = arguments["dilation"] * (len(kernel) if len(arguments["dilation"]) == 1 else 1)
    return channels, [rate * (side - 1) + 1 for rate, side in zip(rates, kernel, strict=True)]


def _bytes(channels: int, extents: list[int]) -> int:
    return channels * math.prod(extents) * _FP16_BYTES


def _parts(channels: int, extents: list[int]) -> int:
    return math.ceil(_bytes(channels, extents) / _LIMIT_BYTES)


def _matches(found: Candidate) -> str | None:
    node, fp16 = found.node, found.options.get("backend_options.htp_options.precision") == "kHtpFp16"
    if found.backend != QNN or not fp16 or node.op != "aten.convolution.default" or node.quant:
        return None
    if (window := _window(found)) is None or _parts(*window) == 1:
        return None
    channels, extents = window
    return (
        f"With dilation {max(node.arguments['dilation'])} its window spans {'×'.join(map(str, extents))} over "
        f"{channels} channels, which is {size(_bytes(*window))} in fp16. Split in {_parts(*window)} it would be "
        "under the limit."
    )


def _code(found: Candidate) -> str:
    """Splits the layer in the user's own model. Where no variable holds that, the model's class can do it."""
    import torch

    path, window = found.node.module, _window(found)
    if not path or window is None or found.node.module_type != "Conv2d":
        return ""

    def has_the_layer(value: object) -> bool:
        if not issubclass(type(value), torch.nn.Module):
            return False
        layer = dict(cast(torch.nn.Module, value).named_modules()).get(path)
        return isinstance(layer, torch.nn.Conv2d) and list(layer.dilation) == found.node.arguments["dilation"]

    model = variable_holding(has_the_layer) or "self"
    place = "At the end of your model's `__init__`" if model == "self" else "Before you export"
    code = (
        "from observatory.lenses.hazards import split_input_channels\n\n"
        f'{model}.set_submodule("{path}", split_input_channels({model}.get_submodule("{path}"), {_parts(*window)}))'
    )
    return f"{place}:\n{fenced(code, 'python')}"


DILATED_FP16_CONVOLUTION = Rule(
    "dilated-convolution",
    "this fp16 dilated convolution may hang the HTP",
    _matches,
    conditions="A dilated, unquantized convolution on the HTP in fp16 whose window (input channels × extent × 2 bytes) "
    "is over 8 MiB. The limit is fitted to the report, not documented by Qualcomm.",
    evidence="On an SM8850, 960→256 channels at dilation 36 hung until the watchdog gave error 1007; "
    "512 channels, dilation 24 and 16a8w all ran.",
    source="pytorch/executorch issue 23096",
    workaround="Split the input channels and sum the results, or quantize the layer to 16a8w.",
    error_codes=(1007, 1011),
    advice=_code,
)


def split_input_channels(convolution: torch.nn.Conv2d, parts: int = 2) -> torch.nn.Module:
    """Returns a module that computes what `convolution` does, as the sum of `parts` narrower convolutions."""
    from .summed import SummedSlices

    return SummedSlices(convolution, parts)
