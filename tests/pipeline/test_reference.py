"""The reference is what the model computed when it was exported, whatever has changed since."""

import os
import tempfile
from unittest import mock

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from executorch.runtime import Runtime
from torch import nn
from torch.utils._pytree import tree_structure

import observatory
from observatory.analysis.programs import ladders
from observatory.lens import pipeline_of, trial
from observatory.pipeline.keeping import tensors
from observatory.pipeline.keeping.models import RunningModel
from tests.support.models import Apply, alarms, example, finding, load
from tests.support.quantizing import ladder

GAIN = 2.0
SETTINGS = {"shift": 1.0}


class Outward(nn.Module):
    power = 2

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.head = lambda x: self.project(x)

    def forward(self, x):
        return nn.functional.gelu(self.head(x)) ** self.power * GAIN + SETTINGS["shift"]


def is_judged_sound(session):
    rungs = ladder(session).rungs
    return not session.findings and (rungs[0].name, rungs[1].sqnr) == ("eager", float("inf"))


@pytest.mark.parametrize(
    "patch",
    [
        mock.patch.object(Outward, "forward", lambda self, x: self.head(x).softmax(-1)),
        mock.patch.object(Outward, "power", 3),
        mock.patch.object(nn.Linear, "forward", lambda self, x: x @ self.weight),
        mock.patch.object(nn.functional, "gelu", torch.tanh),
        mock.patch.dict(globals(), GAIN=5.0),
        mock.patch.dict(SETTINGS, shift=7.0),
    ],
    ids=[
        "forward",
        "class attribute",
        "a library's forward",
        "a library's function",
        "global",
        "in a global",
    ],
)
def test_what_is_patched_only_around_the_export(session, patch):
    with patch:
        torch.export.export(Outward().eval(), example())
    assert is_judged_sound(session)


def test_a_closure_and_weights_that_change_after_the_export(session):
    scale = 2.0

    class Local(Outward):
        def forward(self, x):
            return super().forward(x) * scale

    torch.export.export(model := Local().eval(), example())
    scale = 9.0
    model.load_state_dict(Local().state_dict())
    assert is_judged_sound(session)


def test_what_no_copy_can_hold_is_said_to_be_unchecked(session, monkeypatch):
    class Environmental(nn.Module):
        def forward(self, x):
            return x * float(os.getenv("GAIN_FOR_A_TEST"))

    monkeypatch.setenv("GAIN_FOR_A_TEST", "2")
    torch.export.export(Environmental(), example())
    monkeypatch.setenv("GAIN_FOR_A_TEST", "3")
    assert not alarms(session)
    assert "has changed since" in session.unchecked[0]


class Accumulate(nn.Module):
    def forward(self, x, cache):
        return cache.add_(x) * 2


def test_an_input_that_the_method_writes_to(session):
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(alloc_graph_input=False))
    method = load(
        to_edge(torch.export.export(Accumulate(), (*example(), torch.zeros(3, 4)))).to_executorch(config)
    )
    cache = torch.zeros(3, 4)
    for _ in range(3):
        method.execute([*example(), cache])
    if not cache.any():
        pytest.skip("this runtime writes to a copy of the input")
    assert not session.findings and (ladder(session).samples, ladder(session).sqnr) == (3, float("inf"))


class Side(nn.Module):
    def __init__(self, memory, writes):
        super().__init__()
        self.register_buffer("memory", memory)
        self.writes = writes

    def forward(self, x):
        return (
            self.memory.copy_(x.repeat(9, 1).cumsum(0).sin()[:3]).sum()
            if self.writes
            else self.memory.add_(x).tanh()
        )


def write_then_read(share):
    memory = torch.zeros(3, 4)
    methods = {
        name: torch.export.export(Side(memory, name == "write"), example()) for name in ("write", "read")
    }
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=share))
    program = Runtime.get().load_program(to_edge(methods).to_executorch(config).buffer)
    for name in ("write", "read"):
        program.load_method(name).execute(example())


def test_a_buffer_that_methods_share_is_followed(session):
    write_then_read(share=True)
    assert not alarms(session) and not session.unchecked
    assert {it.method: it.sqnr > 100 for _, it in ladders(session)} == {"write": True, "read": True}


@pytest.mark.slow
def test_a_buffer_that_only_pytorch_shares_is_named_and_reduces_to_both_methods(
    session, tmp_path, monkeypatch
):
    monkeypatch.setattr("observatory.lenses.reduce.output.verify", lambda *arguments: None)
    write_then_read(share=False)
    assert "`memory`" in finding(session, "accuracy.runtime").title
    result = session.reduce(folder=tmp_path / "out", bracket=False)
    script = {"__name__": "repro", "__file__": str(tmp_path / "out/repro.py")}
    exec(result.script, script)
    assert [name for name, _ in script["calls"]()] == ["write", "read"] and script["attempt"]()


def test_large_copies_are_mapped_from_files_that_are_gone(monkeypatch, tmp_path):
    monkeypatch.setattr(tensors, "_KEPT_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store, weight = tensors.TensorStore(1e9), torch.randn(1024, 512).bfloat16()
    kept = store.keep(weight)
    assert store.keep(weight.clone()) is kept and store.used == weight.nbytes
    expected, _ = weight.clone(), weight.zero_()
    tensors.release(kept)
    assert torch.equal(kept, expected) and not list(tmp_path.iterdir())
    assert str(tmp_path) in open("/proc/self/maps").read()  # noqa: SIM115


def test_a_lens_that_lacks_the_records_it_needs_says_so(tmp_path):
    with observatory.session("blind", tmp_path / "a.obs", {"program": {"enabled": False}}):
        load(to_edge(torch.export.export(nn.Tanh(), example())).to_executorch()).execute(example())
    unchecked = observatory.open(tmp_path / "a.obs").unchecked
    assert "The program lens was switched off." in unchecked
    assert any("accuracy lens needs `program` records" in why for why in unchecked)


class Branching(nn.Module):
    """The weights of its two norms are equal, and so share one copy."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(4), nn.LayerNorm(4)

    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda it: self.second(self.first(it)), torch.cos, (x,))


def test_equal_weights_are_separate_tensors_in_a_branch(session):
    model, [x] = Branching().eval(), example()
    load(to_edge(torch.export.export(model, (x,))).to_executorch()).execute([x + 1])
    verdict = trial(pipeline_of(session))
    assert verdict.sound and verdict.sqnr > 100, verdict
    assert not session.findings and not session.unchecked


def test_the_reference_runs_only_the_branch_that_is_taken():
    model = Apply(lambda x: torch.cond(x.sum() > 0, torch.sin, lambda it: it @ it, (x,)))
    x = torch.ones(3, 4)
    [output] = RunningModel(model, tree_structure(((x,), {})), None)([x])
    assert torch.equal(output, x.sin())
