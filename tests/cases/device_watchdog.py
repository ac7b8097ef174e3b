"""Three runs on the simulated device. The NPU's watchdog ends the second."""

import contextlib
from pathlib import Path

import torch
from executorch.exir import to_edge

from observatory import testbed

x = torch.ones(1, 4)
program = to_edge(torch.export.export(torch.nn.Linear(4, 2), (x,))).to_executorch()
Path("model.pte").write_bytes(program.buffer)

with testbed.device() as device:
    adb = device.simple_adb("model.pte")
    adb.push(inputs=[(x,)])
    adb.execute()
    device.inject("watchdog")
    with contextlib.suppress(RuntimeError):
        adb.execute()
    adb.execute()
