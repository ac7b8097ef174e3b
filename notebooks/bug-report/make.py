"""Write the two files from which `10-a-pte-and-a-logcat.ipynb` starts.

The lines tagged ExecuTorch are what the runtime prints on the host. The rest stand in for a phone's.
"""

import re
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

from observatory.lens import isolated

HERE = Path(__file__).parent
APP, CAMERA, SYSTEM = 9120, 3301, 2210


class Spotter(nn.Module):
    """Scores each frame of audio for four keywords."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(40, 16), nn.ReLU(), nn.Linear(16, 4))

    def forward(self, frames):
        return self.net(torch.log1p(frames))


def run_as_the_app_does():
    yield (
        Runtime.get()
        .load_program(HERE / "spotter.pte")
        .load_method("forward")
        .execute([torch.ones(1, 150, 40)])
    )


torch.manual_seed(0)
frames = torch.export.Dim("frames", max=100)
exported = torch.export.export(Spotter().eval(), (torch.ones(1, 50, 40),), dynamic_shapes=[{1: frames}])
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
(HERE / "spotter.pte").write_bytes(program.buffer)

said = re.findall(
    r"^\[(?:tensor_impl|method)\.cpp:\d+\] (.*)", isolated(run_as_the_app_does, 60).log, re.MULTILINE
)
entries = [
    (SYSTEM, "I", "ActivityManager", "Displayed com.example.voice/.MainActivity: +412ms"),
    (APP, "E", "OpenGLRenderer", "Unable to match the desired swap behavior."),
    (CAMERA, "E", "QnnDsp", "QnnDsp <E> Failed to load skel, error: 1008"),
    *((APP, "E", "ExecuTorch", line) for line in said),
    (APP, "E", "AndroidRuntime", "FATAL EXCEPTION: listener"),
    (APP, "E", "AndroidRuntime", f"Process: com.example.voice, PID: {APP}"),
    (APP, "E", "AndroidRuntime", "java.lang.Exception: Execution of method forward failed with status 0x10"),
    (SYSTEM, "I", "ActivityManager", f"Process com.example.voice (pid {APP}) has died: fg  TOP"),
]
(HERE / "logcat.txt").write_text(
    "".join(
        f"11-03 14:22:07.{100 + 37 * at} {pid:5} {pid:5} {level} {tag}: {text}\n"
        for at, (pid, level, tag, text) in enumerate(entries)
    )
)
