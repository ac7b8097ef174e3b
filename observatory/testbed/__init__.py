"""Try ExecuTorch's Qualcomm backend with neither the SDK nor a phone."""

from observatory.testbed.qnn_sdk import Unavailable, qnn

__all__ = ["Unavailable", "qnn"]
