"""The six promises, on real torch and ExecuTorch."""

import contextlib
import gc
import random
import signal
import sqlite3
import sys
import traceback
import weakref
import zlib
from types import SimpleNamespace

import numpy
import pytest
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import to_edge
from torchao.quantization.pt2e import quantize_pt2e

import observatory
from observatory.lens import Lens, hook, isolated
from observatory.recording.wrappers import Wrapper
from tests.support import models, processes, quantizing, toy

EARLY = torch.export.export


def prepared_from(model, inputs):
    config = xnnpack_quantizer.get_symmetric_quantization_config()
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    return quantize_pt2e.prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)


def pipeline():
    """Everything that a user could compare."""
    torch.manual_seed(0), random.seed(0), numpy.random.seed(0)
    model, inputs = models.Net().eval(), (torch.randn(3, 4),)
    prepared = prepared_from(model, inputs)
    for _ in range(2):
        prepared(torch.randn(3, 4))
    observers = {name: value.tolist() for name, value in prepared.state_dict().items()}
    program = models.to_xnnpack(
        torch.export.export(quantize_pt2e.convert_pt2e(prepared), inputs)
    ).to_executorch()
    return {
        "pte": program.buffer,
        "observers": observers,
        "weights": {name: value.tolist() for name, value in model.state_dict().items()},
        "modules": [(it.training, sorted(vars(it)), len(it._forward_hooks)) for it in model.modules()],
        "random": (torch.rand(1).item(), random.random(), numpy.random.rand()),
        "grad": torch.is_grad_enabled(),
    }


def output_of(pte):
    return models.load(SimpleNamespace(buffer=pte)).execute(models.example())[0].tolist()


def wrappers():
    """Every attribute of a module or class that is one of ours."""
    modules = [vars(it) for it in list(sys.modules.values()) if type(it) is type(sys)]
    classes = [vars(it) for it in gc.get_objects() if issubclass(type(it), type)]
    return [
        name
        for namespace in (*modules, *classes)
        for name, value in list(namespace.items())
        if type(value) is Wrapper
    ]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    # In a fork, so that both runs start alike: a first lowering draws random numbers that later ones do not.
    outcome = isolated(lambda: [pipeline()], 600)
    assert outcome.ending == "finished", outcome
    [bare] = outcome.results
    with observatory.session("watched", tmp_path_factory.mktemp("promises") / "run.obs") as session:
        results, state = pipeline(), torch.get_rng_state()
        results["output"], during = output_of(results["pte"]), wrappers()
    results["drew at the end"] = not torch.equal(state, torch.get_rng_state())
    bare |= {"output": output_of(bare["pte"]), "drew at the end": False}
    return SimpleNamespace(session=session, results=results, bare=bare, wrappers=during)


def test_watching_changes_nothing(watched):
    assert [region.name for region in watched.session.tree()] == ["export", "quantization", "edge", "device"]
    assert watched.results == watched.bare


@pytest.mark.parametrize("within", [False, True], ids=["itself", "within a function"])
def test_a_prepared_model_can_be_compiled_whole(session, within):
    quantizer = quantizing.xnnpack_quantizer(is_qat=True)
    prepared = quantize_pt2e.prepare_qat_pt2e(models.export().module(), quantizer)
    compiled = torch.compile((lambda x: prepared(x)) if within else prepared, backend="eager", fullgraph=True)
    assert torch.equal(compiled(*models.example()), prepared(*models.example()))
    assert session.findings == [] and session.find("calibration")[0].data["batches"] == 1


def test_every_patch_is_gone_afterwards(watched):
    assert "to_edge" in watched.wrappers and "execute" in watched.wrappers
    assert wrappers() == []
    assert not any("observatory.recording" in type(finder).__module__ for finder in sys.meta_path)


def test_the_user_sees_their_own_exception_and_traceback():
    def failure():
        with pytest.raises(Exception, match="data-dependent") as caught:
            models.export(models.Apply(lambda x: x if x.sum() > 0 else -x))
        return type(caught.value), [(it.filename, it.lineno) for it in traceback.extract_tb(caught.tb)]

    bare = failure()
    with observatory.session() as session:
        assert failure() == bare
    assert session.records[0].status == "failed"


def test_import_order_does_not_matter():
    from torch.export import export as local

    model, inputs = torch.nn.ReLU(), models.example()
    with observatory.session() as session:
        from torch.export import export as late

        for export in (EARLY, local, late, torch.export.export):
            exported = export(model, inputs)
        to_edge(exported)
    assert (session.count("export"), session.count("lowering")) == (4, 1)


@pytest.mark.slow
def test_a_session_that_begins_before_torch_is_imported_sees_everything(tmp_path):
    script = tmp_path / "late.py"
    script.write_text(
        "import sys\nassert 'torch' not in sys.modules\n"
        "from tests.support.models import *\nload(to_xnnpack(export()).to_executorch()).execute(example())"
    )
    run = processes.cold("run", script, cwd=tmp_path, env=toy.environment())
    [session] = observatory.open(tmp_path / "late.obs")
    assert run.returncode == 0 and not [code for code in toy.codes(session) if code.startswith("session.")]
    assert {"export", "lowering", "pass", "partition", "program", "inference"} <= {
        it.kind for it in session.records
    }


def test_a_lens_cannot_break_the_run(monkeypatch):
    monkeypatch.setenv("OBSERVATORY_STRICT", "0")

    @observatory.register_lens
    class Clumsy(Lens):
        name = "clumsy"

        @hook("torch.export:export", "executorch.exir:renamed_in_this_version")
        def export(self, call):
            with self.step("export", "weights"):
                (yield).no_such_attribute()

    with observatory.session() as session:
        assert isinstance(models.export(), torch.export.ExportedProgram)
    assert sorted(toy.codes(session)) == ["session.hook-missing", "session.lens-failed"]
    assert models.alarms(session) == [] and session.find(status="failed") == []


FATAL = """
import ctypes, os, signal, time
from executorch.exir.pass_base import ExportPass
from tests.support import models

class Fatal(ExportPass):
    def call(self, graph_module):
        {action}

signal.signal(signal.SIGINT, signal.default_int_handler)
models.to_xnnpack(models.export(), transform_passes=[Fatal()])
"""


def ended_in_mid_lowering(folder, action):
    (folder / "fatal.py").write_text(FATAL.format(action=action))
    run = processes.warm("run", "fatal.py", cwd=folder)
    [session] = observatory.open(folder / "fatal.obs")
    assert session.status == "interrupted"
    assert len(session.records[0].graph) > 5 and len(session.find("pass", status="ok")) > 5
    cut = session.find(status="interrupted")
    assert (cut[0].name, cut[-1].name) == ("to_edge_transform_and_lower", "Fatal")
    return run, session


@pytest.mark.parametrize(
    ("action", "cause"),
    [("os.kill(os.getpid(), signal.SIGKILL)", signal.SIGKILL), ("ctypes.string_at(0)", signal.SIGSEGV)],
)
def test_a_crash_loses_nothing_finished_and_names_what_was_running(tmp_path, action, cause):
    run, session = ended_in_mid_lowering(tmp_path, action)
    assert run.returncode == -cause
    first = session.findings[0]
    assert (first.code, first.severity, first.stage, first.where.pass_) == (
        "session.crashed",
        "error",
        "edge",
        "Fatal",
    )


def test_sigterm_is_no_crash(tmp_path):
    run, session = ended_in_mid_lowering(tmp_path, "signal.raise_signal(signal.SIGTERM)")
    assert run.returncode == -signal.SIGTERM and models.alarms(session) == []
    found = models.finding(session, "session.interrupted")
    assert (found.title, found.fix) == ("Terminated by SIGTERM during `Fatal`", "")


def test_a_crash_after_an_inference_names_the_signal_and_that_call(tmp_path):
    (tmp_path / "late.py").write_text(
        "import ctypes\nfrom tests.support.models import *\n"
        "load(to_xnnpack(export()).to_executorch()).execute(example())\nctypes.string_at(0)"
    )
    assert processes.warm("run", "late.py", cwd=tmp_path).returncode == -signal.SIGSEGV
    [found] = models.alarms(observatory.open(tmp_path / "late.obs"))
    assert found.title == "The process died of SIGSEGV after `runtime.execute #1`"
    assert (found.severity, found.stage, found.where.line) == ("error", "device", 3)


def test_ctrl_c_is_an_interruption_and_no_alarm(tmp_path):
    run, session = ended_in_mid_lowering(tmp_path, "signal.raise_signal(signal.SIGINT)")
    assert run.returncode != 0 and "KeyboardInterrupt" in run.stdout
    assert "session.interrupted" in toy.codes(session) and models.alarms(session) == []


def test_a_healthy_run_raises_no_alarm(record_case):
    [session] = observatory.open(record_case("ok_xnnpack_fp32_transformer"))
    assert session.status == "ok" and models.alarms(session) == []


def test_an_archive_holds_no_weights_inputs_pickles_or_stray_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "hunter2-hunter2")
    monkeypatch.setenv("ANDROID_SERIAL", "named-serial")
    model, inputs = torch.nn.Linear(64, 64).eval(), (torch.randn(4, 64),)
    with observatory.session("private", tmp_path / "run.obs"):
        program = models.to_xnnpack(torch.export.export(model, inputs)).to_executorch()
        [output] = models.load(program).execute(inputs)
        observatory.collect("weights", model.state_dict())
    with contextlib.closing(sqlite3.connect(tmp_path / "run.obs")) as raw:
        blobs = [zlib.decompress(packed) for (packed,) in raw.execute("SELECT packed FROM blobs")]
    assert all(blob[:1] in b"{[" and blob.isascii() for blob in blobs)
    everything = b"".join((tmp_path.joinpath("run.obs").read_bytes(), *blobs))
    assert b"hunter2" not in everything and b"named-serial" in everything
    for tensor in (model.weight, inputs[0], output):
        values = tensor.detach().flatten()
        assert values[:4].numpy().tobytes() not in everything
        # Statistics give away the extremes, and a stray match is possible.
        assert sum(repr(value)[:9].encode() in everything for value in values[:200].tolist()) < 6


def test_what_the_user_deleted_is_freed_as_it_would_be_anyway():
    def survivors():
        model = models.Net().eval()
        edge = to_edge(torch.export.export(model, models.example()))
        program = edge.to_executorch()
        models.load(program).execute(models.example())
        references = [weakref.ref(it) for it in (model, edge, program, model.stem.weight)]
        del model, edge, program
        models.export()  # torch holds on to parts of its last export.
        gc.collect()
        return [reference() is not None for reference in references]

    bare = survivors()
    with observatory.session():
        assert survivors() == bare
    assert not any(bare[:3])
