"""Targets for size and time. Each patch is applied, and the patched script's own figures are the truth."""

import runpy
import textwrap

import pytest
import torch
from torch import nn

from observatory import ObservatoryError
from observatory.backends.xnnpack_knobs import XnnpackKnobs
from observatory.notebook.fixes import fix_of
from observatory.pipeline.editing.settings import Level
from observatory.pipeline.running.runners import Built
from observatory.pipeline.running.timing import time_side_by_side
from observatory.pipeline.samples import Sample
from tests.lenses.test_precision import on_xnnpack, with_a_loud_channel
from tests.support import processes
from tests.support.models import finding, mended_in_1_7, needs_the_tracer
from tests.support.quantizing import noise, quantize, sqnr

HEAD = """\
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)
torch.set_grad_enabled(True)
"""
STATIC_INT8 = """\
quantizer = xnnpack.XNNPACKQuantizer()
quantizer.set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
quantizer.SUPPORTED_PATTERNS = [it for it in quantizer.SUPPORTED_PATTERNS if "bn" not in it.name]
prepared = prepare_pt2e(exported.module(), quantizer)
prepared(inputs[0])
exported = torch.export.export(convert_pt2e(prepared), (inputs[0],))
"""
TAIL = """\
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")
got = torch.cat([method.execute((x,))[0].clone() for x in inputs])
want = torch.cat([model(x) for x in inputs])
"""
TAGGER = """\
model = nn.Sequential(nn.Embedding(4000, 64, padding_idx=0), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 16))
inputs = [torch.randint(4000, (1, 64)) for _ in range(6)]
"""


class Script:
    def __init__(self, path, model, quantization="", tail=TAIL):
        export = "exported = torch.export.export(model, (inputs[0],))\n"
        self.path = path / "export.py"
        self.path.write_text(HEAD + textwrap.dedent(model) + export + quantization + textwrap.dedent(tail))
        self.before = runpy.run_path(str(self.path))

    def patched(self, fix):
        """The globals that the patched script leaves."""
        [file] = fix.patches[0].files
        self.path.write_bytes(file.after)
        return runpy.run_path(str(self.path))


def added_lines(fix):
    return sum(line.startswith("+") for line in fix.diff.splitlines()) - 1


def test_an_embedding_is_quantized_beside_the_users_own_quantization(session, tmp_path):
    script = Script(tmp_path, TAGGER, STATIC_INT8)
    found = session.precision(target_mb=0.4)
    own, best = found.tradeoff.points[0], found.tradeoff.best
    assert own.size == len(script.before["program"].buffer) > 1e6
    assert own.least - 1.1 < found.tradeoff.target <= own.least - 1
    assert "You gave no target for accuracy" in found.verdict and "int8 embeddings" in found.verdict
    [chart, *_] = (it for it in session._lenses()["precision"].views(session) if it.type == "chart")
    assert chart.title == "Accuracy against size"
    drawn = {it.name: (*it.x, *it.y) for it in chart.series}
    assert drawn["target"] == (0.4, found.tradeoff.target) and drawn["recommended"] == (
        best.size / 1e6,
        best.score,
    )

    after = script.patched(found)
    assert len(after["program"].buffer) == best.size < 0.4e6 and added_lines(found) <= 19
    assert sqnr(after["want"], after["got"]) == pytest.approx(best.sqnr, abs=0.01)
    assert torch.equal(after["want"], script.before["want"])


@pytest.mark.slow
def test_a_plain_fix_cures_an_embedding_that_was_left_in_float(session, tmp_path):
    script = Script(tmp_path, TAGGER, STATIC_INT8)
    after = script.patched(session.fix(finding(session, "layers.left-in-float")))
    assert len(after["program"].buffer) < len(script.before["program"].buffer) / 3
    assert sqnr(after["want"], after["got"]) > 25


@pytest.mark.slow
def test_a_float_model_with_a_tied_weight_is_quantized_in_both_of_its_methods(session, tmp_path):
    model = """\
    model = nn.Sequential(nn.Embedding(2000, 64), nn.Linear(64, 64)).eval()
    head = nn.Sequential(nn.Linear(64, 2000, bias=False)).eval()
    head[0].weight = model[0].weight
    inputs = [torch.randint(2000, (1, 8)) for _ in range(3)]
    """
    tail = """\
    methods = {"encode": exported, "score": torch.export.export(head, (torch.randn(1, 8, 64),))}
    program = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()]).to_executorch()
    loaded = Runtime.get().load_program(program.buffer)
    encode, score = loaded.load_method("encode"), loaded.load_method("score")
    got = torch.cat([score.execute(encode.execute((x,)))[0].clone() for x in inputs])
    want = torch.cat([head(model(x)) for x in inputs])
    """
    script = Script(tmp_path, model, tail=tail)
    found = session.precision(target_mb=0.35)
    assert found.tradeoff.target == 30 and "default for a float model" in found.verdict
    assert len(found.tradeoff.tried) == 2  # Only the recipe that can fit is lowered.
    after = script.patched(found)
    assert len(after["program"].buffer) < 0.35e6 < len(script.before["program"].buffer) / 2
    assert sqnr(after["want"], after["got"]) > 30


@pytest.mark.slow
def test_a_layer_stays_in_float_only_where_the_whole_recipe_falls_short(session, tmp_path):
    model = """\
    model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 32), nn.Linear(32, 32), nn.Linear(32, 256)).eval()
    model[1].weight.data[3] *= 300
    model[2].weight.data[:, 3] /= 300
    inputs = [torch.randn(8, 256) for _ in range(6)]
    """
    script = Script(tmp_path, model)
    found = session.precision(30, target_mb=0.15)
    assert found.tradeoff.best.raised == {"2": "float"}
    after = script.patched(found)
    assert len(after["program"].buffer) < 0.15e6 and sqnr(after["want"], after["got"]) > 30


@pytest.mark.slow
def test_for_a_size_the_layer_that_stays_in_float_is_the_small_one_though_it_works_most(session, tmp_path):
    model = """\
    class FirstTokens(nn.Module):
        def forward(self, x):
            return x[:8]

    model = nn.Sequential(nn.Linear(64, 64), FirstTokens(), nn.Linear(64, 256)).eval()
    inputs = [torch.randn(1024, 64) for _ in range(6)]
    """
    Script(tmp_path, model)
    found = session.precision(42.5, target_mb=0.05)
    assert found and found.tradeoff.best.raised == {"0": "float"}


PROJECTIONS = """\
class Projection(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.randn(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


class Clamped(Projection):
    def forward(self, x):
        return super().forward(x).clamp(-6, 6)


model = nn.Sequential(Projection(128, 512), Projection(512, 64), Clamped(64, 8)).eval()
inputs = [torch.randn(1, 8, 128) for _ in range(6)]
"""


def test_a_linear_layer_under_another_name_is_replaced_so_that_it_can_be_quantized(session, tmp_path):
    script = Script(tmp_path, PROJECTIONS)
    found = session.precision(30, target_mb=0.15)
    assert '"Projection"' in found.diff and '"Clamped"' not in found.diff
    after = script.patched(found)
    assert len(after["program"].buffer) < 0.15e6 < len(script.before["program"].buffer) / 2
    assert sqnr(script.before["want"], after["got"]) > 30
    assert type(after["model"][0]).__name__ == "Projection"


def test_convolutions_are_quantized_too_and_a_size_out_of_reach_says_what_is_left(session, tmp_path):
    model = """\
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Conv2d(64, 32, 3)).eval()
    inputs = [torch.randn(1, 64, 8, 8) for _ in range(6)]
    """
    Script(tmp_path, model)
    found = session.precision(target_mb=0.01)
    assert not found and not found.diff and "in_int8" in found.code
    assert found.tradeoff.best.size < found.tradeoff.points[0].size / 3
    assert "The largest layers of your program are `0`" in found.verdict


@needs_the_tracer
@mended_in_1_7
def test_constant_work_is_folded_to_reach_a_time_and_nothing_is_quantized(session, tmp_path):
    model = """\
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(512, 512))
            self.down, self.up = nn.Parameter(torch.randn(512, 64)), nn.Parameter(torch.randn(64, 512))

        def forward(self, x):
            return nn.functional.linear(x, (self.weight + self.down @ self.up).erf())

    model, inputs = Adapted().eval(), [torch.randn(1, 512) for _ in range(2)]
    """
    script = Script(tmp_path, model)
    session.measure_layers()
    own = session.precision(target_ms=1e4).tradeoff.points[0]
    found = session.precision(target_ms=own.latency * 1e3 / 4)
    assert found.tradeoff.best.name == "constants folded" and added_lines(found) == 2
    after = script.patched(found)
    assert after["program"].executorch_program.execution_plan[0].operators == []
    assert sqnr(after["want"], after["got"]) > 100


def test_two_programs_differ_in_time_only_beyond_the_noise():
    def built(depth):
        from executorch.exir import to_edge

        model = nn.Sequential(*(nn.Tanh() for _ in range(depth)))
        return Built(to_edge(torch.export.export(model, tuple(inputs))).to_executorch().buffer)

    inputs = [torch.randn(20_000)]
    [(one, eight)] = time_side_by_side([built(1), built(8)], [Sample(inputs)], 60).results
    assert one.differs_from(eight) and one.seconds < eight.seconds
    assert not one.differs_from(one._replace(seconds=one.seconds * 1.03))


def test_a_whole_model_option_comes_before_any_list_of_layers(session, tmp_path):
    model = """\
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)).eval()
    inputs = [torch.randn(16, 32) * scale for scale in (1, 9, 5, 7, 3, 8)]
    """
    script = Script(tmp_path, model, STATIC_INT8)
    found = session.precision(0.8, metric="agreement", target_db=30)
    assert added_lines(found) <= 3 and "is_per_channel=True, is_dynamic=True" in found.diff
    assert len(found.tradeoff.tried) == 2 and not found.tradeoff.costs
    after = script.patched(found)
    assert sqnr(script.before["want"], script.before["got"]) < 10 < 30 < sqnr(after["want"], after["got"])


def test_more_bits_that_make_it_worse_end_the_search_with_the_layer_at_fault(session, monkeypatch):
    """The level is a stand-in for a backend's faulty one: it claims 16 bits, and rounds the weights to 3."""
    faulty, real_start, real_statements = (
        Level("int16", 16, 16),
        XnnpackKnobs.__init__,
        XnnpackKnobs.statements,
    )

    def start(knobs, *arguments):
        real_start(knobs, *arguments)
        knobs.options, knobs.levels = [], [faulty, *knobs.levels]

    def statements(knobs, setting, writer):
        if setting.throughout == faulty:
            return knobs._global({"weight_qmin": -3, "weight_qmax": 3}, writer)
        return real_statements(knobs, setting, writer)

    monkeypatch.setattr(XnnpackKnobs, "__init__", start)
    monkeypatch.setattr(XnnpackKnobs, "statements", statements)
    model = with_a_loud_channel(1, depth=3)
    model[0].bias[::8], model[0].weight[::8], model[1].weight[:, ::8] = 0, 0, 2
    quantize(model, noise(32, 32))
    found = session.precision(60)
    diagnosis = finding(session, "precision.worse-with-more-bits")
    assert not found and diagnosis.where.module == "1" and "only its weights" in diagnosis.detail
    assert len(found.tradeoff.tried) == 1


def test_a_bad_target_names_its_cause(session):
    with pytest.raises(ObservatoryError, match="to_executorch"):
        session.precision(target_mb=1)
    on_xnnpack(nn.Linear(4, 4), noise(1, 4)[0])
    for arguments, message in [
        ({"target_mb": 0}, "size in MB above 0"),
        ({"target_ms": float("inf")}, "time in ms above 0"),
        ({"target_mb": "80"}, "not '80'"),
        ({"target": 20, "target_db": 20}, "either"),
        ({"metric": "agreement", "target_mb": 1}, "needs a `target`"),
    ]:
        with pytest.raises(ObservatoryError, match=message):
            session.precision(**arguments)
    assert "meets 1 MB as it is" in session.precision(target_mb=1).verdict


def test_the_command_proves_a_size_at_the_accuracy_that_the_unpatched_model_had(tmp_path):
    script = Script(tmp_path, TAGGER)
    run = processes.warm("fix", "--target-mb", 0.4, "--apply", script.path, cwd=tmp_path)
    assert run.returncode == 0 and "so it is 30 dB" in run.stdout, run.stdout
    after = runpy.run_path(str(script.path))
    assert len(after["program"].buffer) < 0.4e6 and sqnr(after["want"], after["got"]) > 30
    refused = processes.warm("fix", "--target-ms", -1, script.path, cwd=tmp_path)
    assert refused.returncode == 2 and "--target-ms is a time in ms above 0, not -1." in refused.stdout


def test_the_magic_takes_the_flags_of_the_command(session, tmp_path):
    Script(tmp_path, TAGGER)
    result = fix_of(session, "20 --target-top1=0.5 --target-mb 5").tradeoff
    assert (result.least_db, result.target, result.most_bytes) == (20, 0.5, 5e6)
    with pytest.raises(ObservatoryError, match=r"`--target-ms` with a number; not '--target-gb 1'"):
        fix_of(session, "--target-gb 1")
