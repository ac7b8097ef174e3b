import pytest
import torch
from torch import nn

import observatory
from observatory.lenses.hazards import Rule, split_input_channels
from tests.support.models import alarms, export, finding, qnn_spec, to_qnn, to_xnnpack

# The rule looks at neither the output channels nor the input's size, and QNN compiles small ones much faster.
OUTPUTS, SIDE = 4, 5


def dilated(channels, rate, kernel=3):
    return nn.Conv2d(channels, OUTPUTS, kernel, padding=rate * (kernel // 2), dilation=rate)


class ReportedRows(nn.Module):
    def __init__(self):
        super().__init__()
        self.hangs = dilated(960, 36)
        self.in_two = split_input_channels(dilated(960, 36), 2)
        self.in_four = split_input_channels(dilated(960, 36), 4)
        self.narrower = dilated(512, 36)
        self.dilation_24 = dilated(960, 24)
        self.pointwise = dilated(960, 36, kernel=1)

    def forward(self, x):
        return [layer(x[:, :512] if layer is self.narrower else x) for layer in self.children()]


def flagged(session):
    return [each.where.module for each in session.findings if each.code == "hazards.dilated-convolution"]


@pytest.mark.qnn
def test_of_the_reported_fp16_rows_only_the_one_that_hangs_is_flagged(session):
    to_qnn(ReportedRows().eval(), (torch.randn(1, 960, SIDE, SIDE),), qnn_spec(soc="SM8850"))
    assert flagged(session) == ["hangs"]


@pytest.mark.qnn
def test_the_same_layer_in_16a8w_is_not_flagged(session):
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer, QuantDtype
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    inputs, quantizer = (torch.randn(1, 960, SIDE, SIDE),), QnnQuantizer()
    quantizer.set_default_quant_config(QuantDtype.use_16a8w)
    prepared = prepare_pt2e(torch.export.export(dilated(960, 36).eval(), inputs).module(), quantizer)
    prepared(*inputs)
    # Even with an fp16 spec, since quantized operators keep their own precision.
    to_qnn(convert_pt2e(prepared), inputs, qnn_spec(soc="SM8850"))
    assert session.find("delegate", status="ok") and flagged(session) == []


@pytest.mark.qnn
def test_torchvisions_deeplabv3_head_is_flagged_at_its_last_rate(record_case):
    assert flagged(observatory.open(record_case("deeplabv3_head"))) == ["0.convs.3.0"]


def test_the_layer_is_no_hazard_on_another_backend(session):
    to_xnnpack(torch.export.export(dilated(960, 36).eval(), (torch.randn(1, 960, SIDE, SIDE),)))
    assert session.find("delegate", status="ok") and alarms(session) == []


@pytest.mark.parametrize("parts", [2, 4, 7])
def test_the_suggested_split_computes_the_same_values(parts):
    layer, x = (
        nn.Conv2d(30, 6, 3, stride=2, padding=4, dilation=4).double(),
        torch.randn(2, 30, 11, 11).double(),
    )
    torch.testing.assert_close(split_input_channels(layer, parts)(x), layer(x))


def test_a_grouped_convolution_cannot_be_split():
    with pytest.raises(ValueError, match="groups=1"):
        split_input_channels(nn.Conv2d(4, 4, 3, groups=2))


def test_users_add_rules_through_config_or_on_the_session():
    narrow = Rule("narrow", "too narrow", lambda it: it.node.sizes[-1:] == (2,), workaround="Pad it.")
    relu = Rule("relu", "a ReLU", lambda it: "relu" in it.node.op and f"It runs on {it.backend}.")
    with observatory.session(config={"hazards": {"rules": [narrow]}}) as session:
        session.add_hazard(relu)
        to_xnnpack(export())

    read = observatory.open(session.path)
    assert (finding(read, "hazards.narrow").where.module, finding(read, "hazards.narrow").fix) == (
        "head",
        "Pad it.",
    )
    assert finding(read, "hazards.relu").detail == "It runs on XnnpackBackend."
