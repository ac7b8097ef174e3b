"""Arm's TOSA partitioner, a backend for which no lens was written. Needs `tosa-tools`."""

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn


class Sorted(nn.Module):
    def forward(self, x):
        return x.topk(2).values


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10), Sorted()).eval()
exported = torch.export.export(model, (torch.randn(1, 3, 8, 8),))
to_edge_transform_and_lower(
    exported, partitioner=[TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))]
).to_executorch()
