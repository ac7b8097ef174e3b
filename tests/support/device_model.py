"""One small model for all the device tests."""

import functools

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.mix = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU())
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        features = torch.cumsum(self.stem(x), 1)
        return self.head(self.mix(features).mean((2, 3))), features


def model():
    torch.manual_seed(0)
    return Net().eval()


def samples(count=1):
    generator = torch.Generator().manual_seed(1)
    return [(torch.randn(1, 3, 8, 8, generator=generator),) for _ in range(count)]


def lower():
    """For an SM8650, with per-operator profiling, and with the cumsum left on the CPU."""
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    options = utils.generate_htp_compiler_spec(use_fp16=True)
    spec = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, options, profile_level=2)
    edge = utils.to_edge_transform_and_lower_to_qnn(
        model(), samples()[0], spec, skip_node_op_set={"aten.cumsum.default"}
    )
    return edge.to_executorch().buffer


_lowered_once = functools.cache(lower)


def write_pte(folder):
    path = folder / "net.pte"
    path.write_bytes(_lowered_once())
    return path
