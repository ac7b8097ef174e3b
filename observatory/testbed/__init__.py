"""Try ExecuTorch's Qualcomm backend and its Arm runtime with neither an SDK nor a phone."""

from observatory.testbed.arm_setup import arm
from observatory.testbed.qnn_sdk import Unavailable, qnn
from observatory.testbed.samples import photographs, resnet18
from observatory.testbed.simulated import Device, device

__all__ = ["Device", "Unavailable", "arm", "device", "photographs", "qnn", "resnet18"]
