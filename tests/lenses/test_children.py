"""Python child processes, each of which is a real one."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import torch

import observatory
from observatory.cli import main
from observatory.lens import confined, isolated
from observatory.lenses.children.commands import python_commands
from tests.support import models, processes

FORK = multiprocessing.get_context("fork")
TRAIN_MODE = "capture.train-mode"

EXPORT = """
import sys, torch, statistics
from torch.export import export

def build():
    export(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()), (torch.ones(1, 4),))
    print("built", statistics.MINE)

if __name__ == "__main__":
    build()
"""
ABOUT = """
import json, os, sys
print(json.dumps([dict(os.environ), sys.path, getattr(sys.modules.get("sitecustomize"), "__file__", None)]))
print(sorted(name for name in sys.modules if not name.endswith("child_site.sitecustomize")))
import subprocess
subprocess.run(["/no/such/program"], env={})
"""


def build(is_faulty=True):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).train(is_faulty)
    torch.export.export(model, (torch.ones(1, 4),))
    return is_faulty


def in_a_fork(target, *arguments):
    process = FORK.Process(target=target, args=arguments, name="builder")
    process.start()
    process.join()
    return process.exitcode


def test_a_launcher_reports_what_its_children_found(tmp_path, capsys):
    """One child is spawned. The other comes through a shell and a Python that never imports torch."""
    (tmp_path / "export.py").write_text(EXPORT)
    (tmp_path / "statistics.py").write_text("MINE = 'with my own statistics'")
    (tmp_path / "middle.py").write_text(
        "import os, subprocess, sys\n"
        "subprocess.run([sys.executable, 'export.py', '--token', 'hunter2-hunter2'], env=dict(os.environ))"
    )
    (tmp_path / "launch.py").write_text(
        "import multiprocessing, os, sys\n"
        "def work():\n    import export; export.build()\n"
        "if __name__ == '__main__':\n"
        "    child = multiprocessing.get_context('spawn').Process(target=work, name='spawned')\n"
        "    child.start(); child.join()\n"
        "    os.system(f'{sys.executable} middle.py')\n"
    )
    run = processes.cold("run", "--set", "adb.timeout=3", "launch.py", cwd=tmp_path)
    assert (run.returncode, run.stdout) == (0, "built with my own statistics\n" * 2), run.stderr
    assert "In spawned: " in run.stderr.replace("`", "") and "in 3 processes, 2 warnings" in run.stderr

    [session] = archive = observatory.open(tmp_path / "launch.obs")
    spawned, script = session.children
    assert script.name.startswith("export.py --token") and archive["spawned"] == spawned
    assert b"hunter2" not in archive.path.read_bytes()
    assert [(it.code, it.where.file) for it in models.alarms(session)] == [
        (TRAIN_MODE, it.where.file) for child in session.children for it in models.alarms(child)
    ]
    assert [(it.status, it.info["lenses"]["adb"]["timeout"]) for it in session.children] == [("ok", 3)] * 2

    assert main(["check", str(archive.path)]) == 1 and "launch failed: 2 warnings" in capsys.readouterr().out
    assert main(["show", "--json", str(archive.path)]) == 0
    [shown] = json.loads(capsys.readouterr().out)["sessions"]
    assert [child["findings"][0]["code"] for child in shown["children"]] == [TRAIN_MODE] * 2
    assert session.report(tmp_path / "report.html").exists()
    copy = session.save(tmp_path / "copy.obs")
    assert (copy.findings, len(copy.children)) == (session.findings, 2)


def test_a_fork_is_a_session_and_one_that_exports_nothing_is_none(session):
    assert in_a_fork(lambda: subprocess.run(["true"])) == in_a_fork(build) == 0
    assert (
        sum(
            len(it)
            for it in torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context=FORK)
        )
        == 4
    )
    [finding], [child] = models.alarms(session), session.children
    assert (finding.code, child.name, child.status) == (TRAIN_MODE, "builder", "ok")
    assert finding.title.startswith("In `builder`: ") and session.record(finding.record).name == "builder"


def test_a_childs_own_adb_calls_are_recorded(session, tmp_path):
    (adb := tmp_path / "adb").write_text("#!/bin/sh\n")
    adb.chmod(0o755)
    assert in_a_fork(lambda: (build(False), subprocess.run(["true"]), subprocess.run([adb, "devices"]))) == 0
    assert session.unchecked == [] and session.children[0].count(lens="adb")


def test_a_healthy_child_raises_no_alarm(session):
    in_a_fork(build, False)
    assert (models.alarms(session), session.unchecked, len(session.children)) == ([], [], 1)


@pytest.mark.parametrize(
    "pool", [lambda: FORK.Pool(1), lambda: ProcessPoolExecutor(1, FORK)], ids=["Pool", "executor"]
)
def test_a_pools_worker_is_complete_after_each_task(session, pool):
    with pool() as workers:
        assert list(workers.map(build, [False])) == [False]
        assert (models.alarms(session), session.unchecked) == ([], [])
        assert list(workers.map(build, [True])) == [True]
    [child] = session.children
    assert (child.status, child.count("export")) == ("ok", 2)
    assert [it.code for it in models.alarms(session)] == [TRAIN_MODE]


@pytest.mark.parametrize(
    "pool", [lambda: FORK.Pool(1), lambda: ProcessPoolExecutor(1, FORK)], ids=["Pool", "executor"]
)
def test_a_pool_from_before_the_session_is_said_to_be_missed_once_it_is_used(pool):
    with pool() as workers, ThreadPool(1) as threads:
        list(workers.map(abs, [1]))
        with observatory.session() as session:
            assert threads.map(abs, [1]) == [1] and session.unchecked == []
            assert list(workers.map(abs, [-1, -2])) == [1, 2]
    [why] = session.unchecked
    assert "it was started before this session" in why and session.count() == 1


def test_an_exception_that_quotes_a_childs_command_holds_no_key_and_no_prompt():
    with pytest.raises(subprocess.CalledProcessError), observatory.session() as session:
        subprocess.run(["false", "-p", "a8Xk2Lq9Zr7Tn4Vb1Mc6Wd", "my dear diary"], check=True)
    assert "['false', '-p', '***', '***']" in str(session.error)


def test_a_child_that_crashes_says_during_what(session):
    class Fatal(torch.nn.Module):
        def forward(self, x):
            os.kill(os.getpid(), signal.SIGKILL)

    assert in_a_fork(lambda: torch.export.export(Fatal(), (torch.ones(1),))) == -signal.SIGKILL
    [finding] = models.alarms(session)
    assert finding.title == "In `builder`: The process died during `torch.export.export`"


def test_a_fork_does_not_wait_for_threads_that_it_has_not_got(session):
    def copy():
        signal.alarm(20)
        torch.ones(2**20).clone()

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(2**20).clone()
        assert in_a_fork(copy) == 0
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "how", ["inherits", "own environment", "own sitecustomize", "shell adds to the path", "posix_spawn"]
)
def test_a_child_without_torch_is_as_it_would_be(tmp_path, monkeypatch, how):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('mine')")
    (tmp_path / "site/about.py").write_text(ABOUT)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if how == "own sitecustomize":
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    command = [sys.executable, str(tmp_path / "site/about.py")]
    if how == "shell adds to the path":
        command = ["sh", "-c", f"PYTHONPATH=$PYTHONPATH:src {' '.join(command)}"]
    options = {"own environment": {"env": {b"A": b"b"}}, "posix_spawn": {"close_fds": False}}.get(how, {})

    def outcome():
        run = subprocess.run(command, capture_output=True, text=True, **options)
        *greeting, about, modules = run.stdout.splitlines()
        return greeting, json.loads(about), modules, run.stderr, run.returncode

    def environment():
        return dict(os.environ), sorted(os.popen("env").read().splitlines())

    bare, before = outcome(), environment()
    with observatory.session() as session:
        assert outcome() == bare and dict(os.environ) == before[0]
    assert bare[0] == (["mine"] if how == "own sitecustomize" else [])
    assert (environment(), session.count(), session.children) == (before, 0, [])


def test_a_child_that_cannot_be_followed_is_said_to_be_missed(tmp_path, capsys):
    """The first has a torch of its own, and no observatory."""
    (tmp_path / "torch.py").touch()
    (tmp_path / "other.py").write_text("import torch; print('done')")
    with observatory.session("launch", tmp_path / "run.obs") as session:
        run = subprocess.run([sys._base_executable, "other.py"], cwd=tmp_path, capture_output=True, text=True)
        subprocess.run([sys.executable, "-I", "-c", "pass"])
        late = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    late.communicate(b"\n")
    assert (run.stdout, run.stderr) == ("done\n", "")
    isolated_one, foreign, unfinished = session.unchecked
    assert (
        "`-I` keeps observatory out" in isolated_one and "still running when the session ended" in unfinished
    )
    assert foreign.startswith(
        "The child process `other.py` was not recorded: its Python cannot import observatory"
    )
    assert [it.name for it in tmp_path.glob("run.obs*")] == ["run.obs"]
    assert main(["check", str(session.path)]) == 1 and "recorded nothing" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("script", "obstacles"),
    [
        ("cd x && python3.11 -u export.py -I | tee log", [""]),
        ("which python; echo python -I", []),
        ("PYTHONPATH=src python a.py\nPYTHONPATH=src:$PYTHONPATH python b.py", ["replaces PYTHONPATH", ""]),
        ("export PYTHONPATH=src; timeout 9 python a.py", ["replaces PYTHONPATH"]),
        ("for m in a b; do python -uE x.py $m; done", ["`-E`"]),
        ("env -i /usr/bin/python a.py", ["env -i"]),
        ("sudo python a.py", ["sudo"]),
        ("python 'open", [""]),
    ],
)
def test_what_keeps_a_command_from_being_followed(script, obstacles):
    found = [it.obstacle for it in python_commands(["/bin/bash", "-c", script])]
    assert len(found) == len(obstacles)
    assert all(part in it if part else not it for part, it in zip(obstacles, found, strict=True))


def test_a_shell_script_that_replaces_the_path_is_said_to_hide_its_children(session, tmp_path):
    (tmp_path / "build.sh").write_text(
        f"# It's a build.\nexport PYTHONPATH=src # ours\n{sys.executable} -c pass"
    )
    subprocess.run(["sh", "build.sh"], cwd=tmp_path, check=True)
    [why] = session.unchecked
    assert "-c pass` was not recorded: its command replaces PYTHONPATH" in why


def test_a_script_below_a_script_is_read_once(tmp_path):
    (tmp_path / "all.sh").write_text("export PYTHONPATH=src\n./one.sh")
    (tmp_path / "one.sh").write_text("python export.py || sh all.sh")
    [found] = python_commands(["sh", "all.sh"], tmp_path)
    assert found.words == ["python", "export.py"] and "replaces PYTHONPATH" in found.obstacle


@pytest.mark.parametrize(
    ("makefile", "hides"),
    [
        ("export PYTHONPATH := src", True),
        ("all:\n\tPYTHONPATH=src python export.py", True),
        ("all:\n\tPYTHONPATH=src:$$PYTHONPATH python export.py", False),
        ("# PYTHONPATH=src\nexport PYTHONPATH := src:$(PYTHONPATH)", False),
    ],
)
def test_a_makefile_that_replaces_the_path_is_said_to_hide_its_children(makefile, hides, tmp_path):
    (tmp_path / "Makefile").write_text(makefile)
    found = python_commands(["make", "all"], tmp_path)
    assert ["replaces PYTHONPATH" in it.obstacle for it in found if it.obstacle] == [True] * hides


@pytest.mark.parametrize(
    ("command", "text", "hides"),
    [
        (". ./it && python a.py", "export PYTHONPATH=src", True),
        ("./it", "#!/usr/bin/env bash\nunset PYTHONPATH\npython a.py", True),
        ("./it", "#!/usr/bin/perl\n$ENV{PYTHONPATH} = 'src';", True),
        ("node it", "spawn('python', [], {env: {PYTHONPATH: 'src'}})", True),
        ("node it", "process.env.PYTHONPATH = 'src:' + process.env.PYTHONPATH", False),
        ("cat it && python a.py", "PYTHONPATH=src", False),
    ],
)
def test_so_is_a_script_of_any_name_or_language(command, text, hides, tmp_path):
    (tmp_path / "it").write_text(text)
    assert any(it.obstacle for it in python_commands(["sh", "-c", command], tmp_path)) == hides


def test_observatorys_own_workers_are_not_followed(session):
    assert isolated(lambda: [build()], 60).results == confined(lambda: [build()], 60).results == [True]
    ask = "'child_site' in open('/proc/self/environ').read()" if sys.platform == "linux" else "False"
    assert isolated(lambda: [eval(ask)], 60, fresh=True).results == [False]
    assert (session.findings, session.children) == ([], [])


def test_a_confined_run_says_that_it_missed_its_children(tmp_path):
    def run():
        with observatory.session(path="confined.obs") as session:
            in_a_fork(build)
        yield session.unchecked, len(session.children)

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        outcome = confined(run, 60)
    [([why], children)] = outcome.results
    assert "a confined run does not follow" in why and children == 0


def test_children_can_be_left_alone():
    with observatory.session(config={"children": {"enabled": False}}) as session:
        in_a_fork(build)
    assert (session.children, session.unchecked) == ([], ["The children lens was switched off."])
