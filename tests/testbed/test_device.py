"""What SimpleADB meets on the simulated device is what it meets behind a real adbd."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from observatory import testbed
from tests.support import device_model
from tests.support.phones import HAS_A_BRIDGE


def adb(*args, **more):
    return subprocess.run(["adb", *map(str, args)], capture_output=True, text=True, timeout=120, **more)


@pytest.fixture
def pushed(phone, tmp_path):
    runner = phone.simple_adb(device_model.write_pte(tmp_path), error_only=True)
    runner.push(inputs=device_model.samples(2))
    return runner


def test_a_run_gives_real_outputs_and_a_real_etdump(pushed, tmp_path):
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    results = []
    pushed.execute(output_callback=results.append, iteration=2)
    pushed.pull(str(tmp_path))
    pushed.pull_etdump(str(tmp_path / "run.etdp"))

    for index, inputs in enumerate(device_model.samples(2)):
        for which, expected in enumerate(device_model.model()(*inputs)):
            actual = np.fromfile(tmp_path / f"outputs/output_{index}_{which}.raw", np.float32)
            np.testing.assert_allclose(actual, expected.detach().flatten(), atol=0.02)
    printed = results[0] if HAS_A_BRIDGE else results[0].stdout
    assert printed.count("] 2 inference took") == 2
    assert "] Total 2 inference took" in printed
    dump = deserialize_from_etdump_flatcc((tmp_path / "run.etdp").read_bytes())
    assert [run.name for run in dump.run_data].count("Execute") == 4


@pytest.mark.skipif(HAS_A_BRIDGE, reason="the callback no longer hears of a failure")
def test_each_fault_has_its_symptom(phone, pushed, tmp_path):
    results = []
    for fault, code in [("error", 1002), ("watchdog", 1007)]:
        phone.inject(fault)
        with pytest.raises(RuntimeError, match="adb command failed"):
            pushed.execute(output_callback=results.append)
        assert results[-1].returncode == 134
        assert f"Error {code}" in results[-1].stdout
        assert f"[Qnn ExecuTorch]: qnn_graph_execute failed. Error {code}" in adb("logcat", "-d").stdout

    phone.inject("no-outputs")
    pushed.execute()
    assert adb("shell", "ls", pushed.output_folder).stdout == ""

    phone.inject("non-utf8")
    with pytest.raises(UnicodeDecodeError):
        pushed.execute(output_callback=results.append)

    phone.inject("lost-link")
    pushed.execute(output_callback=results.append)
    assert results[-1].returncode == 0
    assert "Start inference" in results[-1].stdout and "took" not in results[-1].stdout
    assert adb("-s", phone.serial, "shell", "true").returncode == 1
    phone.reconnect()

    assert "Thermal Status: 0" in adb("shell", "dumpsys thermalservice").stdout
    phone.inject("throttle")
    pushed.execute()
    assert "Thermal Status: 3" in adb("shell", "dumpsys thermalservice").stdout

    phone.inject("hang")
    command = ["adb", "shell", f"cd {pushed.workspace} && ./qnn_executor_runner --model_path net.pte"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as hung:
        assert any("Start inference" in line for line in hung.stderr)
        with pytest.raises(subprocess.TimeoutExpired):
            hung.wait(0.5)
        hung.kill()


def test_the_runner_refuses_bad_files_as_the_real_one_does(pushed, tmp_path):
    def run(flags):
        return adb("shell", f"cd {pushed.workspace} && chmod +x qnn* && ./qnn_executor_runner {flags}")

    adb("shell", f"cd {pushed.workspace} && echo short > _input_0_0.raw && echo junk > junk.pte")
    short, junk, stray = run("--model_path net.pte"), run("--model_path junk.pte"), run("stray")
    assert (short.returncode, junk.returncode, stray.returncode) == (134, 1, 1)
    assert "Input(0) size mismatch. file bytes: 6, tensor bytes: 768" in short.stderr
    assert "Failed to parse model file junk.pte" in junk.stderr


SCRIPTS = {
    "echo a; false && echo b || echo 'c  d'": ("a\nc  d\n", 0),
    '(echo in; exit 3); r=$?; echo "END:$r"; exit $r': ("in\nEND:3\n", 3),
    "export A=1 && B=${A}2; echo $B '$B' \"\\$B\"": ("12 $B $B\n", 0),
    "echo one > f && echo two >> f && cat f | grep -v one | tail -n 1": ("two\n", 0),
    "mkdir -p d/e && touch d/a.raw d/b.raw && ls d/*.raw && rm -rf d && test -e d": ("d/a.raw\nd/b.raw\n", 1),
    "echo x > g; cp g h; mv h i; stat -c '%n %s' i": ("i 2\n", 0),
    "cat missing 2>/dev/null | head -n 1": ("", 0),
    "(cd /data; pwd); sh -c 'pwd'": ("/data\n/data/local/tmp\n", 0),
    "no_such_command": ("", 127),
    "getprop ro.observatory.simulated; dmesg 2>&1": ("1\ndmesg: klogctl: Permission denied\n", 1),
}


def test_the_shell_agrees_with_a_real_one(phone):
    for script, expected in SCRIPTS.items():
        result = adb("shell", f"cd /data/local/tmp; {script}")
        assert (result.stdout, result.returncode) == expected, script


def test_transfers_agree_with_the_real_client(phone, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a").write_text("text")
    adb("push", tmp_path / "in", "/data/local/tmp", check=True)
    (tmp_path / "old").mkdir()
    for target in ("old", "new"):
        adb("pull", "-a", "/data/local/tmp/in", tmp_path / target, check=True)
    assert (tmp_path / "old/in/a").read_text() == (tmp_path / "new/a").read_text() == "text"
    missing = adb("pull", "/data/local/tmp/missing", tmp_path)
    assert missing.returncode == 1 and "failed to stat remote object" in missing.stdout + missing.stderr
    assert "not found" in adb("-s", "another", "shell", "true").stderr


@pytest.mark.qnn
def test_device_commands_keep_to_the_scratch_folder(simulated, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("kept")
    (tmp_path / "script").write_text(f"#!/bin/sh\nrm {victim}\n")
    adb("push", tmp_path / "script", "/data/local/tmp", check=True)
    for script in (
        f"rm -rf {victim}",
        f"rm -rf /data/local/tmp/{'../' * 12}{victim}",
        f"echo gone > {victim}",
        f"cat {victim}",
        f"echo $(rm {victim})",
        f'echo "`rm {victim}`"',
        "cd /data/local/tmp && chmod +x script && ./script",
    ):
        result = adb("shell", script)
        assert result.returncode != 0 and result.stderr and "Traceback" not in result.stderr, script
    assert victim.read_text() == "kept"


@pytest.mark.qnn
def test_closing_undoes_everything_in_any_order():
    testbed.qnn()
    before = dict(os.environ)
    first, second = testbed.device(), testbed.device("SM8850")
    assert adb("shell", "getprop ro.soc.model").stdout == "SM8850\n"
    with pytest.raises(ValueError, match="watchdog"):
        first.inject("gremlins")
    first.close()
    with second:
        assert Path(os.environ["QNN_SDK_ROOT"]).is_dir()
        assert Path(shutil.which("adb")).is_relative_to(Path(second.build_folder).parent)
    assert dict(os.environ) == before
    assert not Path(first.build_folder).exists() and not Path(second.build_folder).exists()
    with pytest.raises(RuntimeError, match="closed"):
        first.inject("error")


def test_importing_the_testbed_imports_no_torch():
    code = "import sys, observatory.testbed; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
