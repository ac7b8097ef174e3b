"""Try ExecuTorch's Qualcomm backend with neither the SDK nor a phone."""

from observatory.testbed.qnn_sdk import Unavailable, qnn
from observatory.testbed.samples import photographs, resnet18
from observatory.testbed.simulated import Device, device

__all__ = ["Device", "Unavailable", "device", "photographs", "qnn", "resnet18"]
