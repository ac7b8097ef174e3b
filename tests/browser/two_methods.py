"""Two methods with like node names: one is nearly all XNNPACK's, and one nearly all the CPU's."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn


class Attend(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(8, 8)

    def forward(self, x):
        q = self.proj(x).view(1, 2, 2, 8)
        return nn.functional.scaled_dot_product_attention(q, q.sigmoid(), q.relu())


class Scan(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(8, 8)

    def forward(self, x):
        return self.proj(x).cumsum(1).flip(1).erf().cumsum(2)


torch.manual_seed(0)
example = (torch.randn(1, 4, 8),)
methods = {"attend": Attend().eval(), "scan": Scan().eval()}
exported = {name: torch.export.export(model, example) for name, model in methods.items()}
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
