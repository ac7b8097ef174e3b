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


class Inspector(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 24, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(24, eps=1e-3),
            nn.ReLU(),
            nn.Conv2d(24, 24, 3, padding=1),
        )
        self.detail = nn.Conv2d(24, 24, 3, padding=1)
        self.millimetres = nn.Conv2d(24, 2, 1)

    def forward(self, xray):
        base = self.body(xray)
        return self.millimetres(base + self.detail(base.relu()))


def xrays(count=1):
    return torch.randint(0, 256, (count, 1, 48, 48)).float()


torch.manual_seed(31)
torch.set_grad_enabled(False)
inspector = Inspector().train()
for _ in range(60):
    inspector(xrays(2))
inspector.eval()
plate = xrays()
expected = inspector(plate)

quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
quantizer.set_filter_function(lambda node: "millimetres" not in str(node.meta.get("nn_module_stack")))
blank = torch.zeros(1, 1, 48, 48)
prepared = prepare_pt2e(torch.export.export(inspector, (blank,)).module(), quantizer)
for _ in range(16):
    prepared(xrays())
converted = convert_pt2e(prepared)

edge = to_edge_transform_and_lower(
    torch.export.export(converted, (blank,)), partitioner=[XnnpackPartitioner()]
)
edge.to_executorch().save("weld.pte")
program = Runtime.get().load_program("weld.pte")
actual = program.load_method("forward").execute([plate])[0]
sqnr = 10 * torch.log10(expected.pow(2).sum() / (expected - actual).pow(2).sum())
print(f"SQNR {sqnr:.1f} dB")
