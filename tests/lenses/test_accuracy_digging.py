"""Where a rung drops, the lens names the module, pass or operator."""

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn

from tests.support import models
from tests.support.models import Apply, Net, alarms, example, finding, load, mended_in_1_7
from tests.support.quantizing import ladder, noise, qnn_quantizer, quantize


class Echo(nn.Module):
    last = 0

    def forward(self, x):
        out, self.last = x + self.last, x
        return out


def test_lost_state_shows_on_the_second_call_and_follows_its_cause(session):
    models.export(Echo())
    cause, drop = alarms(session)
    assert (cause.code, drop.code, drop.where.module) == (
        "capture.state-not-captured",
        "accuracy.export",
        "mix.1",
    )
    assert "The first call is right" in drop.detail


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.after = nn.Linear(8, 8), nn.ReLU(inplace=True)

    def forward(self, x):
        self.unused(x)
        return self.after(x.tanh() if torch.compiler.is_exporting() else x.sigmoid())


def test_the_first_module_that_export_changed(session):
    models.export(nn.Sequential(nn.ReLU(inplace=True), Shortcut()))
    assert finding(session, "accuracy.export").where.module == "mix.1.1"


class Swap(ExportPass):
    def __init__(self, old=ops.edge.aten.sigmoid.default, new=ops.edge.aten.tanh.default):
        super().__init__()
        self.old, self.new = old, new

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(self.new if op == self.old else op, args, kwargs, meta)


class Harmless(ExportPass):
    pass


class WrongPass(Swap):
    pass


def test_the_first_pass_that_changes_the_numbers(session):
    there_and_back = [Swap(), Swap(ops.edge.aten.tanh.default, ops.edge.aten.sigmoid.default)]
    passes = [Harmless(), *there_and_back, WrongPass(), Harmless()]
    load(models.to_xnnpack(models.export(nn.Sigmoid()), transform_passes=passes).to_executorch()).execute(
        example()
    )
    [found] = alarms(session)
    assert (found.code, found.stage) == ("accuracy.pass", "edge")
    assert (found.where.pass_, found.where.module, found.where.op) == (
        "WrongPass",
        "mix.1",
        "aten.sigmoid.default",
    )


def test_a_pass_that_changes_only_a_weight(session):
    edge = to_edge(models.export())

    def halve_head(graph_module):
        edge.exported_program().state_dict["head.weight"].data.mul_(0.5)
        return PassResult(graph_module, True)

    edge.transform([Harmless()]).transform([halve_head])
    [found] = alarms(session)
    assert (found.where.pass_, found.where.module) == ("halve_head", "head")


def test_a_wrong_pass_in_to_executorch(session):
    program = to_edge(models.export(nn.Sigmoid())).to_executorch(
        ExecutorchBackendConfig(passes=[WrongPass()])
    )
    load(program).execute(example())
    assert finding(session, "accuracy.pass").where.pass_ == "WrongPass"


def test_a_wrong_pass_run_by_hand(session):
    module = models.export(nn.Sigmoid()).module()

    class ByHand(ExportPass):
        def call(self, graph_module):
            [node] = graph_module.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default)
            node.target = torch.ops.aten.tanh.default
            graph_module.recompile()
            return PassResult(graph_module, True)

    torch.export.export(ByHand()(module).graph_module, example())
    [found] = alarms(session)
    assert (found.where.pass_, found.where.module) == ("ByHand", "mix.1")


class Wrap(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(16, 4)
        self.index = Apply(lambda ids: (ids - 3) % 7 + 7)

    def forward(self, ids):
        return self.table(self.index(ids)).relu_()


@mended_in_1_7
def test_a_portable_kernel_that_is_wrong_only_on_a_later_input(session):
    method = load(to_edge(torch.export.export(Wrap(), (torch.arange(3, 9),))).to_executorch())
    for first in (3, 4, 5, 6, 0):
        method.execute([torch.arange(first, first + 6)])
    [found] = alarms(session)
    assert (found.stage, found.where.module, found.where.op) == ("device", "index", "aten.remainder.Scalar")
    assert "portable" in found.title
    assert "call 5" in found.detail


def test_the_first_wrong_operator_inside_xnnpack(session, monkeypatch):
    from executorch.backends.xnnpack.operators import op_sigmoid
    from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNTanh

    monkeypatch.setattr(op_sigmoid, "XNNSigmoid", XNNTanh)
    load(models.to_xnnpack(models.export(nn.Sigmoid())).to_executorch()).execute(example())
    [found] = alarms(session)
    assert (found.where.module, found.where.op) == ("mix.1", "aten.sigmoid.default")
    assert "XNNPACK" in found.title


def test_the_first_wrong_operator_inside_quantized_xnnpack(session, monkeypatch):
    from executorch.backends.xnnpack.operators import op_add
    from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNSubtract

    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(8, 8)

        def forward(self, x):
            return x + self.inner(x).relu()

    monkeypatch.setattr(op_add, "XNNAdd", XNNSubtract)
    torch.manual_seed(0)
    converted = quantize(Net(Residual()), batches := noise(16, 4))
    load(models.to_xnnpack(torch.export.export(converted, batches[0])).to_executorch()).execute(batches[0])
    [found] = alarms(session)
    assert (found.code, found.where.module, found.where.op) == (
        "accuracy.runtime",
        "mix.1",
        "aten.add.Tensor",
    )


@pytest.mark.qnn
@pytest.mark.parametrize("fp16", [True, False])
def test_the_first_wrong_operator_inside_qnn(session, monkeypatch, fp16):
    from executorch.backends.qualcomm.builders import op_sub, qnn_constants

    monkeypatch.setattr(op_sub, "OpElementWiseSubtract", qnn_constants.OpElementWiseAdd)
    torch.manual_seed(0)
    model, batches = Net(Apply(lambda x: x.tanh() - x.sigmoid())).eval(), noise(16, 4)
    given = model if fp16 else quantize(model, batches, qnn_quantizer())
    load(models.to_qnn(given, batches[0], models.qnn_spec(fp16)).to_executorch()).execute(batches[0])
    [found] = alarms(session)
    assert (found.where.module, found.where.op) == ("mix.1", "aten.sub.Tensor")
    assert "QNN" in found.title
    assert "HTP emulator" in found.detail


@pytest.mark.qnn
def test_fp16_overflow_is_seen_before_the_program_is_run_and_a_mask_is_not_one(session):
    mask = torch.tensor([0.0] * 6 + [-1e9] * 2)
    masked = Apply(lambda x: (x + mask).softmax(-1))
    models.to_qnn(Net(nn.Sequential(masked, Apply(lambda x: (x * 60 + 9).exp().log()))).eval(), example())
    [found] = alarms(session)
    assert (found.code, found.where.module, found.where.op) == (
        "accuracy.fp16-overflow",
        "mix.1.1",
        "aten.exp.default",
    )
    assert ladder(session).rungs[-1].name == "edge"
