"""The adb lens under unmodified SimpleADB, on the simulated device and behind a real adbd."""

import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from executorch.exir import to_edge

import observatory
from observatory.lens import Lens
from observatory.lenses.hazards import Rule
from observatory.views.source import lens_views, record_views
from tests.support import device_model
from tests.support.phones import HAS_A_BRIDGE


class Listener(Lens):
    name = "listener"

    def __init__(self):
        self.runs = []

    def on_record(self, step):
        self.runs += step.live.get("runs", ())


@pytest.fixture
def rig(phone, tmp_path):
    """A pushed program that was lowered outside the session."""
    adb = phone.simple_adb(device_model.write_pte(tmp_path))
    with observatory.session("device", tmp_path / "device.obs") as session:
        listener = Listener()
        session._recorder.attach([listener])
        adb.push(inputs=device_model.samples(2))
        yield SimpleNamespace(adb=adb, session=session, runs=listener.runs, phone=phone)


def alarms(session):
    return {it.code: it for it in session.findings if it.severity != "note"}


def newest(session):
    return session.find("inference")[-1]


def is_part_of(log, output):
    return log and all(line in output for line in log.splitlines())


def shown(session, record):
    return {view.title: view for view in record_views(session, record.id)}


def test_a_healthy_run_is_one_record_with_its_whole_story(rig, tmp_path, capfd):
    adb, session = rig.adb, rig.session
    rig.phone._phone.log("I", "Earlier", "before the window")
    results = []
    adb.execute(iteration=2)
    streamed = capfd.readouterr().err
    adb.execute(output_callback=results.append)
    adb.pull(str(tmp_path))
    adb.pull(str(tmp_path))

    assert [it.name for it in session.tree()["device"] if it.lens == "adb"] == [
        *("adb.push", "Simulated device", "adb.execute #1", "adb.execute #2", "adb.pull", "adb.pull")
    ]
    assert not alarms(session)
    first, second = session.find("inference")
    assert "Total 2 inference took" in first.log and is_part_of(first.log, streamed)
    assert is_part_of(second.log, results[0] if HAS_A_BRIDGE else results[0].stdout)
    assert HAS_A_BRIDGE or results[0].args[:3] == ["adb", "-s", rig.phone.serial]
    assert not first.children
    run = first.data
    assert (run["exit_code"], run["label"], run["method"]) == (0, "simulated", "forward")
    assert (run["figures"]["inferences"], run["outputs_written"], run["compiled_for"]) == (4, 4, ["SM8650"])
    assert 0 < run["latency_ms"] < first.seconds * 1e3
    assert run["logcat"]["text"].count("Creating new backend bundle") == 1
    assert second.data["logcat"]["text"].count("Creating new backend bundle") == 1
    assert "before the window" not in run["logcat"]["text"]
    views = shown(session, first)
    assert "./qnn_executor_runner --model_path net.pte" in views["Command"].text
    assert views["Device logs"].items == {"dmesg": "unavailable: dmesg: klogctl: Permission denied"}
    assert views["Inference"].items["After"].startswith("CPU 38.5 °C, NPU 36.0 °C")
    page = {view.title: view for view in lens_views(session, "adb")}
    assert (page["Device"].items["SoC"], page["Device"].items["Android"]) == ("SM8650", "14")
    assert len(page["Inferences"].rows) == 2 and "simulated" in page["Latency"].note

    assert [it.inference for it in rig.runs] == [second.id] * 2  # Pulling twice hands nothing over twice.
    for handed, inputs in zip(rig.runs, device_model.samples(2), strict=True):
        assert torch.equal(handed.inputs[0], inputs[0])
        torch.testing.assert_close(handed.outputs, list(device_model.model()(*inputs)), atol=0.02, rtol=0)


def test_each_failure_gives_its_finding_and_the_same_exception(rig, tmp_path):
    adb, session, phone = rig.adb, rig.session, rig.phone
    adb.execute()
    for fault, code, words in [
        ("error", "adb.qnn-error", "1002: memory"),
        ("watchdog", "adb.watchdog", "1007"),
    ]:
        phone.inject(fault)
        with pytest.raises(
            RuntimeError, match="^device command failed" if HAS_A_BRIDGE else "^adb command failed"
        ):
            adb.execute()
        record = newest(session)
        assert (record.status, record.data["signal"]) == ("failed", "SIGABRT (exit code 134)")
        assert words in alarms(session)[code].title and alarms(session)[code].record == record.id
        assert "Fatal signal 6" in record.data["logcat"]["text"]

    adb.pull(str(tmp_path))
    adb.pull_etdump(str(tmp_path / "old.etdp"))
    assert "etdump.etdp" in alarms(session)["adb.stale-outputs"].detail
    assert len(session.find("transfer")[-2].children[0].data["stale"]) == 4
    assert not rig.runs and not session.find("profile")

    phone.inject("non-utf8")
    with pytest.raises(UnicodeDecodeError):
        adb.execute(output_callback=print)
    assert "Total 2 inference took" in newest(session).log
    assert list(alarms(session)) == [
        "adb.qnn-error",
        "adb.watchdog",
        "adb.stale-outputs",
        "adb.output-not-text",
    ]


def test_a_custom_command_that_fails_leaves_stale_outputs_too(rig, tmp_path):
    rig.adb.execute()
    rig.adb.execute(custom_runner_cmd="ls")
    rig.adb.pull(str(tmp_path))
    assert len(rig.runs) == 2 and not alarms(rig.session)
    with pytest.raises(RuntimeError):
        rig.adb.execute(custom_runner_cmd="echo 'failed with status 0x21'; exit 3")
    rig.adb.pull(str(tmp_path))
    failed, stale = alarms(rig.session).values()
    assert (failed.title, stale.code) == ("A run failed: memory ran out", "adb.stale-outputs")
    with pytest.raises(RuntimeError):
        rig.adb.bridge.run("exit 4") if HAS_A_BRIDGE else rig.adb._adb(["shell", "exit 4"])
    assert alarms(rig.session)["adb.command-failed"].severity == "error"


def test_trouble_behind_exit_code_0_is_found(rig, tmp_path):
    adb, session, phone = rig.adb, rig.session, rig.phone
    phone.inject("no-outputs")
    adb.execute()
    assert list(alarms(session)) == ["adb.no-outputs"]

    phone.inject("throttle")
    adb.execute()
    assert "severe" in alarms(session)["adb.throttled"].title

    phone.inject("lost-link")
    adb.execute()
    lost = newest(session)
    assert (lost.status, lost.data["exit_code"]) == ("failed", 0) and lost.data["logcat"]["unavailable"]
    with pytest.raises(RuntimeError):
        adb.execute()
    phone.reconnect()
    adb.pull(str(tmp_path))
    errors = [it.code for it in session.findings if it.severity == "error"]
    assert errors == ["adb.link-lost", "adb.unreachable", "adb.stale-outputs"]


def test_a_hang_keeps_its_output(rig):
    def interrupt_once_it_hangs():
        while not any(
            "Start inference" in it.log for it in observatory.open(rig.session.path).find("inference")
        ):
            if done.wait(0.2):
                return
        os.kill(os.getpid(), signal.SIGINT)

    done = threading.Event()
    rig.phone.inject("hang")
    threading.Thread(target=interrupt_once_it_hangs).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            rig.adb.execute(output_callback=print)
    finally:
        done.set()
    assert newest(rig.session).status == "interrupted"
    assert "Start inference (0)" in alarms(rig.session)["adb.hang"].detail


@pytest.mark.qnn
def test_another_soc_and_inputs_of_the_wrong_size(simulated, session, tmp_path):
    settings = simulated._phone.settings
    original = settings.read_text()
    settings.write_text(original.replace("SM8650", "SM8550"))
    try:
        adb = simulated.simple_adb(device_model.write_pte(tmp_path))
        adb.push(inputs=[(torch.ones(1, 3, 4, 4),)])
        with pytest.raises(RuntimeError):
            adb.execute()
        with pytest.raises(RuntimeError):
            adb.pull_etdump(str(tmp_path))
    finally:
        settings.write_text(original)
    soc, failed, pull = (it for it in session.findings if it.code.startswith("adb."))
    assert soc.title == "The program was compiled for SM8650, and the device is SM8550"
    assert "input files do not fit" in failed.title and "float32[1, 3, 8, 8]" in failed.detail
    assert pull.code == "adb.command-failed" and "did not write it" in pull.fix


def test_any_script_is_seen_once_and_unchanged(phone, session, tmp_path):
    device_model.write_pte(tmp_path)
    device_model.samples()[0][0].numpy().tofile(tmp_path / "x.raw")
    (tmp_path / "input_list.txt").write_text("x.raw\n")
    runner = f"{phone.build_folder}/examples/qualcomm/executor_runner/qnn_executor_runner"
    for name in ("net.pte", "x.raw", "input_list.txt", runner):
        subprocess.check_call(
            ["adb", "push", name, "/data/local/tmp/"], cwd=tmp_path, stdout=subprocess.DEVNULL
        )
    assert subprocess.check_output("adb shell 'echo private'", shell=True) == b"private\n"
    assert subprocess.run(["adb", "shell", "test -e /data/absent"]).returncode == 1
    script = "cd /data/local/tmp && mkdir outputs && ./qnn_executor_runner --model_path=net.pte"
    with subprocess.Popen(
        ["adb", "shell", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        out, err = process.communicate()
    assert out == b"" and is_part_of(newest(session).log, err.decode())
    subprocess.run(["adb", "pull", "/data/local/tmp/outputs", "out"], cwd=tmp_path, check=True)

    before, _, run, after = (it for it in session.tree()["device"] if it.lens == "adb")
    assert (len(before.children), run.name, len(after.children)) == (6, "adb.execute #1", 1)
    assert [it["shape"] for it in after.children[0].data["decoded"]] == [[1, 4], [1, 8, 8, 8]]
    assert not any(it.log for it in before.children)  # What a command prints may be the user's data.
    assert not alarms(session)

    phone.inject("hang")
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run(["adb", "shell", script.replace("mkdir", "mkdir -p")], capture_output=True, timeout=1)
    assert list(alarms(session)) == ["adb.hang"]


@pytest.mark.qnn
def test_a_custom_command_gives_an_llms_rates(simulated, session, tmp_path):
    stats = (
        '{"prompt_tokens":50,"generated_tokens":20,"model_load_start_ms":0,"model_load_end_ms":900,'
        '"inference_start_ms":1000,"prompt_eval_end_ms":1100,"first_token_ms":1110,"inference_end_ms":1600}'
    )
    adb = simulated.simple_adb(tmp_path / "llama.pte")
    adb.execute(custom_runner_cmd=f"echo 'Once upon a timePyTorchObserver {stats}'")
    figures = newest(session).data["figures"]
    assert (figures["prefill (tokens/s)"], figures["decode (tokens/s)"], figures["first token (ms)"]) == (
        500,
        40,
        110,
    )
    assert not alarms(session)


@pytest.mark.qnn
def test_a_disabled_lens_leaves_no_region(simulated, tmp_path):
    with observatory.session("off", tmp_path / "off.obs", config={"adb": {"enabled": False}}) as session:
        subprocess.run(["adb", "shell", "true"], check=True)
    assert not session.records


def test_other_processes_are_left_alone_and_a_missing_adb_is_named(tmp_path):
    original = subprocess.Popen._execute_child
    with observatory.session("none", tmp_path / "none.obs") as session:
        subprocess.run([sys.executable, "-c", "'adb shell'"], check=True)
        assert not session.records
        with pytest.raises(FileNotFoundError):
            subprocess.run(
                ["adb", "shell", "./executor_runner"], env={"PATH": str(tmp_path)}, capture_output=True
            )
    assert list(alarms(session)) == ["adb.not-installed"]
    assert subprocess.Popen._execute_child is original


def test_a_channels_last_input_is_read_as_executor_runner_reads_it(tmp_path):
    image = torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    pte = to_edge(torch.export.export(torch.nn.ReLU(), (image,))).to_executorch().buffer
    (tmp_path / "m.pte").write_bytes(pte)
    for name, tensor in {"x.bin": image, "y.bin": image.relu()}.items():
        tensor.permute(0, 2, 3, 1).numpy().tofile(tmp_path / name)
    # A script plays adb, and a folder the device.
    (device := tmp_path / "device").mkdir()
    adb, runner = tmp_path / "adb", device / "executor_runner"
    adb.write_text('#!/bin/sh\nverb=$1; shift\nif [ $verb = shell ]; then sh -c "$*"; else cp "$@"; fi\n')
    runner.write_text("#!/bin/sh\ncp ../y.bin out-0.bin\n")
    adb.chmod(0o755)
    runner.chmod(0o755)
    with observatory.session("layout", tmp_path / "layout.obs") as session:
        session._recorder.attach([listener := Listener()])
        for command in (
            ["push", "m.pte", "x.bin", device],
            [
                "shell",
                f"cd {device} && ./executor_runner --model_path m.pte --inputs x.bin --output_file out",
            ],
            ["pull", device / "out-0.bin", "out.bin"],
        ):
            subprocess.run([adb, *command], cwd=tmp_path, check=True)
    (run,) = listener.runs
    assert torch.equal(run.inputs[0], image) and torch.equal(run.outputs[0], image.relu())
    [why] = session.unchecked
    assert "not compared with the model: their program was not lowered in this session" in why


def test_a_device_that_never_answers_costs_only_the_time_out(tmp_path):
    mute = tmp_path / "adb"
    mute.write_text('#!/bin/sh\ncase "$2" in *@observatory@*) exec sleep 600;; esac\necho ran\n')
    mute.chmod(0o755)
    with observatory.session("mute", tmp_path / "mute.obs", config={"adb": {"timeout": 0.2}}) as session:
        assert subprocess.check_output([mute, "shell", "./executor_runner"]) == b"ran\n"
    assert newest(session).data["logcat"]["unavailable"] == "no answer within 0.2 s"
    assert newest(session).status == "ok" and not alarms(session)


@pytest.mark.qnn
def test_a_watchdog_error_points_to_the_programs_hazard(simulated, session, tmp_path):
    def run_into_the_watchdog(pte):
        adb = simulated.simple_adb(pte)
        adb.push(inputs=device_model.samples())
        simulated.inject("watchdog")
        with pytest.raises(RuntimeError):
            adb.execute()
        return [it for it in session.findings if it.code.startswith(("hazards.", "adb."))]

    def matches(found):
        return found.node.module == "mix.0"

    session.add_hazard(Rule("mine", "it hangs", matches, workaround="Split it.", error_codes=(1007,)))
    (tmp_path / "risky.pte").write_bytes(device_model.lower())
    hazard, watchdog = run_into_the_watchdog(tmp_path / "risky.pte")
    assert (hazard.code, watchdog.code) == ("hazards.mine", "adb.watchdog")
    assert (watchdog.where.module, watchdog.stage, watchdog.fix) == ("mix.0", "edge", "Split it.")

    (tmp_path / "other.pte").write_bytes((tmp_path / "risky.pte").read_bytes() + b"\0")
    assert run_into_the_watchdog(tmp_path / "other.pte")[-1].where.module is None
