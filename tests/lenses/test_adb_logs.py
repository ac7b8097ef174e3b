"""Runs whose exit code or output does not tell the story. A script plays adb, and a shell the device."""

import json
import subprocess

import pytest

from observatory.views.source import record_views

FATAL = "In function main(), assert failed (method.ok()): Loading of method forward failed with status 0x14"
MISSING = "Missing operator: [0] llama::update_cache.out"


@pytest.fixture
def run(session, tmp_path, monkeypatch):
    """`run(command, body)` runs a host command with a runner of that body, and gives its record and alarms."""
    programs = {
        "adb": 'shift; sh -c "$*"; code=$?; exit ${ADB_EXIT:-$code}',
        "su": 'shift; sh -c "$*"',
        "logcat": f"cat {tmp_path}/logcat.txt",
        "log": f'echo "$(date +%s.%N) 77 77 $1 ExecuTorch: $2" >> {tmp_path}/logcat.txt',
        "dmesg": "true",
    }
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "logcat.txt").touch()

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
