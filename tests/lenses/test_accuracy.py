"""The ladder: its inputs, its figures, and that it leaves the user's run alone."""

import copy
import gc
import os
import signal
import subprocess
import sys
import time
import weakref

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

import observatory
from observatory.analysis.programs import ladders
from observatory.lens import ObservatoryError
from tests.support import device_model, models
from tests.support.models import EXECUTORCH, Apply, Net, alarms, example, finding, load, mended_in_1_7
from tests.support.quantizing import ladder, noise, quantize, sqnr


def int8_pipeline():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.ReLU(True), nn.Flatten(), nn.Linear(80, 5)
    )
    converted = quantize(model, batches := noise(2, 4, 12))
    program = models.to_xnnpack(torch.export.export(converted, batches[0])).to_executorch()
    method, inputs = load(program), [torch.randn(2, 4, 12) for _ in range(3)]
    outputs = [method.execute([each])[0] for each in inputs]
    return {
        "model": model,
        "converted": converted,
        "pte": program.buffer,
        "inputs": inputs,
        "outputs": outputs,
    }


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    with observatory.session("int8", tmp_path_factory.mktemp("int8") / "run.obs") as session:
        made = int8_pipeline()
        random_state = torch.get_rng_state()
        made["ladder"] = ladder(session)
        labels = [made["model"](each).argmax(-1) for each in made["inputs"]]
        labels[0] = (labels[0] + 1) % 5
        made["scored"] = session.accuracy(made["inputs"], labels)
    return {**made, "session": session, "drew": not torch.equal(random_state, torch.get_rng_state())}


def test_the_figures_equal_an_independent_calculation(int8):
    rungs = {rung.name: rung for rung in int8["ladder"].rungs}
    eager, converted = (
        torch.cat([int8[it](each) for each in int8["inputs"]]) for it in ("model", "converted")
    )
    runtime = torch.cat(int8["outputs"])
    assert list(rungs) == ["eager", "exported", "quantized", "edge", "runtime"]
    assert rungs["quantized"].sqnr == pytest.approx(sqnr(eager, converted))
    assert rungs["runtime"].sqnr == pytest.approx(sqnr(eager, runtime))
    assert rungs["runtime"].against_first[0].max_error == pytest.approx((eager - runtime).abs().max().item())
    assert not alarms(int8["session"])


def test_watching_changes_nothing(int8):
    bare = int8_pipeline()
    assert not int8["drew"]
    assert bare["pte"] == int8["pte"]
    torch.testing.assert_close(bare["model"].state_dict(), int8["model"].state_dict(), rtol=0, atol=0)


def test_labels_score_every_rung_and_the_runtime_is_run_for_them(int8):
    scored = int8["scored"]
    assert (scored.metric, scored.rungs[0].score) == ("top1", pytest.approx(4 / 6))
    assert scored.rungs[-1].name == "runtime"
    assert scored.rungs[-1].sqnr == pytest.approx(int8["ladder"].rungs[-1].sqnr)


def test_batchnorm_folding_and_in_place_ops_blame_no_layer(int8):
    layers = int8["scored"].layers
    assert {"0", "4"} <= {layer.where.module for layer in layers}
    assert min(min(it.own, it.accumulated) for it in layers if it.where.module != "4") > 25


def test_views_and_metrics_need_no_torch(int8):
    script = f"""
import sys, observatory
session = observatory.open({str(int8["session"].path)!r})[0]
for lens in (session._lenses()[name] for name in ("accuracy", "quantization")):
    views = [*lens.views(session), *(it for record in session.records for it in lens.record_views(session, record))]
    print(*(view.to_json()["title"] for view in views), *(it.name for it in lens.metrics(session)), sep="\\n")
print(session.findings)
assert "torch" not in sys.modules
"""
    titles = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    wanted = {"Accuracy of forward", "Figures", "Layers", "Error along the depth", "Own SQNR", "Tensors"}
    assert wanted | {"top1 of forward, runtime"} <= set(titles.splitlines())


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)

    def forward(self, tokens, extra, *, gain, repeat):
        scores = self.head(self.embed(tokens) * gain + extra["bias"][0]) * repeat
        return {"scores": scores, "more": (scores.argmax(-1), None)}


def test_nested_integer_and_keyword_inputs_and_outputs(session):
    model, tokens, extra = Tagger().eval(), torch.randint(20, (2, 7)), {"bias": [torch.randn(8)]}
    exported = torch.export.export(model, (tokens, extra), {"repeat": 2, "gain": torch.ones(1)})
    load(to_edge(exported).to_executorch()).execute(
        [tokens.flip(1).contiguous(), extra["bias"][0], 2, torch.rand(1)]
    )
    scores, best = ladder(session).rungs[-1].against_first
    assert (scores.output, best.output) == ("output['scores']", "output['more'][0]")
    assert scores.sqnr > 100
    assert best.unequal == 0
    labels = model(tokens, extra, gain=torch.ones(1), repeat=2)["more"][0]
    labels[:, 2:], labels[0, 0] = -100, (labels[0, 0] + 1) % 20
    sample = {"gain": torch.ones(1), "extra": extra, "repeat": 2, "tokens": tokens}
    assert [rung.score for rung in session.accuracy([sample], [labels], "masked_token").rungs] == [0.75] * 4
    assert not session.findings


@mended_in_1_7
def test_each_method_has_its_own_ladder(session):
    edge = to_edge(
        {"right": models.export(), "wrong": models.export(Apply(lambda x: x * (torch.arange(-4, 4) % 3)))}
    )
    program = edge.to_executorch()
    for name in ("right", "wrong"):
        load(program, name).execute(example())
    [found] = alarms(session)
    data = session.record(found.record).data
    assert (data["method"], data["dropped"], found.where.op) == ("wrong", "runtime", "aten.remainder.Scalar")
    assert data["sqnr"] < 20
    assert {it.method: it.dropped for _, it in ladders(session)} == {"right": "", "wrong": "runtime"}


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(8))

    def forward(self, x):
        self.total.add_(x.detach().mean(0))
        return x * self.total


def test_buffers_carry_over_between_calls_of_each_instance(session):
    model = Net(Average()).eval()
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    program = to_edge(torch.export.export(model, example())).to_executorch(config)
    first, second = load(program), load(program)
    for method in (first, second, first):
        method.execute([torch.randn(3, 4)])
    assert ladder(session).samples == 3
    assert torch.equal(model.mix[1].total, torch.ones(8))
    model(*example())
    first.execute(example())
    assert ladder(session).samples == 4
    assert ladder(session).sqnr > 100
    assert not alarms(session)


def test_the_calls_of_a_stateful_method_beyond_those_compared_are_unchecked(session):
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    method = load(to_edge(torch.export.export(Average(), (torch.ones(1, 8),))).to_executorch(config))
    for _ in range(60):
        method.execute([torch.ones(1, 8)])
    assert session.unchecked == []
    for _ in range(10):
        method.execute([torch.ones(1, 8)])
    assert session.unchecked == [
        "Accuracy of `forward`: It has state, and its later calls were not compared."
    ]


def test_a_long_loop_is_sampled_and_later_calls_are_still_seen(session):
    method = load(to_edge(models.export(Apply(lambda x: x + (x.sum() * 0 + 1).long()))).to_executorch())
    for _ in range(300):
        method.execute(example())
    assert ladder(session).samples == 16 + len([32, 64, 128, 256])
    assert "20 of 300 calls" in ladder(session).skipped[0] and not session.unchecked


def test_later_changes_do_not_reach_the_replay_and_a_deleted_model_is_freed(session):
    model, (given,) = Net().eval(), example()
    method = load(to_edge(torch.export.export(model, (given,))).to_executorch())
    [output] = method.execute([given])
    for changed in (given, output, model.stem.weight.data):
        changed.zero_()
    gone = weakref.ref(model), weakref.ref(model.head.weight)
    del model
    gc.collect()
    assert [each() for each in gone] == [None, None]
    assert ladder(session).sqnr > 100


def test_weights_that_change_after_export_are_no_fault(session):
    model = Net().eval()
    exported = torch.export.export(model, example())
    model.load_state_dict(Net().state_dict())
    load(to_edge(exported).to_executorch()).execute(example())
    assert not alarms(session)
    [ran] = [it for _, it in ladders(session) if it.rungs[-1].name == "runtime"]
    assert "weights changed" in ran.skipped[0]
    assert ran.sqnr > 100


def test_control_flow_and_dynamic_shapes(session):
    block = Apply(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    exported = models.export(block, dynamic_shapes=({0: torch.export.Dim("batch", max=8)},))
    method = load(to_edge(exported).to_executorch())
    for rows in (2, 5):
        method.execute([torch.randn(rows, 4) * 9])
    assert len(ladder(session).rungs) == 4
    assert not session.findings


def test_a_result_that_is_nothing_but_rounding_is_a_finding(session):
    model = nn.Sequential(nn.Linear(4, 64), nn.LayerNorm(64), Apply(lambda x: x.mean(-1))).eval()
    rows = (torch.randn(256, 4),)
    load(to_edge(torch.export.export(model, rows)).to_executorch()).execute(rows)
    assert ladder(session).sqnr < 20
    assert [(it.code, it.where.module) for it in alarms(session)] == [("accuracy.sensitive", "2")]


def test_a_model_that_amplifies_rounding_a_little_is_no_alarm(session):
    model = nn.Sequential(nn.Linear(4, 64), nn.LayerNorm(64), Apply(lambda x: x.mean(-1) + 1e-5)).eval()
    rows = (torch.randn(256, 4),)  # The rounding of a few rows is a matter of luck.
    load(to_edge(torch.export.export(model, rows)).to_executorch()).execute(rows)
    assert 20 < ladder(session).sqnr < 60
    assert not alarms(session)


def test_beyond_the_memory_budget_it_says_so(tmp_path):
    with observatory.session(
        "small", tmp_path / "a.obs", config={"accuracy": {"memory_mb": 0.0001}}
    ) as session:
        models.export()
    assert "`accuracy.memory_mb`" in finding(session, "accuracy.skipped").detail


def test_old_copies_make_room_once_they_have_been_replayed(tmp_path, request):
    gc.disable()  # Or a collection that happens to come would free them.
    request.addfinalizer(gc.enable)
    with observatory.session("many", tmp_path / "a.obs", config={"accuracy": {"memory_mb": 1}}) as session:
        for _ in range(5):
            torch.export.export(nn.Linear(256, 256), (torch.ones(1, 256),))
    assert len(ladders(session)) == 5
    assert not session.findings


def test_a_program_that_was_exported_before_the_session_and_changes_its_input(tmp_path):
    exported = torch.export.export(Apply(lambda x: x.add_(1) * 2), example())
    with observatory.session("late", tmp_path / "a.obs") as session:
        load(to_edge(exported).to_executorch()).execute(example())
    assert [rung.name for rung in ladder(session).rungs] == ["exported", "edge", "runtime"]
    assert ladder(session).sqnr > 100


def in_the_worker(act):
    parent = os.getpid()
    return Apply(lambda x: x if os.getpid() == parent else act(parent))


def test_beyond_the_time_budget_it_says_so(tmp_path):
    with observatory.session("slow", tmp_path / "a.obs", config={"accuracy": {"seconds": 0.5}}) as session:
        models.export(in_the_worker(lambda _: time.sleep(60)))
    assert "`accuracy.seconds`" in finding(session, "accuracy.skipped").detail


def test_a_replay_can_be_interrupted(session):
    models.export(in_the_worker(lambda parent: (os.kill(parent, signal.SIGINT), time.sleep(60))))
    ladder(session)
    assert "interrupted" in finding(session, "accuracy.skipped").detail


def test_samples_and_a_metric_in_the_config(tmp_path):
    def spread(output, label):
        return output.std()

    model, samples = Net().eval(), noise(3, 4, count=2)
    config = {"accuracy": {"samples": samples, "metric": spread}}
    with observatory.session("own", tmp_path / "a.obs", config=config) as session:
        torch.export.export(copy.deepcopy(model), example())
    assert (ladder(session).inputs, ladder(session).metric) == ("2 samples of yours", "spread")
    assert ladder(session).rungs[1].score == pytest.approx(sum(model(*it).std().item() for it in samples) / 2)


def test_asked_for_with_no_samples_it_takes_the_calls_that_were_made(session):
    model = Net().eval()
    method = load(to_edge(torch.export.export(model, example())).to_executorch())
    for inputs in noise(3, 4, count=3):
        method.execute(inputs)
    assert not session.findings
    asked = session.accuracy()
    assert (asked.inputs, asked.rungs[-1].name) == ("3 inferences of yours", "runtime")


@pytest.mark.skipif(EXECUTORCH == (1, 4), reason="its Runtime takes no .ptd file")
def test_a_program_with_its_weights_in_a_ptd_is_run_on_the_users_samples(session):
    to_edge(models.export()).to_executorch(ExecutorchBackendConfig(external_constants=True))
    asked = session.accuracy(noise(3, 4, count=2))
    assert (asked.rungs[-1].name, asked.omissions, asked.drops) == ("runtime", [], [])


def test_bad_requests_name_their_cause(session):
    with pytest.raises(ObservatoryError, match="no exported model"):
        session.accuracy()
    models.export()
    for arguments, message in [
        ((torch.ones(3, 4),), "is a list"),
        (([torch.ones(2, 2)],), r"float32\[2, 2\], but `forward` was exported for float32\[3, 4\]"),
        (([example()], [1, 2]), "1 sample and 2 labels"),
        (([example()], [1], "best"), "'best'"),
    ]:
        with pytest.raises(ObservatoryError, match=message):
            session.accuracy(*arguments)
    with pytest.raises(ObservatoryError, match="no quantized model"):
        session.precision()


@pytest.mark.qnn
def test_outputs_pulled_from_a_device_are_the_last_rung(simulated, session, tmp_path):
    (pte := tmp_path / "net.pte").write_bytes(device_model.lower())
    adb = simulated.simple_adb(pte)
    adb.push(inputs=device_model.samples(2))
    adb.execute()
    adb.pull(str(tmp_path))
    last = ladder(session).rungs[-1]
    assert (last.name, len(last.against_first), ladder(session).samples) == ("device", 2, 2)
    assert "simulated" in last.label
    assert 40 < last.sqnr < 90
    assert not alarms(session)
