"""A recorded pipeline, run again with and without edits."""

import importlib.util
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from torch import nn

import observatory
from observatory.lens import (
    Budget,
    Criterion,
    Ending,
    SetArgument,
    Snippet,
    Verdict,
    confined,
    pipeline_of,
    trial,
)
from observatory.pipeline.running.runners import EagerRunner, GraphRunner, HostRunner
from tests.support import models
from tests.support.models import Apply, Net, example, finding, load
from tests.support.quantizing import noise, quantize, sqnr


def with_pass(pipeline, function):
    return SetArgument(pipeline.lowering, "transform_passes", [function])


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    with observatory.session("int8", tmp_path_factory.mktemp("trials") / "run.obs") as session:
        torch.manual_seed(0)
        model, batches = Net().eval(), noise(3, 4)
        program = models.to_xnnpack(torch.export.export(quantize(model, batches), batches[0])).to_executorch()
        [output] = load(program).execute(batches[1])
        return {
            "pipeline": pipeline_of(session),
            "size": len(program.buffer),
            "db": sqnr(model(*batches[1]), output),
        }


def test_unedited_it_is_what_the_user_ran(int8):
    pipeline = int8["pipeline"]
    names = [
        "export",
        "prepare_pt2e",
        "convert_pt2e",
        "export",
        "to_edge_transform_and_lower",
        "to_executorch",
    ]
    assert [stage.name for stage in pipeline.stages] == names
    verdict = trial(pipeline)
    assert verdict.sound and (verdict.size, verdict.delegated) == (int8["size"], 1)
    assert verdict.sqnr == pytest.approx(int8["db"])
    assert not Criterion(least_db=int8["db"] + 1).is_met(verdict)
    assert not Criterion(most_size=int8["size"] - 1).is_met(verdict)


def test_an_edit_reaches_the_call_that_made_an_argument_and_leaves_the_pipeline_alone(int8):
    [config] = int8["pipeline"].calls("get_symmetric_quantization_config")
    edit = SetArgument(config, "weight_qmax", 1)
    assert trial(int8["pipeline"], [edit, SetArgument(config, "weight_qmin", -1)]).sqnr < int8["db"] - 10
    assert config.value("weight_qmax") == 127


@pytest.fixture
def exports(tmp_path):
    """A float pipeline whose model adds a mark to a file each time that it is traced."""

    def marked(x):
        if torch.compiler.is_exporting():
            with open(tmp_path / "mark", "a") as file:
                file.write("x")
        return x.relu()

    with observatory.session("float", tmp_path / "run.obs", {"accuracy": {"enabled": False}}) as session:
        load(to_edge_transform_and_lower(models.export(Apply(marked))).to_executorch()).execute(example())
        pipeline = pipeline_of(session)
    (tmp_path / "mark").unlink()
    return pipeline


def test_trials_resume_from_the_last_stage_that_they_leave_alone(exports, tmp_path):
    pipeline = exports
    later = [SetArgument(pipeline.lowering, "constant_methods", {"n": n}) for n in (1, 2)]

    def both():
        yield from (trial(pipeline, [edit]).sound for edit in later)
        yield (tmp_path / "mark").read_text()

    assert confined(both, 120).results == [True, True, "x"]
    assert not (tmp_path / "mark").exists()


def test_a_crash_a_hang_and_a_spent_budget_are_results(exports):
    pipeline = exports
    crashed = trial(pipeline, [with_pass(pipeline, lambda _: os.abort())])
    assert (crashed.ending, crashed.signal, crashed.reached) == (
        Ending.CRASHED,
        "SIGABRT",
        "to_edge_transform_and_lower",
    )
    budget = Budget(trials=1, trial_seconds=2)
    assert (
        trial(pipeline, [with_pass(pipeline, lambda _: time.sleep(60))], budget=budget).ending is Ending.HUNG
    )
    assert trial(pipeline, budget=budget).ending is Ending.NOT_TRIED


def test_every_runner_gives_the_models_outputs(exports):
    pipeline = exports
    for runner in (EagerRunner(), GraphRunner(), HostRunner()):
        assert trial(replace(pipeline, runner=runner)).sqnr > 100


@pytest.mark.slow
def test_a_fresh_process_gives_what_a_fork_does(int8, monkeypatch):
    monkeypatch.setenv("OBSERVATORY_WORKER", "fresh")
    pipeline = int8["pipeline"]
    witness = Snippet("print('heard of the marker:', 'marker' in sys.modules)", ("import sys",))
    monkeypatch.setitem(sys.modules, "marker", os)
    verdict = trial(pipeline, [SetArgument(pipeline.lowering, "constant_methods", witness)])
    assert verdict.sqnr == pytest.approx(int8["db"]), verdict.log
    assert "heard of the marker: False" in verdict.log


class Unheard(BackendDetails):
    @staticmethod
    def preprocess(program, specs):
        return PreprocessResult(b"unheard")


class Everything(Partitioner):
    def partition(self, program):
        for node in program.graph.find_nodes(
            op="call_function", target=next(iter(program.graph.output_node().args[0])).target
        ):
            node.meta["delegation_tag"] = "all"
        return PartitionResult(program, {"all": DelegationSpec("Unheard", [])})


def test_a_backend_that_nobody_described_has_its_calls_repeated(session):
    program = to_edge(torch.export.export(nn.Tanh(), example())).to_backend(Everything()).to_executorch()
    verdict = trial(pipeline_of(session))
    assert (verdict.sound, verdict.ran_program, verdict.size) == (True, False, len(program.buffer))
    assert verdict.delegated == 1


def test_a_pipeline_that_ended_in_an_exception_is_one_too(session):
    with pytest.raises(Exception, match="var_mean"):
        to_edge(models.export(Apply(lambda x: x * torch.var_mean(x)[0])))
    verdict = trial(pipeline_of(session, session.findings[0]))
    assert (verdict.reached, verdict.ending) == ("to_edge", Ending.RAISED) and "var_mean" in str(verdict)


def test_the_example_lens_runs_a_trial_with_an_edit_of_its_own(session):
    source = Path(__file__).parents[2] / "examples/half-lens/half_lens.py"
    module = importlib.util.module_from_spec(
        spec := importlib.util.spec_from_file_location("half_lens", source)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "half_lens", module)
        spec.loader.exec_module(module)
    observatory.register_lens(module.HalfLens)
    model, inputs = nn.Linear(64, 64).eval(), (torch.randn(2, 64),)
    load(to_edge(torch.export.export(model, inputs)).to_executorch()).execute(inputs)
    halved = to_edge(torch.export.export(model.half(), (inputs[0].half(),))).to_executorch()
    assert session.record(finding(session, "half.smaller").record).data["size"] == len(halved.buffer)
    assert len(source.read_text().splitlines()) < 80


def test_a_program_that_was_not_run_is_not_said_to_succeed():
    """As where QNN's lowering exports by itself, and so leaves no graph to run in the program's place."""
    assert "cannot run" in str(Verdict(reached="forward", size=1000, ran_program=False))
    assert str(Verdict(reached="prepare_pt2e")) == "`prepare_pt2e` succeeds"
