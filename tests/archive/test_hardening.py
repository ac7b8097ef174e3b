"""Kills, full disks and company. The writers are forks of a process without torch, which keeps them cheap."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import observatory
from tests.support import toy

KILLS = """
import os, random, signal, sys, time
from tests.support import toy

toy.recorded("warm.obs")
chance = random.Random(0)
for number in range(100):
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        toy.alone(f"{number}.obs")
        for count in range(10**6):
            os.write(writing, b".")
            toy.work({"count": count, "filler": [count] * (count % 5 * 300)})
    os.close(writing)
    os.read(reading, 1)
    time.sleep(chance.uniform(0, 0.02))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    print(len(os.read(reading, 10**6)))
    os.close(reading)
"""


def test_100_kills_lose_no_finished_record(tmp_path):
    finished = list(map(int, toy.python(KILLS, cwd=tmp_path).stdout.split()))
    assert len(finished) == 100 and sum(finished) > 100
    for number, count in enumerate(finished):
        [session] = observatory.open(tmp_path / f"{number}.obs")
        done = [record.data["count"] for record in session.find(status="ok")]
        assert done in (list(range(count)), list(range(count + 1)))
        assert session.status == "interrupted"
        assert ("session.crashed" in toy.codes(session)) == (session.count() > len(done))
    assert toy.recorded(tmp_path / "0.obs", None, name="afterwards").status == "ok"


FULL_DISK = """
import os, resource, sys
from tests.support import toy

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
with toy.alone("run.obs") as session:
    print(sum(len(toy.work({"filler": os.urandom(2000).hex()})) for _ in range(200)))
print(*(finding.severity for finding in session.findings))
"""


@pytest.mark.parametrize("limit", [0, 5000, 100_001])
def test_a_full_disk_stops_the_recording_and_not_the_run(tmp_path, limit):
    run = toy.python(FULL_DISK, limit, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (0, "200\nnote\n")
    [message] = run.stderr.splitlines()
    assert "cannot write" in message and "run.obs" in message and "your run goes on" in message
    if limit > 100_000:
        [session] = observatory.open(tmp_path / "run.obs")
        assert len(session.find(status="ok")) > 5
        assert "session.crashed" not in toy.codes(session)


READ_ONLY = """
import os, observatory
from tests.support import toy

toy.recorded("old.obs", None).findings
os.chmod("old.obs", 0o444)
os.chmod(".", 0o555)
if os.getuid() == 0:  # Root may write anywhere, so the folder is one that cannot be made.
    path = "old.obs/run.obs"
else:
    path = "run.obs"
with toy.alone(path):
    print(toy.work(7), observatory.collect("lost", 1), observatory.open("old.obs")[0].count())
os.chmod(".", 0o755)
"""


def test_a_folder_that_cannot_be_written(tmp_path):
    run = toy.python(READ_ONLY, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (0, "7 None 1\n")
    assert run.stderr.count("observatory: cannot write") == len(run.stderr.splitlines()) == 1


def test_an_archive_that_is_deleted_in_mid_run(tmp_path, capsys):
    with toy.alone(tmp_path / "run.obs") as session:
        session.path.unlink()
        assert [toy.work(number) for number in range(3)] == [0, 1, 2]
    assert capsys.readouterr().err.count("moved or deleted") == 1


WRITER = """
import sys
from tests.support import toy

print(flush=True)
sys.stdin.readline()
with toy.alone("shared.obs", name="kernel"):
    print(flush=True)
    for count in range(300):
        toy.work({"count": count})
    sys.stdin.readline()
"""


def test_two_writers_and_a_reader_share_an_archive(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    command = [sys.executable, "-c", WRITER]
    with (
        subprocess.Popen(command, cwd=tmp_path, env=toy.environment(), **pipes) as first,
        subprocess.Popen(command, cwd=tmp_path, env=toy.environment(), **pipes) as second,
    ):
        writers = first, second
        for turn in (
            lambda it: it.stdout.readline(),
            lambda it: it.stdin.write(b"\n"),
            lambda it: it.stdout.readline(),
        ):
            for writer in writers:
                turn(writer)
        counts = [0, 0]
        while counts != [300, 300]:
            archive = observatory.open(tmp_path / "shared.obs")
            assert [(session.status, toy.codes(session)[1:]) for session in archive] == [("running", [])] * 2
            earlier, counts = counts, [len(session.find(status="ok")) for session in archive]
            assert all(now >= then for now, then in zip(counts, earlier, strict=True))
    assert [(session.name, session.status) for session in archive] == [("kernel", "ok"), ("kernel (2)", "ok")]
    for session in archive:
        assert [record.data["count"] for record in session.records] == list(range(300))


def test_threads_keep_their_own_nesting_and_regions(tmp_path):
    def job(number):
        with observatory.region(f"job {number}"):
            for _ in range(20):
                toy.work(lambda: toy.work({"job": number}))

    with toy.alone(tmp_path / "run.obs"), ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(8)))
    records = observatory.open(tmp_path / "run.obs").records
    assert len({record.name for record in records}) == len(records) == 320
    for outer in (record for record in records if record.parent is None):
        [inner] = outer.children
        assert inner.region == (f"job {inner.data['job']}", "edge") and inner.data == outer.data


def test_forked_data_loader_workers_leave_the_archive_to_their_parent(tmp_path):
    from torch.utils.data import DataLoader

    def collate(batch):
        observatory.collect("in a worker", batch)
        return toy.work((os.getpid(), batch))

    with toy.alone(tmp_path / "run.obs"):
        loader = DataLoader(range(6), num_workers=2, collate_fn=collate, multiprocessing_context="fork")
        for pid, batch in loader:
            assert pid != os.getpid()
            observatory.collect("batch", batch)
    [session] = observatory.open(tmp_path / "run.obs")
    assert (session.status, [record.data for record in session.records]) == ("ok", [[n] for n in range(6)])


def test_nested_sessions_record_to_the_innermost_and_end_in_any_order(tmp_path):
    original = toy.work
    outer = toy.alone(tmp_path / "run.obs", name="outer")
    toy.work({"in": "outer"})
    with toy.alone(tmp_path / "run.obs", name="inner"):
        toy.work({"in": "inner"})
    toy.work({"in": "outer"})
    with toy.alone(tmp_path / "run.obs", name="last"):
        outer.stop()
        toy.work({"in": "last"})
    found = {it.name: [record.data["in"] for record in it.records] for it in observatory.open(outer.path)}
    assert found == {"outer": ["outer", "outer"], "inner": ["inner"], "last": ["last"]}
    assert toy.work is original
