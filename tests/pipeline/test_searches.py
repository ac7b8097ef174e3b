"""The one driver of searches: it stores what the worker finds, and says why the worker stopped."""

import os
import signal
import time

import pytest

import observatory
from observatory.lens import Lens, action
from observatory.pipeline.running.searches import Announcement, run_search


@pytest.fixture
def search(tmp_path):
    @observatory.register_lens
    class Searching(Lens):
        name = "searching"

        @action
        def search(self, work, seconds=60, **how):
            with self.step("edge", "counting", kind="count") as step:
                stop = run_search(step, work, seconds, **how)
            return stop, observatory.open(self.session.path).find("count")[-1]

    with observatory.session("searches", tmp_path / "a.obs") as session:
        yield session.search


def ending_with(last):
    def work():
        yield {"count": 1}
        yield "adding"
        print("a secret prompt")
        yield {"count": 2}
        last()

    return work


def test_quick_work_is_stored_in_silence_but_for_its_announcements(search, capsys):
    stop, record = search(lambda: ["adding", {"count": 1}, Announcement("multiplying"), {"count": 2}])
    assert (stop, record.data, record.log) == (None, {"count": 2}, "adding\nmultiplying\n")
    assert capsys.readouterr().err == "observatory: counting: multiplying. Interrupt to skip.\n"


def test_a_crash_keeps_the_last_result_and_says_what_was_under_way(search):
    work = ending_with(lambda: os.kill(os.getpid(), signal.SIGSEGV))
    stop, record = search(work)
    assert (str(stop), record.data) == ("while adding, the worker crashed: SIGSEGV", {"count": 2})
    assert "secret" in record.log and "secret" not in search(work, keeps_the_log=False)[1].log


def test_a_time_out_names_the_setting(search):
    stop, _ = search(lambda: [time.sleep(60)], seconds=0.2)
    assert str(stop) == "the worker timed out. Raise `searching.seconds`"
