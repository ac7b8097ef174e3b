"""A patch may not cure a fault by giving up what the user asked for."""

import pytest

from tests.proving.test_prove import changed, prove

SCRIPT = """\
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xq
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32)).eval()
x, data = torch.randn(8, 32), [torch.randn(8, 32) for _ in range(4)]
quantizer = xq.XNNPACKQuantizer().set_global(xq.get_symmetric_quantization_config())
graph = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
# Calibrate here.
edge = to_edge_transform_and_lower(torch.export.export(convert_pt2e(graph), (x,)), partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
for batch in data[:2]:
    program.load_method("forward").execute([batch])
"""
CALIBRATED = changed(SCRIPT, "# Calibrate here.", "for batch in data:\n    graph(batch)")
WITH_KERNELS = "import torch, executorch.kernels.quantized\n"


@pytest.mark.parametrize(
    ("after", "verdict", "reason"),
    [
        (CALIBRATED, "proved", "agrees with the original"),
        (changed(SCRIPT, "# Calibrate here.", "graph(x)"), "unsettled", "may be a dummy"),
        (changed(SCRIPT, "convert_pt2e(graph)", "model"), "refuted", "no longer quantized"),
        (
            changed(
                CALIBRATED,
                "[XnnpackPartitioner()]",
                "[]",
                "import torch\n",
                "import torch, executorch.kernels.quantized\n",
            ),
            "refuted",
            "still runs on XNNPACK",
        ),
        (changed(CALIBRATED, "data[:2]", "data[:1]"), "refuted", "made 2 calls"),
        (
            changed(CALIBRATED, "program = ", "model[0].bias.data.zero_()\nprogram = "),
            "refuted",
            "now changes `0.bias`",
        ),
    ],
    ids=["calibrated", "on the example", "in float", "on the CPU", "fewer calls", "other weights"],
)
def test_an_uncalibrated_model(tmp_path, after, verdict, reason):
    found = prove(tmp_path, after, before=SCRIPT)
    assert found["verdict"] == verdict and reason in f"{found['reason']} {found['answers']}", found["answers"]
