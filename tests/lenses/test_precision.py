"""The search for a quantization setting. Each recommendation is pasted into a fresh pipeline and measured there."""

import copy
import os
import signal

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao.quantization import FqnToConfig, Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e
from torchao.quantization.pt2e.quantizer import ComposableQuantizer

import observatory
from observatory import ObservatoryError
from observatory.lenses.precision import _Progress
from tests.support import processes
from tests.support.models import EXECUTORCH, finding, load
from tests.support.quantizing import noise, qnn_quantizer, quantize, sqnr, xnnpack_quantizer


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def with_a_loud_channel(gain=100, depth=4):
    """One channel of layer 2 is scaled up and layer 3 undoes that, so only the tensor between them suffers."""
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(depth + 1))).eval().requires_grad_(False)
    model[2].weight[3] *= gain
    model[2].bias[3] *= gain
    model[3].weight[:, 3] /= gain
    return model


def measured(model, run, batches):
    return sqnr(*(torch.cat([each(*it).clone() for it in batches]) for each in (model, run)))


def on_xnnpack(converted, example, partitioner=None):
    exported = torch.export.export(converted, example)
    edge = to_edge_transform_and_lower(exported, partitioner=[partitioner or XnnpackPartitioner()])
    method = load(edge.to_executorch())
    return lambda *inputs: method.execute(inputs)[0]


def pasted(code, **variables):
    exec(code, variables)
    return variables


@pytest.mark.slow
def test_only_the_layers_that_need_it_are_raised_and_the_code_keeps_its_promise(session):
    model, batches, samples = with_a_loud_channel(), noise(32, 32), noise(32, 32, count=12)
    before = measured(model, on_xnnpack(quantize(model, batches), batches[0]), samples[2::3])
    found = session.precision(30, samples)
    result, best = found.tradeoff, found.tradeoff.best
    assert set(best.raised) == {"3"} and "is_dynamic=True" in best.code and best.partitions and best.size
    assert result.points[0].held_out == pytest.approx(before, abs=0.01)
    assert finding(session, "precision.reached").proof == found.proof
    figures = {it.name: it for it in found.proof.figures}
    assert figures["Accuracy on held-out samples"].before == f"{before:.1f} dB"
    assert figures["Accuracy"].after == f"{best.score:.1f} dB" and "Accuracy" not in found.proof.price
    assert "with_precision(" in found.diff and "4 samples kept out of the search" in repr(found)

    view = session.view("precision")
    table = view.to_frame("Settings").set_index("kind")
    assert 1 == table.loc["your setting", "cost"] < table.loc["recommended", "cost"] < 4
    lens = session._lenses()["precision"]
    chart = next(it for it in lens.views(session) if it.title == "Accuracy against size")
    [link] = next(it for it in chart.series if it.name == "recommended").links
    chosen = session.record(link.record)
    shown = {it.title: it for it in lens.record_views(session, chosen)}
    painted = {
        chosen.graph.find(node).module for node, it in shown[link.overlay].values.items() if it != "int8"
    }
    assert (shown["Code of this setting"].text, painted) == (found.code, {"3"})
    assert link.tab == "details" and table["setting"].is_unique
    assert {y for it in chart.series for y in it.y} <= {it.score for it in result.points}

    mended = pasted(found.code, quantizer=xnnpack_quantizer())["quantizer"]
    after = measured(model, on_xnnpack(quantize(model, batches, mended), batches[0]), samples[2::3])
    assert before < 30 < after == pytest.approx(best.held_out, abs=0.01)


def test_what_is_free_comes_first_and_is_patched_in_place(tmp_path):
    (script := tmp_path / "export.py").write_text(
        """\
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)
model, x = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 8)), torch.randn(64, 32)
model[0].weight.data[3, 0], x[:, 0] = 20, 0
quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
quantizer.SUPPORTED_PATTERNS = [it for it in quantizer.SUPPORTED_PATTERNS if it.name == "linear"]
prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
prepared(x)
convert_pt2e(prepared)
"""
    )
    before = script.read_text()
    run = processes.warm("fix", "--target-db", 16, "--apply", script, cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    unwrapped = script.read_text().replace("(\n    ", "(").replace("\n)", ")")
    assert unwrapped == before.replace("config()", "config(is_per_channel=True)")
    assert "too few samples" in run.stdout and "in PyTorch alone" in run.stdout
    missed = processes.warm("fix", "--target-db", 200, script, cwd=tmp_path)
    assert missed.returncode == 1 and missed.stdout.count("reaches 200 dB") == 1, missed.stdout
    assert processes.warm("fix", "--target-top1", 0.5, script, cwd=tmp_path).returncode == 2


@pytest.mark.slow
def test_a_setting_that_breaks_the_delegate_apart_is_no_answer(session):
    class SplitsAroundFloat(XnnpackPartitioner):
        def partition(self, program):
            linears = (it for it in program.graph.nodes if "linear" in str(it.target))
            self.per_op_mode = any(it.args[1].op == "placeholder" for it in linears)
            return super().partition(program)

    model, batches = with_a_loud_channel(), noise(32, 32)
    on_xnnpack(quantize(model, batches), batches[0], SplitsAroundFloat())
    found = session.precision(30, trials=2)
    assert not found and not found.diff
    assert "in float, it breaks the delegate into" in finding(session, "precision.out-of-reach").detail


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return self.second(self.first(x).relu()) + x


def test_a_block_that_is_left_in_float_takes_no_convolution_along(session):
    model, batches = nn.Sequential(Residual(), nn.Conv2d(8, 8, 1)).eval(), noise(1, 8, 8, 8)
    for weights in (*model[0].first.parameters(), *model[0].second.parameters()):
        weights.data /= 10  # So the convolutions lose little, and the sum much.
    quantize(model, batches)
    found = session.precision(60)
    best = found.tradeoff.best
    assert "0" in best.raised and "0.first" not in best.raised

    mended = pasted(found.code, quantizer=xnnpack_quantizer())["quantizer"]
    convolutions = [it for it in quantize(model, batches, mended).graph.nodes if "conv2d" in str(it.target)]
    in_float = [it for it in convolutions if "dequantize" not in str(it.args[1].target)]
    assert len(in_float) / len(convolutions) == pytest.approx(best.share, abs=0.05)


def test_a_target_out_of_reach_gives_the_best_and_what_limits_it(session):
    model, batches = with_a_loud_channel(), noise(32, 32)
    quantize(model, batches, ComposableQuantizer([xnnpack_quantizer()]))  # Nobody has described this one.
    found = session.fix(target_db=90)
    [left] = {"0", "1", "2", "3", "4"} - found.tradeoff.best.raised.keys()
    assert not found and f"most in `{left}`" in found.verdict
    headline, first_row, *_ = found.verdict.splitlines()
    before, after = (found.tradeoff.said(it.score) for it in (found.tradeoff.points[0], found.tradeoff.best))
    assert (
        headline == f"{found.finding.title}." and first_row.split() == f"Accuracy {before} → {after}".split()
    )
    assert f"Accuracy goes from {before} to {after}." in found.finding.detail
    mended = pasted(found.code, quantizer=ComposableQuantizer([xnnpack_quantizer()]))["quantizer"]
    after = measured(model, quantize(model, batches, mended), batches)
    assert 35 < after == pytest.approx(found.tradeoff.best.score, abs=0.01)


def test_an_interrupt_keeps_the_best_so_far(session, monkeypatch):
    def hear(progress, news, real=_Progress.hear):
        real(progress, news)
        if len(news[0].tried) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(_Progress, "hear", hear)
    quantize(with_a_loud_channel(), noise(32, 32), xnnpack_quantizer(is_per_channel=False))
    found = session.precision(60)
    assert "is_per_channel=True" in found.code
    assert "interrupted, so this is the best so far" in found.verdict


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 64)
        self.blocks = nn.Sequential(*(nn.Linear(64, 64) for _ in range(4)))
        self.head = nn.Linear(64, 10)
        self.requires_grad_(False).eval()
        self.blocks[1].weight[:, ::16] *= 30  # These columns set each group's scale, and meet only zeros.
        self.blocks[0].weight[::16], self.blocks[0].bias[::16] = 0, 0

    def forward(self, tokens):
        return self.head(self.blocks(self.embedding(tokens)))


def int4(group=64):
    return Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(group))


@pytest.mark.slow
def test_quantize__reaches_a_top_1_agreement_and_keeps_the_users_filter(session):
    model, samples = Blocks(), [(torch.randint(50, (1, 32)),) for _ in range(6)]
    quantize_(rounded := copy.deepcopy(model), int4(), lambda _, path: path.startswith("blocks."))
    on_xnnpack(rounded, samples[0])
    found = session.precision(0.75, samples, metric="agreement")
    assert found.tradeoff.best.raised == {"blocks.1": "int8"}
    assert found.diff.splitlines()[-4].endswith("with_precision(int4()), None)")

    pasted(found.code, model=(mended := copy.deepcopy(model)), config=int4(), quantize_=quantize_)
    assert type(mended.head.weight) is nn.Parameter
    agreement = (
        torch.cat([mended(*it).argmax(-1) == model(*it).argmax(-1) for it in samples[2::3]]).double().mean()
    )
    assert found.tradeoff.points[0].held_out < 0.75 <= agreement
    assert agreement == pytest.approx(found.tradeoff.best.held_out, abs=0.02)


def test_quantize__of_a_part_by_name_reaches_the_users_metric(session):
    def closeness(output, label):
        return -(output - label).abs().mean()

    model, samples = Blocks(), [(torch.randint(50, (1, 32)),) for _ in range(6)]
    config = FqnToConfig({r"re:\d": int4(32)})
    quantize_((rounded := copy.deepcopy(model)).blocks, config, None)
    torch.export.export(rounded, samples[0])
    found = session.precision(-0.02, samples, [model(*it) for it in samples], closeness)
    assert found.tradeoff.best.raised == {"1": "int8"}
    pasted(found.code, model=(mended := copy.deepcopy(model)).blocks, config=config, quantize_=quantize_)
    after = sum(closeness(mended(*it), model(*it)) for it in samples[2::3]) / 2
    assert -0.02 < after == pytest.approx(found.tradeoff.best.held_out, rel=0.01)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = with_a_loud_channel()
        self.register_buffer("last", torch.zeros(32, 32))

    def forward(self, x):
        self.last.copy_(result := self.layers(x) + self.last / 2)
        return result


def test_a_loss_that_float_has_too_is_not_put_down_to_a_layer(session):
    quantize(Remembers(), noise(32, 32, count=6))  # Calibration leaves its last result in the buffer.
    found = session.precision(25)
    assert not found and "so the loss is not in the rounding" in found.verdict
    assert "calibrated on the held-out samples" in found.verdict


def test_a_trained_model_is_ranked_and_nothing_is_called_proved(session):
    model, batches = with_a_loud_channel(), noise(32, 32)
    exported = torch.export.export(model, batches[0]).module()
    prepared = prepare_qat_pt2e(exported, xnnpack_quantizer(is_qat=True, is_per_channel=False))
    prepared(*batches[0])
    move_exported_model_to_eval(convert_pt2e(prepared))
    result = session.precision(25).tradeoff
    assert {"2", "3"} == set(result.best.raised) == {cost.name for cost in result.costs[:2]}
    assert finding(session, "precision.reached").proof is None


def test_bad_requests_name_their_cause(session):
    quantize(with_a_loud_channel(), batches := noise(4, 32))
    for arguments, message in [
        ({"target": float("nan")}, "not nan"),
        ({"target": 95, "metric": "agreement"}, "share"),
        ({"metric": abs}, "need the `samples`"),
        ({"samples": noise(5, 5)}, r"float32\[5, 5\]"),
        (
            {"target": 1, "samples": batches, "metric": lambda output, label: 1 / 0},
            "metric.*ZeroDivisionError",
        ),
    ]:
        with pytest.raises(ObservatoryError, match=message):
            session.precision(**arguments)


@pytest.mark.qnn
@pytest.mark.xfail(EXECUTORCH >= (1, 7), reason="a layer in blocks becomes a convolution", strict=True)
def test_qnn_keeps_the_users_submodule_configs_and_blocks(session):
    from executorch.backends.qualcomm.quantizer.quantizer import ModuleQConfig, QuantDtype

    def in_blocks():
        quantizer = qnn_quantizer()
        quantizer.set_default_quant_config(QuantDtype.use_16a4w_block)
        quantizer.set_block_size_map({f"linear_{at}": (1, 16) for at in (1, 2, 3)})
        whole = ModuleQConfig(QuantDtype.use_16a8w, is_linear_per_channel=True)
        quantizer.set_submodule_qconfig_list([(lambda node: node.name in ("linear", "linear_4"), whole)])
        return quantizer

    session._lenses()["precision"].config.dearest_recipe = 1
    model, batches = with_a_loud_channel(10), noise(32, 32, count=6)
    quantize(model, batches, in_blocks())
    found = session.precision(25)
    assert {"3"} <= found.tradeoff.best.raised.keys() < {"1", "2", "3"}
    mended = pasted(found.code, quantizer=in_blocks())["quantizer"]
    assert measured(model, quantize(model, batches, mended), batches) > 25


def recipe_quantizer():
    from executorch.backends.qualcomm.quantizer.quant_recipe import QuantGranularity, QuantRecipe
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype
    from torchao.quantization.pt2e import MinMaxObserver

    quantizer = qnn_quantizer()
    quantizer.set_recipe(QuantRecipe(QuantDtype.use_8a8w, False, MinMaxObserver, QuantGranularity.PER_TENSOR))
    return quantizer


@pytest.mark.qnn
def test_a_qnn_recipe_gets_16_bits_where_it_needs_them(session):
    session._lenses()["precision"].config.dearest_recipe = 1
    model, batches = with_a_loud_channel(30), noise(32, 32, count=6)
    quantize(model, batches, recipe_quantizer())
    found = session.precision(27)
    assert found.tradeoff.best.raised == {"2": "16a8w", "3": "16a8w"}
    mended = pasted(found.code, quantizer=recipe_quantizer())["quantizer"]
    after = measured(model, quantize(model, batches, mended), batches)
    assert 27 < after == pytest.approx(found.tradeoff.best.sqnr, abs=0.01)


@pytest.mark.qnn
def test_16_bits_throughout_are_only_other_arguments_and_need_no_list(session):
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype

    quantizer = qnn_quantizer()
    quantizer.set_default_quant_config(QuantDtype.use_8a8w)
    quantize(with_a_loud_channel(30), noise(32, 32, count=6), quantizer)
    found = session.precision(27)
    assert found.tradeoff.best.name == "16a8w throughout" and not found.tradeoff.costs
    assert "QuantDtype.use_16a8w" in found.diff and "with_precision" not in found.diff


@pytest.mark.qnn
def test_an_old_chip_is_not_offered_16_bit_weights(session):
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset

    quantize(with_a_loud_channel(), noise(8, 32), QnnQuantizer(soc_model=QcomChipset.SA8295))
    found = session.precision(70)
    assert "16a16w" not in str(found.tradeoff.points) and "nothing above 16a8w for this chip" in found.verdict


@pytest.mark.qnn
@pytest.mark.slow
def test_build_executorch_binary_is_given_a_quantizer(tmp_path):
    (script := tmp_path / "export.py").write_text(
        """\
import torch
from executorch.backends.qualcomm.export_utils import QnnConfig, build_executorch_binary
from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(3))).requires_grad_(False)
model[0].weight[3] *= 30
model[1].weight[:, 3] /= 30
config = QnnConfig(soc_model="SM8650", build_folder="build-x86", enable_x86_64=True)
build_executorch_binary(model, config, "model", [(torch.randn(32, 32),)], QuantDtype.use_8a8w)
"""
    )
    run = processes.warm("fix", "--target-db", 27, "--apply", script, cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    assert "custom_quantizer=with_precision(make_quantizer(" in "".join(script.read_text().split())
    assert "16a8w throughout" in run.stdout


def test_an_archive_shows_the_search_without_the_pipeline(tmp_path):
    with observatory.session("kept", tmp_path / "a.obs") as session:
        quantize(with_a_loud_channel(), noise(32, 32))
        code = session.precision(30).code
    read = observatory.open(tmp_path / "a.obs")[-1]
    assert code in finding(read, "precision.reached").fix
    assert "recommended" in set(read.view("precision").to_frame("Settings")["kind"])
