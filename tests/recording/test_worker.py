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
