"""`inspect` on what the real ExecuTorch writes. The right answers come from ExecuTorch and from the model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import observatory
from observatory import cli
from observatory.analysis.scores import scores_of
from observatory.formats import compile_specs, linking
from observatory.formats.logs.device import runs_programs_for
from observatory.lens import isolated
from observatory.views import markdown, outline
from observatory.views.source import record_views
from tests.formats import lookup
from tests.formats.lookup import IDS, export, tables
from tests.support import device_model
from tests.support.models import EXECUTORCH, with_a_delegates_ptd

BUG_REPORT = Path(__file__).parents[2] / "notebooks" / "bug-report"


def run(path, inputs, **options):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path, **options)
    program.load_method("forward").execute(inputs)
    return program


def native_log(folder, name, inputs):
    """What the real runtime prints as it refuses these inputs."""
    outcome = isolated(lambda: [run(folder / "net.pte", inputs)], 60)
    (folder / name).write_text(outcome.log)
    return folder / name


def alarms(*files, **options):
    return [it for it in observatory.inspect(*files, **options).findings if it.severity != "note"]


def test_a_pte_shows_what_its_lowering_showed(made):
    folder, live = made
    session = observatory.inspect(folder / "net.pte")
    (record,), (watched,) = session.find("program"), live.find("program")
    assert not session.findings and "accuracy was not checked" in session.unchecked[0]
    for name in ("digest", "size", "parts"):
        assert record.data[name] == watched.data[name]
    method, expected = record.data["methods"]["forward"], watched.data["methods"]["forward"]
    for name in ("operators", "backends", "arenas"):
        assert method[name] == expected[name]
    assert {(it["arena"], it["offset"]) for it in method["tensors"]} == {
        (it["arena"], it["offset"]) for it in expected["tensors"]
    }
    assert ["forward", "input", "input_0", "int64[≤8]"] in tables(session, "program")[
        "Inputs and outputs"
    ].rows
    assert tables(session)["Constant methods of net.pte"].items == {"get_size": 8}
    assert [row[:2] for row in tables(session)["What to link for net.pte"].rows] == [
        ["executorch", ""],
        ["xnnpack_backend", "-DEXECUTORCH_BUILD_XNNPACK=ON"],
        ["portable_ops_lib", "-DEXECUTORCH_BUILD_PORTABLE_OPS=ON"],
    ]


def test_the_graph_follows_the_data_through_delegates_and_state(made):
    graph = observatory.inspect(made[0] / "net.pte").records[0].graphs["forward"]

    def first(start):
        return next(node for node in graph if node.name.startswith(start))

    def feeds(start):
        return [graph[index].name.rpartition("_")[0] for index in first(start).inputs]

    assert feeds("embedding") == ["constant", "input"]
    assert feeds("XnnpackBackend") == ["embedding"] and first("XnnpackBackend").shape == "≤8,≤3"
    assert (feeds("topk"), first("topk").dtype) == (["XnnpackBackend"], "float32;int64")
    assert feeds("copy_")[0] == "state"


def test_branches_are_read(tmp_path):
    class Branching(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    program = to_edge(torch.export.export(Branching(), (torch.ones(2),))).to_executorch()
    (tmp_path / "if.pte").write_bytes(program.buffer)
    graph = observatory.inspect(tmp_path / "if.pte").records[0].graphs["forward"]
    instructions = program.executorch_program.execution_plan[0].chains[0].instructions
    assert [node.handle for node in graph if node.role == "op"] == list(range(len(instructions)))
    assert {"aten.sin.out", "aten.cos.out", "jump_if_false", "move"} <= {node.op for node in graph}


def test_a_ptd_is_checked_against_its_program(made, tmp_path):
    folder, _ = made
    session = observatory.inspect(folder / "plain.ptd", folder / "plain.pte")
    assert not session.findings
    assert tables(session)["Contents of plain.ptd"].rows[0] == ["table.weight", "float32[10, 4]", 160]
    assert ".ptd file, which was not given" in " ".join(observatory.inspect(folder / "plain.pte").unchecked)
    delegated = observatory.inspect(folder / "plain.ptd", folder / "net.pte")
    assert "3 tensors of plain.ptd could not be checked" in delegated.unchecked[-1]
    assert len(session.unchecked) == 1

    (tmp_path / "other.ptd").write_bytes(
        (folder / "plain.ptd").read_bytes().replace(b"head.bias", b"tail.bias")
    )
    (finding,) = alarms(folder / "plain.pte", tmp_path / "other.ptd")
    assert finding.code == "files.wrong-data" and "`head.bias` is not there" in finding.detail


def test_the_weights_that_only_a_delegate_needs_are_checked_too(made, tmp_path):
    pte, ptd = with_a_delegates_ptd(nn.Linear(4, 4), tmp_path, "delegated")
    session = observatory.inspect(pte, ptd)
    assert (session.findings, len(session.unchecked)) == ([], 1)
    assert ".ptd file, which was not given" in observatory.inspect(pte).unchecked[-1]
    (finding,) = alarms(pte, made[0] / "plain.ptd")
    assert finding.code == "files.wrong-data" and finding.title.startswith("2 tensors")


def test_the_real_runtimes_log_is_placed_in_the_program(made):
    folder, _ = made
    (shape,) = alarms(native_log(folder, "long.txt", [torch.ones(9, dtype=torch.int64)]), folder / "net.pte")
    assert (
        "room for 8 elements was given 9" if EXECUTORCH < (1, 7) else "8 at most, and was 9"
    ) in shape.title
    assert shape.where.node == "input_0" and "takes int64[≤8]" in shape.detail

    log = native_log(folder, "index.txt", [IDS + 20])
    (index,) = alarms(log, folder / "net.pte")
    assert "index 21 is beyond an embedding of 10 rows" in index.title
    assert index.where.op == "aten.embedding.out" and "on float32[10, 4]; int64[≤8]" in index.detail
    (known,) = alarms(log, folder / "net.pte", folder / "net.etrecord", allow_pickle=True)
    assert (known.where.module, known.where.file) == ("table", lookup.__file__)


def test_a_log_of_another_program_is_not_placed(made, tmp_path):
    (tmp_path / "log.txt").write_text(
        "E 00:00:00.1 executorch:method.cpp:1] Missing operator: [0] aten::erf.out"
    )
    other, failed = alarms(tmp_path / "log.txt", made[0] / "net.pte")
    assert failed.where.node is None and other.title.endswith("it does not call `aten::erf.out`")


@pytest.mark.parametrize("lines", [slice(None), slice(4)], ids=["with the input", "without"])
def test_a_static_program_gets_no_advice_on_another_programs_dynamic_shape(lines, tmp_path):
    exported = torch.export.export(nn.ReLU(), (torch.ones(1, 3, 16, 16),))
    (tmp_path / "static.pte").write_bytes(to_edge(exported).to_executorch().buffer)
    (tmp_path / "log.txt").write_text("\n".join((BUG_REPORT / "logcat.txt").read_text().splitlines()[lines]))
    other, failed = alarms(tmp_path / "static.pte", tmp_path / "log.txt")
    assert other.code == "files.other-program" and "dynamic" not in failed.fix


def test_the_finding_the_record_the_tree_and_the_terminal_give_one_cause(tmp_path):
    noise = "11-03 14:22:07.200  9120  9120 E ExecuTorch: Something unknown came first\n"
    (tmp_path / "logcat.txt").write_text(noise + (BUG_REPORT / "logcat.txt").read_text())
    session = observatory.inspect(BUG_REPORT / "spotter.pte", tmp_path / "logcat.txt")
    (finding,), (record,) = session.findings, session.find("inference")
    assert finding.log_line.endswith("capacity of 4000 elements to 6000 elements.")
    shown = {view.title: view for view in record_views(session, record.id)}
    assert shown["Cause"].text == outline.entry(record)["summary"] == finding.log_line
    assert "Attempted to resize" in markdown.session_markdown(session) and "OpenGL" not in record.log


def test_a_log_of_a_finished_run_is_scored_with_its_latency():
    ((_, score),) = scores_of(observatory.inspect(Path(__file__).with_name("logs") / "ok_android_preset.txt"))
    assert (score.topic, score.value) == ("latency", "7.25 ms")


def test_a_program_with_a_delegate_is_scored_as_delegated():
    scores = {it.topic: it for _, it in scores_of(observatory.inspect(BUG_REPORT / "spotter.pte"))}
    assert "partition" in scores["delegation"].value and "for Xnnpack" in scores["delegation"].detail


@pytest.mark.parametrize(
    ("backend", "option"),
    [("Cuda", "CUDA"), ("Metal", "METAL"), ("MLX", "MLX"), ("CoreAI", "COREAI"), ("Cpu", "CPU")],
)
def test_each_backend_says_what_to_link(backend, option):
    assert f"-DEXECUTORCH_BUILD_{option}=ON" in linking.advice_for_backend(f"{backend}Backend")


def test_a_soc_with_the_same_npu_runs_the_program():
    assert runs_programs_for("SM8475", ["SM8450"])
    assert not runs_programs_for("SM8550", ["SM8450"])  # V73 and V69.
    assert not runs_programs_for("SM7675", ["SM8550"])  # Both V73, with 4 MB and 8 MB.


def test_inspect_writes_what_the_name_of_its_output_says(tmp_path, capsys):
    log = str(BUG_REPORT / "logcat.txt")
    assert cli.main(["inspect", log, "-o", str(tmp_path / "page.html")]) == 0
    assert (tmp_path / "page.html").read_text().lower().startswith("<!doctype html>")
    assert cli.main(["inspect", log, "-o", str(tmp_path / "out.json")]) == 2
    assert "not .json" in capsys.readouterr().err and not (tmp_path / "out.json").exists()


def test_an_operator_that_no_library_has_is_found_before_any_run(made, tmp_path):
    (tmp_path / "odd.pte").write_bytes(
        (made[0] / "net.pte").read_bytes().replace(b"aten::topk", b"aten::mode")
    )
    (finding,) = alarms(tmp_path / "odd.pte")
    assert (finding.code, finding.where.op) == ("files.no-kernel", "aten.mode.values")


def test_every_kernel_of_the_real_runtime_has_a_library():
    from executorch.runtime import Runtime

    kernels = [it for it in Runtime.get().operator_registry.operator_names if it.startswith("aten::")]
    assert len(kernels) > 150 and list(filter(linking.is_unimplemented, kernels)) == []


def test_an_etdump_gives_a_profile_and_its_values(made):
    folder, _ = made
    dump, buffer = folder / "net.etdp", folder / "debug.bin"

    def trace():
        program = run(folder / "net.pte", [IDS], enable_etdump=True, debug_buffer_size=10**4)
        yield program.write_etdump_result_to_file(str(dump), str(buffer))

    isolated(trace, 60)
    if not dump.exists():
        pytest.skip("this ExecuTorch has no event tracer")
    session = observatory.inspect(buffer, dump, folder / "net.pte")
    (profile,) = session.find("profile")
    assert profile.data["program"] and profile.data["delegates"][0]["backend"] == "XnnpackBackend"
    rows = tables(session)["Values in net.etdp"].rows
    embedded = next(row for row in rows if row[1].startswith("embedding"))
    expected = export().module().table.weight[IDS].detach()
    assert embedded[2:5] == ["float32[3, 4]", pytest.approx(expected.min()), pytest.approx(expected.max())]
    (nan,) = (it for it in session.findings if it.severity != "note")
    assert nan.code == "files.nan" and "6 NaNs" in nan.detail
    assert "debug buffer" in " ".join(observatory.inspect(dump).unchecked)
    buffer.write_bytes(b"\0" * 8)
    with pytest.raises(observatory.ObservatoryError, match="not its debug buffer"):
        observatory.inspect(dump, buffer)


@pytest.mark.qnn
def test_qnns_spec_is_read_as_executorch_reads_it_and_the_soc_is_checked(tmp_path):
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
    from executorch.backends.qualcomm.utils import utils

    backend = utils.generate_htp_compiler_spec(use_fp16=True)
    (spec,) = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8550, backend, shared_buffer=True)
    options = compile_specs.options_in(spec.key, spec.value)
    assert options["backend_options.htp_options.precision"] == "kHtpFp16" and options["shared_buffer"] is True
    assert compile_specs.qnn_targets([options]) == (["SM8550"], [73])

    pte, log = device_model.write_pte(tmp_path), tmp_path / "log.txt"
    for said, device in [("Detected Snapdragon SOC SM8550", "SM8550"), ("opened libQnnHtpV79Skel.so", "V79")]:
        log.write_text(f"[INFO] [Qnn ExecuTorch]: {said}")
        (finding,) = alarms(pte, log)
        assert "compiled for SM8650" in finding.title and finding.title.endswith(device)
    log.write_text("[INFO] [Qnn ExecuTorch]: opened libQnnHtpV75Skel.so")
    assert not alarms(pte, log)


def test_pickles_open_only_on_request_and_in_another_process(made, tmp_path, monkeypatch):
    torch.export.save(export(), tmp_path / "net.pt2")
    for file in (tmp_path / "net.pt2", made[0] / "net.etrecord"):
        with pytest.raises(observatory.ObservatoryError, match="--allow-pickle"):
            observatory.inspect(file)
    load, own = torch.export.load, os.getpid()

    def load_elsewhere(path):
        assert os.getpid() != own
        (tmp_path / "written by the pickle").touch()
        return load(path)

    monkeypatch.setattr(torch.export, "load", load_elsewhere)
    (record,) = observatory.inspect(tmp_path / "net.pt2", allow_pickle=True).records
    assert "aten.topk.default" in {node.op for node in record.graphs["forward"]}
    assert not (tmp_path / "written by the pickle").exists()


def test_the_commands_work_on_files(made, tmp_path, capsys):
    folder, archive = made[0], tmp_path / "files.obs"
    assert cli.main(["inspect", str(folder / "net.pte"), "-o", str(archive)]) == 0
    assert "xnnpack_backend" in capsys.readouterr().out
    assert cli.main(["check", str(archive)]) == 0
    assert cli.main(["report", str(archive)]) == 0
    capsys.readouterr()
    assert cli.main(["compare", str(folder / "net.pte"), str(folder / "plain.pte")]) == 0
    assert {"XnnpackBackend", "aten::addmm.out"} <= set(capsys.readouterr().out.split())


def test_a_huge_pte_is_opened_without_torch_and_without_reading_its_weights(made, tmp_path):
    data = (made[0] / "net.pte").read_bytes()
    with (tmp_path / "huge.pte").open("wb") as file:
        file.write(data)
        file.truncate(2**40)  # Sparse. To read it through would outlast the test run.
    script = (
        "import sys; from observatory import cli; cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    shown = subprocess.check_output(
        [sys.executable, "-c", script, "inspect", tmp_path / "huge.pte", "--json"], timeout=300
    )
    assert [it["kind"] for it in json.loads(shown)["sessions"][0]["records"]] == ["program", "layers"]
