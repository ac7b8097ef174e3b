import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn

torch.manual_seed(0)


class Block(nn.Module):
    def forward(self, x):
        return x - torch.lgamma(x.abs() + 1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(16, 32)
        self.mix = nn.Sequential(nn.Linear(32, 32), Block())
        self.head = nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.mix(self.stem(x)))


model = Net().eval()
x = torch.randn(1, 12, 16)

exported = torch.export.export(model, (x,))
edge = to_edge_transform_and_lower(
    exported,
    partitioner=[XnnpackPartitioner()],
    compile_config=EdgeCompileConfig(_check_ir_validity=False),
)
with open("model.pte", "wb") as f:
    f.write(edge.to_executorch().buffer)

program = Runtime.get().load_program("model.pte")
method = program.load_method("forward")
actual = method.execute([x])[0]
with torch.no_grad():
    expected = model(x)
sqnr = 10 * torch.log10(expected.pow(2).sum() / (expected - actual).pow(2).sum())
print(f"SQNR {sqnr:.1f} dB")
