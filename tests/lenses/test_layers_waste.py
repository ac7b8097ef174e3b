"""Weights that are not read, and work that is slow or needless."""

import linecache
from collections import OrderedDict

import pytest
import torch
from torch import nn

from tests.support.layers import lower, rows_of, table_of
from tests.support.models import (
    Net,
    alarms,
    example,
    finding,
    load,
    needs_the_tracer,
    to_xnnpack,
)


def test_weights_that_nothing_reads(session):
    model = Net().eval()
    model.stem.register_buffer("average", torch.randn(300, 300))
    lower(model, *example())
    found = finding(session, "layers.never-read")
    assert (found.severity, found.where.module) == ("warning", "stem") and "360 kB" in found.title


def pooling(pool):
    return nn.Sequential(
        OrderedDict(stem=nn.Conv2d(3, 32, 3, padding=1), pool=pool, head=nn.Conv2d(32, 4, 1))
    )


@needs_the_tracer
def test_a_slow_kernel_with_few_multiply_adds_is_found_by_its_time(session):
    image = torch.rand(1, 3, 96, 96)
    load(lower(pooling(nn.AvgPool2d(3, 1, 1)).eval(), image)).execute([image])
    [found] = alarms(session)
    assert (found.code, found.where.module) == ("layers.slow-outside-delegate", "pool")
    assert "padding" in found.detail
    assert "pool=pool" in linecache.getline(found.where.file, found.where.line)
    table = table_of(session)
    timing = table.times["forward"]
    assert sum(row.ms or 0 for row in table.rows) == pytest.approx(timing.total_ms)
    assert rows_of(session)["pool"].ms == timing.outside_ms


@needs_the_tracer
def test_a_program_that_is_all_delegated_is_not_run(session):
    lower(pooling(nn.Sequential(nn.ZeroPad2d(1), nn.AvgPool2d(3, 1))).eval(), torch.rand(1, 3, 96, 96))
    table = table_of(session)
    assert not (table.times or table.untimed or session.findings or session.unchecked)


@needs_the_tracer
def test_work_that_depends_on_no_input(session):
    class Rotary(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(64, 64)
            self.register_buffer("calls", torch.zeros(64, 64))

        def forward(self, x):
            angles = torch.arange(8192.0)[:, None] * torch.arange(64.0)
            self.calls.add_(1)
            return self.project(x) + angles.atan().cumsum(0)[-4:] + self.calls.atan()[:4]

    lower(Rotary(), torch.randn(4, 64))
    found = finding(session, "layers.constant-work")
    assert found.severity == "warning" and "depends on no input" in found.title
    kinds = {(work.layers[0], work.is_constant) for work in table_of(session).slow if "atan" in work.op}
    assert {is_constant for _, is_constant in kinds} == {
        True,
        False,
    }  # The buffer changes, and the angles do not.


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)
        self.register_buffer("mask", torch.rand(300, 300))

    def forward(self, x):
        return self.mix(self.mask[: x.shape[0], :8] * x)


def test_a_buffer_of_which_only_a_corner_is_read(session):
    lower(Masked().eval(), torch.randn(10, 8))
    [found] = alarms(session)
    assert found.code == "layers.partly-read" and "`mask`" in found.title and "360 kB" in found.title
    assert "80 of its 90,000 values" in found.detail


class Positions(nn.Module):
    def __init__(self, cut):
        super().__init__()
        self.table, self.cut = nn.Embedding(9000, 8), cut

    def forward(self, x):
        return x + self.cut(self.table, x.shape[0])


@pytest.mark.parametrize(
    ("cut", "read"),
    [
        (lambda table, n: table.weight[:n], [40 * 8]),
        (lambda table, n: table(torch.arange(n)), [40 * 8]),
        (lambda table, n: table.weight[100 * n : 101 * n], []),
    ],
    ids=["a slice", "a lookup", "a slice that moves"],
)
def test_a_dynamic_length_reads_up_to_its_bound(session, cut, read):
    rows = {0: torch.export.Dim("rows", max=40)}
    exported = torch.export.export(Positions(cut).eval(), (torch.randn(10, 8),), dynamic_shapes=(rows,))
    to_xnnpack(exported).to_executorch()
    assert [it.values_read for it in table_of(session).partly_read] == read


def test_a_lookup_that_depends_on_an_input_may_read_everything(session):
    lower(nn.Sequential(nn.Embedding(9000, 8), nn.Linear(8, 8)).eval(), torch.tensor([1, 2]))
    assert not table_of(session).partly_read


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Parameter(torch.randn(256, 16)), nn.Parameter(torch.randn(16, 256))

    def forward(self, x):
        return nn.functional.linear(x, self.up @ self.down)


def test_products_of_constants_are_found_by_their_count_in_a_quick_program(session):
    lower(Adapted().eval(), torch.randn(1, 256))
    found = finding(session, "layers.constant-work")
    assert found.severity == "warning" and f"{256 * 16 * 256:,} multiply-adds" in found.detail
