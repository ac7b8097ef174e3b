"""The record of a call that makes or transforms an edge program."""

import re
from dataclasses import dataclass

from observatory.schema.findings import Where

LOWERING = "lowering"
MISSING_KERNELS = "missing kernels"

QUANTIZATION_NAMESPACES = ("quantized_decomposed", "torchao")

NO_OUT_VARIANT = re.compile(r"Missing out variants: \{(.*)\}")
"""ExecuTorch's message. A pass raises it, but its cause lies in what the partitioner left behind."""


@dataclass
class MissingKernels:
    """Its source is the call that failed."""

    operators: list[Where]
    """The first use of each operator that the host's runtime has no kernel for."""
