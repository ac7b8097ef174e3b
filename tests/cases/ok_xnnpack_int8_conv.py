"""The model of ok_qnn_8a8w_conv.py, in int8 on XNNPACK."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.mix = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))

    def forward(self, x):
        return self.head(self.mix(self.stem(x)))


model = Net().eval()
x = torch.randn(1, 3, 16, 16)

quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
for _ in range(4):
    prepared(torch.randn(1, 3, 16, 16))
converted = convert_pt2e(prepared)

edge = to_edge_transform_and_lower(torch.export.export(converted, (x,)), partitioner=[XnnpackPartitioner()])
with open("model.pte", "wb") as f:
    f.write(edge.to_executorch().buffer)

program = Runtime.get().load_program("model.pte")
method = program.load_method("forward")
actual = method.execute([x])[0]
with torch.no_grad():
    expected = model(x)
sqnr = 10 * torch.log10(expected.pow(2).sum() / (expected - actual).pow(2).sum())
print(f"SQNR {sqnr:.1f} dB")
