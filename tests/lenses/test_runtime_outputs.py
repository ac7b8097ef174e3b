"""Outputs that need no reference to be known for wrong."""

import pytest
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

import observatory
from tests.support import models

INPUTS = [torch.linspace(1, 2, 4) * scale for scale in (1, 2, 3, 4)]


def program_of(function):
    return to_edge(torch.export.export(models.Apply(function), (INPUTS[0],))).to_executorch()


def alarms_of(path, inputs):
    with observatory.session() as session:
        for x in inputs:
            Runtime.get().load_program(path).load_method("forward").execute([x])
    return [it.title for it in models.alarms(session)]


@pytest.mark.parametrize(
    ("function", "inputs", "titles"),
    [
        (lambda x: (-x).relu(), INPUTS, ["`forward` gives all zeros whatever its input"]),
        (lambda x: x.clamp(max=0.5), INPUTS, ["`forward` gives the same output whatever its input"]),
        (lambda x: (x, (-x).log()), INPUTS, ["Output 1 of `forward` holds NaN"]),
        (lambda x: (x * 80).exp(), INPUTS[:1], ["Output 0 of `forward` is infinite"]),
        (lambda x: (-x).relu(), [*INPUTS, -INPUTS[0]], []),
        (lambda x: x + 1, [INPUTS[0]] * 4 + [torch.full((4,), torch.nan)], []),
        (lambda x: x.argmax(), INPUTS, []),
        (lambda x: (x - x.min()).log(), INPUTS, []),
    ],
    ids=["zeros", "constant", "NaN", "infinite", "silence first", "same or bad input", "a class", "a mask"],
)
def test_a_pte_from_a_file(tmp_path, function, inputs, titles):
    (tmp_path / "model.pte").write_bytes(program_of(function).buffer)
    assert alarms_of(tmp_path / "model.pte", inputs) == titles


@pytest.mark.parametrize(("compared", "codes"), [(True, []), (False, ["runtime.constant-output"])])
def test_a_constant_that_pytorch_gives_too_is_no_alarm(compared, codes):
    with observatory.session(config={"accuracy": {"enabled": compared}}) as session:
        method = models.load(program_of(lambda x: x.clamp(max=0.5)))
        for x in INPUTS:
            method.execute([x])
    assert [it.code for it in models.alarms(session)] == codes
