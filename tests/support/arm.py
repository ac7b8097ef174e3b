"""Models whose arithmetic depends on the CPU."""

import functools

import torch
from torch import nn


class Counter(nn.Module):
    """`count` adds up 4,608 positive products, which a running total in float16 cannot hold."""

    def __init__(self):
        super().__init__()
        self.expand = nn.Conv2d(3, 512, 1)
        self.count = nn.Conv2d(512, 8, 3, bias=False)
        self.count.weight.data.abs_()

    def forward(self, x):
        return self.count(self.expand(x).sigmoid())


def counter():
    torch.manual_seed(0)
    return Counter().eval().half(), (torch.rand(1, 3, 8, 8).half(),)


def in_4_bits(model):
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
    from torchao.quantization.granularity import PerGroup

    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    return model


class PackedEmbedding(nn.Module):
    """Calls torchao's 8-bit embedding kernel, on a table in the layout that the kernel documents."""

    def __init__(self, version=1):
        super().__init__()
        if not hasattr(torch.ops.torchao, "_embedding_8bit"):
            _declare_torchao_embedding()
        header = torch.tensor([6712, 2, version, 8, 32, 128, *[0] * 10], dtype=torch.int32).view(torch.int8)
        self.values = torch.randint(-128, 128, (10, 32), dtype=torch.int8)
        self.register_buffer("packed", torch.cat([header, self.values.flatten()]))
        self.register_buffer("scales", torch.rand(10, 1))
        self.register_buffer("zeros", torch.zeros(10, 1, dtype=torch.int8))

    def forward(self, indices):
        return torch.ops.torchao._embedding_8bit(self.packed, 10, 32, self.scales, self.zeros, indices)


@functools.cache
def _declare_torchao_embedding():
    """A stand-in for the PyTorch side of the operator, which torchao builds only on Arm. The kernel is real."""
    arguments = (
        "Tensor packed_weight_qvals, int num_embeddings, int embedding_dim, Tensor weight_scales, "
        "Tensor weight_zeros, Tensor indices"
    )

    def look_up(packed, rows, width, scales, zeros, indices):
        return (packed[64:].view(rows, width).float() * scales).index_select(0, indices)

    library = torch.library.Library("torchao", "FRAGMENT")
    library.define(f"_embedding_8bit({arguments}) -> Tensor")
    library.define(f"_embedding_8bit.out({arguments}, *, Tensor(a!) out) -> Tensor(a!)")
    library.impl("_embedding_8bit", look_up, "CompositeExplicitAutograd")
    return library  # The cache keeps it, and so the operator, alive.
