"""One logcat in every form that people save it in. None may change the finding, or get a private line stored."""

import gzip
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import observatory
from observatory.formats.files import read_files
from observatory.formats.logs.explanation import explain
from observatory.formats.logs.reading import read
from tests.support.properties import seeded

CAUSE = "input 0 has the dtype Byte, and the program takes Float"
ENTRIES = [
    (4444, "I", "SmsApp", "PRIVATE message"),
    (3301, "E", "QnnDsp", "QnnDsp <E> Failed to load skel, error: 1008"),
    (9120, "E", "OpenGLRenderer", "Unable to match the desired swap behavior."),
    (9120, "D", "ETLogging", "Running inference.. PRIVATE"),
    (9120, "E", "ExecutorchChat", "No reply to PRIVATE"),
    (9120, "E", "ExecuTorch", "Input 0 has unexpected scalar type: expected Float but was Byte."),
    (9120, "W", "System.err", "java.io.IOException: PRIVATE"),
    (9120, "F", "libc", "Fatal signal 6 (SIGABRT), code -1 in tid 9120 (demo), pid 9120 (demo)"),
    (9177, "F", "DEBUG", "Cmdline: ./demo PRIVATE"),
    (9177, "F", "DEBUG", "pid: 9120, tid: 9120, name: demo  >>> demo <<<"),
    (9177, "F", "DEBUG", "    0000007fc1a0 4554415649525020 0000000000000000  PRIVATE........."),
]
TIME = "11-03 14:22:07.138"
# As liblog's logprint.cpp formats them, with and without `-v uid`, and as Android Studio copies them.
WITH_PIDS = [
    TIME + " {pid:5} {pid:5} {level} {tag:8}: {text}",
    "2024-11-03 14:22:07.138000 +0100 u0_a301 {pid:5} {pid:5} {level} {tag:8}: {text}",
    TIME + " 10301 {pid:5} {pid:5} {level} {tag:8}: {text}",
    "         1730640127.138000 {pid:5} {pid:5} {level} {tag:8}: {text}",
    "   812.138 {pid:5} {pid:5} {level} {tag:8}: {text}",
    TIME + " {level}/{tag:8}({pid:5}): {text}",
    "{level}/{tag:8}({pid:5}): {text}",
    "{level}/{tag:8}(10301:{pid:5}): {text}",
    "{level}({pid:5}) {text}  ({tag})",
    "{level}({pid:5}:{pid:5}) {text}",
    "{level}( root:{pid:5}:{pid:5}) {text}",
    "[ " + TIME + " {pid:5}:{pid:5} {level}/{tag:8} ]\n{text}\n",
    "[ " + TIME + " 10301:{pid:5}:{pid:5} {level}/{tag:8} ]\n{text}\n",
    "2024-11-03 14:22:07.138 {pid}-{pid}/com.example.demo {studio}/{tag}: {text}",
    "2024-11-03 14:22:07.138 {pid:5}-{pid:<5} {tag:23} com.example.demo          {studio}  {text}",
]
WITHOUT_PIDS = ["{level}/{tag:8}: {text}", "{text}"]
PREFIXES = [
    "",
    "2024-11-03T14:22:07.1234567Z ",
    "[14:22:07] ",
    "> ",
    "{number}:",
    "phone-1  | ",
    "<dev {number}> ",
]


def logcat(form=WITH_PIDS[0], entries=ENTRIES):
    return "\n".join(
        form.format(pid=pid, level=level, studio=level.replace("F", "A"), tag=tag, text=text)
        for pid, level, tag, text in entries
    )


def only_run(path):
    (log,) = read_files([path], False).logs.values()
    (run,) = log.runs
    assert "PRIVATE" not in run.text
    return read(run.lines)


@pytest.mark.parametrize("form", [*WITH_PIDS, *WITHOUT_PIDS])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_form_behind_any_prefix_reads_alike(form, prefix, tmp_path):
    lines = enumerate(["--------- beginning of main", *logcat(form).split("\n")], 5)
    (tmp_path / "log").write_text("\n".join(prefix.format(number=number) + line for number, line in lines))
    reading = only_run(tmp_path / "log")
    why = explain(reading)
    assert (why.words, reading.signal) == (CAUSE, "SIGABRT")
    assert ("no process ids" in why.detail) == (form in WITHOUT_PIDS)


@seeded
@given(
    st.sampled_from(WITH_PIDS),
    st.sampled_from(["\n", "\r\n", "\r\r\n", "\n\n", "\r"]),
    st.sampled_from(["{}", "\x1b[38;5;196m{}\x1b[0m", "{}  "]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_line_ends_colours_encodings_and_gzip_change_nothing(
    tmp_path_factory, form, end, dress, encoding, pack
):
    path = tmp_path_factory.getbasetemp() / "dressed"
    path.write_bytes(pack(end.join(map(dress.format, logcat(form).split("\n"))).encode(encoding)))
    assert explain(only_run(path)).words == CAUSE


def test_android_studios_own_file_is_read(tmp_path):
    levels = {"D": "DEBUG", "I": "INFO", "W": "WARN", "E": "ERROR", "F": "ASSERT"}
    messages = [
        {"header": {"logLevel": levels[level], "pid": pid, "tid": pid, "tag": tag}, "message": f"{text}\n"}
        for pid, level, tag, text in ENTRIES
    ]
    whole = json.dumps({"metadata": {"device": {"serialNumber": "PRIVATE"}}, "logcatMessages": messages})
    (path := tmp_path / "a.logcat").write_text(whole)
    assert explain(only_run(path)).words == CAUSE
    path.write_text(whole[:-20])
    with pytest.raises(observatory.ObservatoryError, match=r"\.logcat does, but is cut short"):
        read_files([path], False)


BUGREPORT = f"""\
== dumpstate: 2024-11-03 14:25:00
------ SYSTEM LOG (logcat -v threadtime -v printable -v uid -d *:v) ------
{logcat(WITH_PIDS[2])}
------ SYSTEM PROPERTIES (getprop) ------
[ro.serialno]: [PRIVATE]
[ro.soc.model]: [SM8650]
DUMP OF SERVICE dropbox:
{logcat(entries=[(1, "E", "ExecuTorch", "PRIVATE, of last week")])}
"""


def test_of_a_bugreport_only_the_logs_and_the_soc_are_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "bugreport.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("FS/data/misc/logd/logcat.01", logcat())
        packed.writestr("bugreport-shiba.txt", BUGREPORT)
        packed.writestr("main_entry.txt", "bugreport-shiba.txt")
    session = observatory.inspect(tmp_path / "bugreport.zip")
    (record,) = session.records
    assert CAUSE in session.findings[0].title and record.data["soc"] == "SM8650"
    assert record.data["lines_not_stored"] == len(BUGREPORT.splitlines()) - len(record.log.splitlines())
    assert b"PRIVATE" not in session.path.read_bytes()


def test_a_zip_file_gives_each_log_in_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as packed:
        for name, content in {
            "a.txt": logcat(),
            "b.txt": logcat(),
            "notes.txt": "hello",
            "c.png": bytes(99),
        }.items():
            packed.writestr(name, content)
    assert list(read_files([tmp_path / "logs.zip"], False).logs) == ["logs.zip/a.txt", "logs.zip/b.txt"]


def test_a_packed_log_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch):
    packed = gzip.compress(logcat().encode())
    (path := tmp_path / "log.gz").write_bytes(packed[:-30])
    with pytest.raises(observatory.ObservatoryError, match="cut short"):
        read_files([path], False)
    monkeypatch.setattr("observatory.formats.logs.saved._LARGEST", len(packed))
    path.write_bytes(packed)
    with pytest.raises(observatory.ObservatoryError, match="at most"):
        read_files([path], False)


def test_a_prompt_that_the_runtime_itself_repeats_is_not_stored(tmp_path):
    said = ["Failed to encode prompt PRIVATE", "its second PRIVATE line", "and its third, PRIVATE"]
    (tmp_path / "log").write_text(logcat(entries=[(9120, "E", "ExecuTorch", text) for text in said]))
    assert "tokenizer" in explain(only_run(tmp_path / "log")).words


def test_a_flood_of_the_runtimes_own_lines_is_shortened_around_its_error(tmp_path):
    flood = [(9120, "I", "ExecuTorch", f"Step {number} " + "x" * 500) for number in range(3000)]
    (tmp_path / "log").write_text(logcat(entries=[*flood, *ENTRIES, *flood]))
    session = observatory.inspect(tmp_path / "log")
    assert CAUSE in session.findings[0].title and session.path.stat().st_size < 2**20
    assert "too many of ExecuTorch's lines" in " ".join(session.unchecked)
