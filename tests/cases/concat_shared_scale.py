import torch
from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils.utils import (
    generate_htp_compiler_spec,
    generate_qnn_executorch_compiler_spec,
    to_edge_transform_and_lower_to_qnn,
)
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = nn.Conv2d(8, 4, 1)
        self.b = nn.Conv2d(8, 2, 1)

    def forward(self, x):
        return torch.cat([self.a(x).sigmoid() * 640.0, self.b(x).sigmoid()], dim=1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.mix = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU())
        self.head = Block()

    def forward(self, x):
        return self.head(self.mix(self.stem(x)))


model = Net().eval()
x = torch.randn(1, 3, 16, 16)

quantizer = QnnQuantizer()
prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
for _ in range(4):
    prepared(torch.randn(1, 3, 16, 16))
converted = convert_pt2e(prepared)

spec = generate_qnn_executorch_compiler_spec(
    soc_model=QcomChipset.SM8650,
    backend_options=generate_htp_compiler_spec(use_fp16=False),
)
edge = to_edge_transform_and_lower_to_qnn(converted, (x,), spec)
with open("model.pte", "wb") as f:
    f.write(edge.to_executorch().buffer)

program = Runtime.get().load_program("model.pte")
method = program.load_method("forward")
actual = method.execute([x])[0]
with torch.no_grad():
    expected = model(x)
sqnr = 10 * torch.log10(expected.pow(2).sum() / (expected - actual).pow(2).sum())
print(f"SQNR {sqnr:.1f} dB")
print("top score", expected[:, 4:].max().item(), actual[:, 4:].max().item())
