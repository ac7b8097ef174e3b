"""Qualcomm's `llama.py` calibrates one graph, and copies its scales into others that saw only a dummy input."""

import pytest
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.support.models import alarms


@pytest.mark.parametrize("dummy_scale", [0.01, 0.0], ids=["too small", "zeros"])
def test_a_graph_is_judged_with_the_scales_that_it_was_given_after_its_conversion(session, dummy_scale):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 16, bias=False), torch.nn.Linear(16, 16, bias=False)
    ).eval()
    real = torch.randn(32, 16)

    def converted(batch):
        quantizer = xnnpack_quantizer.XNNPACKQuantizer()
        quantizer.set_global(xnnpack_quantizer.get_symmetric_quantization_config())
        prepared = prepare_pt2e(torch.export.export(model, (real,)).module(), quantizer)
        prepared(batch)
        return convert_pt2e(prepared)

    calibrated, other = converted(real), converted(real * dummy_scale)
    for source, node in zip(calibrated.graph.nodes, other.graph.nodes, strict=True):
        if "quantize_per_tensor" in str(node.target):
            node.args = (node.args[0], *source.args[1:])
    other.recompile()
    torch.export.export(other, (real,))

    ladder = session.accuracy([real])
    wanted, got = model(real).detach(), other(real)
    sqnr = 10 * torch.log10(wanted.square().sum() / (wanted - got).square().sum())
    assert abs(ladder.rungs[-1].sqnr - sqnr) < 0.1 < 25 < sqnr
    assert (ladder.drops, alarms(session)) == ([], [])
