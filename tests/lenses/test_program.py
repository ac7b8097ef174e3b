import hashlib

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from tests.support.advice import pasted
from tests.support.models import Apply, alarms, example, export, finding, load, to_xnnpack


def test_the_record_agrees_with_the_pte_and_the_runtime(session):
    exported = export(Apply(torch.erf), dynamic_shapes=({0: torch.export.Dim("rows", max=6)},))
    program = to_xnnpack(exported, constant_methods={"version": 3}).to_executorch()

    data, view = session.find("program")[0].data, session.view("program")
    method = data["methods"]["forward"]
    assert data["digest"] == hashlib.sha256(program.buffer).hexdigest()
    assert sum(data["parts"].values()) == data["size"] == len(program.buffer)
    assert (method["operators"], method["backends"]) == ({"aten::erf.out": 1}, {"XnnpackBackend": 2})
    assert list(view.to_frame("Inputs and outputs")["type"]) == ["float32[≤6, 4]", "float32[≤6, 2]", "int"]
    assert tuple(method["inputs"][0]["shape"]) == load(program).metadata.input_tensor_meta(0).sizes()


def test_the_memory_plan_names_the_tensors_at_the_peak(session):
    model = nn.Sequential(nn.Linear(4, 1000), nn.Tanh(), nn.Linear(1000, 2, bias=False)).eval()
    to_edge(torch.export.export(model, (torch.ones(64, 4),))).to_executorch()

    method = session.find("program")[0].data["methods"]["forward"]
    peak = session.view("program").to_frame("Tensors at the peak of forward")
    assert sorted(peak["module"][:2]) == ["0", "1"] and list(peak["bytes"][:2]) == [64 * 1000 * 4] * 2
    assert max(tensor["offset"] + tensor["size"] for tensor in method["tensors"]) == sum(method["arenas"])


class Accumulator(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("Total", torch.full((8,), start))

    def forward(self, x):
        self.Total.add_(x.detach().sum(0))
        return x + self.Total


def test_a_lost_initial_value_is_a_warning_whose_fix_works(session):
    to_edge(export(Accumulator(5.0))).to_executorch()
    found = finding(session, "program.initial-state-lost")
    assert found.where.module == "mix.1" and 'InitializedMutableBufferPass(["total"])' in found.fix

    exported = export(Accumulator(5.0))
    fixed = to_edge(exported).to_executorch(pasted(found)["config"])
    assert finding(session, "program.initial-state-lost").record == found.record
    torch.testing.assert_close(load(fixed).execute(example())[0], exported.module()(*example()))


@pytest.mark.filterwarnings("ignore:Mutation on a buffer")
def test_a_buffer_of_zeros_is_only_a_note(session):
    to_edge(export(Accumulator(0.0))).to_executorch()
    assert alarms(session) == []
    assert finding(session, "program.zeros-not-stored").severity == "note"
