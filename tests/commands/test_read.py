import json
import re

import pytest

import observatory
from observatory.recording import catalog
from tests.support import processes, toy


@pytest.fixture
def healthy(record_case):
    return record_case("ok_xnnpack_fp32_transformer")


@pytest.fixture
def failed(record_case):
    return record_case("var_mean_not_core_aten")


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_show_prints_findings_and_then_the_tree(command, healthy, failed):
    out = command("show", failed).out
    assert out.index("error: ") < out.index("Fix (untried): ") < out.index("export/") < out.index("edge/")
    brief, whole = command("show", healthy).out, command("show", healthy, "--all").out
    assert re.search(r"to_edge_transform_and_lower .* \d+ passes", brief) and "runtime.execute #1" in brief
    assert "SpecPropPass" in whole and "SpecPropPass" not in brief
    assert "XnnpackBackend" in command("show", healthy, "--lens", "delegation").out
    assert "Did you mean 'passes'" in command("show", healthy, "--lens", "pass").err


def test_show_json(command, failed):
    shown = strict(command("show", failed, "--json").out)
    [session] = shown["sessions"]
    assert (shown["format"], session["name"], session["status"]) == (1, "var_mean_not_core_aten", "failed")
    fixed = {
        "id": 1,
        "name": "torch.export.export",
        "kind": "export",
        "lens": "capture",
        "region": ["export"],
    }
    assert session["records"][0].items() >= {**fixed, "status": "ok"}.items()
    first = session["findings"][0]
    assert (first["severity"], first["stage"], first["where"]["module"]) == ("error", "edge", "mix.1")
    assert (
        first["where"]["file"].endswith("var_mean_not_core_aten.py") and type(first["where"]["line"]) is int
    )
    assert {it["id"]: it["status"] for it in session["records"]}[first["record"]] == "failed"


def test_show_json_of_a_live_session_says_that_it_is_running(command):
    with toy.alone("run.obs"):
        toy.work({"nan": float("nan")})
        [session] = strict(toy.work(lambda: command("show", "run.obs", "--json")).out)["sessions"]
    assert (session["status"], session["live"]) == ("running", True)
    assert [[it["name"] for it in session[key]] for key in ("records", "running")] == [
        ["work #1"],
        ["work #2"],
    ]


def test_show_markdown(command, failed):
    out = command("show", failed, "--markdown").out
    assert out.startswith("## ") and "### Error: " in out and "executorch 1." in out
    assert "<summary>Traceback</summary>" in out and "is not in Core ATen opset" in out


def test_a_session_is_picked_by_name(command):
    for name in ("first", "with: colon"):
        toy.recorded("my run.obs", None, name=name)
    assert [
        it["name"] for it in strict(command("show", "my run.obs:with: colon", "--json").out)["sessions"]
    ] == ["with: colon"]
    assert "Did you mean 'first'" in command("show", "my run.obs:frist").err


def test_trace(command, healthy, tmp_path):
    assert command("trace", healthy, "-o", "out/trace.json").code == 0
    events = {it["name"]: it for it in strict((tmp_path / "out/trace.json").read_text())["traceEvents"]}
    outer, inner = events["to_edge_transform_and_lower"], events["XnnpackPartitioner"]
    assert (
        outer["ph"] == "X"
        and outer["ts"] < inner["ts"] < inner["ts"] + inner["dur"] < outer["ts"] + outer["dur"]
    )


def test_compare(command, healthy, failed, tmp_path):
    run = command("compare", healthy, failed, "-o", "both.html")
    assert run.code == 0 and "part at torch.export.export" in run.out and "lowering.not-core-aten" in run.out
    assert (tmp_path / "both.html").exists()


@pytest.mark.parametrize("name", ["report", "trace"])
def test_output_goes_beside_the_archive_and_never_over_one(command, tmp_path, name):
    before = toy.recorded("run.obs", None).path.read_bytes()
    assert command(name, "run.obs").code == 0 and len(list(tmp_path.iterdir())) == 2
    for target, why in (("run.obs", "is an archive"), (".", "Is a directory"), ("run.obs/x", "Cannot write")):
        run = command(name, "run.obs", "-o", target)
        assert run.code == 2 and why in run.err
    assert (tmp_path / "run.obs").read_bytes() == before


@pytest.mark.parametrize("name", ["show", "report", "check", "compare", "trace"])
def test_a_bad_file_is_one_line_and_exit_code_2(command, tmp_path, name):
    (tmp_path / "notes.txt").write_text("notes")
    run = command(name, "notes.txt")
    assert (run.code, run.out) == (2, "")
    assert run.err == "observatory: notes.txt is not an observatory archive. It was left as it is.\n"


def test_reading_imports_no_torch_and_copes_with_an_ascii_terminal(healthy, failed, tmp_path):
    code = """
import sys
from observatory.cli import main
sys.modules.update(torch=None, executorch=None, torchao=None)
for path in sys.argv[1:]:
    for arguments in (["show"], ["report", "-o", "r.html"], ["trace", "-o", "t.json"], ["check"], ["compare", path]):
        assert main([*arguments, path]) in (0, 1)
"""
    run = toy.python(code, healthy, failed, cwd=tmp_path, env=toy.environment(PYTHONIOENCODING="ascii"))
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ([], 1),
        (["--severity", "error"], 0),
        (["--severity", "ERROR"], 0),
        (["--ignore", "toy.warned"], 0),
        (["--ignore", "other, Toy.*"], 0),
        (["--ignore", "toy.warn"], 1),
        (["--ignore", "toy.warned", "--severity", "note"], 1),
    ],
)
def test_check_by_severity_and_ignore_list(command, options, code):
    toy.recorded("run.obs", {"code": "toy.warned"}, {"code": "toy.noted", "severity": "note"})
    run = command("check", "run.obs", *options)
    assert run.code == code and ("toy passed", "toy failed")[code] in run.out


def test_check_says_what_went_unchecked_and_can_require_that_nothing_did(command):
    toy.recorded("partly.obs", None)
    run = command("check", "partly.obs")
    assert run.code == 0 and "not checked: The accuracy lens was switched off." in run.out
    assert run.out.endswith("things not checked\n")
    assert command("check", "partly.obs", "--require-checked").code == 1
    with observatory.session("whole", "whole.obs"):
        observatory.collect("note", 1)
    run = command("check", "whole.obs", "--require-checked")
    assert run.code == 0 and "not checked" not in run.out


def test_check_against_a_baseline(command):
    for name, size in (("base", 100), ("near", 104), ("worse", 120)):
        toy.recorded(f"{name}.obs", {"size": size})
    run = command("check", "worse.obs", "--baseline", "base.obs")
    assert run.code == 1 and "Size / bytes went from 100 to 120" in run.out
    assert command("check", "worse.obs", "--baseline", "base.obs", "--ignore", "size").code == 0
    assert command("check", "near.obs", "--baseline", "base.obs").code == 0
    assert command("check", "base.obs", "--baseline", "worse.obs").code == 0


def test_check_on_real_runs(command, healthy, failed):
    assert command("check", healthy, "--baseline", healthy).code == 0
    assert command("check", failed).code == 1


def test_check_does_not_pass_a_run_that_saw_nothing_or_never_ended(command):
    toy.recorded("empty.obs")
    assert "recorded nothing" in command("check", "empty.obs").out
    with toy.alone("live.obs"):
        observatory.collect("note", 1)
        assert command("check", "live.obs").code == 1


def test_doctor_names_versions_lenses_and_tools(tmp_path):
    run = processes.warm("doctor", cwd=tmp_path)
    assert run.returncode == 0
    for word in ("executorch", "torch", "QNN", "adb", "hooks resolve", *catalog.names()):
        assert word in run.stdout


def test_doctor_reports_a_moved_target(command, monkeypatch):
    monkeypatch.setattr(catalog, "_entry_points", dict)
    observatory.register_lens(toy.ToyLens)
    monkeypatch.delattr(toy, "work")
    out = command("doctor").out
    assert "0 of 1 hooks resolve" in out and "has no attribute 'work'" in out
