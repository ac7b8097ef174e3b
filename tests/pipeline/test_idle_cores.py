"""Measurements that are shared among forks give what one process would."""

import os
from types import SimpleNamespace

import psutil
import pytest

from observatory.pipeline.running import idle_cores


@pytest.fixture
def two_spare_cores(monkeypatch):
    monkeypatch.setattr(idle_cores, "spare_processes", lambda: 2)
    monkeypatch.setattr(idle_cores, "_WORTH_SHARING_SECONDS", -1)


@pytest.mark.parametrize("count", [0, 1, 2, 11])
def test_each_item_gets_its_own_result_in_order(two_spare_cores, count):
    found = list(idle_cores.shared_out(lambda it: (it * it, os.getpid()), range(count)))
    assert [(item, square) for item, (square, _) in found] == [(it, it * it) for it in range(count)]
    assert len({pid for _, (_, pid) in found}) == {0: 0, 1: 1, 2: 1, 11: 3}[count]


def test_what_a_dead_fork_left_undone_is_still_measured(two_spare_cores):
    own = os.getpid()

    def dying(item):
        return os._exit(1) if item == 5 and os.getpid() != own else -item

    assert dict(idle_cores.shared_out(dying, range(7))) == {it: -it for it in range(7)}


def test_an_error_in_a_fork_reaches_the_caller(two_spare_cores):
    with pytest.raises(ZeroDivisionError):
        list(idle_cores.shared_out(lambda it: 1 / (6 - it), range(7)))


@pytest.mark.parametrize(
    "loads, copies_that_fit, spare", [([0] * 4, 9, 3), ([0, 100, 100, 5], 9, 1), ([0] * 4, 0.5, 0)]
)
def test_a_fork_needs_an_idle_core_and_free_memory(monkeypatch, loads, copies_that_fit, spare):
    free = int(copies_that_fit * psutil.Process().memory_info().rss)
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, percpu: loads)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(4), raising=False)
    assert idle_cores.spare_processes() == spare
