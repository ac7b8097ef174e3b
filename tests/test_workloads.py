"""Whole pipelines as people write them. Those that download a model run only with OBSERVATORY_WORKLOADS=1."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import observatory
from observatory.analysis.programs import ladders
from tests.support import processes
from tests.support.models import alarms

WORKLOADS = Path(__file__).parent / "workloads"


def recorded(name, folder):
    run = processes.warm("run", "-o", "run.obs", WORKLOADS / f"{name}.py", cwd=folder)
    assert run.returncode == 0, run.stdout
    session = observatory.open(folder / "run.obs")[-1]
    assert alarms(session) == []
    return session


def stages(session):
    return {region.name for region in session.tree()}


def test_the_recipe_api_is_recorded_from_export_to_inference(tmp_path):
    session = recorded("recipe", tmp_path)
    assert stages(session) == {"export", "quantization", "edge", "device"}
    assert [each.kind for each in session.find("inference")[0].lineage()][-1] == "export"


def test_qat_in_a_multi_method_program_raises_no_alarm(tmp_path):
    session = recorded("qat_methods", tmp_path)
    assert list(session.find("program")[0].graphs) == ["encode", "decode"]
    assert session.find("calibration")[0].data["batches"] == 10
    assert [each.data["method"] for each in session.find("inference")] == ["encode", "decode"]


@pytest.mark.skipif(not importlib.util.find_spec("tosa_serializer"), reason="tosa-tools is not installed")
def test_tosa_gets_passes_partitions_and_reasons(tmp_path):
    session = recorded("arm_tosa", tmp_path)
    view = session.view("delegation")
    assert set(view.to_frame("Partitions of forward")["backend"]) == {"TOSABackend"}
    assert list(view.to_frame("Left on the CPU in forward")["module"]) == ["4"]
    assert sum("delegate" in [it.kind for it in run.ancestors()] for run in session.find("pass")) > 50


@pytest.mark.workload
@pytest.mark.parametrize("name", ["distilbert", "dinov2", "distilgpt2"])
def test_a_pretrained_model_raises_no_false_alarm(name, tmp_path):
    assert {"export", "edge", "device"} <= stages(recorded(name, tmp_path))


@pytest.mark.workload
@pytest.mark.parametrize(
    ("name", "rungs", "planted"),
    [
        ("smollm2", ["eager", "embedding", "linears"], "generation.position"),
        ("whisper", ["eager", "exported", "edge"], "generation.state-unwritten"),
        pytest.param(
            "qualcomm_llama",
            ["eager", "convolutions", "exported"],
            "generation.position",
            marks=pytest.mark.qnn,
        ),
    ],
)
def test_a_language_model_is_sound_until_its_planted_fault(name, rungs, planted, tmp_path):
    run = processes.warm("run", "-o", "run.obs", WORKLOADS / f"{name}.py", cwd=tmp_path)
    assert run.returncode == 0, run.stdout
    session = observatory.open(tmp_path / "run.obs")[-1]
    sound, faulty = session.find("generation")
    assert sound.data["steps"] and not sound.data["departure"]
    gaps = [why for why in session.unchecked if "unchecked on Arm" not in why]
    assert ["converted the checkpoint" in why for why in gaps] == [True] * (name == "qualcomm_llama")
    assert {tuple(it.name for it in ladder.rungs[:3]) for _, ladder in ladders(session)} == {tuple(rungs)}
    # SmolLM2 is lowered for no backend, which is rightly called slow.
    causes = [it for it in alarms(session) if not it.follows and it.code != "delegation.no-partitioner"]
    assert [(it.code, it.record) for it in causes] == [(planted, faulty.id)]


@pytest.mark.workload
@pytest.mark.parametrize(
    ("name", "needs", "flag", "target", "printed"),
    [
        pytest.param("minilm_8a8w", "transformers", "--target-db", 20, 20, marks=pytest.mark.qnn),
        ("mobilenetv3_int8", "timm", "--target-top1", 0.9, 90),
        ("distilgpt2_int4", "transformers", "--target-top1", 0.8, 80),
    ],
)
def test_a_pretrained_model_is_patched_to_reach_its_target(name, needs, flag, target, printed, tmp_path):
    pytest.importorskip(needs)
    script = shutil.copy(WORKLOADS / f"{name}.py", tmp_path)

    def printed_by_the_script():
        output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
        return float(re.findall(r"^(?:SQNR|top-1 agreement) ([\d.]+)", output, re.MULTILINE)[-1])

    before = printed_by_the_script()
    command = [sys.executable, "-m", "observatory", "fix", flag, str(target), "--apply", script]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert before < printed <= printed_by_the_script()
