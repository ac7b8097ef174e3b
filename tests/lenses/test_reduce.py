import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import PassResult
from torch import nn

import observatory
from observatory.lenses.reduce import Irreducible, output
from observatory.lenses.reduce.search import smaller_and_smaller
from tests.conftest import CASES
from tests.support import processes
from tests.support.models import (
    Apply,
    Net,
    alarms,
    example,
    export,
    finding,
    load,
    mended_in_1_7,
    qnn_spec,
    to_qnn,
)
from tests.support.phones import HAS_A_BRIDGE


@pytest.fixture
def unverified(monkeypatch):
    """Spares a test that is about something else the fresh process and its imports."""
    monkeypatch.setattr(output, "verify", lambda *arguments: None)


def operators(trial):
    return [str(node.target) for node in trial.export().graph.nodes if node.op == "call_function"]


def has_erf(trial):
    return "aten.erf.default" in operators(trial)


@pytest.mark.parametrize(
    ("case", "op"),
    [
        ("integer_remainder_sign", "remainder"),
        ("xnnpack_layout_pass_crash", "max_pool2d"),
        ("var_mean_not_core_aten", "var_mean"),
        pytest.param("htp_fp16_overflow", "mul", marks=pytest.mark.qnn),
    ],
)
@pytest.mark.slow
def test_a_case_reduces_to_a_script_that_fails_on_its_own(case, op, tmp_path):
    run = processes.warm("reduce", "-o", "out", CASES / f"{case}.py", cwd=tmp_path)

    assert run.returncode == 0, run.stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    script = (tmp_path / "out/repro.py").read_text()
    assert summary["verified"] and len(summary["ops"]) <= 3 and any(op in each for each in summary["ops"])
    assert "observatory" not in script and "Net" not in script
    assert script.strip() in (tmp_path / "out/report.md").read_text()
    assert summary["bracket"]["variations"]


def refuse_erf(module):
    for node in module.graph.nodes:
        if node.target == exir_ops.edge.aten.erf.default:
            raise NotImplementedError("erf is not supported")
    return PassResult(module, False)


def test_the_script_carries_the_users_pass_and_exits_0_once_the_fault_is_gone(session, tmp_path):
    with pytest.raises(Exception, match="refuse_erf"):
        to_edge(export(Apply(torch.erf))).transform([refuse_erf])
    result = session.reduce(session.findings[0], tmp_path / "out", bracket=False)

    assert (result.ops, result.modules, result.verified) == (["aten.erf.default"], ["mix.1"], True)
    assert not result.holds_user_data and not (tmp_path / "out/tensors.pt").exists()
    assert list(session.view("reduce").to_frame("Trials")["tried"])[:2] == ["the whole model", "1 operator"]
    mended = tmp_path / "mended.py"
    mended.write_text(result.script.replace("edge.aten.erf", "edge.aten.sin"))
    assert subprocess.run([sys.executable, mended]).returncode == 0


@mended_in_1_7
def test_a_fault_that_only_the_executed_input_shows_is_reduced(session, tmp_path, unverified):
    model = nn.Sequential(Apply(lambda x: x + 1), Apply(lambda x: x % 8), Apply(lambda x: x * 2)).eval()
    method = load(to_edge(torch.export.export(model, (torch.arange(12),))).to_executorch())
    method.execute([torch.arange(12)])
    method.execute([torch.arange(12) - 9])
    assert session.reduce(folder=tmp_path / "out", bracket=False).ops == ["aten.remainder.Scalar"]


@mended_in_1_7
def test_a_fault_that_needs_the_strides_of_the_example_is_reduced(session, tmp_path, unverified):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh()).eval(), torch.randn(1, 3, 8, 8).transpose(2, 3)
    edge = to_edge_transform_and_lower(torch.export.export(model, (x,)), partitioner=[XnnpackPartitioner()])
    load(edge.to_executorch()).execute([x])
    result = session.reduce(folder=tmp_path / "out", bracket=False)

    assert result.ops == ["aten.conv2d.default"] and not result.holds_user_data
    script = {"__name__": "repro"}
    exec(result.script, script)
    assert script["example"]()[0].stride() == x.stride() and script["attempt"]()


def test_the_findings_operator_is_tried_first_though_it_is_in_no_module(session, tmp_path, unverified):
    exported = torch.export.export(Apply(lambda x: x.sin().cos().erf().tanh()), example())
    with pytest.raises(Exception, match="refuse_erf"):
        to_edge(exported).transform([refuse_erf])
    result = session.reduce(session.findings[0], tmp_path / "out", bracket=False)
    assert [(it.operators, it.fails) for it in result.trials[:2]] == [(4, True), (1, True)]


def test_a_failure_in_the_quantizer_is_reduced(session, tmp_path, unverified):
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer
    from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e

    class Fussy(XNNPACKQuantizer):
        def annotate(self, model):
            if "erf" in model.code:
                raise KeyError("erf")

    with pytest.raises(KeyError):
        prepare_pt2e(export(Apply(torch.erf)).module(), Fussy())
    assert session.reduce(folder=tmp_path / "out", bracket=False).ops == ["aten.erf.default"]


def test_one_bad_operator_among_500_is_isolated_in_30_trials(session, tmp_path, unverified):
    layers = [nn.Tanh() if index % 2 else nn.Softsign() for index in range(250)]
    layers[171] = Apply(torch.erf)
    torch.export.export(nn.Sequential(*layers), example())

    def by_name(trial):
        return "erf" in trial.module.forward.__code__.co_names

    result = session.reduce(session.find("export")[0], tmp_path / "out", predicate=by_name, bracket=False)
    assert (result.started_with, result.ops) == (500, ["aten.erf.default"])
    assert len(result.trials) <= 30


@pytest.mark.parametrize("seed", range(20))
def test_the_search_ends_on_exactly_the_operators_that_are_needed(seed):
    units = [str(number) for number in range(500)]
    needed, trials = random.Random(seed).sample(units, 1 + seed % 3), []

    def fails(part):
        trials.append(part)
        return set(needed) <= set(part)

    *_, best = smaller_and_smaller(units, fails)
    assert set(best) == set(needed)
    assert len(trials) <= (18 if len(needed) == 1 else 100)


def modelled_hang(trial):
    """Agrees with each row of the report. No phone was seen to hang."""
    for node in trial.export().graph.find_nodes(op="call_function", target=torch.ops.aten.conv2d.default):
        dilation = node.args[5][0] if len(node.args) > 5 else 1
        if trial.precision == "fp16" and dilation > 24 and node.args[0].meta["val"].shape[1] > 512:
            return True
    return False


@pytest.mark.qnn
@pytest.mark.slow
def test_a_deeplab_head_reduces_to_one_convolution_and_the_bracket_says_what_matters(session, tmp_path):
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    to_qnn(DeepLabHead(960, 21).eval(), (torch.randn(1, 960, 9, 9),), qnn_spec(soc="SM8850"))
    hazard = finding(session, "hazards.dilated-convolution")
    result = session.reduce(hazard, tmp_path / "out", predicate=modelled_hang, variations={"dilation": [30]})

    assert (result.ops, result.modules, result.verified) == (["aten.conv2d.default"], ["0.convs.3.0"], True)
    assert set(result.bracket.matters) == {"dilation", "input channels", "precision"}
    table = session.view("reduce").to_frame("Bracket").set_index(["varied", "to"])
    assert (
        table.loc["dilation", 30]["outcome"].startswith("fails") and table.loc["dilation", 24]["seconds"] > 0
    )


def test_cut_edges_get_real_values_which_are_saved_only_if_the_fault_needs_them(
    session, tmp_path, unverified
):
    model = Net(Apply(torch.erf)).eval()
    torch.export.export(model, example())
    real = model.mix[0](model.stem(*example())).sum().item()

    def needs_the_data(trial):
        values = trial.inputs[0] if trial.inputs[0].shape[-1] == 8 else None
        return has_erf(trial) and (len(operators(trial)) > 1 or abs(values.sum().item() - real) < 1e-5)

    result = session.reduce(
        session.find("export")[0], tmp_path / "out", predicate=needs_the_data, bracket=False
    )
    assert result.ops == ["aten.erf.default"] and result.holds_user_data
    assert "tensors.pt holds real" in result.script
    [saved] = torch.load(tmp_path / "out/tensors.pt").values()
    assert saved.sum().item() == pytest.approx(real)


@pytest.mark.parametrize(
    ("fault", "symptom"), [(os.abort, "crashes (SIGABRT)"), (lambda: time.sleep(60), "hangs")]
)
def test_a_crash_or_a_hang_is_a_result(session, tmp_path, unverified, fault, symptom):
    export(Apply(torch.erf))

    def predicate(trial):
        return "erf" in trial.module.forward.__code__.co_names and fault()

    target = observatory.Finding("x", "error", "edge", "x", record=1, where=session.record(1).graph[-3].where)
    result = session.reduce(target, tmp_path / "out", predicate=predicate, bracket=False, trial_seconds=3)
    assert result.ops == ["aten.erf.default"] and result.symptom.startswith(symptom)


def test_a_script_that_segfaults_is_reduced_from_the_command_line(tmp_path, kind):
    (tmp_path / "crash.py").write_text(
        "import ctypes, torch\n"
        "from executorch.exir import to_edge\n"
        "open('runs', 'a').write('x')\n"
        "def fragile(module):\n"
        "    if any('tanh' in node.name for node in module.graph.nodes):\n"
        "        ctypes.string_at(0)\n"
        "model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Tanh(), torch.nn.Sigmoid())\n"
        "to_edge(torch.export.export(model, (torch.ones(1),))).transform([fragile])\n"
    )
    run = processes.warm("reduce", "-o", "out", "crash.py", cwd=tmp_path)

    assert run.returncode == 0, run.stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["ops"], summary["symptom"]) == (["aten.tanh.default"], "crashes (SIGSEGV)")
    assert (tmp_path / "runs").read_text() == "x" and str(tmp_path / "out") in run.stdout


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_spent_budget_or_an_interrupt_gives_the_best_so_far(session, tmp_path, unverified, interrupt):
    torch.export.export(nn.Sequential(Apply(torch.erf), *(nn.Tanh() for _ in range(15))), example())
    parent = os.getpid()

    def predicate(trial):
        if interrupt and len(operators(trial)) == 2:
            os.kill(parent, signal.SIGINT)
            time.sleep(60)
        return has_erf(trial)

    budget = {} if interrupt else {"trials": 3}
    result = session.reduce(session.find("export")[0], tmp_path / "out", predicate=predicate, **budget)
    assert len(result.ops) == 4 and ("interrupt" if interrupt else "budget") in result.stopped
    assert json.loads((tmp_path / "out/summary.json").read_text())["ops"] == result.ops


@pytest.mark.qnn
def test_a_trial_can_run_on_a_device(session, simulated, tmp_path, unverified):
    (tmp_path / "model.pte").write_bytes(to_qnn(export(), None).to_executorch().buffer)
    adb = simulated.simple_adb(tmp_path / "model.pte")
    adb.push(inputs=[example()])
    simulated.inject("watchdog")
    with pytest.raises(RuntimeError):
        adb.execute()

    # The injected fault strikes once, so the whole model runs well in the first trial.
    with pytest.raises(Irreducible, match=r"does not recur.*runs \(SQNR"):
        session.reduce(alarms(session)[0], tmp_path / "out")
    simulated.inject("watchdog")
    result = session.reduce(alarms(session)[0], tmp_path / "out", bracket=False, trials=1)
    assert result.symptom == "raises (device error 1007)"
    assert ("Device(QnnConfig(" if HAS_A_BRIDGE else "SimpleADB(QnnConfig(") in result.script


def test_what_cannot_be_reduced_says_why(session, tmp_path):
    with pytest.raises(Exception, match=r"(?i)data.dependent"):
        export(Apply(lambda x: x if x.sum() > 0 else -x))
    with pytest.raises(Irreducible, match="no graph to cut"):
        session.reduce(folder=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_predicate_that_cannot_be_written_out_says_why(session, tmp_path):
    export(Apply(torch.erf))
    result = session.reduce(
        session.record(1), tmp_path / "out", predicate=lambda it: has_erf(it), bracket=False
    )
    assert result.ops == ["aten.erf.default"] and "lambda" in result.problem and not result.verified


def test_a_folder_with_other_content_is_never_touched(session, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/repro.py").write_text("mine")
    with pytest.raises(observatory.ObservatoryError, match="other content"):
        session.reduce(folder=tmp_path / "out")
    assert (tmp_path / "out/repro.py").read_text() == "mine"


def test_reducing_needs_a_live_session():
    with observatory.session() as session:
        load(to_edge(export()).to_executorch())
    with pytest.raises(observatory.ObservatoryError, match="while the session is recording"):
        session.reduce()
