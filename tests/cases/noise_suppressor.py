import torch
import torch.nn as nn
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

BINS = 48


class Frontend(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.linspace(-1.0, 1.0, BINS))
        self.register_buffer("std", torch.linspace(0.5, 2.0, BINS))

    def forward(self, spectrum):
        spectrum -= self.mean
        return spectrum / self.std


class Suppressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.frontend = Frontend()
        self.masker = nn.Sequential(nn.Linear(BINS, 64), nn.ReLU(), nn.Linear(64, BINS))

    def forward(self, spectrum):
        features = self.frontend(spectrum)
        return features * torch.sigmoid(self.masker(features))


def frames(count=10):
    return torch.randn(1, count, BINS, generator=torch.Generator().manual_seed(8))


def to_bytes(module):
    program = torch.export.export(module, (frames(),))
    delegated = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    return delegated.to_executorch().buffer


def run(data, *inputs):
    program = Runtime.get().load_program(data)
    return program.load_method("forward").execute(inputs)[0]


torch.manual_seed(0)
suppressor = Suppressor().eval()
cleaned = run(to_bytes(suppressor), frames())
target = suppressor(frames()).detach()
print(f"SQNR {10 * torch.log10((target**2).sum() / ((target - cleaned) ** 2).sum()):.1f} dB")
