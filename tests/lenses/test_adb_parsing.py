"""Command lines, logs and files, in forms that the simulated device does not produce."""

import pytest
import torch

from observatory.formats.logs.timings import timings_in
from observatory.lenses.adb import probes
from observatory.lenses.adb.commands import adb_commands, launch_in
from observatory.lenses.adb.pte import read_pte
from observatory.lenses.adb.tensors import decode
from observatory.schema.device import Heat
from observatory.schema.programs import Value


def test_adb_is_found_behind_options_wrappers_and_shells():
    (command,) = adb_commands(["timeout", "5", "/sdk/adb", "-H", "lab", "-s", "1", "pull", "-a", "x", "y"])
    assert (command.client, command.operands) == (("/sdk/adb", "-H", "lab", "-s", "1"), ["x", "y"])
    push, shell = adb_commands(
        ["sh", "-c", "make && A=1 adb push a b 2>&1 >log\nadb shell -T 'ls; pwd' | cat"]
    )
    assert (push.operands, shell.script) == (["a", "b"], "ls; pwd")
    assert adb_commands(["echo", "adb"]) == adb_commands(["sh", "-c", "grep adb 'unclosed"]) == []


@pytest.mark.parametrize(
    ("script", "model"),
    [
        ("cd /d && LD_LIBRARY_PATH=. taskset f0 ./llama_main --model_path=m.pte --prompt 'a; b'", "/d/m.pte"),
        ("/d/bench /e/m.pte > log", "/e/m.pte"),
        ("cd /d; cd e; ./executor_runner", "/d/e/model.pte"),
        ("chmod +x ./executor_runner && rm m.pte && /system/bin/ls m.pte", None),
        ("su -c 'cd /d && ./executor_runner --model_path m.pte' | tee log", "/d/m.pte"),
        ("su root -c /d/bench /d/m.pte", "/d/m.pte"),
        ("su 0 sh -c '/d/bench /d/m.pte'", "/d/m.pte"),
        ("W=/d; cd $W && ./executor_runner", "/d/model.pte"),
        ("export W=/d M=m; cd ${W}; R='./executor_runner --model_path'; $R $PWD/$M.pte", "/d/m.pte"),
        ("cd /d; for i in 1 2; do ./llama_main; done", "/d/llama2.pte"),
        ("./executor_runner --help", None),
    ],
)
def test_only_a_command_that_runs_a_model_is_an_inference(script, model):
    launch = launch_in(script)
    assert (launch and launch.model) == model


def test_llama_main_has_its_own_name_for_an_etdump():
    assert launch_in("cd /d && ./llama_main --model_path m.pte").etdump == "/d/etdump.in"


def test_timings_are_per_inference():
    qualcomm = "4 inference took 8.0 ms, avg 2.0 ms\n4 inference took 16.0 ms\nTotal 2 inference took 24.0 ms"
    assert timings_in(qualcomm).latency_ms == 3
    portable = timings_in("Model loaded in 7.5 ms.\nModel executed successfully 10 time(s) in 25.0 ms.")
    assert (portable.latency_ms, portable.metrics["load (ms)"]) == (2.5, 7.5)
    assert timings_in("PyTorchObserver {not json}").latency_ms is None


def moment(clock=None, kernel="", logcat="", boot="one"):
    return probes.DeviceState(
        "", clock, boot, Heat(), None, probes.ProbeOutput(kernel, True), probes.ProbeOutput(logcat, True)
    )


def test_logs_are_cut_to_the_window():
    before = moment(100.5, "[ 7.0] old")
    after = moment(
        101.0, "[ 7.0] old\n[ 8.5] new", "---\n 100.4 1 1 I a: x\n 101.9 1 1 I a: in\n 102.1 1 1 I a: x"
    )
    assert probes.dmesg_between(before, after).text == "[ 8.5] new"
    assert probes.logcat_between(before, after).text == "101.9 1 1 I a: in"  # That clock gave whole seconds.
    assert probes.dmesg_between(before, moment(kernel="[ 0.1] boot", boot="two")).text == "[ 0.1] boot"


def test_only_current_and_plausible_temperatures_count():
    thermal = (
        "Thermal Status: 2\nCached temperatures:\n\tTemperature{mValue=99.0, mType=0, mName=a, mStatus=0}\n"
        "Current temperatures from HAL:\n\tTemperature{mValue=41.0, mType=0, mName=a, mStatus=0}\n"
        "\tTemperature{mValue=47.5, mType=0, mName=b, mStatus=0}\n\tTemperature{mValue=-273.0, mType=1, mName=c}\n"
    )
    assert probes.heat_in(thermal, "  temperature: 312") == Heat(2, {"CPU": 47.5, "battery": 31.2})
    assert str(probes.heat_in("sh: dumpsys: not found", "")) == "unavailable"


def test_raw_outputs_follow_dtype_layout_and_dynamic_size():
    image = torch.arange(24, dtype=torch.int16).reshape(1, 2, 3, 4)
    raw = image.permute(0, 2, 3, 1).numpy().tobytes()
    assert torch.equal(decode(raw, Value("int16", [1, 2, 3, 4], [0, 2, 3, 1])), image)
    assert decode(raw, Value("int16", [100, 4], dynamic=[0])).shape == (6, 4)
    with pytest.raises(ValueError, match="48 bytes does not fit"):
        decode(raw, Value("float32", [24]))


def test_a_damaged_pte_still_has_a_digest(tmp_path):
    for content in (b"", b"\xff\xff\xff\x7fET12", b"\x08\0\0\0ET12" + bytes(range(200))):
        (tmp_path / "bad.pte").write_bytes(content)
        pte = read_pte(tmp_path / "bad.pte")
        assert len(pte.digest) == 64 and not pte.methods
