"""A trial sees only the way that its inputs take. Here a rewritten function meets the original on every way."""

import ast
import math
import textwrap

import numpy as np
import pytest
import torch

from observatory.lenses.cures.recoding.bounds import with_bounds
from observatory.lenses.cures.recoding.branches import Branch
from observatory.lenses.cures.recoding.functions import Function, any_of
from observatory.lenses.cures.recoding.sizes import symbolic_sizes
from observatory.lenses.cures.recoding.values import as_tensors
from observatory.pipeline.places import Definition

INPUTS = [torch.arange(1.0, 13).reshape(6, 2) * scale for scale in (-3, -0.01, 0.01, 0.2, 3)]


def function_with(body):
    text = "def forward(x):\n" + textwrap.indent(body, "\t") + "\n"
    return Function.of(Definition("forward", "model.py", 1, text, "model.py", "forward"))


def without_its_branch(function):
    statement = next(it for it in function.node.body if Branch(it).test)
    return function.rewritten(any_of(Branch(statement), as_tensors))


def module_of(definition):
    exec(definition.text, names := {"torch": torch, "math": math, "np": np})
    return type("Model", (torch.nn.Module,), {"forward": lambda self, x: names["forward"](x)})()


def assert_exports_the_same(function, new, inputs=INPUTS, **how):
    exported = torch.export.export(module_of(new), (inputs[0],), **how).module()
    for x in inputs:
        torch.testing.assert_close(
            exported(x.clone()), module_of(function.definition)(x.clone()), msg=new.text
        )


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 20:\n  y = x * 2\nelif x.sum() > 0:\n  y = x + 1\nelse:\n  y = -x\nreturn y",
        "y = x + 1\nif x.sum() > 0:\n  x = x * 2\n  y = y + x\n  x = x - y\nreturn x, y",
        "y = x + 1\nif x.sum() > 0:\n  x, y = y, x\n  x = x * y\nreturn x - y",
        "if x.sum() > 0:\n  x -= x.mean() - 1\nreturn x * 1",
        "if x.sum() > 0:\n  y = x * 2\n  if x.max() > 5:\n    y = y.sqrt()\n    x = y + x\n  x = x + y\nreturn x",
        "if x.sum() > 0:\n  return x, x + 1\nelse:\n  return -x, x",
        "if x.sum() < 0:\n  y = x.abs()\n  return y + 1\nx = x.log()\nreturn x * 2",
        "if 0 < x.sum() < 20 or not x.max() > -1:\n  x = x + 1\nreturn x",
        "if x.shape[0] > 1 and x.sum() > 0:\n  x = x + 1\nreturn x",
        "mask = None\nif mask is not None and (mask * x).any() and x.sum() > 0:\n  x = x * mask\nreturn x + 1",
        "if torch.equal(x, x.abs()):\n  x = x + 1\nreturn x",
        "if x.clamp(min=0).sum():\n  x = x + 1\nreturn x",
        "if not x.clamp(min=0).sum():\n  x = x + 1\nreturn x",
        "größe = 'é'; scale = 2 if x.max().item() > 1 else 0.5\nreturn x * scale",
        "if (\n  x.sum() > 0  # why\n):\n  x = (x\n    + 1)\nreturn x",
        "peak = float(x.abs().max())\nif peak > 1:\n  x = x / peak\nreturn x",
        "if torch.any(x > 5):\n  x = x.clamp(max=5)\nreturn x",
    ],
)
def test_a_branch_keeps_its_meaning_on_every_way(body):
    function = function_with(body)
    assert_exports_the_same(function, without_its_branch(function))


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 0:\n  x[0] = 1\nreturn x",
        "if x.sum() > 0:\n  y = x.mul_(2)\nreturn x",
        "if x.sum() > 0:\n  return x\nx.add_(1)\nreturn x",
        "for _ in range(3):\n  if x.sum() > 0:\n    break\n  x = x + 1\nreturn x",
        "y = x\nif x.sum() > 0:\n  y += 1\nreturn x",
    ],
)
def test_a_branch_with_an_effect_is_left_alone(body):
    function = function_with(body)
    statement = next(it for it in ast.walk(function.node) if isinstance(it, ast.If))
    assert function.rewritten(Branch(statement)) is None


def test_comments_and_the_lines_around_stay():
    function = function_with(
        "y = x  *  2  # twice\nif x.sum() > 0:  # loud\n\t# tame it\n\ty = y / 4\nreturn y"
    )
    assert without_its_branch(function).text.splitlines()[1:] == [
        "\ty = x  *  2  # twice",
        "\t# loud",
        "\t# tame it",
        "\ty = torch.where(x.sum() > 0, y / 4, y)",
        "\treturn y",
    ]


def test_a_check_still_holds_in_pytorch():
    new = without_its_branch(
        function_with("assert x.min() > 0 and x.max() < 99, 'out of range'\nreturn x + 1")
    )
    torch.export.export(module_of(new), (INPUTS[-1],))
    with pytest.raises(AssertionError, match="out of range"):
        module_of(new)(INPUTS[0])


@pytest.mark.parametrize(
    "body",
    [
        "return x * int(x.mean()) - min(1.5, x.max().item())",
        "return x / (x.std().item() + 1) ** 2 + math.exp(-abs(x.mean()))",
        "a = x.detach().numpy()\nreturn torch.tensor(np.maximum(a, 0) - np.max(a, axis=0, keepdims=True))",
        "return torch.from_numpy(np.power(x.numpy(), 2).astype(np.float64) / np.var(x.numpy(), axis=0))",
    ],
)
def test_values_stay_in_tensors(body):
    function = function_with(body)
    assert_exports_the_same(function, function.rewritten(as_tensors))


@pytest.mark.parametrize(
    "body",
    [
        "n = (x[:, 0].abs() < 1).sum() // 2 + 1\nreturn x[:n].sum(0) + x[n : n + 1].sum(0)",
        "return x.narrow(0, int((x > 5).any(1).sum() // 2), 3) * 2",
        "n = (x.sum() > 0).long()\nreturn x[n.item() + 1, None] * 2",
    ],
)
def test_bounds_hold_for_the_sizes_that_the_model_takes(body):
    function = function_with(body)
    new = function.rewritten(with_bounds)
    assert "torch._check(" in new.text
    assert_exports_the_same(function, new)


@pytest.mark.parametrize(
    "body",
    ["return x.sum(0) / len(x)", "rows = int(x.size(0))\nreturn x.reshape(rows, 2, 1) * int(rows / 2) ** 2"],
)
def test_sizes_follow_the_input(body):
    function = function_with(body)
    rows = ({0: torch.export.Dim.DYNAMIC},)
    assert_exports_the_same(
        function, function.rewritten(symbolic_sizes), [INPUTS[0], INPUTS[0][:5]], dynamic_shapes=rows
    )
