"""An input's gradient may change where no training can depend on it."""

import pytest

from tests.proving.test_prove import changed, prove

SCRIPT = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 4)

    def forward(self, x, keep):
        return self.fc(BEFORE)


torch.export.export(Net(), (torch.randn(2, 4), torch.tensor([1.0, 1, 1, 0])))
"""


@pytest.mark.parametrize(
    ("before", "after", "price"),
    [
        ("x * keep", "x * (keep > 0)", 0),
        ("x - torch.from_numpy(x.detach().numpy().mean(1, keepdims=True))", "x - x.mean(1, keepdim=True)", 0),
        ("x.abs()", "x.double().square().sqrt().float()", 1),
    ],
    ids=["of a mask", "once cut off by NumPy", "NaN at zero"],
)
def test_the_weights_train_as_they_did(tmp_path, before, after, price):
    found = prove(tmp_path, changed(SCRIPT, "BEFORE", after), before=changed(SCRIPT, "BEFORE", before))
    assert (found["verdict"], len(found["price"])) == ("proved", price), found["reason"]
