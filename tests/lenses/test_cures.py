"""The search for a cure: when it starts, what it proves, and what it says where it finds none."""

import contextlib
import os
import signal
import time

import pytest
import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from torch import nn

import observatory
from observatory.analysis import programs
from observatory.lens import Finding, Lens, SetArgument, pipeline_of, trial
from observatory.lenses.cures.decomposing import decomposed
from tests.support import models
from tests.support.advice import pasted
from tests.support.models import Apply, Net, alarms, example, load, mended_in_1_7
from tests.support.quantizing import noise, quantize, xnnpack_quantizer


@pytest.fixture
def session(tmp_path):
    with observatory.session(
        "cures", tmp_path / "a.obs", {"cures": {"automatic": True, "trials": 4}}
    ) as live:
        yield live


def test_a_healthy_run_starts_no_trial(session):
    load(to_edge(models.export()).to_executorch()).execute(example())
    assert not session.findings and not session.count("investigation")
    assert not session.fix() and "nothing to fix" in repr(session.fix())


@mended_in_1_7
def test_a_wrong_kernel_is_gone_around_and_the_printed_code_works(session):
    model, inputs = Apply(lambda x: x % 8).eval(), (torch.arange(12) - 9,)
    exported = torch.export.export(model, inputs)
    edge = to_edge(exported)
    load(edge.to_executorch()).execute(inputs)
    [found] = alarms(session)
    assert (found.code, found.where.op) == ("accuracy.runtime", "aten.remainder.Scalar")
    assert found.title.startswith("The program gives a wrong answer: ") and "wrong answer" not in found.detail
    # C's remainder differs from Python's for the 8 of the 12 inputs that are negative and no multiple of 8.
    assert "integers differ" in found.proof.before and "Wrong integers: 67% → 0%" in str(found.proof)
    assert observatory.open(session.path).findings[0].proof == found.proof
    assert observatory.open(session.path).findings[0].to_json()["proof"]["change"] == found.proof.change
    assert "+    edge = to_edge(without_remainder" in session.fix().diff

    session.stop()
    cured = pasted(found, exported=exported, to_edge=to_edge, torch=torch)["edge"]
    assert torch.equal(load(cured.to_executorch()).execute(inputs)[0], model(*inputs))


def test_what_fails_is_listed_and_what_triggers_it_is_said(session):
    model, rows = Apply(nn.LSTM(4, 4)).eval(), torch.export.Dim("rows", min=2, max=8)
    with pytest.raises(Exception, match="Constraints violated"):
        torch.export.export(model, example(), dynamic_shapes=({0: rows},))
    [found] = alarms(session)
    assert found.proof is None and "unrolls `LSTM`" in found.title and "untried" in str(found)
    assert "With static shapes the fault is gone" in found.detail
    assert found.tried and all(it.change not in found.fix for it in found.tried)


def test_a_fault_that_the_recorded_calls_do_not_show_proves_nothing(session):
    exported = models.export(nn.Sigmoid())
    [node] = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.sigmoid.default)
    node.target = torch.ops.aten.tanh.default
    to_edge(exported)
    [found] = alarms(session)
    assert (found.proof, found.tried) == (None, ()) and "do not show this" in found.detail


def test_a_call_that_pytorch_refuses_too_is_not_blamed_on_the_lowering(session):
    method = load(to_edge(torch.export.export(nn.Embedding(5, 3), (torch.tensor([1]),))).to_executorch())
    with pytest.raises(RuntimeError):
        method.execute([torch.tensor([9])])
    [found] = alarms(session)
    assert "PyTorch fails on the same call, with IndexError" in found.detail and not found.tried


@pytest.mark.slow
def test_a_consequence_goes_under_its_cause(session):
    model, batches = Net().eval(), noise(3, 4)
    converted = quantize(model, batches, xnnpack_quantizer(is_dynamic=True, is_per_channel=False))
    edge = models.to_xnnpack(torch.export.export(converted, batches[0]))
    with contextlib.suppress(RuntimeError):  # It has out variants only if a test before has imported them.
        edge.to_executorch()
    cause, *effects = alarms(session)
    assert "is_per_channel=True" in cause.proof.change
    assert all(it.follows == cause.code for it in effects)


def test_another_lenses_remedy_is_tried_first(session):
    def fussy(module):
        raise KeyError("no")

    @observatory.register_lens
    class Helpful(Lens):
        name = "helpful"

        def remedies(self, session, finding):
            yield SetArgument(pipeline_of(session, finding).lowering, "transform_passes", None, words="mine")

    with pytest.raises(Exception, match="fussy"):
        to_edge_transform_and_lower(models.export(), transform_passes=[fussy])
    assert (session.findings[0].proof.change, session.findings[0].tried) == ("mine", ())


def test_a_remedy_that_loses_the_dynamic_shapes_is_no_cure(session):
    def wants_a_constant_size(module):
        if not isinstance(next(iter(module.graph.nodes)).meta["val"].shape[0], int):
            raise KeyError("no")

    @observatory.register_lens
    class Careless(Lens):
        name = "careless"

        def remedies(self, session, finding):
            [export] = pipeline_of(session, finding).calls("export")
            yield SetArgument(export, "dynamic_shapes", None, words="mine")

    rows = ({0: torch.export.Dim("rows", max=8)},)
    exported = torch.export.export(nn.Sigmoid().eval(), example(), dynamic_shapes=rows)
    with pytest.raises(Exception, match="wants_a_constant_size"):
        to_edge_transform_and_lower(exported, transform_passes=[wants_a_constant_size])
    [found] = alarms(session)
    assert found.proof.change == "`wants_a_constant_size` left out"


@pytest.mark.qnn
def test_a_cure_before_a_lowering_that_exports_keeps_each_methods_inputs_and_shapes(session):
    methods = {"many": nn.ReLU().eval(), "one": nn.Sigmoid().eval()}
    inputs = {"many": example(), "one": (torch.ones(2, 5),)}
    shapes = {"many": ({0: torch.export.Dim("rows", max=8)},), "one": None}
    models.to_qnn(methods, inputs, dynamic_shapes=shapes).to_executorch()
    pipeline = pipeline_of(session, session.find("program")[-1])

    verdict = trial(pipeline, [decomposed(pipeline.lowering, "", "decomposed")])
    assert (verdict.sound, verdict.static) == (True, ("one",)), verdict


def test_an_interrupt_skips_the_search_and_not_the_run(session):
    parent = os.getpid()

    def fails(module):
        if os.getpid() != parent:
            os.kill(parent, signal.SIGINT)
            time.sleep(60)
        raise KeyError("no")

    with pytest.raises(Exception, match="fails"):
        to_edge(models.export()).transform([fails])
    assert session.findings[0].proof is None
    assert session.find("investigation")[0].data["stopped"] == "was interrupted"


def test_a_large_model_waits_to_be_asked(tmp_path):
    with observatory.session(
        "large", tmp_path / "a.obs", {"cures": {"automatic": True, "largest_mb": 1e-4}}
    ) as session:
        torch.export.export(Net(nn.Dropout()), example())
        assert session.findings[0].proof is None and "`observatory fix`" in session.findings[0].detail
        assert "eval()" in session.fix().proof.change


class Dawdling(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net(nn.Dropout())

    def forward(self, x):
        until = time.process_time() + torch.compiler.is_exporting()
        while time.process_time() < until:
            pass
        return self.net(x)


def test_a_long_pipeline_waits_to_be_asked_and_is_then_no_hang(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_USUAL_SECONDS", 0.001)
    config = {"cures": {"automatic": True, "trial_seconds": 0.5}}
    with observatory.session("long", tmp_path / "a.obs", config) as session:
        monkeypatch.setattr(type(session._lenses()["cures"]), "_cpu_unasked", 0.1)
        torch.export.export(Dawdling(), example())
        assert "each trial would take about" in session.findings[0].detail
        assert "eval()" in session.fix().proof.change


def test_bad_requests_name_their_cause(session):
    with pytest.raises(observatory.ObservatoryError, match=r"one of `session\.findings`"):
        session.fix("first")
    with pytest.raises(observatory.ObservatoryError, match="no quantized model"):
        session.fix(target_db=20)
    assert "No trial can show" in repr(session.fix(Finding("x.y", "warning", "edge", "x")))
