"""Where a program lacks what the script loaded or set, a patch is held to the model that has those values."""

import pytest

from tests.proving.test_prove import changed, prove

SCRIPT = """\
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.gain = torch.nn.Linear(4, 4), 1.0

    def forward(self, x):
        return self.fc(x) * self.gain


model, x = Net().eval(), torch.randn(2, 4)
saved = {f"module.{key}": value for key, value in Net().state_dict().items()}
# Before.
program = Runtime.get().load_program(to_edge(torch.export.export(model, (x,))).to_executorch().buffer)
# After.
program.load_method("forward").execute([x])
"""
LOAD = "model.load_state_dict({key[7:]: value for key, value in saved.items()})"
SKIPPING = changed(SCRIPT, "# Before.", "model.load_state_dict(saved, strict=False)")
SET_LATE = changed(SCRIPT, "# After.", "model.gain = 2.0")


@pytest.mark.parametrize(
    ("before", "mend", "verdict"),
    [
        (SKIPPING, LOAD, "proved"),
        (SKIPPING, "model.load_state_dict({}, strict=False)", "refuted"),
        (SET_LATE, "model.gain = 2.0", "proved"),
        (SET_LATE, "pass", "refuted"),
    ],
    ids=["keys renamed", "keys dropped", "set earlier", "not set"],
)
def test_a_patch_has_to_bring_the_values_into_the_program(tmp_path, before, mend, verdict):
    found = prove(tmp_path, changed(SCRIPT, "# Before.", mend), before=before)
    assert found["verdict"] == verdict and found["answers"][0]["holds"], found["answers"]


RESETTING = """\
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.runtime import Runtime


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.add_(x) * 2


model, config = Total().eval(), ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
pte = to_edge(torch.export.export(model, (torch.randn(4),))).to_executorch(config).buffer
program = Runtime.get().load_program(pte)
for stream in torch.randn(2, 3, 4):
    model.total.zero_()
    for x in stream:
        print(program.load_method("forward").execute([x]), model(x))
"""
RESET = "    model.total.zero_()\n"


@pytest.mark.parametrize(
    ("mend", "verdict"),
    [(f"{RESET}    program = Runtime.get().load_program(pte)\n", "proved"), ("", "refuted")],
    ids=["loaded again", "not reset"],
)
def test_a_patch_has_to_bring_a_reset_into_the_program(tmp_path, mend, verdict):
    found = prove(tmp_path, changed(RESETTING, RESET, mend), before=RESETTING)
    assert found["verdict"] == verdict and "The script resets" in found["answers"][0]["why"], found["answers"]


STALE = """\
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

x = torch.randn(2, 4)
model = torch.nn.Linear(4, 4).eval()
to_edge(torch.export.export(model, (x,))).to_executorch().save("first.pte")
model.weight.data *= 2
to_edge(torch.export.export(model, (x,))).to_executorch().save("tuned.pte")
program = Runtime.get().load_program("first.pte")
program.load_method("forward").execute([x])
"""


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [('("first.pte")', '("tuned.pte")', "proved"), (".execute([x])", "", "refuted")],
    ids=["the new file", "no call"],
)
def test_a_call_of_an_older_program_has_to_move_to_the_new_one(tmp_path, old, new, verdict):
    found = prove(tmp_path, changed(STALE, old, new), before=STALE)
    assert found["verdict"] == verdict and "older program" in found["answers"][0]["why"], found["answers"]
