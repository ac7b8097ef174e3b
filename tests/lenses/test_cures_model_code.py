"""From a fault in a model's own code to a patch. The patched program must agree with the model as it was."""

import pytest

from tests.support import processes

SCRIPT = """\
import math
import numpy as np
import torch
from torch import nn

{}

def example():
    torch.manual_seed(0)
    return Net().eval(), {}

if __name__ == "__main__":
    from executorch.exir import to_edge
    from executorch.runtime import Runtime

    model, inputs = example()
    program = to_edge(torch.export.export(model, inputs{})).to_executorch()
    loaded = Runtime.get().load_program(program.buffer)
    method = loaded.load_method("forward")
    torch.save([method.execute(each)[0].clone() for each in [{}]], "outputs.pt")
"""
ROWS = ", dynamic_shapes=({0: torch.export.Dim('rows', max=16)},)"


def net(forward, parameters="x", init="pass"):
    def indented(text):
        return text.replace("\n", "\n        ")

    return (
        f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        {indented(init)}\n\n"
        f"    def forward(self, {parameters}):\n        {indented(forward)}\n"
    )


def fault(model, patch, example="(torch.randn(4, 8),)", how="", calls="inputs, (inputs[0] * 0.01,)"):
    return SCRIPT.format(model, example, how, calls), calls, patch


WITH_A_LENGTH = {
    "example": "(torch.randn(4, 8), torch.tensor(3))",
    "calls": "inputs, (inputs[0], torch.tensor(6))",
}
FEWER_ROWS = {"how": ROWS, "calls": "inputs, (inputs[0][:3],)"}
FAULTS = {
    "two branches": fault(
        net("if x.abs().max() > 1:\n    x = x / 2\nif x.abs().sum() < 1:\n    return x + 1\nreturn x.relu()"),
        "torch.where(x.abs().max() > 1, x / 2, x)",
    ),
    "a branch on a number, in strict export": fault(
        net("peak = x.abs().max().item()\nreturn x / peak if peak > 1 else x"),
        "torch.where(peak > 1, x / peak, x)",
        how=", strict=True",
    ),
    "many obstacles, one in a helper of a decorated forward": fault(
        "def tamed(x):\n    return x / 2 if x.max() > 1 else x\n\n"
        + net(
            "assert not x.isnan().any()\nx = tamed(x)\nif x.std() < 0.1:\n    x = x + 1\nreturn x.view(len(x), 2, 4)"
        ).replace("    def forward", "    @torch.no_grad()\n    def forward"),
        "torch.where(x.max() > 1, x / 2, x)",
        how=ROWS,
        calls="inputs, (inputs[0][:3] * 0.01,)",
    ),
    "a check": fault(
        net("if x.isnan().any():\n    raise ValueError('NaN')\nreturn x + 1"),
        "if not torch.compiler.is_exporting() and x.isnan().any():",
    ),
    "Python's arithmetic": fault(
        net("return x / max(math.sqrt(float(x.square().mean())), 0.1)"),
        "torch.sqrt(x.square().mean().float()).clamp(min=0.1)",
    ),
    "NumPy": fault(
        net("values = x.detach().cpu().numpy()\nreturn torch.from_numpy(np.tanh(values) / np.std(values))"),
        "torch.std(values, correction=0)",
    ),
    "a length from data": fault(
        net("return x[:, :length].sum(1)", "x, length"), " <= x.shape[1])", **WITH_A_LENGTH
    ),
    "a top-k from data": fault(
        net("return torch.topk(x, k.item()).values.sum(1)", "x, k"), " <= x.shape[-1])", **WITH_A_LENGTH
    ),
    "len": fault(net("return x.reshape(len(x), 2, 4).sum(1)"), "x.reshape(x.shape[0], 2, 4)", **FEWER_ROWS),
    "state that is assigned": fault(
        net("self.mean = 0.5 * self.mean + x\nreturn self.mean * 2", init="self.mean = torch.zeros(4, 8)"),
        'with_buffers(model, ["mean"])',
    ),
    "state that is changed in place": fault(
        net("self.total.add_(x)\nreturn self.total * 2", init="self.total = torch.zeros(4, 8)"),
        'with_buffers(model, ["total"])',
    ),
    "a counter": fault(
        net("self.steps += 1\nreturn x / self.steps", init="self.steps = 0"),
        'with_buffers(model, ["steps"])',
    ),
    "a layer that works in place, on one way": fault(
        net(
            "h = x * 3\nif x.abs().max() > 1:\n    h = self.act(h)\nreturn h", init="self.act = nn.ReLU(True)"
        ),
        "torch.cond(x.abs().max() > 1, lambda: self.act(h.clone()), lambda: h.clone())",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_the_patched_program_computes_what_the_model_did(name, tmp_path):
    import torch

    text, calls, patch = FAULTS[name]
    exec(text, names := {"__name__": "as_it_was"})
    model, names["inputs"] = names["example"]()
    expected = [model(*each).clone() for each in eval(f"[{calls}]", names)]

    (script := tmp_path / "app.py").write_text(text)
    fixed = processes.warm("fix", "--apply", "app.py", cwd=tmp_path)
    assert fixed.returncode == 0 and patch in script.read_text(), fixed.stdout
    assert processes.warm("run", "app.py", cwd=tmp_path).returncode == 0
    torch.testing.assert_close(torch.load(tmp_path / "outputs.pt"), expected)
