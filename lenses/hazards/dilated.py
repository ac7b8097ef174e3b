"""The fp16 dilated convolution that hangs the HTP, and the split that avoids it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from observatory.lens import size
from observatory.schema.programs import QNN

from .rules import Candidate, Rule

if TYPE_CHECKING:
    import torch

# The reported phone's on-chip memory. It separates every reported row: 10.2 MB hangs; 5.5 and 4.6 MB run.
_LIMIT_BYTES = 8 * 2**20
_FP16_BYTES = 2


def _matches(found: Candidate) -> str | None:
    node, fp16 = found.node, found.options.get("backend_options.htp_options.precision") == "kHtpFp16"
    if found.backend != QNN or not fp16 or node.op != "aten.convolution.default" or node.quant:
        return None
    arguments, weight = node.arguments, found.graph.argument(node, "weight")
    if weight is None or arguments["transposed"] or max(arguments["dilation"]) == 1:
        return None
    _, channels, *kernel = map(int, weight.sizes)
    rates = arguments["dilation"] * (len(kernel) if len(arguments["dilation"]) == 1 else 1)
    extents = [rate * (side - 1) + 1 for rate, side in zip(rates, kernel, strict=True)]
    window = channels * math.prod(extents) * _FP16_BYTES
    if window <= _LIMIT_BYTES:
        return None
    return (
        f"With dilation {max(rates)} its window spans {'×'.join(map(str, extents))} over {channels} channels, which is "
        f"{size(window)} in fp16. Split in {math.ceil(window / _LIMIT_BYTES)} it would be under the limit."
    )


DILATED_FP16_CONVOLUTION = Rule(
    "dilated-convolution",
    "this fp16 dilated convolution may hang the HTP",
    _matches,
    conditions="A dilated, unquantized convolution on the HTP in fp16 whose window (input channels × extent × 2 bytes) "
    "is over 8 MiB. The limit is fitted to the report, not documented by Qualcomm.",
    evidence="On an SM8850, 960→256 channels at dilation 36 hung until the watchdog gave error 1007; "
    "512 channels, dilation 24 and 16a8w all ran.",
    source="pytorch/executorch issue 23096",
    workaround="Split the input channels and sum the results, as "
    "`observatory.lenses.hazards.split_input_channels(conv, parts)` does, or quantize the layer to 16a8w.",
    error_codes=(1007, 1011),
)


def split_input_channels(convolution: torch.nn.Conv2d, parts: int = 2) -> torch.nn.Module:
    """A module that computes what `convolution` does, as the sum of `parts` narrower convolutions."""
    from .summed import SummedSlices

    return SummedSlices(convolution, parts)
