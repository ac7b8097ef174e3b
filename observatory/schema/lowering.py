"""Define the record of a call that makes or transforms an edge program."""

import re
from dataclasses import dataclass

from observatory.schema.findings import Where

LOWERING = "lowering"
MISSING_KERNELS = "missing kernels"

QUANTIZATION_NAMESPACES = ("quantized_decomposed", "torchao")

NO_OUT_VARIANT = re.compile(r"Missing out variants: \{(.*)\}")
"""This is ExecuTorch's message. A pass raises it, but its cause lies in what the partitioner left behind."""


@dataclass
class MissingKernels:
    """This lists the kernels that a call failed for. The record's source is that call."""

    operators: list[Where]
    """This gives the first use of each operator that the host's runtime has no kernel for."""
