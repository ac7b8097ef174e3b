"""Runs whose exit code or output does not tell the story. A script plays adb, and a shell the device."""

import json
import os
import subprocess

import pytest
from IPython.utils import process

from observatory.lenses.adb.commands import runs_a_model
from observatory.views.source import record_views

FATAL = "In function main(), assert failed (method.ok()): Loading of method forward failed with status 0x14"
MISSING = "Missing operator: [0] llama::update_cache.out"


@pytest.fixture
def run(session, tmp_path, monkeypatch):
    """`run(command, body)` runs a host command with a runner of that body, and gives its record and alarms."""
    programs = {
        "adb": '[ "$1" = wait-for-device ] && shift; shift; sh -c "$*"; code=$?; exit ${ADB_EXIT:-$code}',
        "su": 'shift; sh -c "$*"',
        "logcat": f"cat {tmp_path}/logcat.txt",
        "log": f'echo "$(date +%s.%N) 77 77 $1 ExecuTorch: $2" >> {tmp_path}/logcat.txt',
        "dmesg": f"cat {tmp_path}/dmesg.txt",
    }
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "logcat.txt").touch()
    (tmp_path / "dmesg.txt").write_text("[ 1.0] booted\n")

    def run(command, body):
        for name, script in {**programs, "executor_runner": body}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True)
        (record,) = session.find("inference")
        return record, [it for it in session.findings if it.severity != "note"]

    return run


@pytest.mark.parametrize(
    "command",
    [
        "ADB_EXIT=0 adb exec-out ./executor_runner",
        "adb shell './executor_runner 2>&1 | tee run.log'",
        "adb shell ./executor_runner 2>&1 | tee run.log",
        "adb wait-for-device shell ./executor_runner",
        """adb shell "su -c 'true && ./executor_runner'" """,
    ],
)
def test_a_fatal_line_fails_a_run_whatever_hides_its_exit_code(run, command):
    prefix = "00:00:00.1 executorch:method.cpp:1]"
    record, (finding,) = run(command, f"echo 'E {prefix} {MISSING}'; echo 'F {prefix} {FATAL}'; exit 134")
    assert (record.status, finding.code) == ("failed", "adb.run-failed")
    assert "llama::update_cache.out" in finding.title and "EXECUTORCH_BUILD_KERNELS_LLM" in finding.fix


def test_a_runner_that_logs_to_logcat_alone_has_its_timings(run):
    record, alarms = run(
        "adb shell ./executor_runner", "log I 'Model executed successfully 2 time(s) in 14.5 ms.'"
    )
    assert (record.status, record.data["latency_ms"], alarms) == ("ok", 7.25, [])


def test_a_runner_that_logs_to_logcat_alone_has_its_failure(run):
    _, (finding,) = run(
        "adb shell './executor_runner | cat'", f"log E '{MISSING}'; log F '{FATAL}'; exit 134"
    )
    assert "llama::update_cache.out" in finding.title and "adb returned 0" in finding.detail


@pytest.mark.parametrize(("level", "code"), [("I", "adb.link-lost"), ("E", "adb.run-failed")])
def test_255_is_a_dropped_link_unless_the_runner_gave_a_reason(run, level, code):
    _, (finding,) = run(
        "adb shell ./executor_runner", f"echo '{level} 00:00:00.1 executorch:a.cpp:1] Hm'; exit 255"
    )
    assert finding.code == code


def test_a_runner_that_complains_in_its_own_words_has_not_lost_its_link(run):
    record, (finding,) = run("adb shell ./executor_runner", "echo 'cannot read PRIVATE.jpg'; exit 255")
    assert finding.code == "adb.run-failed" and "1 line that may be private" in finding.detail
    assert not record.log


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        ("adb: device still connecting", "wait until"),
        ("adb: more than one USB device", "-s SERIAL"),
        ("error: more than one emulator", "-s SERIAL"),
        ("adb: no devices found", "Connect it"),
        ("chmod: ./executor_runner: No such file or directory", "Push it"),
    ],
)
def test_what_adb_or_a_tool_says_before_the_runner_starts_is_the_cause(run, said, fix):
    _, (finding,) = run("adb shell ./executor_runner", f"echo '{said}' >&2; exit 1")
    assert fix in finding.fix


@pytest.mark.parametrize(
    "script",
    [
        "W={0}/job; cd $W && ../executor_runner --output_folder_path outputs",
        "cd {0}/job && ../executor_runner --output_folder_path $PWD/outputs",
        "cd $(dirname {0}/job/x) && ../executor_runner --output_folder_path outputs",
    ],
)
def test_outputs_are_looked_for_where_the_shells_variables_put_them(run, script, session, tmp_path):
    (tmp_path / "job" / "outputs").mkdir(parents=True)
    record, alarms = run(f"adb shell '{script.format(tmp_path)}'", "echo 1 > outputs/output_0_0.raw")
    assert not alarms and record.data["outputs_written"] == (None if "dirname" in script else 1)
    assert any("wrote its outputs is not known" in why for why in session.unchecked) == ("dirname" in script)


def test_a_runner_of_ones_own_is_said_not_to_be_compared(run, session):
    run("cp executor_runner my_runner && adb shell ./my_runner", "true")
    assert session.unchecked == [
        "The outputs of `my_runner` were not compared with the model: their place is not known."
    ]


def test_runs_before_those_that_are_read_are_said_to_be_unchecked(run, session, tmp_path, monkeypatch):
    monkeypatch.setattr("observatory.lenses.adb.findings._RECENT", 1)
    run("adb shell ./executor_runner", "true")
    assert session.unchecked == []
    subprocess.run(["adb", "shell", "./executor_runner"], cwd=tmp_path, check=True)
    assert session.unchecked == ["Of the runs on the device that ended well, only the last 1 were checked."]


@pytest.mark.parametrize("module", [os, process], ids=["os.system", "!"])
def test_a_run_that_does_not_go_through_subprocess_is_said_to_be_missed(module, session, tmp_path):
    (adb := tmp_path / "adb").write_text("#!/bin/sh\nexit 3\n")
    adb.chmod(0o755)
    module.system(f"{adb} devices")
    assert not session.records
    assert module.system(f"{adb} shell ./executor_runner") in (3, 3 << 8)
    [why] = session.unchecked
    assert why.startswith("A run on a device was not recorded")


MAKEFILE = """ADB ?= adb -s $(SERIAL)
build:
\t@echo adb is not needed

push: build
\t$(ADB) push model.pte /data
run:
\t-@$(ADB) shell "cd /data && ./executor_runner"
all: push run
"""
SCRIPT = """#!/bin/bash
# It's for a phone.
ADB=${ADB:-adb}; RUNNER=./llama_main
if true; then "$ADB" shell "cd $DIR && $RUNNER"; fi
"""


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("make all", True),
        ("make", False),
        ("make push", False),
        ("./on-phone", True),
        ("cd . && bash -e on-phone", True),
        ("cat on-phone", False),
    ],
)
def test_a_run_in_a_script_or_a_makefile_is_found(command, runs, tmp_path):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    (tmp_path / "on-phone").write_text(SCRIPT)
    assert runs_a_model(["sh", "-c", command], tmp_path) == runs


def test_a_run_in_a_script_is_said_to_be_missed_and_a_prompt_with_no_name_is_masked(run, session, tmp_path):
    record, _ = run("""adb shell './executor_runner -p "my dear diary" -n 9'""", "true")
    assert record.data["command"].endswith('-p "***" -n 9\'') and session.unchecked == []
    (tmp_path / "run.sh").write_text("adb shell ./executor_runner")
    subprocess.run(["sh", "run.sh"], cwd=tmp_path, check=True)
    [why] = session.unchecked
    assert why.startswith("A run on a device was not recorded")


KILLED = "[ 2.0] Out of memory: Killed process 77 ({}) total-vm:9000000kB, anon-rss:6000000kB, file-rss:4kB"


@pytest.mark.parametrize(
    ("victim", "words"), [("executor_runner", "kernel killed"), ("PRIVATE", "was killed")]
)
def test_a_run_that_is_killed_is_explained_by_the_kernels_log(run, victim, words):
    record, (finding,) = run(
        "adb shell ./executor_runner", f"echo '{KILLED.format(victim)}' >> dmesg.txt; exit 137"
    )
    assert words in finding.title and "lowmemorykiller" not in finding.fix
    assert "PRIVATE" not in json.dumps(record.data) and ("dmesg" in finding.fix) == (victim == "PRIVATE")


def test_only_known_lines_of_a_runs_output_and_of_the_devices_logs_are_stored(run, session, tmp_path):
    record, (finding,) = run(
        "adb shell ./executor_runner",
        f"""
        echo 'OutputX 0: tensor(sizes=[1], [PRIVATE])'; log E '{MISSING}'
        echo "$(date +%s.%N) 77 77 I okhttp: Cookie: PRIVATE" >> logcat.txt
        echo "$(date +%s.%N) 88 88 E AndroidRuntime: java.lang.Error: PRIVATE" >> logcat.txt
        printf '[ 2.0] wlan: joined PRIVATE\\n[ 3.0] fastrpc: session lost\\n' >> dmesg.txt; exit 1
        """,
    )
    subprocess.run(["adb", "shell", f"cat {tmp_path}/logcat.txt absent"], capture_output=True)
    assert "PRIVATE" not in json.dumps([[it.name, it.data, it.log] for it in session.records])
    assert "update_cache" in finding.title and record.data["dmesg"]["text"] == "[ 3.0] fastrpc: session lost"
    assert (record.data["lines_not_stored"], record.data["logcat"]["lines_not_stored"]) == (1, 2)


STATISTICS = (
    '{"prompt_tokens":6,"generated_tokens":20,"model_load_start_ms":0,"model_load_end_ms":5,"inference_start_ms":10,'
    '"inference_end_ms":2110,"prompt_eval_end_ms":110,"first_token_ms":110,"SCALING_FACTOR_UNITS_PER_SECOND":1000}'
)
CHAT = (
    "printf 'Dear diaryI 00:00:00.1 executorch:text_llm_runner.cpp:9] RSS after prompt prefill: 1 MiB\\n'\n"
    "printf ', today I\\nerror: met a walrus'"
)
ASKS = """adb shell "./executor_runner --prompt='Dear diary' --seq_len 30" """


def test_a_device_runners_generation_is_recorded_and_its_text_is_only_shown(run, session):
    record, alarms = run(ASKS, f"{CHAT}; echo; echo 'PyTorchObserver {STATISTICS}'")
    [generation] = record.children
    figures = [
        generation.data[it] for it in ("prompt_tokens", "first_token_ms", "tokens_per_second", "filled")
    ]
    assert (figures, alarms) == ([6, 100, 10, 26], [])
    assert [(it.name, it.seconds) for it in generation.children] == [("prefill", 0.1), ("decode", 2)]
    assert "met a walrus" in record_views(session, generation.id)[0].tokens[0].text

    stored = json.dumps([[it.name, it.data, it.log] for it in session.records])
    assert "diary" not in stored and "walrus" not in stored
    assert "RSS after prompt prefill" in record.log and "--seq_len 30" in record.data["command"]


def test_a_crash_in_the_middle_of_a_text_keeps_its_last_words_alone(run):
    record, [finding] = run(ASKS, f"{CHAT}; printf '\\nand\\nthen\\na sealSegmentation fault\\n'; exit 139")
    assert record.log.splitlines()[1:] == ["Segmentation fault"] and "SIGSEGV" in finding.detail
