"""What the script gets from a program is what it would get from the model."""

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

from tests.support.models import EXECUTORCH, alarms, load


class Centred(nn.Module):
    def forward(self, x):
        x -= 1
        return x * 3


class Sums(nn.Module):
    def forward(self, x, total):
        total.add_(x)
        return total * 2


class Named(nn.Module):
    def forward(self, x):
        return {"scores": x.sigmoid(), "boxes": x * 8}


def method_of(model, *inputs):
    return load(to_edge(torch.export.export(model, inputs)).to_executorch())


def run(method, x):
    return method.execute([x])


def by_index(method, x):
    return method.execute([x])[0]


def by_variable(method, x):
    outputs = method.execute([x])
    return outputs[0]


def by_helper(method, x):
    first, *_ = run(method, x)
    return first


def from_the_end(method, x):
    return run(method, x)[-1]


def unpacked(method, x):
    _, result = method.execute([x])
    return result


@pytest.mark.parametrize("caller", [by_index, by_variable, by_helper, from_the_end, unpacked])
def test_a_caller_is_warned_exactly_where_it_gets_another_value_than_the_models(session, caller):
    got = caller(method_of(Centred(), torch.rand(8)), torch.full((8,), 3.0))
    is_right = torch.equal(got, torch.full((8,), 6.0))
    assert [it.code for it in session.findings] == ([] if is_right else ["calling.output-shifted"])


def test_a_program_that_is_never_called_gets_a_note(session):
    method_of(Centred(), torch.rand(8))
    assert [(it.code, it.severity) for it in session.findings] == [("calling.extra-outputs", "note")]


@pytest.mark.parametrize("carries", [False, True])
def test_state_that_is_passed_in_must_be_carried_by_the_caller(session, carries):
    method, total = method_of(Sums(), torch.ones(8), torch.zeros(8)), torch.zeros(8)
    for step in (1.0, 2.0):
        new, result = method.execute([torch.full((8,), step), total])
        total = new if carries else total
    assert (float(result[0]) == 6) == carries
    assert [it.code for it in alarms(session)] == ([] if carries else ["calling.input-not-updated"])


def test_outputs_that_are_unpacked_in_another_order_than_their_keys(session):
    method = method_of(Named(), torch.rand(8))
    scores, boxes = method.execute([torch.ones(8)])
    assert float(boxes[0]) == 8 and session.findings == []
    boxes, scores = method.execute([torch.ones(8)])
    assert float(scores[0]) == 8 and [it.code for it in alarms(session)] == ["calling.output-order"]


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.mark.parametrize("reloads", [True, False])
def test_a_stream_needs_one_loaded_program(session, reloads):
    program = to_edge(torch.export.export(Running(), (torch.ones(8),))).to_executorch()
    kept = load(program)
    for step in (1.0, 2.0, 3.0):
        (load(program) if reloads else kept).execute([torch.full((8,), step)])
    assert ("calling.state-reset" in [it.code for it in alarms(session)]) == reloads


@pytest.mark.skipif(EXECUTORCH == (1, 4), reason="its runtime always copies the outputs")
@pytest.mark.parametrize("keep", [lambda it: it, lambda it: it[:4], torch.clone, torch.Tensor.tolist])
def test_outputs_that_are_not_copied_may_not_be_kept(session, keep):
    method, kept = method_of(nn.ReLU(), torch.rand(8)), []
    for value in range(4):
        [output] = method.execute([torch.full((8,), float(value))], clone_outputs=False)
        kept.append(keep(output))
    is_right = [float(it[0]) for it in kept] == [0, 1, 2, 3]
    assert [it.code for it in alarms(session)] == ([] if is_right else ["calling.output-overwritten"])
