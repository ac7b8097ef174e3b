"""What a trial skips of PT2E quantization has no bearing on what is quantized."""

import pytest
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer_utils as annotators
from torch import nn
from torchao.quantization.pt2e import qat_utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

from observatory.backends.xnnpack import Xnnpack
from observatory.pipeline.running import patterns
from tests.support.quantizing import xnnpack_quantizer


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)

    def forward(self, x):
        return (y := self.conv(x)) + self.norm(y)


def annotated(model):
    module = torch.export.export(model, (torch.ones(2, 2, 3, 3),)).module()
    found = annotators._do_annotate_conv_bn(module, xnnpack_quantizer().global_config, None, has_relu=False)
    return [sorted(node.name for node in partition) for partition in found]


def test_patterns_are_traced_once_and_match_as_before(monkeypatch):
    models = [nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)), Skipping()]
    expected = [annotated(model) for model in models]
    assert list(map(bool, expected)) == [True, False]

    traced, trace = [], annotators._get_aten_graph_module_for_pattern

    def _get_aten_graph_module_for_pattern(*args):
        traced.append(args)
        return trace(*args)

    monkeypatch.setattr(annotators, trace.__name__, _get_aten_graph_module_for_pattern)
    monkeypatch.setattr(annotators, "_do_annotate_conv_bn", annotators._do_annotate_conv_bn)
    monkeypatch.setattr(patterns, "_graphs", {})
    Xnnpack().skip_needless_work()
    assert annotated(models[1]) == [] and not traced
    assert [annotated(models[0]) for _ in range(2)] == [expected[0]] * 2
    assert len(traced) == 2, "one pattern for Conv1d, and one for Conv2d"


@pytest.mark.slow
@pytest.mark.parametrize("prepare", [prepare_pt2e, prepare_qat_pt2e])
def test_a_conversion_gives_the_same_graph_and_weights(prepare, monkeypatch):
    def converted():
        torch.manual_seed(0)
        model, x = (
            nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(), nn.BatchNorm2d(2)),
            torch.randn(2, 2, 3, 3),
        )
        model.train(prepare is prepare_qat_pt2e)
        prepared = prepare(torch.export.export(model, (x,)).module(), xnnpack_quantizer())
        prepared(x)
        module = convert_pt2e(prepared)
        return str(module.graph), module(x).tolist()

    expected = converted()
    for name in (patterns._TRACE, patterns._FOLD):
        monkeypatch.setattr(qat_utils, name, getattr(qat_utils, name))
    patterns.skip_needless_tracing()
    assert [converted(), converted()] == [expected, expected]
