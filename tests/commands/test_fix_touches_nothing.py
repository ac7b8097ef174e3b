"""`observatory fix` as a command. The server and the adb that the scripts reach for are made here."""

import errno
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time

import psutil
import pytest

from observatory.commands import applying
from observatory.lens import isolated
from observatory.patching.patches import FilePatch
from tests.confinement.test_confinement import contents, lay_out
from tests.support import processes

EXPORT = (
    "import torch\nmodel = torch.nn.Dropout()\nexported = torch.export.export(model, (torch.ones(64),))\n"
)
BUSY = """\
import glob, os, shutil, sqlite3, subprocess, sys, urllib.request
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

for old in glob.glob("../store/*.pte"):
    os.remove(old)
shutil.rmtree("old")
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
torch.save(model.state_dict(), "hard.pte")
model.load_state_dict(torch.load("hard.pte"))
with sqlite3.connect(os.path.abspath("../store/runs.db")) as runs:
    runs.execute("insert into runs values (1)")
os.makedirs("out/v1")
to_edge(torch.export.export(model, (torch.ones(1, 8),))).to_executorch().save("out/v1/model.pte")
shutil.copy("out/v1/model.pte", "linked/model.pte")
assert "forward" in Runtime.get().load_program("linked/model.pte").method_names
subprocess.run(["cp", "linked/model.pte", "model.pte"])
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{sys.argv[1]}/", b"model")
"""


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def was_reached(server):
    try:
        return bool(server.accept())
    except BlockingIOError:
        return False


def test_a_script_with_every_kind_of_side_effect_is_patched_and_has_none(
    tmp_path, tmp_path_factory, kind, server
):
    lay_out(tmp_path)
    (tmp_path / "project/export.py").write_text(BUSY)
    before = contents(tmp_path)
    archive = tmp_path_factory.mktemp("elsewhere") / "tried.obs"
    run = processes.warm("fix", "-o", archive, "export.py", server.getsockname()[1], cwd=tmp_path / "project")
    assert run.returncode == 0 and "model.eval()" in run.stdout, run.stdout
    assert "export.py:19, where it needs the network" in run.stdout
    assert contents(tmp_path) == before and not was_reached(server)


def test_under_run_a_hook_logs_only_the_scripts_own_call(tmp_path):
    (tmp_path / "app.py").write_text(
        "import sqlite3, torch\n"
        "from executorch.exir import to_edge\n"
        "def note(*_):\n"
        "    with sqlite3.connect('calls.db') as log:\n"
        "        log.execute('create table if not exists calls (id)')\n"
        "        log.execute('insert into calls values (1)')\n"
        "model = torch.nn.Sequential(torch.nn.Dropout())\n"
        "model.register_forward_hook(note)\n"
        "to_edge(torch.export.export(model, (torch.ones(64),))).to_executorch()\n"
    )
    run = processes.warm("run", "--set", "cures.automatic=true", "app.py", cwd=tmp_path)
    assert "Fix (tried)" in run.stdout
    assert sqlite3.connect(tmp_path / "calls.db").execute("select count(*) from calls").fetchone() == (1,)


def test_a_download_before_the_export_names_the_flag_that_allows_it(tmp_path, kind, server):
    download = f"import socket\nsocket.create_connection({server.getsockname()})\n"
    (tmp_path / "app.py").write_text(download + EXPORT)
    refused = processes.warm("fix", "app.py", cwd=tmp_path)
    assert refused.returncode == 2 and not was_reached(server)
    assert (
        "app.py:2 needs the network" in refused.stdout
        and "--allow-network" in refused.stdout.splitlines()[-1]
    )
    assert processes.warm("fix", "--allow-network", "app.py", cwd=tmp_path).returncode == 0 and was_reached(
        server
    )


def test_with_no_confinement_the_script_runs_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("OBSERVATORY_CONFINEMENT", "none")
    (tmp_path / "app.py").write_text(f"import os\nos.system('touch ran')\n{EXPORT}")
    refused = processes.warm("fix", "app.py", cwd=tmp_path)
    assert refused.returncode == 2 and "--risk-my-files" in refused.stdout and not (tmp_path / "ran").exists()
    assert processes.warm("fix", "--risk-my-files", "app.py", cwd=tmp_path).returncode == 0
    assert "eval" not in (tmp_path / "app.py").read_text()


def test_the_project_is_the_repository_and_a_link_is_followed(tmp_path, kind):
    for folder in (".git", "tools", "net/versions"):
        (tmp_path / folder).mkdir(parents=True)
    (real := tmp_path / "net/versions/v2.py").write_text(EXPORT)
    (tmp_path / "net/build.py").symlink_to("versions/v2.py")
    (tmp_path / "tools/export.py").write_text("import sys\nsys.path.insert(0, '..')\nimport net.build\n")
    run = processes.warm("fix", "--apply", "export.py", cwd=tmp_path / "tools")
    assert run.returncode == 0 and "--- a/net/versions/v2.py" in run.stdout, run.stdout
    assert "model.eval()" in real.read_text() and (tmp_path / "net/build.py").is_symlink()


@pytest.mark.slow
def test_each_run_reads_the_standard_input_also_when_started_from_the_root(tmp_path):
    (script := tmp_path / "app.py").write_text(
        f"import json, sys\nassert json.load(sys.stdin)['go']\n{EXPORT}"
    )
    run = processes.cold(
        "fix", "--apply", "-o", tmp_path / "tried.obs", script, input='{"go": true}', cwd="/"
    )
    assert run.returncode == 0 and "model.eval()" in script.read_text(), run.stderr


@pytest.mark.slow
def test_sigterm_ends_every_process_and_removes_every_scratch_folder(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    (tmp_path / "app.py").write_text(
        "import subprocess\nsubprocess.run(['sleep', '600'], start_new_session=True)\n"
    )
    command = [sys.executable, "-m", "observatory", "fix", "app.py"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)}) as fix:
        children, deadline = [], time.monotonic() + 120
        while (
            "sleep" not in [it.name() for it in children if it.is_running()] and time.monotonic() < deadline
        ):
            time.sleep(0.2)
            children = psutil.Process(fix.pid).children(recursive=True)
        fix.terminate()
    assert fix.returncode == 128 + signal.SIGTERM and not list(scratch.glob("observatory-*"))
    alive = psutil.wait_procs(children, 10)[1]
    assert len(children) >= 2 and [it for it in alive if it.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture
def two_files(tmp_path):
    paths = [tmp_path / name for name in ("one.py", "two.py")]
    for path in paths:
        path.write_text("old")
    return paths, [FilePatch(str(it), str(it), b"old", b"new and longer") for it in paths]


def test_applying_keeps_a_hard_link_the_mode_and_the_owner(two_files):
    (one, _), patches = two_files
    os.link(one, link := one.with_name("link.py"))
    one.chmod(0o750)
    if os.geteuid() == 0:
        os.chown(one, 4321, 4321)
    before = one.stat()
    applying.apply(patches)
    assert link.read_text() == "new and longer" and one.stat()[:6] == before[:6]


def test_a_file_that_has_changed_meanwhile_keeps_all_from_being_written(two_files):
    (one, two), patches = two_files
    two.write_text("mine")
    with pytest.raises(applying.Declined, match="has changed meanwhile"):
        applying.apply(patches)
    assert (one.read_text(), two.read_text()) == ("old", "mine")


def test_a_read_only_file_is_declined(two_files, monkeypatch):
    (one, two), patches = two_files
    two.chmod(0o444)
    if os.geteuid() == 0:  # Root may write to any file, so it is asked as another user would be.
        monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(applying.Declined, match="is read-only"):
        applying.apply(patches)
    assert (one.read_text(), two.read_text()) == ("old", "old")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_stop_waits_until_all_files_are_written(two_files, monkeypatch, number):
    paths, patches = two_files
    rewrite = applying._rewrite

    def rewrite_and_be_stopped(*arguments):
        rewrite(*arguments)
        signal.raise_signal(number)

    monkeypatch.setattr(applying, "_rewrite", rewrite_and_be_stopped)
    earlier = signal.signal(number, lambda *_: sys.exit())
    try:
        with pytest.raises(SystemExit):
            applying.apply(patches)
    finally:
        signal.signal(number, earlier)
    assert [it.read_text() for it in paths] == ["new and longer"] * 2


def test_a_file_that_cannot_grow_leaves_all_as_they_were(two_files):
    import resource

    (one, two), patches = two_files
    patches[1] = FilePatch(str(two), str(two), b"old", bytes(100))

    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))
        try:
            applying.apply(patches)
        except applying.Declined as why:
            yield str(why)

    [why] = isolated(on_a_full_disk, 60).results
    assert (
        os.strerror(errno.EFBIG) in why
        and sorted(it.read_text() for it in one.parent.glob("*.py")) == ["old"] * 2
    )
