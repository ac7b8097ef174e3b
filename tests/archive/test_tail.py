"""Many inferences or passes wait in a file beside the archive, and must be as safe there as in it."""

import shutil
import signal

import pytest
import torch
from executorch.exir import to_edge
from torch.fx.passes.infra.pass_base import PassResult

import observatory
from observatory.lens import isolated
from tests.support.models import loaded

CALLS, PASSES = 400, 200
INPUTS = [torch.ones(1, 4)]


@pytest.fixture(scope="module")
def pte():
    return to_edge(torch.export.export(torch.nn.Linear(4, 2).eval(), tuple(INPUTS))).to_executorch().buffer


def loop(pte, count=CALLS):
    method = loaded(pte)
    for _ in range(count):
        method.execute(INPUTS)
    return method


def names(session):
    return [it.name for it in session.find("inference", status="ok")]


def numbered(count):
    return [f"runtime.execute #{number + 1}" for number in range(count)]


@pytest.fixture
def killed(pte, tmp_path):
    """An archive whose process was killed during the inference after a long loop."""

    def work():
        with observatory.session(path=tmp_path / "run.obs"):
            method = loop(pte)
            method._method = lambda *args, **kwargs: signal.raise_signal(signal.SIGKILL)
            yield method.execute(INPUTS)

    assert isolated(work, 60).signal == "SIGKILL"
    return tmp_path / "run.obs"


def test_a_kill_loses_no_finished_inference_and_names_the_one_under_way(killed, tmp_path):
    session = observatory.open(killed)[-1]
    assert names(session) == numbered(CALLS)
    assert [it.name for it in session.find(status="interrupted")] == [f"runtime.execute #{CALLS + 1}"]
    assert names(observatory.open(shutil.copy(killed, tmp_path / "moved.obs"))[-1]) == numbered(CALLS)


def test_a_tail_is_read_up_to_its_damage(killed):
    tail = killed.with_name("run.obs-tail-1")
    tail.write_bytes(tail.read_bytes().replace(b"execute #390", b"execute #399"))
    assert names(observatory.open(killed)[-1]) == numbered(389)


def test_the_tail_of_an_earlier_archive_of_that_name_is_passed_over(killed):
    killed.unlink()
    with observatory.session(path=killed):
        assert observatory.open(killed)[-1].count() == 0


def test_a_loop_is_read_whole_while_it_runs_and_leaves_one_file(pte, tmp_path):
    with observatory.session(path=tmp_path / "run.obs") as session:
        loop(pte)
        assert names(observatory.open(session.path)[-1]) == numbered(CALLS)
        loop(pte, 10)
        assert names(session) == numbered(CALLS + 10)
    assert [it.name for it in tmp_path.iterdir()] == ["run.obs"]
    assert observatory.open(session.path)[-1].find("inference", last=1)[0].data["outputs"][0]["shape"] == [
        1,
        2,
    ]


def transform(last_pass):
    def idle(module):
        return PassResult(module, False)

    to_edge(torch.export.export(torch.nn.ReLU(), tuple(INPUTS))).transform([*[idle] * PASSES, last_pass])


def test_a_kill_loses_no_finished_pass_and_names_the_one_under_way(tmp_path):
    def fatal(module):
        signal.raise_signal(signal.SIGKILL)

    def work():
        with observatory.session(path=tmp_path / "run.obs"):
            yield transform(fatal)

    assert isolated(work, 60).signal == "SIGKILL"
    assert (tmp_path / "run.obs-tail-1").exists()
    session = observatory.open(tmp_path / "run.obs")[-1]
    idle = [it for it in session.find("pass", status="ok") if it.name == "idle"]
    assert len(idle) == PASSES and len(idle[-1].graphs["forward"]) == 3
    assert [it.name for it in session.find("pass", status="interrupted")] == ["fatal"]


def test_a_stage_that_has_ended_is_whole_in_the_one_file(tmp_path):
    def last(module):
        return PassResult(module, False)

    with observatory.session(path=tmp_path / "run.obs") as session:
        transform(last)
        assert [it.name for it in tmp_path.iterdir()] == ["run.obs"]
        copy = observatory.open(shutil.copy(session.path, tmp_path / "copy.obs"))[-1]
        assert [it.name for it in copy.find("pass", status="ok")][-PASSES - 1 :] == [
            *["idle"] * PASSES,
            "last",
        ]
