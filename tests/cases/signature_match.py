import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Matcher(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.strokes = torch.nn.Conv2d(1, 12, 5, stride=2, padding=2)
        self.judge = torch.nn.Conv2d(12, 4, 3, stride=2)

    def forward(self, on_file, presented):
        return self.judge(self.strokes(on_file) - self.strokes(presented))


class Exporter:
    def __init__(self, model, pairs):
        self.model, self.pairs = model, pairs

    def quantize(self):
        config = get_symmetric_quantization_config(is_per_channel=True)
        module = torch.export.export(self.model, self.pairs[0]).module()
        module = prepare_pt2e(module, XNNPACKQuantizer().set_global(config))
        for pair in self.pairs:
            module(*pair)
        return convert_pt2e(module)

    def write(self, path):
        program = torch.export.export(self.quantize(), self.pairs[0])
        to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().save(path)


def scans():
    return torch.rand(1, 1, 24, 48), torch.rand(1, 1, 24, 48)


if __name__ == "__main__":
    torch.manual_seed(7)
    matcher = Matcher().eval()
    cheque = scans()
    expected = matcher(*cheque).detach()

    Exporter(matcher, [scans() for _ in range(8)]).write("matcher.pte")
    program = Runtime.get().load_program("matcher.pte")
    actual = program.load_method("forward").execute(list(cheque))[0]
    print(f"SQNR {20 * torch.log10(expected.norm() / (expected - actual).norm()):.1f} dB")
