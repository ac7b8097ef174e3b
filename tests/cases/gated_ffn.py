import torch
import torch.nn.functional as F
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.runtime import Runtime
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
from torchao.quantization.granularity import PerGroup

EDGE_CONFIG = EdgeCompileConfig(_check_ir_validity=False)
WEIGHTS = Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32))


class FeedForward(torch.nn.Module):
    def __init__(self, dim, inner):
        super().__init__()
        self.gate_proj = torch.nn.Linear(dim, inner, bias=False)
        self.up_proj = torch.nn.Linear(dim, inner, bias=False)
        self.down_proj = torch.nn.Linear(inner, dim, bias=False)

    def forward(self, hidden):
        return hidden + self.down_proj(F.silu(self.gate_proj(hidden)) * self.up_proj(hidden))


def compile_for_phone(module, example):
    aten = torch.export.export(module, example)
    edge = to_edge(aten, compile_config=EDGE_CONFIG).to_backend(XnnpackPartitioner())
    return edge.to_executorch()


if __name__ == "__main__":
    torch.manual_seed(1)
    block = FeedForward(64, 128).eval()
    states = torch.randn(1, 5, 64)
    with torch.no_grad():
        golden = block(states)

    quantize_(block, WEIGHTS)
    compile_for_phone(block, (states,)).save("ffn.pte")

    loaded = Runtime.get().load_program("ffn.pte")
    result = loaded.load_method("forward").execute([states])[0]
    noise = (golden - result).pow(2).mean()
    print(f"SQNR {10 * torch.log10(golden.pow(2).mean() / noise):.1f} dB")
