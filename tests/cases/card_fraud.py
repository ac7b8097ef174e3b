import copy

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_


class RiskModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(96, 256)
        self.hidden = nn.Linear(256, 256)
        self.risk = nn.Linear(256, 8)

    def forward(self, features):
        return self.risk(self.hidden(self.encode(features).relu()).relu())


def shrink(model):
    small = copy.deepcopy(model)
    quantize_(small, Int8DynamicActivationInt8WeightConfig())
    return small


torch.manual_seed(11)
model = RiskModel().eval()
payments = torch.randn(4, 96)

exported = torch.export.export(shrink(model), (payments,))
pte = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
print(f"int8 program: {len(pte.buffer) // 1024} kB")

program = Runtime.get().load_program(pte.buffer)
risk = program.load_method("forward").execute([payments])[0]
reference = model(payments).detach()
print(f"SQNR {20 * torch.log10(reference.norm() / (reference - risk).norm()):.1f} dB")
