"""A table that only the program can do without is cut down on a copy of the model."""

import pytest

from tests.proving.test_prove import changed, prove

SCRIPT = """\
import copy
import torch


class Net(torch.nn.Module):
    def __init__(self, longest=64):
        super().__init__()
        self.learned = torch.nn.Parameter(torch.randn(64, 4))
        self.register_buffer("waves", torch.arange(longest * 4.0).sin().reshape(-1, 4))
        self.register_buffer("gain", torch.full((4,), 2.0))

    def forward(self, x):
        return x * self.gain + self.learned[: len(x)] + self.waves[: len(x)]


model = Net()
torch.export.export(model, (torch.randn(12, 4),))
"""
CUT = "model.waves = model.waves[:16]"


@pytest.mark.parametrize(
    ("built", "verdict", "said"),
    [
        (f"Net()\n{CUT}", "refuted", "fails given input 0 of shape [17, 4]"),
        ("Net()\nmodel.learned.data = model.learned.data[:16]", "refuted", "cuts values off `learned`"),
        (f"copy.deepcopy(Net())\n{CUT}", "proved", "trains as it did"),
        ("Net(16)", "refuted", "cuts `waves` down"),
        ("Net()\nmodel.gain = model.gain[:1]", "proved", "`gain` now has the shape [1], and had [4]"),
    ],
    ids=["a buffer", "a parameter", "on a copy", "built smaller", "only repeats"],
)
def test_a_table_is_cut_down(tmp_path, built, verdict, said):
    found = prove(tmp_path, changed(SCRIPT, "model = Net()", f"model = {built}"), before=SCRIPT)
    assert found["verdict"] == verdict and said in f"{found['answers']} {found['price']}", found
