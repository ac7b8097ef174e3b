import ctypes
import logging
import os
import signal
import sys
import time

import pytest

from observatory.lens import isolated


def test_results_and_output_come_back_and_changes_do_not():
    state = []

    def work():
        state.append(1)
        print("from Python")
        os.write(2, b"native \xff")
        yield from (1, 2)

    outcome = isolated(work, 60)
    assert (outcome.ending, outcome.results, outcome.log, state) == (
        "finished",
        [1, 2],
        "from Python\nnative �",
        [],
    )


def test_a_dormant_log_handler_stays_off_and_a_closed_stream_is_no_crash(tmp_path, monkeypatch):
    dormant = logging.FileHandler(tmp_path / "unused.log", delay=True)
    monkeypatch.setattr(logging.root, "handlers", [dormant])

    def work():
        sys.stdout.close()
        yield dormant.stream is None

    outcome = isolated(work, 60)
    assert (outcome.ending, outcome.results) == ("finished", [True])


def test_an_exception_a_segfault_and_a_hang_are_results():
    def ending_with(action):
        yield "begun"
        action()

    raised = isolated(lambda: ending_with(lambda: 1 / 0), 60)
    crashed = isolated(lambda: ending_with(lambda: ctypes.string_at(0)), 60)
    assert str(raised) == "raised: ZeroDivisionError: division by zero"
    assert (str(crashed), crashed.results) == ("crashed: SIGSEGV", ["begun"])
    assert isolated(lambda: ending_with(lambda: time.sleep(600)), 0.1).ending == "timed out"


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="here every signal has a name")
def test_a_signal_with_no_name_is_a_crash_too():
    number = signal.SIGRTMIN + 1
    assert str(isolated(lambda: [signal.raise_signal(number)], 60)) == f"crashed: signal {number}"


def test_a_worker_finds_the_same_composite_operators_and_those_that_are_added_later():
    import torch
    from torch._export.utils import _collect_all_valid_cia_ops

    def names():
        return {it.name() for it in _collect_all_valid_cia_ops()}

    def work():
        yield names()
        library = torch.library.Library("added_later", "DEF")
        library.define("double(Tensor x) -> Tensor")
        library.impl("double", lambda x: x * 2, "CompositeImplicitAutograd")
        yield names()

    before, after = isolated(work, 60).results
    assert before == names() and "aten::linear" in before
    assert after - before == {"added_later::double"}
