"""A trial sees only the way that its inputs take. Here a rewritten function meets the original on every way."""

import math
import textwrap

import numpy as np
import pytest
import torch
from executorch.exir import to_edge

from observatory.lenses.cures.recoding.bounds import has_a_sliding_window, with_bounds
from observatory.lenses.cures.recoding.branches import condition_of, unchecked_by_export, without_the_branch
from observatory.lenses.cures.recoding.sizes import with_symbolic_sizes
from observatory.lenses.cures.recoding.values import with_tensors
from observatory.lenses.cures.recoding.variables import FunctionVariables
from observatory.patching.functions import Function
from observatory.pipeline.places import Definition
from tests.support.models import EXECUTORCH, load

INPUTS = [torch.arange(1.0, 13).reshape(6, 2) * scale for scale in (-3, -0.01, 0, 0.01, 0.2, 3)]


def function_with(body):
    text = "def forward(x):\n" + textwrap.indent(body, "\t") + "\n"
    return FunctionVariables(Function.of(Definition("forward", "model.py", 1, text, "model.py", "forward")))


def without_its_branch(old):
    branches = (it for it in old.function.exported_statements if condition_of(it))
    return without_the_branch(old, next(it for it in branches if old.is_data(condition_of(it))), True)


def rewritten(old, rewrite):
    return rewrite(old, old.function.exported_statements)


def module_of(definition):
    names = {"torch": torch, "math": math, "np": np, "act": torch.nn.ReLU(inplace=True), "TABLE": INPUTS[0]}
    exec(definition.text, names)
    return type("Model", (torch.nn.Module,), {"forward": lambda self, x: names["forward"](x)})()


def assert_exports_the_same(old, new, inputs=INPUTS, **how):
    """The results, and what is left in the caller's tensor."""
    exported = torch.export.export(module_of(new), (inputs[0].clone(),), **how).module()
    for x in inputs:
        given = [x.clone() for _ in range(3)]
        expected = module_of(old.function.definition)(given[0]), given[0]
        for model, own in zip((exported, module_of(new)), given[1:], strict=True):
            torch.testing.assert_close((model(own), own), expected, equal_nan=True, msg=new.text)


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 20:\n  y = x * 2\nelif x.sum() > 0:\n  y = x + 1\nelse:\n  y = -x\nreturn y",
        "y = x + 1\nif x.sum() > 0:\n  x = x * 2\n  y = y + x\n  x = x - y\nreturn x, y",
        "y = x + 1\nif x.sum() > 0:\n  x, y = y + 1, x * 2\n  x = x * y\nreturn x - y",
        "if x.sum() > 0:\n  x -= x.mean() - 1\nreturn x * 1",
        "if x.sum() > 0:\n  y = x * 2\n  if x.max() > 5:\n    y = y.sqrt()\n    x = y + x\n  x = x + y\nreturn x",
        "if x.sum() > 0:\n  return x, x + 1\nelse:\n  return -x, x",
        "if x.sum() < 0:\n  y = x.abs()\n  return y + 1\nx = x.log()\nreturn x * 2",
        "if 0 < x.sum() < 20 or not x.max() > -1:\n  x = x + 1\nreturn x",
        "if x.shape[0] > 1 and x.sum() > 0:\n  x = x + 1\nreturn x",
        "mask = None\nif mask is not None and (mask * x).any() and x.sum() > 0:\n  x = x * mask\nreturn x + 1",
        "h = x * 2\nif x.abs().max() > 1:\n  h = act(h)\nreturn h",
        "h = x * 2\nif x.abs().max() > 1:\n  h = h.mul_(2)\nreturn h",
        "ids = x[:, 0].abs().long()\nif ids.max() < 6:\n  x = x + TABLE[ids]\nreturn x",
        "n = x.long()\nif (n != 0).all():\n  n = 100 // n\nreturn n",
        "if x.max() > 5:\n  x = x.mean(0, keepdim=True)\nreturn x.sum(0)",
        "count = 1\nif x.sum() > 0:\n  count += 1\nreturn x * count",
        "h = x * 2\nif x.sum() > 0:\n  h *= 0.5\nreturn h",
        "y = x * 2\nz = y\nif x.sum() > 0:\n  y += 1\nreturn z",
        "if x.sum() > 0:\n  return (x + 1,)\nreturn (x,)",
        "if x.dim() == 3:\n  x = x[0]\nelif x.sum() > 0:\n  x = x + 1\nreturn x",
        "if x.sum() > 9: return x + 1\nif x.sum() > 0: return x * 2\nreturn -x",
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
        "if x.sum() > 0:\n  return x\nx.add_(1)\nreturn x",
        "for _ in range(3):\n  if x.sum() > 0:\n    break\n  x = x + 1\nreturn x",
        "y = x\nif x.sum() > 0:\n  y = y * 2\ny += 1\nreturn x",
        "ids = x.long()\nif ids.max() < 6 and TABLE[ids].sum() > 0:\n  x = x + 1\nreturn x",
    ],
)
def test_a_branch_with_an_effect_is_left_alone(body):
    assert without_its_branch(function_with(body)) is None


@pytest.mark.parametrize(
    "body",
    [
        "if x.sum() > 0:\n  x = act(x)\nreturn x + 1",
        "kept = []\nh = x * 2\nkept.append(h)\nif x.sum() < 0:\n  h = act(h)\nreturn h + kept[0]",
        "h = x * 2\nskip = h.view(6, 2)\nif x.sum() < 0:\n  h = act(h)\nreturn h + skip",
    ],
)
def test_a_layer_that_works_in_place_gets_no_copy_where_that_would_show(body):
    new = without_its_branch(function_with(body))
    assert "act(x.clone())" not in new.text and "act(h.clone())" not in new.text
    with pytest.raises(Exception, match=r"mutat|alias|modif"):
        torch.export.export(module_of(new), (INPUTS[0].clone(),)).run_decompositions({})


def test_the_users_own_branch_and_its_comments_stay():
    old = function_with("y = x  *  2  # twice\n# tame it\nif x.sum() > 0:  # loud\n\ty = y / 4\nreturn y")
    assert without_its_branch(old).text.splitlines()[1:] == [
        "\ty = x  *  2  # twice",
        "\t# tame it",
        "\tif torch.compiler.is_exporting():",
        "\t\ty = torch.where(x.sum() > 0, y / 4, y)",
        "\telif x.sum() > 0:  # loud",
        "\t\ty = y / 4",
        "\treturn y",
    ]


@pytest.mark.parametrize(
    ("body", "rewrite"),
    [
        ("norm = x.abs().sum()\nif norm > 0:\n  x = x / norm\nreturn x", without_its_branch),
        ("return x / (x.abs().max().item() + 1)", lambda old: rewritten(old, with_tensors)),
    ],
)
def test_gradients_stay_as_they_were(body, rewrite):
    old = function_with(body)
    for x in (it.clone().requires_grad_() for it in INPUTS):
        models = module_of(rewrite(old)), module_of(old.function.definition)
        torch.testing.assert_close(*(torch.autograd.grad(it(x).sum(), x) for it in models))


def test_a_check_still_holds_in_pytorch():
    old = function_with("assert x.min() > 0 and x.max() < 99, 'out of range'\nreturn x + 1")
    new = unchecked_by_export(old, old.function.exported_statements[0])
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
        "return torch.ones(2) * max(0.5, (x / x).sum().item()) + min(x.max().item(), 2)",
        "first = x[0, 0].item()\nx += 1\nreturn x * first",
    ],
)
def test_values_stay_in_tensors(body):
    function = function_with(body)
    assert_exports_the_same(function, rewritten(function, with_tensors))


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
    new = rewritten(function, with_bounds)
    assert "torch._check(" in new.text
    assert_exports_the_same(function, new)


@pytest.mark.parametrize(
    "body",
    [
        "return x.sum(0) / len(x)",
        "return -x / len(x)",
        "root = x.shape[0] ** 0.5\nreturn x * int(root) * int((2 - x.shape[0]) / 2)",
        "rows = int(x.size(0))\nreturn x.reshape(rows, 2, 1) * int(rows / 2) ** 2",
    ],
)
def test_sizes_follow_the_input(body):
    function = function_with(body)
    rows = ({0: torch.export.Dim.DYNAMIC},)
    assert_exports_the_same(
        function, rewritten(function, with_symbolic_sizes), [INPUTS[0], INPUTS[0][:5]], dynamic_shapes=rows
    )


def test_a_numpy_function_that_means_something_else_in_torch_is_kept():
    assert "np.median(" in rewritten(function_with("return x * np.median(x.numpy())"), with_tensors).text


def test_len_still_takes_a_list_in_pytorch():
    new = rewritten(function_with("return x[0] / len(x)"), with_symbolic_sizes)
    assert module_of(new)([torch.ones(1)] * 2).item() == 0.5


@pytest.mark.skipif(EXECUTORCH == (1, 4), reason="that runtime crashes on such a slice")
@pytest.mark.parametrize(("index", "is_a_guess"), [(":n", False), ("n:", False), ("n : n + 2", True)])
def test_a_slice_beyond_its_bounds_is_right_or_is_called_a_guess(index, is_a_guess):
    old = function_with(f"n = x[0, 0].long().item()\nreturn x[{index}].sum(0)")
    exported = torch.export.export(module_of(rewritten(old, with_bounds)), (INPUTS[-1],))
    method = load(to_edge(exported).to_executorch())
    assert has_a_sliding_window(old) == is_a_guess
    for n in (1, 4) if is_a_guess else (-2, 0, 1, 6, 9):
        x = INPUTS[-1] - 3 + n
        torch.testing.assert_close(method.execute([x])[0], module_of(old.function.definition)(x))
