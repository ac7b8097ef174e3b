"""Programs that are right on this machine, on ExecuTorch's real Arm runtime under qemu."""

import re
import shutil

import pytest
import torch
from executorch.exir import to_edge
from torch import nn

import observatory
from observatory.lenses.arm import checking
from observatory.pipeline.running import arm_kit
from observatory.pipeline.running.arm import ArmRunner
from observatory.pipeline.running.runners import Built
from observatory.pipeline.samples import Sample
from observatory.schema.arm import ArmCheck
from observatory.views.source import ViewSource
from tests.support import arm, models, processes
from tests.support.advice import pasted
from tests.support.models import alarms, load, to_xnnpack


def on_arm(test):
    needs = pytest.mark.usefixtures("arm_runner"), pytest.mark.arm
    for mark in (
        *needs,
        pytest.mark.skipif(arm_kit.host_is_arm(), reason="it compares Arm with this machine"),
    ):
        test = mark(test)
    return test


def ship(model, inputs):
    exported = torch.export.export(model.eval(), inputs)
    program = to_xnnpack(exported).to_executorch()
    load(program).execute(inputs)
    return program


def newest(session):
    session.findings  # noqa: B018 - asking for them is what starts the check
    return session.find("arm check")[-1].read(ArmCheck)


def sqnr(right, actual):
    return float(20 * torch.log10(right.double().norm() / (right.double() - actual.double()).norm()))


@pytest.fixture
def too_large(monkeypatch):
    """Makes every program look too slow to emulate whole."""
    monkeypatch.setattr(checking, "_PRODUCTS_A_SECOND", 1)


def test_without_the_runner_a_program_that_depends_on_the_cpu_is_said_to_be_unchecked(session):
    to_xnnpack(models.export()).to_executorch()
    assert session.unchecked == [] and not session.count("arm check")
    ship(*arm.counter())
    [why] = session.unchecked
    assert not alarms(session) and "float16" in why and "unchecked on Arm" in why
    [outline] = ViewSource([session]).outline()["sessions"]
    assert outline["unchecked_records"] == [session.find("arm check")[-1].id]
    assert "--arm" in why or arm_kit.why_impossible() in why != ""


@on_arm
def test_a_long_float16_sum_is_found_and_the_printed_cure_works(session):
    model, inputs = arm.counter()
    ship(model, inputs)
    [found] = alarms(session)
    assert (found.code, found.stage, found.where.module) == ("arm.wrong-on-arm", "device", "count")
    assert "sums 4,608 terms in float16" in found.title and "Cortex-A76" in found.detail
    assert session.unchecked == [] and observatory.open(session.path).findings[0].title == found.title

    fix = session.fix()
    [found] = alarms(session)
    assert 'with_float32_layers(model.eval(), "count")' in fix.diff and "Cortex-A76" in found.proof.after
    session.stop()
    exported = pasted(found, model=model, inputs=inputs, torch=torch)["exported"]
    assert {name: it.dtype for name, it in exported.state_dict.items() if "weight" in name} == {
        "expand.weight": torch.float16,
        "count.weight": torch.float32,
    }
    assert model.count.weight.dtype == torch.float16
    [[cured]] = ArmRunner().run(Built(to_xnnpack(exported).to_executorch().buffer), [Sample(list(inputs))])
    assert sqnr(model.double()(inputs[0].double()).detach(), cured) > 50


@on_arm
def test_short_sums_draw_nothing_and_the_old_core_has_no_fault(session):
    torch.manual_seed(0)
    ship(
        nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 4, 1)).half(),
        (torch.randn(1, 3, 9, 9).half(),),
    )
    assert (alarms(session), session.unchecked) == ([], []) and newest(session).cores[0].on_arm.sqnr > 50
    model, inputs = arm.counter()
    ship(model, inputs)
    old, common = session.on_arm([inputs], cores=["cortex-a53", "cortex-a76"]).cores
    assert (old.is_wrong, common.is_wrong) == (False, True) and old.on_arm.sqnr > 60 > 30 > common.on_arm.sqnr
    with pytest.raises(observatory.ObservatoryError, match="choose from cortex-a53"):
        session.on_arm(cores="snapdragon")


@on_arm
def test_an_overflow_in_the_middle_of_a_sum_is_told_from_rounding(session):
    model = nn.Sequential(nn.Linear(64, 16, bias=False)).half()
    model[0].weight.data = torch.cat([torch.full((16, 32), 60.0), torch.full((16, 32), -59.0)], 1).half()
    ship(model, (torch.full((2, 64), 50.0).half(),))
    [found] = alarms(session)
    assert "`0` overflows float16 in the middle of a sum" in found.title


class Varied(nn.Module):
    """One of each kind of layer that adds up. Only `count` has long sums of one sign."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, stride=2, padding=2, dilation=2)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.up = nn.ConvTranspose2d(16, 8, 2, stride=2)
        self.line = nn.Conv1d(8, 8, 3, padding=1)
        self.expand = nn.Linear(8, 4096)
        self.count = nn.Linear(4096, 8)
        self.count.weight.data.abs_()

    def forward(self, x):
        x = self.up(self.depthwise(self.stem(x)))
        x = nn.functional.avg_pool2d(x, 4) + x.mean((-1, -2), keepdim=True)
        x = self.line(x.flatten(2)).transpose(1, 2)
        x = (x @ x.transpose(1, 2)).softmax(-1) @ x
        return self.count(self.expand(x).sigmoid()).cumsum(1)


@on_arm
def test_a_large_program_is_judged_by_its_layers_and_the_estimate_is_near_the_truth(session, too_large):
    torch.manual_seed(0)
    ship(Varied().half(), (torch.randn(2, 3, 24, 24).half(),))
    [found], [estimated] = alarms(session), newest(session).cores
    assert (found.where.module, estimated.is_estimate, session.unchecked) == ("count", True, [])
    assert "estimated" in found.detail and [it.where.module for it in estimated.culprits] == ["count"]
    assert len(estimated.layers) == 11 and all(it.on_host.sqnr > 50 for it in estimated.layers)
    [measured] = session.on_arm().cores
    assert not measured.is_estimate and abs(measured.on_arm.sqnr - estimated.on_arm.sqnr) < 3


@on_arm
def test_a_layer_that_loses_much_and_matters_little_is_no_fault(session, too_large):
    class Aside(nn.Module):
        def __init__(self):
            super().__init__()
            self.counter = arm.counter()[0]

        def forward(self, x):
            return x[:, :1, 1:-1, 1:-1] + self.counter(x) * 1e-4

    ship(Aside(), arm.counter()[1])
    assert min(it.on_arm.sqnr for it in newest(session).cores[0].layers) < 30 and not alarms(session)


@on_arm
def test_low_bit_layers_are_run_on_both_kinds_of_integer_kernel(session, too_large):
    torch.manual_seed(0)
    model = arm.in_4_bits(nn.Sequential(nn.Linear(64, 96), nn.Linear(96, 96), nn.Linear(96, 96)))
    ship(model, (torch.randn(2, 40, 64),))
    check = newest(session)
    assert (check.arithmetic, check.unchecked, alarms(session)) == (["low-bit"], [], [])
    assert [it.core for it in check.cores] == ["cortex-a76", "cortex-a710"]
    assert all(
        len(core.layers) == 2 and min(it.on_arm.sqnr for it in core.layers) > 35 for core in check.cores
    )


@on_arm
def test_torchaos_kernels_which_this_machine_lacks_are_run_and_checked(session):
    indices = (torch.tensor([3, 1, 9]),)
    to_edge(torch.export.export(arm.PackedEmbedding(), indices)).to_executorch()
    check = newest(session)
    assert check.unchecked == [] and all(it.on_arm.sqnr > 100 and not it.on_host for it in check.cores)
    to_edge(torch.export.export(arm.PackedEmbedding(version=99), indices)).to_executorch()
    found = models.finding(session, "arm.fails-on-arm")
    assert "SIGABRT" in found.detail and "not compatible with the kernel" in found.detail


SCRIPT = """\
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

from counting import counter

model, inputs = counter()
exported = torch.export.export(model, inputs)
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().save("model.pte")
"""


@pytest.mark.slow
@on_arm
def test_fix_proves_the_patch_with_the_figure_on_arm(tmp_path):
    shutil.copy(arm.__file__, tmp_path / "counting.py")
    (tmp_path / "export.py").write_text(SCRIPT)
    run = processes.cold("fix", "--arm", "--apply", "export.py", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    before, after = re.search(r"Accuracy on Arm +(\S+) dB +(\S+) dB", run.stdout + run.stderr).groups()
    assert float(before) < 30 and float(after) > 50
    assert 'with_float32_layers(model, "count")' in (tmp_path / "export.py").read_text()
