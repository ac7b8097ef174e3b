"""The accounts of stages, stored values and assumptions. Each is silent once its fault is mended."""

import copy

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
)

from observatory.lenses.accuracy.across_quantization import QuantizerStudy
from observatory.pipeline.keeping.kept import tracker_of
from observatory.pipeline.samples import Sample
from observatory.schema.ladder import Culprit
from tests.support.models import Apply, alarms, finding, load, to_xnnpack
from tests.support.quantizing import ladder, noise, qnn_quantizer, quantize, sqnr, xnnpack_quantizer


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def codes(session):
    return [it.code for it in alarms(session)]


def trained_norm():
    norm = nn.BatchNorm2d(4)
    norm.running_mean.uniform_(1, 2)
    norm.running_var.uniform_(0.05, 0.2)
    return norm


class Tapped(nn.Module):
    """A gate reads the convolution's result from before the norm."""

    def __init__(self, before_norm):
        super().__init__()
        self.conv, self.norm, self.gate = nn.Conv2d(3, 4, 3), trained_norm(), nn.Tanh()
        self.before_norm = before_norm

    def forward(self, x):
        raw = self.conv(x)
        return self.norm(self.before_norm(raw)) * self.gate(raw)


def test_a_fold_that_another_reader_sees_is_named_with_what_it_changed(session):
    quantize(Tapped(lambda x: x), noise(2, 3, 8, 8))
    [found] = alarms(session)
    assert "folded `norm` into `conv`" in found.title and "`gate` also reads" in found.title
    assert "`conv.weight`" in found.detail and found.where.module == "gate"


def test_without_the_fold_it_is_silent(session):
    quantize(Tapped(torch.clone), noise(2, 3, 8, 8))
    assert codes(session) == []


class Siamese(nn.Module):
    def __init__(self, twin):
        super().__init__()
        self.tower = nn.Conv2d(3, 4, 3)
        self.other = twin(self.tower)

    def forward(self, x):
        return self.tower(x) + (self.other or self.tower)(x.flip(0))


@pytest.mark.parametrize(
    ("twin", "expected"), [(lambda _: None, ["quantization.shared-layer"]), (copy.deepcopy, [])]
)
def test_every_call_of_a_shared_layer_is_quantized_alike(session, twin, expected):
    converted = quantize(Siamese(twin), noise(2, 3, 8, 8))
    weights = [node.args[1] for node in converted.graph.nodes if node.target == torch.ops.aten.conv2d.default]
    assert any(it.op == "get_attr" for it in weights) == bool(expected)
    assert codes(session) == expected


class BiasQuantizer(Quantizer):
    """Gives the first linear's bias a fixed int32 scale, and its result eight bits."""

    def __init__(self, scale):
        self.scale = scale

    def annotate(self, model):
        node = next(it for it in model.graph.nodes if it.target == torch.ops.aten.linear.default)
        limits = {"quant_min": -(2**31), "quant_max": 2**31 - 1, "qscheme": torch.per_tensor_symmetric}
        bias = FixedQParamsQuantizationSpec(torch.int32, self.scale, 0, **limits)
        result = QuantizationSpec(torch.int8, MinMaxObserver, -128, 127, torch.per_tensor_affine)
        node.meta["quantization_annotation"] = QuantizationAnnotation(
            {node.args[2]: bias}, result, _annotated=True
        )
        return model

    def validate(self, model):
        pass


@pytest.mark.parametrize(("scale", "is_lost"), [(1e-9, True), (1e-6, False)])
def test_a_bias_that_does_not_fit_its_integers_is_blamed_and_clipping_is_not(session, scale, is_lost):
    model, batches = nn.Sequential(nn.Linear(16, 8), nn.Linear(8, 8)), noise(8, 16)
    model[0].bias.data[3] = 5.0  # 2^31 steps of 1e-9 reach 2.1.
    converted = quantize(model, batches, BiasQuantizer(scale))
    assert (sqnr(model(*batches[0]), converted(*batches[0])) < 10) == is_lost
    assert codes(session) == (["quantization.misread", "accuracy.quantization"] if is_lost else [])
    assert all("`0.bias` overflows int32" in it.title for it in alarms(session)[:1])


@pytest.mark.qnn
def test_qnns_bias_of_a_layer_norm_wraps_round(session):
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype

    model = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.Linear(32, 8))
    model[1].bias.data[3] = 5.372
    quantizer = qnn_quantizer()
    quantizer.set_default_quant_config(QuantDtype.use_16a8w, is_linear_per_channel=True)
    quantize(model, noise(4, 16), quantizer)
    assert "wraps round: 5.372 reads back as -5.372" in alarms(session)[0].title


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(16, 16)
        self.cell.bias.data.normal_()

    def forward(self, x):
        return self.cell(self.cell(x).relu() * 10)


def with_a_huge_bias():
    model = nn.Sequential(Apply(lambda x: x / 100), nn.Linear(16, 16))
    model[1].weight.data /= 100
    model[1].bias.data.uniform_(200, 400)
    return model


@pytest.mark.parametrize(
    ("make", "words", "module"), [(Twice, "shared bias", "cell"), (with_a_huge_bias, "overflows int32", "1")]
)
def test_a_bias_that_the_backend_stores_wrongly(session, make, words, module):
    batches = noise(4, 16)
    converted = quantize(make(), batches)
    [got] = load(to_xnnpack(torch.export.export(converted, batches[0])).to_executorch()).execute(batches[1])
    named = [it.where.module for it in alarms(session)[:1] if words in it.title]
    assert named == ([module] if sqnr(converted(*batches[1]), got) < 20 else [])


class Pair(nn.Module):
    def forward(self, a, b):
        return a - b * 2


def test_an_example_that_has_one_tensor_twice(session):
    x, other = torch.randn(8), torch.randn(8)
    method = load(to_edge(torch.export.export(Pair(), (x, x))).to_executorch())
    method.execute([x, x])
    assert alarms(session) == []
    is_wrong = not torch.allclose(method.execute([x, other])[0], x - other * 2)
    assert ["same tensor twice" in it.title for it in alarms(session)[:1]] == [True] * is_wrong


def test_clipping_is_not_named_where_a_wider_range_does_not_help(session):
    batches = noise(8, 16)
    quantize(nn.Sequential(nn.Linear(16, 16)), batches)
    graph = tracker_of(session).copies.newest(None).form
    for factor, fault in ((1, ""), (10, "clipped")):
        study = QuantizerStudy(graph, [Sample([batch * factor]) for (batch,) in batches])
        group = study.groups[-1] if not study.groups[-1][0].usage.weight else study.groups[0]
        culprit = Culprit("clipped", group[0].usage, study.sqnr_with_only(group, 0), 0)
        study._try_the_remedy(culprit, group, 0)
        assert culprit.fault == fault


def test_a_large_weight_is_quantized_in_slices_to_the_same_values(session):
    batches = noise(2, 1000)
    converted = quantize(nn.Sequential(nn.Linear(1000, 700)), batches)
    [replayed] = tracker_of(session).copies.newest(None).form.start()(batches[0])
    assert torch.equal(replayed, converted(*batches[0]))


class SumOfLayers(nn.Module):
    """Each layer has one large weight, which meets only zeros and makes its quantizer poor."""

    def __init__(self, largest_weights):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(32, 64) for _ in largest_weights)
        for layer, largest in zip(self.layers, largest_weights, strict=True):
            layer.weight.data[0, 0] = largest

    def forward(self, x):
        return torch.stack([layer(x) for layer in self.layers]).sum(0)


@pytest.mark.parametrize("last, blamed", [(4.0, []), (40.0, ["layers.23"])])
def test_loss_that_is_spread_thinly_is_cleared_in_few_runs(session, monkeypatch, last, blamed):
    batches = [(batch.index_fill(1, torch.tensor([0]), 0),) for (batch,) in noise(8, 32)]
    quantize(SumOfLayers([4.0] * 23 + [last]), batches, xnnpack_quantizer(is_per_channel=False))
    study = QuantizerStudy(tracker_of(session).copies.newest(None).form, [Sample(list(it)) for it in batches])
    whole, runs, gaps = study.sqnr([], 0), [], study.gaps
    monkeypatch.setattr(study, "gaps", lambda *arguments: runs.append(arguments) or gaps(*arguments))
    assert [it.usage.where.module for it in study.culprits(0, whole, False)[:1]] == blamed
    assert blamed or len(runs) == 4


def long_inputs_are_halved(x):
    if x.shape[0] > 10:
        x = x / 2
    return x + 1


def multiples_are_mirrored(x):
    if x.shape[0] % 4 == 0:
        return x + x.flip(1)
    return x + 1


def both_ways_are_alike(x):
    if x.shape[0] % 2:
        return x + x
    return x * 2


def only_even_sizes_run(x):
    return x.reshape(x.shape[0] // 2, 8).sum(0)


def one_row_is_special(x):
    return x if x.shape[0] == 1 else x - x.mean(0)


def lowered(function, size, rows=12):
    exported = torch.export.export(Apply(function), (torch.randn(rows, 4),), dynamic_shapes=({0: size},))
    return to_edge(exported).to_executorch()


@pytest.mark.parametrize(
    ("function", "size", "condition", "rows"),
    [
        (long_inputs_are_halved, Dim.AUTO(max=32), "x.shape[0] > 10", 10),
        (multiples_are_mirrored, Dim.DYNAMIC(max=32), "x.shape[0] % 4 == 0", 11),
        (one_row_is_special, Dim("rows", min=1, max=32), "x.shape[0] >= 2", 1),
    ],
)
def test_an_assumption_is_tested_over_the_declared_range(session, function, size, condition, rows):
    program = lowered(function, size)
    [found] = alarms(session)
    assert (
        f"`{condition}`" in found.title and f"declared range, where `x.shape[0]` is {rows}," in found.detail
    )
    x = torch.randn(rows, 4)
    assert not torch.allclose(load(program).execute([x])[0], function(x))


def test_a_real_call_goes_before_the_range_and_its_drop_follows(session):
    load(lowered(multiples_are_mirrored, Dim.DYNAMIC(max=32))).execute([torch.randn(7, 4)])
    cause, effect = alarms(session)
    assert "one of your own calls, where `x.shape[0]` is 7," in cause.detail
    assert cause.where.line == multiples_are_mirrored.__code__.co_firstlineno + 1
    assert (effect.code, effect.follows) == ("accuracy.export", "accuracy.assumption")


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (both_ways_are_alike, Dim.DYNAMIC(max=32)),
        (only_even_sizes_run, Dim.DYNAMIC(max=32)),
        (long_inputs_are_halved, Dim.DYNAMIC(min=11, max=32)),
        (multiples_are_mirrored, 4 * Dim("quarter", min=1, max=8)),
        (one_row_is_special, Dim("rows", max=32)),
    ],
)
def test_an_assumption_that_does_no_harm_is_silent(session, function, size):
    torch.export.export(Apply(function), (torch.randn(12, 4),), dynamic_shapes=({0: size},))
    assert session.findings == [] and len(ladder(session).rungs) == 2


def test_a_call_outside_a_declared_multiple_is_not_checked_by_the_program(session):
    load(lowered(multiples_are_mirrored, 4 * Dim("quarter", min=1, max=8))).execute([torch.randn(7, 4)])
    assert "`x.shape[0] % 4 == 0`" in alarms(session)[0].title


@pytest.mark.parametrize(
    ("applies", "width", "title"),
    [
        (lambda rows: rows % 2 == 0, 8, "`transform` assumed `x.shape[0] % 2 == 0`"),
        (lambda rows: rows <= 16, 4, "declared up to 32 may be only 16"),
        (lambda rows: rows % 2 == 0, 4, None),
    ],
)
def test_a_guard_that_only_the_lowering_adds_is_tested_too(session, applies, width, title):
    class InRowsOfThatWidth(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            call, view = super().call_operator, ops.edge.aten.view_copy.default
            assert applies(args[0].to_tensor().shape[0])
            wide = call(op, (call(view, (args[0], [-1, width]), {}, meta),), {}, meta)
            return call(view, (wide, [-1, 4]), {}, meta)

    sizes = ({0: Dim.DYNAMIC(max=32)},)
    exported = torch.export.export(Apply(torch.neg), (torch.randn(12, 4),), dynamic_shapes=sizes)
    to_edge(exported).transform([InRowsOfThatWidth()])
    assert [title in it.title for it in alarms(session)] == ([True] if title else [])


def test_a_size_from_data_that_export_took_to_be_fixed_is_said_to_be_unchecked(session):
    torch.export.export(Apply(lambda x: x[x > 0] * 2), (torch.ones(4),))
    assert session.unchecked == []
    torch.export.export(Apply(lambda x: x[x > 0] + x), (torch.ones(4),))
    [why] = session.unchecked
    assert "a size for the result of `aten.index.Tensor`" in why


def test_a_range_that_export_narrowed(session):
    program = lowered(long_inputs_are_halved, Dim.DYNAMIC(max=32), rows=6)
    assert "declared up to 32 may be only 10" in finding(session, "accuracy.assumption").title
    with pytest.raises(RuntimeError):
        load(program).execute([torch.randn(11, 4)])


class Flips(nn.Module):
    def __init__(self, margin):
        super().__init__()
        self.linear, self.norm, self.margin = nn.Linear(64, 64), nn.LayerNorm(64), margin

    def forward(self, x):
        x = self.norm(self.linear(x))
        return torch.cond(x.sum() > self.margin, lambda x: x * 2, lambda x: -x, (x,))


@pytest.mark.parametrize(("margin", "expected"), [(0.0, ["accuracy.sensitive"]), (0.5, [])])
def test_a_branch_that_flips_on_rounding_is_the_finding(session, margin, expected):
    batches = noise(4, 64, count=12)
    method = load(to_edge(torch.export.export(Flips(margin).eval(), batches[0])).to_executorch())
    for batch in batches:
        method.execute(batch)
    assert codes(session) == expected and (ladder(session).sqnr < 10) == bool(expected)
