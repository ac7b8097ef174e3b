"""Quantize a model in one line, and read its ladder."""

import torch
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from observatory.analysis.programs import ladders


def xnnpack_quantizer(**options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(**{"is_per_channel": True, **options})
    quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    # Its conv-BatchNorm patterns serve QAT alone, and tracing them takes seconds each time.
    quantizer.SUPPORTED_PATTERNS = [it for it in quantizer.SUPPORTED_PATTERNS if "bn" not in it.name]
    return quantizer


def qnn_quantizer():
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer

    return QnnQuantizer()


def noise(*shape, count=4):
    return [(torch.randn(shape),) for _ in range(count)]


def quantize(model, batches, quantizer=None, example=None):
    exported = torch.export.export(model.eval(), example or batches[0])
    prepared = prepare_pt2e(exported.module(), quantizer or xnnpack_quantizer())
    for batch in batches:
        prepared(*batch)
    return convert_pt2e(prepared)


def ladder(session):
    """The newest."""
    assert session.records
    return ladders(session)[-1][1]


def sqnr(reference, actual):
    reference, actual = reference.detach().double(), actual.detach().double()
    return float(10 * torch.log10(reference.square().sum() / (reference - actual).square().sum()))
