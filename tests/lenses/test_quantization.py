"""Each kind of quantization fault, in a model unlike the one in `tests/cases`, and healthy models beside them."""

import copy

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge
from executorch.exir.passes.quantize_io_pass import QuantizeInputs
from torch import nn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, IntxWeightOnlyConfig, quantize_
from torchao.quantization.granularity import PerAxis, PerGroup
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import observatory
from tests.support import models
from tests.support.models import Apply, Net, alarms, finding, load
from tests.support.quantizing import ladder, noise, qnn_quantizer, quantize, sqnr, xnnpack_quantizer


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mlp(*middle, width=32):
    return nn.Sequential(nn.Linear(16, width), nn.ReLU(), *middle, nn.Linear(width, 8)).eval()


def codes(session):
    return [each.code for each in alarms(session)]


def table(session, title):
    [view] = [it for it in session._lenses()["quantization"].views(session) if it.title == title]
    return [dict(zip(view.columns, row, strict=True)) for row in view.rows]


def test_each_tensor_is_described_and_float_operators_are_listed(session):
    model, batches = mlp(nn.Linear(32, 32), nn.Softplus()), noise(64, 16, count=3)
    converted = quantize(model, batches)
    assert not session.findings
    rows = {row["tensor"]: row for row in table(session, "Tensors")}
    given, node = (
        rows["input_1"],
        next(it for it in converted.graph.nodes if "quantize_per_tensor" in it.name),
    )
    values = torch.cat([batch[0] for batch in batches])
    assert (given["dtype"], given["scheme"]) == ("int8", "per tensor affine")
    assert (given["scale"], given["zero point"]) == node.args[1:3]
    assert (given["observed min"], given["observed max"]) == (values.min().item(), values.max().item())
    assert given["levels used"] == len(node.target(values, *node.args[1:]).unique())
    assert given["clipped, %"] < 1
    weights = [row for row in rows.values() if row["kind"] == "weight"]
    assert [row["scheme"] for row in weights] == ["per channel symmetric"] * 3
    assert all(row["scale"] and row["levels used"] for row in weights)
    assert [row["operator"] for row in table(session, "Operators left in float")] == ["aten.softplus.default"]


def test_no_calibration(session):
    quantize(mlp(), [], example=noise(4, 16)[0])
    assert codes(session) == ["quantization.uncalibrated", "accuracy.quantization"]


def test_calibration_on_zeros(session):
    quantize(mlp(), [(torch.zeros(4, 16),)])
    assert "constant" in alarms(session)[0].title


def test_a_copy_that_was_calibrated_counts(session):
    prepared = copy.deepcopy(prepare_pt2e(models.export().module(), xnnpack_quantizer()))
    prepared(*models.example())
    convert_pt2e(prepared)
    assert not alarms(session)


@pytest.mark.parametrize(("calibrated", "given", "words"), [(1, 255, "clipped"), (255, 1, "sliver")])
def test_inputs_unlike_the_calibration_are_seen_without_a_replay(tmp_path, calibrated, given, words):
    with observatory.session("s", tmp_path / "s.obs", config={"accuracy": {"enabled": False}}) as session:
        converted = quantize(mlp(), batches := [(torch.rand(8, 16) * calibrated,)])
        method = load(models.to_xnnpack(torch.export.export(converted, batches[0])).to_executorch())
        for values in (torch.ones(8, 16) * 999, *batches[0]):
            method.execute([values])
        assert not alarms(session)
        method.execute([torch.rand(8, 16) * given])
    assert words in finding(session, "quantization.input-range").title


@pytest.mark.parametrize(
    ("seed", "shift", "expected"), [(5, 0, []), (11, 0, []), (5, 3, ["quantization.input-range"])]
)
def test_the_tails_that_a_small_calibration_missed_are_no_alarm(session, seed, shift, expected):
    """With these seeds, one value of one call is just outside the range. A shift shows only over several calls."""
    torch.manual_seed(seed)
    model, example = nn.Linear(4, 8), (torch.randn(1, 4),)
    converted = quantize(model, noise(1, 4, count=32), xnnpack_quantizer(is_per_channel=False), example)
    method = load(models.to_xnnpack(torch.export.export(converted, example)).to_executorch())
    for (x,) in noise(1, 4, count=16):
        method.execute([x + shift])
    assert codes(session)[:1] == expected


def test_an_inner_tensor_that_leaves_its_range(session):
    model = nn.Sequential(Apply(lambda x: x.cumsum(-1)), *mlp())
    quantize(model, noise(32, 16))
    assert not alarms(session)
    session.accuracy([torch.randn(32, 16).abs() * 2])
    assert codes(session) == ["quantization.clipped", "accuracy.quantization"]
    assert alarms(session)[0].where.module == "0"


@pytest.mark.parametrize("small", ["input", "activation", "weight", None])
def test_values_that_are_too_small_for_the_observers_least_scale(session, small):
    model, unit = nn.Sequential(nn.Linear(16, 32, bias=False), nn.Linear(32, 8, bias=False)), 2e-4
    gains = {"input": (1 / unit, 1), "activation": (unit * 100, 1 / unit), "weight": (unit * 10, 1)}
    sizes = {"input": unit, "activation": 0.01, "weight": 1000}
    for layer, gain in zip(model, gains.get(small, (1, 1)), strict=True):
        layer.weight.data *= gain
    batches = [(it * sizes.get(small, 1),) for (it,) in noise(8, 16)]
    converted = quantize(model, batches, xnnpack_quantizer(is_per_channel=small != "weight"))
    load(models.to_xnnpack(torch.export.export(converted, batches[0])).to_executorch()).execute(batches[1])

    assert (sqnr(model(*batches[1]), converted(*batches[1])) < 20) == bool(small)
    assert codes(session)[:1] == (["quantization.least-scale"] if small else [])
    if small:
        assert f"{2**-12:.3g}" in alarms(session)[0].detail and alarms(session)[0].where.module == "0"


def with_a_loud_channel(gain):
    """The same function, in which one channel of layer 2 is scaled up and layer 4 undoes that."""
    model = mlp(nn.Linear(32, 32), nn.Identity(), nn.Linear(32, 32), nn.ReLU())
    with torch.no_grad():
        model[2].weight[3] *= gain
        model[2].bias[3] *= gain
        model[4].weight[:, 3] /= gain
    return model


def test_a_fault_planted_in_one_layer_is_ranked_first(session):
    quantize(with_a_loud_channel(300), noise(32, 16))
    assert codes(session) == ["quantization.outliers", "accuracy.quantization"]
    assert alarms(session)[0].where.module == "2"
    [layers] = [it for it in session._lenses()["accuracy"].views(session) if it.title == "Layers"]
    assert layers.rows[0][0] == "2"
    last = ladder(session).layers[-1]
    assert last.own > 30 > last.accumulated


@pytest.mark.parametrize("gain", [40, 2000])
def test_per_tensor_weights(session, gain):
    model = mlp(nn.Linear(32, 32), nn.ReLU())
    with torch.no_grad():
        model[0].bias[7], model[2].weight[5, 7] = -99, gain * 0.18
    quantize(model, noise(32, 16), xnnpack_quantizer(is_per_channel=False))
    assert (codes(session)[0], alarms(session)[0].where.module) == ("quantization.per-tensor-weights", "2")


class Attention(nn.Module):
    def __init__(self, masked):
        super().__init__()
        self.query, self.key = nn.Linear(32, 32), nn.Linear(32, 32)
        self.register_buffer("mask", torch.full((12, 12), masked).triu(1))

    def forward(self, x):
        return (self.query(x) @ self.key(x).transpose(-1, -2) * 4 + self.mask).softmax(-1) @ x


def test_a_mask_that_blows_up_a_range(session):
    quantize(mlp(Attention(-1e4)), noise(4, 12, 16))
    assert (codes(session)[0], alarms(session)[0].where.module) == ("quantization.mask-range", "2")


class Pose(nn.Module):
    def __init__(self, reach):
        super().__init__()
        self.place, self.turn, self.reach = nn.Linear(16, 3), nn.Linear(16, 1), reach

    def forward(self, x):
        return torch.cat([self.turn(x), self.place(x) * self.reach], -1).reshape(-1)


def test_a_shared_scale_that_erases_a_branch(session):
    quantize(nn.Sequential(nn.Linear(16, 16), Pose(500)), noise(1, 16, count=8))
    found = alarms(session)[0]
    assert (found.code, found.where.module, found.where.op) == (
        "quantization.shared-scale",
        "1",
        "aten.cat.default",
    )


def test_no_search_is_advised_for_a_target_that_the_output_already_meets(record_case):
    found = finding(observatory.open(record_case("concat_shared_scale"))[-1], "accuracy.quantization")
    assert found.title == "Quantization erases channels of the output"
    assert "those channels" in found.fix and "dB" not in found.fix


def deep():
    blocks = [
        it for _ in range(12) for it in (nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
    ]
    model = nn.Sequential(*blocks, nn.Conv2d(16, 10, 1), nn.Softmax(1))
    for _ in range(30):
        model(torch.randn(4, 16, 6, 6))
    return model


@pytest.mark.parametrize(
    ("build", "shape", "options"),
    [
        (deep, (1, 16, 6, 6), {"is_per_channel": False}),
        (lambda: mlp(Attention(-20.0), nn.LayerNorm(32), nn.GELU()), (4, 12, 16), {}),
        (lambda: nn.Sequential(nn.Linear(16, 16), Pose(4)), (8, 16), {}),
        (mlp, (8, 16), {"is_dynamic": True, "weight_qmin": -8, "weight_qmax": 7}),
    ],
)
def test_ordinary_loss_is_no_alarm(session, build, shape, options):
    quantize(build(), noise(*shape), xnnpack_quantizer(**options))
    assert 10 < ladder(session).sqnr < 60
    assert not alarms(session)


def test_the_float_model_is_lowered_by_mistake(session):
    model, batches = mlp(), noise(4, 16)
    converted = quantize(model, batches)
    models.to_xnnpack(models.export())
    assert not alarms(session)
    models.to_xnnpack(torch.export.export(model, batches[0]))
    assert codes(session) == ["quantization.float-lowered"]
    models.to_xnnpack(torch.export.export(converted, batches[0]))
    assert not alarms(session)


def test_quantized_inputs_leave_the_float_stages_to_the_calibration_batches(session):
    converted = quantize(with_a_loud_channel(300), batches := noise(32, 16))
    edge = to_edge(torch.export.export(converted, batches[0]))
    edge = edge.transform([QuantizeInputs(edge, [0])]).to_backend(XnnpackPartitioner())
    load(edge.to_executorch()).execute([torch.randint(-99, 99, (32, 16), dtype=torch.int8)])
    assert codes(session) == ["quantization.outliers", "accuracy.quantization"]


def test_qat_is_judged_against_the_trained_weights(session):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 4, 1))
    batches = noise(4, 3, 8, 8, count=10)
    prepared = prepare_qat_pt2e(
        torch.export.export(model, batches[0]).module(), xnnpack_quantizer(is_qat=True)
    )
    optimizer = torch.optim.SGD(prepared.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        (prepared(*batch) - 1).square().mean().backward()
        optimizer.step()
    converted = move_exported_model_to_eval(convert_pt2e(prepared))
    load(models.to_xnnpack(torch.export.export(converted, batches[0])).to_executorch()).execute(batches[1])
    assert not alarms(session)
    assert [rung.name for rung in ladder(session).rungs] == ["float", "quantized", "edge", "runtime"]
    assert ladder(session).sqnr > 25


def test_quantize__is_a_rung(session):
    model, (given,) = mlp()[1:], noise(8, 32)[0]
    exact = model(given)
    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    load(models.to_xnnpack(torch.export.export(model, (given,))).to_executorch()).execute([given])
    assert [rung.name for rung in ladder(session).rungs] == [
        "eager",
        "quantized",
        "exported",
        "edge",
        "runtime",
    ]
    assert ladder(session).rungs[1].sqnr == pytest.approx(sqnr(exact, model(given)))
    assert not alarms(session)


@pytest.mark.parametrize(
    "exported", [lambda it: nn.Sequential(it, nn.Tanh()), lambda it: it[:1]], ids=["wrapped", "a part"]
)
def test_what_is_exported_after_quantize__starts_at_its_float_form(session, exported):
    model, (given,) = mlp(nn.Linear(32, 32))[2:], noise(8, 32)[0]
    exact = exported(model)(given)
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))
    torch.export.export(exported(model).eval(), (given,))
    assert not alarms(session) and not session.unchecked
    assert [rung.name for rung in ladder(session).rungs] == ["eager", "quantized", "exported"]
    assert ladder(session).sqnr == pytest.approx(sqnr(exact, exported(model)(given)), abs=0.01)


def test_weights_from_a_quantized_checkpoint_are_not_held_against_those_that_they_replaced(session):
    model, trained = mlp()[2:], mlp()[2:]
    for each in (model, trained):
        quantize_(each, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))
    model.load_state_dict(trained.state_dict(), assign=True)
    torch.export.export(model, noise(8, 32)[0])
    assert not alarms(session) and any("float form" in why for why in session.unchecked)


class Sink(nn.Module):
    """As in a trained language model, the first token's values nearly cancel, and their rounding does not."""

    def __init__(self):
        super().__init__()
        self.embed, self.values = nn.Embedding(4, 64), nn.Linear(64, 64, bias=False)
        self.register_buffer("seen", torch.zeros(1))
        self.eval().requires_grad_(False)
        first = nn.functional.normalize(self.embed.weight[:1])
        self.values.weight -= 0.92 * self.values.weight @ first.T @ first

    def forward(self, tokens):
        self.seen.add_(1)
        return nn.functional.normalize(self.values(self.embed(tokens)))


def test_a_layer_that_is_poor_for_the_first_token_alone_is_no_fault(session):
    model, tokens = Sink(), torch.arange(2)[:, None]
    exact = copy.deepcopy(model)
    quantize_(model, IntxWeightOnlyConfig(torch.int4, PerGroup(32)))
    assert 3 < sqnr(exact(tokens[0]), model(tokens[0])) < sqnr(exact(tokens[:, 0]), model(tokens[:, 0])) < 10
    torch.export.export(model, (tokens[0],))
    assert not alarms(session) and "unlike real text" in finding(session, "accuracy.quantization").detail

    [layer] = (measured := session.accuracy(list(tokens))).layers
    embedded = exact.embed(tokens)
    assert layer.own == pytest.approx(sqnr(exact.values(embedded), model.values(embedded)), abs=0.01)
    assert (measured.drops, codes(session)) == ([], ["accuracy.quantization-loss"])


def test_quantize__names_the_module_that_it_ruins(session):
    model, batch = mlp(nn.Linear(32, 32), nn.ReLU()), noise(32, 16)[0]
    with torch.no_grad():
        model[0].bias[7], model[2].weight[:, 7], model[4].bias[:] = -99, 500, 0
        model[2].bias.zero_()
    quantize_(model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)))
    torch.export.export(model, batch)
    assert finding(session, "accuracy.quantization").where.module == "2"
    best = session.precision().tradeoff.best
    assert list(best.raised) == ["2"] and best.sqnr > 30


@pytest.mark.parametrize("quantizer", [xnnpack_quantizer, pytest.param(qnn_quantizer, marks=pytest.mark.qnn)])
def test_the_layers_figures_lead_to_a_setting_that_keeps_its_promise(session, quantizer):
    model, batches = with_a_loud_channel(300), noise(32, 16)
    quantize(model, batches, quantizer())
    found = session.precision(30, every_layer=True)
    costs = {cost.name: cost for cost in found.tradeoff.costs}
    assert costs["2"].activations < 25 < costs["0"].activations
    assert "quantizing again" in found.tradeoff.checked_by
    exec(found.code, {"quantizer": (mended := quantizer())})
    converted, given = quantize(model, batches, mended), [batch[0] for batch in batches]
    measured = sqnr(*(torch.cat([each(it) for it in given]) for each in (model, converted)))
    assert found.tradeoff.points[0].sqnr < 30 < found.tradeoff.best.sqnr == pytest.approx(measured, abs=0.01)


def test_a_model_that_is_good_enough_has_its_layers_measured_only_on_request(session):
    quantize(Net(), noise(16, 4))
    found = session.precision(20)
    assert (found.code, found.tradeoff.costs) == ("", []) and "as it is" in repr(found)
    session.precision(20, every_layer=True)
    assert len(session.view("precision").to_frame("Layers that lose the most")) > 1


def test_quantize__lists_each_weight_and_why_some_stay_in_float(session):
    model = nn.Sequential(nn.Embedding(10, 64), nn.Linear(64, 48), nn.Linear(48, 8), nn.Conv1d(8, 8, 1))
    floats = [each.weight.detach().clone() for each in model]
    quantize_(model, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), lambda module, path: path == "0")
    config = Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32))
    quantize_(model, config, lambda it, _: isinstance(it, nn.Linear) and it.in_features % 32 == 0)
    view = session.view("quantization")
    table = view.to_frame("Quantized weights").set_index("weight")
    assert list(table["dtype"]) == ["int8", "int4"]
    assert list(table["scheme"]) == ["per channel symmetric", "per group symmetric"]
    assert table.loc["1.weight", ["group size", "bytes"]].tolist() == [32, 64 * 48 // 2 + 48 * 2 * 4]
    expected = [sqnr(floats[at], model[at].weight.dequantize()) for at in (0, 1)]
    assert list(table["SQNR, dB"]) == pytest.approx(expected)
    why = view.to_frame("Weights left in float").set_index("weight")["why"]
    assert "48 does not divide by the group size of 32" in why["2.weight"]
    assert "filter_fn" in why["3.weight"]


def test_a_single_value_is_not_called_a_constant_input(session):
    quantize(nn.Linear(1, 4).eval(), [(torch.tensor([[0.5]]),)])
    assert "quantization.uncalibrated" not in [it.code for it in session.findings]
