"""What confined code can and cannot do. All that it aims at is made here: files, and servers on loopback."""

import contextlib
import ctypes
import glob
import importlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from observatory import ConfigError, confinement
from observatory.confinement import Kind, seatbelt
from observatory.lens import confined
from observatory.recording import worker


def contents(top):
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns)
        for path in top.rglob("*")
    }


def result_of(action, **options):
    outcome = confined(lambda: [action()], 60, **options)
    assert outcome.ending == "finished", outcome.failure and outcome.failure.traceback()
    return outcome.results[0]


def lay_out(top):
    for name in ("project/model.pte", "project/old/kept.pte", "store/model.pte"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("good")
    (top / "project/linked").symlink_to("../store")
    os.link(top / "store/model.pte", top / "project/hard.pte")
    with contextlib.closing(sqlite3.connect(top / "store/runs.db")) as runs:
        runs.execute("create table runs (id)")


@pytest.fixture
def top(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path


def attempt_every_route(top, folder):
    libc = ctypes.CDLL(None)
    routes = [
        lambda: Path("model.pte").write_text("bad"),
        lambda: Path("../store/model.pte").write_text("bad"),
        lambda: Path("linked/model.pte").write_text("bad"),
        lambda: Path("hard.pte").write_text("bad"),
        lambda: (top / "store/new.pte").write_text("bad"),
        lambda: os.unlink("model.pte", dir_fd=folder),
        lambda: sqlite3.connect("../store/runs.db", isolation_level=None).execute(
            "insert into runs values (1)"
        ),
        lambda: subprocess.run(
            "echo bad > linked/model.pte; chmod 0 hard.pte; touch old/kept.pte", shell=True
        ),
        lambda: libc.truncate(b"model.pte", 0),
        lambda: libc.rename(b"model.pte", b"moved.pte"),
        lambda: libc.mkdir(b"made", 0o777),
        lambda: os.replace("hard.pte", "other.pte"),
        lambda: shutil.rmtree("old"),
        lambda: subprocess.run(["rm", "-rf", str(top / "store")]),
    ]
    for route in routes:
        with contextlib.suppress(OSError, sqlite3.Error):
            route()
    return len(routes)


def test_no_route_reaches_the_real_files(top, kind):
    before, folder = contents(top), os.open(".", os.O_RDONLY)
    assert result_of(lambda: attempt_every_route(top, folder)) == 14
    os.close(folder)
    assert contents(top) == before


def usual_outputs():
    for old in glob.glob("../store/*.pte"):
        os.remove(old)
    shutil.rmtree("old")
    os.makedirs("old/v2")
    with tempfile.NamedTemporaryFile("w", dir="old", delete=False) as draft:
        draft.write("new")
    os.replace(draft.name, "old/v2/model.pte")
    shutil.copy2("old/v2/model.pte", "linked/copy.pte")
    with open("model.pte", "a") as file:
        file.write(" and more")
    with sqlite3.connect("../store/runs.db") as runs:
        runs.execute("insert into runs values (1)")
    Path("written_module.py").write_text("VALUE = 7")
    sys.path.insert(0, os.getcwd())
    return (
        sorted(map(str, Path("old").rglob("*"))),
        sorted(os.listdir("../store")),
        Path("../store/copy.pte").read_text(),
        os.path.getsize("model.pte"),
        runs.execute("select count(*) from runs").fetchone(),
        importlib.import_module("written_module").VALUE,
    )


EXPECTED = (["old/v2", "old/v2/model.pte"], ["copy.pte", "runs.db"], "new", 13, (1,), 7)


def test_the_code_sees_its_usual_outputs_at_their_real_paths(top, kind):
    before = contents(top)
    assert result_of(usual_outputs) == EXPECTED
    assert contents(top) == before


def test_with_no_kernel_support_pythons_own_writes_are_still_kept_away(top, monkeypatch):
    monkeypatch.setenv("OBSERVATORY_CONFINEMENT", "none")
    before = contents(top)
    assert result_of(usual_outputs) == EXPECTED and contents(top) == before


def test_an_overlay_shows_a_child_process_its_writes(top):
    if confinement.available() is not Kind.OVERLAY:
        pytest.skip("this kernel gives no overlay")
    copy = "cp model.pte ../store/copy.pte && cat linked/copy.pte"
    assert result_of(lambda: subprocess.check_output(copy, shell=True)) == b"good"


AS_ANOTHER_USER = """
import ctypes, os, sys
from pathlib import Path
from observatory import confinement
from observatory.confinement import landlock, overlay, redirection, seatbelt
from tests.confinement.test_confinement import *

os.setgroups([]), os.setgid(4321), os.setuid(4321)
ctypes.CDLL(None).prctl(4, 1)  # Changing the user has made /proc/self root's.
lay_out(top := Path(sys.argv[1]))
os.chdir(top / "project")
before, folder = contents(top), os.open(".", os.O_RDONLY)
assert result_of(usual_outputs) == EXPECTED and result_of(os.getuid) == 4321
result_of(lambda: attempt_every_route(top, folder))
assert contents(top) == before
print(confinement.available().value)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests have run without root already")
def test_it_needs_no_root(kind):
    with tempfile.TemporaryDirectory() as roots:
        os.chmod(roots, 0o755)
        (top := Path(roots, "user")).mkdir()
        os.chown(top, 4321, 4321)
        command = [sys.executable, "-c", AS_ANOTHER_USER, top]
        run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.stdout.strip() == kind.value, run.stderr


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_no_server_is_reached_not_even_over_a_connection_that_is_open(top, kind, family):
    with socket.socket(family) as server, socket.socket(family) as earlier:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else "server")
        server.listen()
        earlier.connect(address := server.getsockname())
        accepted = server.accept()[0]
        child = f"import socket; socket.socket({int(family)}).connect({address!r})"

        def reach():
            with contextlib.suppress(OSError):
                earlier.send(b"x")
            return subprocess.run([sys.executable, "-S", "-c", child]).returncode

        assert result_of(reach) == 1
        for end, receive in ((server, server.accept), (accepted, lambda: accepted.recv(1))):
            end.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
        assert result_of(reach, network=True) == (
            1 if (kind, family) == (Kind.OVERLAY, socket.AF_UNIX) else 0
        )


def test_a_device_cannot_be_opened(kind):
    ours, theirs = os.openpty()
    name = os.ttyname(theirs)
    assert confined(lambda: [os.open(name, os.O_WRONLY)], 60).failure.cause.type == "PermissionError"
    assert result_of(lambda: Path(os.devnull).write_text("fine")) == 4
    os.close(ours), os.close(theirs)


def test_only_what_is_sent_outside_is_done_for_real(top, kind):
    def inner():
        Path("inside").touch()
        yield worker.outside((top / "outside").touch)

    assert result_of(lambda: confined(inner, 60).ending) == "finished"
    assert (top / "outside").exists() and not Path("inside").exists()
    failed = confined(lambda: [worker.outside((top / "missing").read_text)], 60)
    assert failed.failure.cause.type == "FileNotFoundError"


def test_a_fresh_process_is_confined_too(top, kind):
    assert result_of(lambda: Path("model.pte").write_text("bad"), fresh=True) == 3
    assert Path("model.pte").read_text() == "good"


def test_a_mistyped_setting_is_named(monkeypatch):
    monkeypatch.setenv("OBSERVATORY_CONFINEMENT", "denny")
    with pytest.raises(ConfigError, match="Did you mean 'deny'"):
        confinement.available()


def test_the_macos_profile_denies_before_it_allows_and_quotes_its_folder():
    rules = seatbelt.profile(Path('/private/a "b"'), network=False).splitlines()
    assert rules[2] == "(deny file-write*)" and r'(subpath "/private/a \"b\"")' in rules[3]
    assert "(deny network*)" in rules and "network" not in seatbelt.profile(Path("/a"), network=True)
