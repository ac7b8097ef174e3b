"""Replays run the user's code again. Nothing of that may reach the user."""

import contextlib
import ctypes
import mmap
import os
import select
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch
from executorch.exir import to_edge

import observatory
from observatory.confinement import Kind
from observatory.lens import confined, isolated
from tests.support import models, toy


def in_a_replay(action):
    return confined(lambda: [action()], 60)


def export_with(side_effect):
    """Only observatory's replays call it eagerly."""

    class Busy(torch.nn.Module):
        def forward(self, x):
            self.rank = x.dim()  # So that the search for state runs it too.
            if not torch.compiler.is_exporting():
                side_effect()
            return x + 1

    return torch.export.export(Busy(), models.example())


def test_a_forward_that_writes_files_and_shared_memory(session, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "dumps").mkdir()
    for name in ("near", "dumps/far", "dumps/added", "dumps/saved"):
        Path(name).write_text("mine")
    Path("table").write_text("one\ntwo\n")
    shared, anonymous = torch.ones(1).share_memory_(), mmap.mmap(-1, 1)
    mapped = numpy.memmap("mapped", "int32", "w+", shape=1)

    with open("log", "w") as log, open("table", "rb", buffering=0) as table:
        log.write("header\n")

        def side_effect():
            numpy.ones(2).tofile("near")
            (folder / "far").write_text(Path("table").read_text())
            with open("dumps/added", "a") as file:
                file.write("more")
            torch.save(shared, folder / "saved")
            print("again", table.read(4), file=log, flush=True)
            shared.add_(1)
            mapped[0] += 1
            numpy.memmap(tmp_path / "mapped", "int32", "r+")[0] += 1
            anonymous[0] += 1

        export_with(side_effect)
        assert session.findings == [] and session.unchecked == [] and session.count("ladder") == 1
        assert table.read() == b"one\ntwo\n"
    assert {path.read_text() for path in (Path("near"), *folder.iterdir())} == {"mine"}
    assert (Path("log").read_text(), shared.item(), mapped[0], anonymous[0]) == ("header\n", 1, 0, 0)


def test_a_replay_reads_back_what_it_wrote_and_sees_shared_memory_as_it_was(tmp_path, kind):
    (path := tmp_path / "notes").write_text("old")
    shared, anonymous = torch.full((1,), 7).share_memory_(), mmap.mmap(-1, 1)
    anonymous[0] = 9

    def append():
        with open(path, "a") as file:
            file.write(" and new")
        return path.read_text(), shared.item(), anonymous[0]

    assert in_a_replay(append).results == [("old and new", 7, 9)] and path.read_text() == "old"


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_hook_that_logs_to_sqlite_leaves_only_the_users_own_row(session, tmp_path, kind, stays_open):
    database = sqlite3.connect(path := tmp_path / "log.db", isolation_level=None)
    database.execute("create table calls (id)")

    def log():
        connection = database if stays_open else sqlite3.connect(path, isolation_level=None)
        connection.execute("insert into calls values (1)")

    log()
    export_with(log)
    assert models.alarms(session) == [] and session.count("ladder") == 1
    assert session.info["confinement"] == kind.description
    assert database.execute("select count(*) from calls").fetchone() == (1,)
    # Where writes are denied, an open database cannot make its journal, so that replay is said to be unchecked.
    assert bool(session.unchecked) == (stays_open and kind is Kind.DENY)


@contextlib.contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def test_ignoring_sigchld_costs_nothing(session):
    with handling(signal.SIGCHLD, signal.SIG_IGN):
        export_with(lambda: None)
        assert session.findings == [] and (session.count("export"), session.count("ladder")) == (1, 1)
        assert isolated(lambda: [ctypes.string_at(0)], 60).ending == "crashed"


def test_ctrl_c_skips_a_replay_and_the_run_goes_on(tmp_path):
    user = os.getpid()

    def interrupt():
        os.kill(user, signal.SIGINT)
        signal.pause()

    with observatory.session(config={"capture": {"state_seconds": 0}}) as session:
        exported = export_with(interrupt)
        assert any("interrupted" in reason for reason in session.unchecked)
        assert to_edge(exported).to_executorch().buffer
    assert session.status == "ok" and models.alarms(session) == []


HANGS = """
import os, signal
from observatory.lens import isolated

def work():
    yield os.getpid()
    signal.pause()

isolated(work, 3600, lambda pid: print(pid, flush=True))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker lives until its time is up")
@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="this Python was built without pidfd_open")
def test_a_worker_dies_with_its_parent(tmp_path):
    environment = toy.environment(TMPDIR=str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", HANGS], stdout=subprocess.PIPE, env=environment) as parent:
        watch = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    assert select.select([watch], [], [], 60)[0]
    os.close(watch)
