"""Benchmarks, and the adb lens, with a real runner: ExecuTorch's Arm runtime behind the real adb and adbd."""

import re
import subprocess

import numpy
import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge

import observatory
from observatory import cli
from observatory.lenses.benchmark.tensors import sqnr_between
from observatory.pipeline.running import arm_kit
from observatory.schema.programs import Value
from tests.lenses import test_targets
from tests.support import arm, device_model, models, processes
from tests.support.models import Apply, alarms, example, to_xnnpack


def with_a_real_runner(test):
    return pytest.mark.adbd(pytest.mark.qnn(pytest.mark.arm(test)))


@pytest.fixture
def build(arm_runner, real_adbd, tmp_path):
    """Makes the arguments for a runner that starts ours under qemu, and then runs a line of shell."""

    def arguments(afterwards="true"):
        root, libraries = arm_runner / "cortex-a76", arm_kit.command(arm_kit.COMMON)[-1]
        runner = tmp_path / "executor_runner"
        lines = [
            "#!/bin/sh",
            f"ln -sfn {(root / 'lib').resolve()} lib",
            f'qemu-aarch64 -cpu cortex-a76 -L "$PWD" ./runner {libraries} "$@" || exit',
            afterwards,
        ]
        runner.write_text("\n".join(lines))
        files = [arm_runner / "runner", root / "proc", root / "sys"]
        files += (arm_runner / "executorch/lib").glob("*.so")
        return {"device": real_adbd.serial, "runner": runner, "files": files}

    return arguments


def left_on(serial):
    listing = ["adb", "-s", serial, "shell", "ls /data/local/tmp"]
    return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()


@with_a_real_runner
def test_a_benchmark_has_every_figure_and_each_run_is_an_inference(build, session):
    to_xnnpack(models.export()).to_executorch()
    result = session.benchmark(**build(), runs=2, iterations=3)
    runs = session.find("inference", lens="adb")
    assert [(it.status, it.data["method"], it.data["outputs_written"]) for it in runs] == [
        ("ok", "forward", 1)
    ] * 2
    assert (len(result.times_ms), result.distinct_outputs, result.inputs) == (6, 1, "the export example")
    assert result.load_ms > 0 and result.peak_bytes > 1e6 and result.runs[-1].heat.degrees
    assert (alarms(session), session.unchecked, left_on(build()["device"])) == ([], [], [])
    assert session.find("ladder")[-1].data["rungs"][-1]["name"] == "device"


@with_a_real_runner
def test_a_wrong_answer_in_one_run_of_three_is_counted(build, tmp_path, capsys):
    pte = tmp_path / "model.pte"
    pte.write_bytes(to_edge(models.export()).to_executorch().buffer)
    spoil_the_second = (
        "echo >>starts; [ $(wc -l <starts) != 2 ] || head -c 24 /dev/zero >outputs/output-0.bin"
    )
    given = build(spoil_the_second)
    options = [f"--runner={given['runner']}", f"--serial={given['device']}", "--runs=3", "--iterations=1"]
    options += [f"--push={file}" for file in given["files"]]
    assert cli.main(["benchmark", str(pte), *options, "-o", str(tmp_path / "b.obs")]) == 1
    assert "different answers for the same input" in capsys.readouterr().out
    session = observatory.open(tmp_path / "b.obs")
    [found] = alarms(session)
    assert found.code == "benchmark.unrepeatable" and "1 of 3 runs differ" in found.detail
    assert session.unchecked == []


@with_a_real_runner
def test_the_real_runtimes_log_and_outputs_are_understood(build, session):
    model, inputs = arm.counter()
    to_xnnpack(torch.export.export(model, inputs)).to_executorch()
    session.benchmark(**build(), runs=1, iterations=1)
    assert [it.stage for it in alarms(session) if it.code.startswith("accuracy.")] == ["device"]
    device_rung = session.find("ladder")[-1].data["rungs"][-1]
    assert device_rung["name"] == "device" and 20 < device_rung["against_first"][0]["sqnr"] < 30

    exported = torch.export.export(Apply(lambda x: x.digamma()), example())
    program = to_edge(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False)).to_executorch()
    result = session.benchmark(program=program, **build(), runs=5)
    assert [run.ok for run in result.runs] == [False]
    assert "digamma" in str(models.finding(session, "adb.run-failed"))


@pytest.mark.qnn
def test_a_simple_adb_brings_the_program_the_runner_and_the_libraries(simulated, session, tmp_path):
    adb = simulated.simple_adb(device_model.write_pte(tmp_path))
    result = session.benchmark(adb, inputs=device_model.samples()[0], runs=2, iterations=2)
    assert (len(result.times_ms), result.distinct_outputs, result.peak_bytes) == (2, 1, None)
    assert "not a phone's figures" in repr(result) and not alarms(session) and left_on(simulated.serial) == []


def test_what_cannot_work_is_refused_before_the_device_is_touched(session, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (runner := tmp_path / "executor_runner").touch()
    with pytest.raises(observatory.ObservatoryError, match="Pass `program`"):
        session.benchmark(runner=runner)
    to_edge(models.export()).to_executorch()
    for arguments, complaint in [
        ({"runner": None}, "Pass `runner`"),
        ({"method": "decode"}, "no method 'decode'; it has `forward`"),
        ({"inputs": torch.zeros(5, 4)}, r"must be float32\[3, 4\], not float32\[5, 4\]"),
        ({"inputs": [runner]}, "which is 48 bytes"),
        ({"files": [tmp_path / "gone.so"]}, "Cannot open .*gone.so"),
        ({"program": runner}, "Cannot read executor_runner as a program"),
        ({}, "no `adb` on PATH"),
    ]:
        with pytest.raises(observatory.ObservatoryError, match=complaint):
            session.benchmark(**{"runner": runner, **arguments})


def test_a_last_bit_is_told_from_a_wrong_answer():
    def between(one, other, dtype):
        files = ([numpy.array(it, dtype).tobytes()] for it in (one, other))
        return sqnr_between(*files, [Value(dtype, [2])])

    assert between([1, -numpy.inf], [1.001, -numpy.inf], "float32") == pytest.approx(60, abs=0.01)
    assert between([1000, 7], [1000, 8], "int64") == -numpy.inf
    assert numpy.isnan(between([1, 2], [1, numpy.nan], "float16"))


@with_a_real_runner
@pytest.mark.slow
def test_fix_measures_a_target_for_time_on_the_device(build, tmp_path):
    """The runner is made to print times that go by the program's size, which no host would measure."""
    given = build('for n in 1 2 3; do echo "1 inference took $(($(wc -c <model.pte) / 1000)) ms"; done')
    model = "model = nn.Linear(256, 256).eval()\ninputs = [torch.randn(1, 256) for _ in range(3)]\n"
    export = "exported = torch.export.export(model, (inputs[0],))\n"
    (tmp_path / "app.py").write_text(test_targets.HEAD + model + export + test_targets.TAIL)
    options = [f"--runner={given['runner']}", f"--serial={given['device']}"]
    options += [f"--push={file}" for file in given["files"]]
    run = processes.cold("fix", "--target-ms", "100", *options, "app.py", cwd=tmp_path)
    assert run.returncode == 0 and "Proved." in run.stderr and "quantize_" in run.stdout, run.stderr
    assert re.search(r"One inference +26.* → ", run.stderr) and left_on(given["device"]) == []
