"""The record of a call that makes or transforms an edge program."""

import re

LOWERING = "lowering"

NO_OUT_VARIANT = re.compile(r"Missing out variants: \{(.*)\}")
"""ExecuTorch's message. A pass raises it, but its cause lies in what the partitioner left behind."""
