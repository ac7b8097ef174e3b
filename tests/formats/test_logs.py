"""Logs as devices print them, and as people save them."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import observatory
from observatory.analysis.log_levels import parse_line
from observatory.formats.logs.explanation import explain
from observatory.formats.logs.known import KNOWN
from observatory.formats.logs.privacy import SHELLS_ERROR
from observatory.formats.logs.reading import read
from observatory.formats.logs.runs import lines_of, lines_of_run, read_log, split_lines
from tests.formats.known_lines import DSP, ET, QNN, SAMPLES
from tests.support.properties import seeded

LOGS = Path(__file__).with_name("logs")
EXPECTED = json.loads((LOGS / "expected.json").read_text())
FATAL = "F 00:00:01.0 executorch:runner.cpp:1] In function main(), assert failed (ok): Loading of method forward failed"


def runs_in(text):
    return read_log(split_lines(text)).runs


def reading_of(text):
    (run,) = runs_in(text)
    return read(run.lines)


def why(*lines):
    return explain(reading_of("\n".join(lines)))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_like_a_public_report_is_explained(name):
    """The logs and their causes are model-labelled reconstructions."""
    expected = EXPECTED[name]
    alarms = [it for it in observatory.inspect(LOGS / f"{name}.txt").findings if it.severity != "note"]
    if expected.get("healthy"):
        assert not alarms
        return
    (finding,) = alarms
    text = f"{finding.title} {finding.detail} {finding.fix}"
    assert [it for it in expected["mentions"] if not re.search(it, text, re.IGNORECASE)] == []
    assert [it for it in expected.get("not_in_fix", ()) if re.search(it, finding.fix, re.IGNORECASE)] == []


@pytest.mark.parametrize("name", [known.name for known in KNOWN])
def test_each_known_line_leads_whatever_code_follows(name):
    line, in_words, in_fix = SAMPLES[name]
    if SHELLS_ERROR.match(line):  # The runner never started, so no code follows.
        assert in_words in why(line).words and in_fix in why(line).fix
        return
    reading = reading_of(f"{line}\n{FATAL} with status 0x23\nAborted")
    explanation = explain(reading)
    assert reading.causes[0].known.name == name
    assert in_words in explanation.words and in_fix in explanation.fix
    assert "0x23 (InvalidProgram)" in explanation.detail


@pytest.mark.parametrize("name", [known.name for known in KNOWN])
def test_each_known_line_is_found_deep_in_a_log_that_has_lost_its_prefixes(name):
    bare = parse_line(SAMPLES[name][0]).text
    assert reading_of("hello\n" * 1001 + bare).causes[0].known.name == name


def test_an_unknown_failure_quotes_its_first_error_and_has_no_fix():
    unknown = why(DSP + "Flux capacitor is cold", QNN + "Can't create context. Error 5005", FATAL, "Aborted")
    assert (unknown.words, unknown.fix) == ("`Flux capacitor is cold`", "")
    assert "QNN error 5005" in unknown.detail and "SIGABRT" in unknown.detail
    assert why(ET + "Init failed for backend Mine: 0x1").fix == ""


@pytest.mark.parametrize(
    "spelling", ["Error 1002.", "error=1002", "err 1002", "Error code 1002", "error 0x3ea"]
)
def test_a_qnn_code_in_the_first_error_is_put_in_words(spelling):
    assert why(f"{QNN}failed, {spelling}", FATAL).words.startswith("QNN error 1002: memory")


def test_the_shells_last_word_is_the_explanation_only_where_it_is_alone():
    after = why("I 00:00:00.1 executorch:runner.cpp:1] Method loaded.", "Segmentation fault (core dumped)")
    assert (after.words, after.fix) == ("it stopped after `Method loaded`", "")
    assert "SIGSEGV" in after.detail
    assert "EXECUTORCH_ENABLE_LOGGING=ON" in why("Aborted").fix


TOMBSTONE = """\
*** *** *** *** *** *** *** *** *** *** *** *** *** *** *** ***
pid: 9120, tid: 9133, name: worker  >>> com.example.demo <<<
signal {signal}, code 1, fault addr 0x0
{message}
backtrace:
      #00 pc 000000000005c  /apex/com.android.runtime/lib64/bionic/libc.so (abort+164) (BuildId: 1f)
      #01 pc 00000000002a1  /data/app/x/base.apk!libexecutorch.so (offset 0x1000) (et_pal_abort+8) (BuildId: 2e)
      #02 pc 00000000002b2  libexecutorch.so (torch::executor::native::add_out(Tensor const&)+88) (BuildId: 2e)
      #03 pc 00000000002c3  /data/app/x/libexecutorch.so (BuildId: 2e)
--- --- --- --- --- --- --- --- --- --- --- --- --- --- --- ---
backtrace:
      #00 pc 00000000002d4  /system/lib64/libutils.so (android::Looper::pollOnce(int)+1)"""


@pytest.mark.parametrize("prefix", ["", "11-03 14:22:08.300  9177  9177 F DEBUG   : "])
def test_a_tombstone_gives_its_abort_message_and_its_threads_top_frames(prefix):
    def crash(**parts):
        return why(*(prefix + line for line in TOMBSTONE.format(**parts).splitlines()))

    aborted = crash(signal="6 (SIGABRT)", message="Abort message: 'Unhandled dtype Half for add.out'")
    assert aborted.words == "the kernel of `add.out` does not take Half"
    assert aborted.detail.endswith("frames: `torch::executor::native::add_out`, `libexecutorch.so`.")
    crashed = crash(signal="11 (SIGSEGV)", message="Cause: null pointer dereference")
    assert crashed.words == "it crashed in `torch::executor::native::add_out`"
    assert "SIGSEGV: null pointer dereference" in crashed.detail


STATISTICS = 'PyTorchObserver {"prompt_tokens":5}'
BEGINS = "I 00:00:01.0 executorch:text_llm_runner.cpp:1] Max new tokens resolved: 9"
STORY = [
    "Error: a QNN error 1007 means",
    "Segmentation fault",
    "Missing operator: [0] aten::add.out",
    "and so",
]


def test_a_models_text_is_neither_read_nor_kept(tmp_path):
    (tmp_path / "llm.txt").write_text("\n".join([BEGINS, *STORY, f"on{STATISTICS}"]))
    session = observatory.inspect(tmp_path / "llm.txt")
    assert not session.findings and session.records[0].log == f"{BEGINS}\n{STATISTICS}"
    cut_off = why(
        BEGINS, *STORY, f"forth{ET}start_pos: 9 must be less than cache size at dim 1: 8", "Aborted"
    )
    assert cut_off.words == "position 9 is beyond the KV cache of 8"
    assert reading_of("\n".join([BEGINS, *STORY, "forthKilled"])).signal == "SIGKILL"


CRASHED = [BEGINS, "Once upon a time", "Segmentation fault"]
HEALTHY = ["I 00:00:00.1 executorch:main.cpp:1] Loaded", BEGINS, *STORY, STATISTICS]


@pytest.mark.parametrize(
    "after",
    [
        ["139|shiba:/data/local/tmp $ echo $?", "139", "shiba:/data/local/tmp $ ls", "a", "b", "c", "d"],
        ["(venv) me@host:~/work$ git status", "On branch main", "nothing", "to", "commit"],
        ["Traceback (most recent call last):", '  File "run.py", line 1', "RuntimeError: adb command failed"],
        ["$ ./llama_main --prompt hello", *STORY, STATISTICS],
        HEALTHY,
        ["shiba:/data/local/tmp $ ./chat", *STORY, STATISTICS],
    ],
)
def test_a_crash_is_not_lost_for_what_follows_it(after):
    crashed, *later = (read(run.lines) for run in runs_in("\n".join([*CRASHED, *after])))
    assert crashed.signal == "SIGSEGV" and not any(it.failed for it in later)
    assert len(later) == (STATISTICS in after)


@pytest.mark.parametrize("start", [BEGINS, "$ ./llama_main --prompt 'explain crashes'"])
@pytest.mark.parametrize("end", [STATISTICS, "and that is all", "and then^C\n$ ls"])
def test_a_model_that_writes_about_errors_has_not_failed(start, end):
    story = ["Segmentation fault", "means that", "ValueError: bad", "sh: x: not found", "or", "Killed", "so"]
    assert not any(read(run.lines).failed for run in runs_in("\n".join([start, *story, end])))


def test_a_typing_mistake_after_a_healthy_run_is_not_its_error():
    done = "I 00:00:00.1 executorch:a.cpp:1] Model executed successfully 1 time(s) in 2.0 ms."
    assert not reading_of(f"{done}\n$ lx\n/system/bin/sh: lx: inaccessible or not found").errors


def test_an_exception_that_an_app_caught_counts_only_if_executorch_threw_it():
    def thrown_in(function):
        lines = ["java.lang.IllegalStateException: destroyed", f"\tat {function}(Module.java:9)"]
        return reading_of(logcat(ENTRIES[2], *((9120, "E", "MyApp", line) for line in lines)))

    assert "destroyed" in explain(thrown_in("org.pytorch.executorch.Module.forward")).words
    assert not thrown_in("com.example.Chat.send").errors


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ETLogging: Load failed: 34", "a file could not be read"),
        ("MyApp: Error Domain=org.pytorch.executorch.error Code=34", "a file could not be read"),
        ("MyApp: could not answer: [ExecuTorch Error 0x21] Memory allocation failed", "memory ran out"),
    ],
)
def test_a_code_that_an_app_logs_is_put_in_words(line, words):
    assert why(f"11-03 14:22:07.138 9120 9120 E {line}").words == words


def test_lines_that_healthy_runs_print_are_no_errors():
    healthy = reading_of(
        f"{QNN} <E> unexpected GraphHtpSettings option 66\n"
        "[WARNING] [Qnn ExecuTorch]: <W> retrying after error 1003\n"
        f"{ET}ignoring error from set_output_data_ptr(): 0x2\n"
        "E tokenizers:hf_tokenizer.cpp:60] Error parsing json file: parse error\n"
        "E0000 00:00:1730000000.1  9120 re2.cc:237] Error parsing '(?!\\S)': invalid perl operator\n"
        f"{ET}No method named 'get_eos_ids' in program"
    )
    assert not healthy.errors and not healthy.failed


ENTRIES = [
    (3301, "E", "QnnDsp", "QnnDsp <E> Failed to load skel, error: 1008"),
    (9120, "E", "OpenGLRenderer", "Unable to match the desired swap behavior."),
    (9120, "I", "[Qnn ExecuTorch]", "Initialize Qnn backend"),
    (9120, "E", "ExecuTorch", "Input 0 has unexpected scalar type: expected Float but was Byte."),
    (700, "F", "libc", "Fatal signal 11 (SIGSEGV), code 1 in tid 700 (camera), pid 700 (camera)"),
    (
        9120,
        "F",
        "libc",
        "Fatal signal 6 (SIGABRT), code -1 in tid 9120 (m.example.demo), pid 9120 (m.example.demo)",
    ),
]


def logcat(*entries):
    return "\n".join(
        f"11-03 14:22:07.138 {pid} {pid} {level} {tag}: {text}" for pid, level, tag, text in entries
    )


def test_each_process_that_ran_executorch_is_a_run_and_the_others_are_not_kept(tmp_path):
    done = (9200, "I", "ExecuTorch", "Model executed successfully 2 time(s) in 5.0 ms.")
    (tmp_path / "all.txt").write_text(logcat(*ENTRIES, done))
    failed, healthy = observatory.inspect(tmp_path / "all.txt").records
    assert (failed.status, healthy.status, healthy.data["latency_ms"]) == ("failed", "ok", 2.5)
    assert "skel" not in failed.log + healthy.log and "camera" not in failed.log + healthy.log


def test_an_app_that_stores_no_line_of_its_own_is_still_known_when_it_is_killed():
    kills = [
        f"Kill '{name}' ({pid}), uid 1 to free 5000000kB rss" for name, pid in (("mail", 7), ("chat", 9120))
    ]
    log = logcat(
        (9120, "D", "ETLogging", "Loading"), *((600, "I", "lowmemorykiller", kill) for kill in kills)
    )
    assert "Android killed" in why(log).words and "mail" not in runs_in(log)[0].text


def test_an_apps_own_trouble_is_not_a_healthy_runs_error():
    done = (9120, "I", "ExecuTorch", "Model executed successfully 1 time(s) in 2.0 ms.")
    full = (9120, "W", "System.err", "java.io.IOException: /sdcard/a.jpg: No space left on device")
    assert not reading_of(logcat(done, full, (9120, "E", "Camera", "Check failed (twice)"))).errors


def test_silence_is_not_taken_for_health(tmp_path):
    (tmp_path / "others.txt").write_text(logcat(ENTRIES[0], ENTRIES[4]))
    assert [it.code for it in observatory.inspect(tmp_path / "others.txt").findings] == ["files.no-run"]
    (tmp_path / "begun.txt").write_text(logcat(ENTRIES[2]))
    assert "does not show that the run finished" in " ".join(
        observatory.inspect(tmp_path / "begun.txt").unchecked
    )


def test_a_watched_run_takes_from_logcat_only_what_is_its_own():
    another_app = logcat(*ENTRIES)
    assert not read(lines_of_run("I 00:00:00.1 executorch:a.cpp:1] Loaded", another_app, "llama_main")).failed
    assert not read(lines_of_run("", another_app, "llama_main")).failed
    ours = logcat(
        ENTRIES[3], (9120, "F", "libc", "Fatal signal 6 (SIGABRT) in tid 1 (x), pid 9120 (qnn_executor_ru)")
    )
    assert read(lines_of_run("", ours, "qnn_executor_runner")).causes


FRAGMENTS = [
    ET,
    QNN,
    "\n",
    "Abort message: '",
    "#00 pc 1f ",
    "Error ",
    "0x",
    "pid: 1, tid: 2, name: ",
    "{",
    "`",
]
FRAGMENTS += [
    STATISTICS,
    BEGINS,
    "Aborted",
    logcat((1, "F", "DEBUG", "")),
    *(it[0] for it in SAMPLES.values()),
]


@seeded
@given(st.lists(st.text(max_size=6) | st.sampled_from(FRAGMENTS) | st.integers().map(str)).map("".join))
def test_any_text_is_read_and_what_is_kept_of_it_reads_the_same(text):
    for run in runs_in(text):
        reading = read(run.lines)
        assert explain(reading).words
        assert read(lines_of("\n".join(line.raw for line in run.lines))).failed == reading.failed


@pytest.mark.parametrize(
    "line, name",
    [
        ("Program data is 20 bytes, shorter than the 64 bytes read for its header", "file-too-small"),
        ("FlatTensor data of 20 bytes is shorter than the 64 bytes read for its header", "file-too-small"),
        ("Tensor head.weight is in a .ptd file, but no .ptd data was provided", "missing-data"),
    ],
)
def test_a_line_that_executorch_1_7_words_anew_is_known(line, name):
    assert reading_of(f"{ET}{line}\n{FATAL}").causes[0].known.name == name
