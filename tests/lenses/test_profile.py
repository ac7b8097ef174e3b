import pytest
import torch

import observatory
from observatory.lens import ObservatoryError
from observatory.views.source import record_views
from observatory.views.trace import trace
from tests.support import device_model, models
from tests.support.models import EXECUTORCH

NO_TRACER = EXECUTORCH == (1, 4)
traces = pytest.mark.skipif(NO_TRACER, reason="this wheel has no event tracer")


def lower_to_xnnpack():
    exported = torch.export.export(device_model.model(), device_model.samples()[0])
    return models.to_xnnpack(exported).to_executorch()


def shown(session, record):
    return {view.title: view for view in record_views(session, record.id)}


@pytest.mark.qnn
def test_a_pulled_etdump_gives_time_by_operator_on_the_graph_and_in_the_trace(simulated, session, tmp_path):
    (tmp_path / "net.pte").write_bytes(device_model.lower())
    adb = simulated.simple_adb(tmp_path / "net.pte")
    adb.push(inputs=device_model.samples())
    adb.execute(iteration=3)
    adb.pull_etdump(str(tmp_path / "net.etdp"))

    (program,), (run,), (record,) = (session.find(kind) for kind in ("program", "inference", "profile"))
    assert run.data["program"] == program.id and record.sources == [run.id, program.id]
    assert record.region == ("device",) and record.parent is None
    profile = record.data
    assert (profile["runs"], profile["runs_used"], profile["label"]) == (3, 2, "simulated")
    assert 0 < profile["total_ms"] < run.data["latency_ms"] * 3
    placed = [(it["op"], it["module"], it["backend"]) for it in profile["operators"] if it["node"]]
    assert [it[1] for it in placed if it[0] == "aten.convolution.default"] == ["stem.0", "mix.0"]
    assert ("aten.linear.default", "head", "QnnBackend") in placed and (
        "aten.cumsum.out",
        "",
        "CPU",
    ) in placed
    assert all(it["cycles"] is not None for it in profile["operators"] if it["backend"] != "CPU")

    views = shown(session, run)
    parts = views["Time by delegate"].rows
    assert [row[0] for row in parts[2:]] == ["CPU fallbacks", "the runtime itself"]
    assert sum(row[2] for row in parts) == pytest.approx(profile["total_ms"])
    overlay = shown(session, program)["Run time"]
    assert all(program.graph.find(node) for node in overlay.values)
    assert sum(overlay.values.values()) == pytest.approx(sum(row[2] for row in parts[:3]))

    events = [
        it
        for it in trace([session])["traceEvents"]
        if it.get("cat") == "profile" and "record" not in it["args"]
    ]
    assert any(it["name"].endswith("(mix.0)") for it in events)
    assert all(run.started <= it["ts"] / 1e6 <= run.started + run.seconds for it in events)


@pytest.mark.skipif(not NO_TRACER, reason="this wheel has the event tracer")
def test_a_runtime_that_cannot_trace_says_what_to_install(session):
    with pytest.raises(ObservatoryError, match=r"without its event tracer\. Install 1\.6"):
        session.profile(lower_to_xnnpack(), device_model.samples()[0])


@traces
def test_a_profile_on_the_host_and_attached_etdumps(session, tmp_path):
    from executorch.runtime import Runtime

    with pytest.raises(ObservatoryError, match=r"profile\(pte, inputs\)"):
        session.profile()
    program, inputs = lower_to_xnnpack(), device_model.samples()[0]
    loaded = Runtime.get().load_program(program.buffer, enable_etdump=True)
    loaded.load_method("forward").execute(inputs)
    loaded.write_etdump_result_to_file(str(tmp_path / "own.etdp"), str(tmp_path / "debug"))

    for record in (
        session.profile(),
        session.profile(program, inputs),
        session.attach_etdump(tmp_path / "own.etdp"),
    ):
        assert record.data["program"] == session.find("program")[0].id
        operators = {it["name"]: it for it in record.data["operators"]}
        assert operators["cumsum.out"]["node"] and operators["cumsum.out"]["backend"] == "CPU"
        assert any(
            "Convolution" in name and it["backend"] == "XnnpackBackend" for name, it in operators.items()
        )
    assert session.count("inference") == 1  # The worker's runs are not the user's.
    assert all(it.severity == "note" for it in session.findings)

    whole = (tmp_path / "own.etdp").read_bytes()
    for content, why in [(b"text", "not an ETDump"), (whole[: len(whole) // 2], "cut short")]:
        (tmp_path / "bad.etdp").write_bytes(content)
        with pytest.raises(ObservatoryError, match=why):
            session.attach_etdump(tmp_path / "bad.etdp")
    with pytest.raises(ObservatoryError, match="no method 'decode'"):
        session.profile(program, inputs, method="decode")


@traces
def test_every_program_on_the_host_is_profiled_once_when_asked(tmp_path):
    from executorch.exir import to_edge
    from executorch.runtime import Runtime

    inputs = device_model.samples()[0]
    with observatory.session("auto", tmp_path / "auto.obs", config={"profile": {"host": True}}) as session:
        program = to_edge(torch.export.export(device_model.model(), inputs)).to_executorch()
        method = Runtime.get().load_program(program.buffer).load_method("forward")
        method.execute(inputs)
        method.execute(inputs)
    (record,) = session.find("profile")
    views = shown(session, record)
    assert {"stem.0", "stem.1", "mix.0", "head"} <= {row[0] for row in views["Time by module"].rows}
    assert "Time by delegate" not in views
