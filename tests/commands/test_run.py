"""`observatory run` against `python` itself."""

import os
import signal
import subprocess
import sys

import pytest

import observatory
from tests.support import processes, toy

ABOUT = """
import os, pickle, sys, __main__, sibling
class Local: pass
print(__name__, sys.argv, sys.path[0], os.path.abspath(__file__), __package__, __spec__ and __spec__.name)
print(__main__.Local is Local, pickle.loads(pickle.dumps(Local)) is Local, sorted(globals()), input())
"""
ENDINGS = {
    "exception": (
        "def f():\n    try: 1 / 0\n    except Exception as e: raise KeyError('x') from e\nf()",
        "failed",
    ),
    "syntax": ("def f(:\n", "failed"),
    "exit code": ("import sys; sys.exit(7)", "failed"),
    "exit message": ("raise SystemExit('bye')", "failed"),
    "exit zero": ("import sys; sys.exit()", "ok"),
    "hard exit": ("import os; os._exit(5)", "interrupted"),
    "ctrl-c": ("raise KeyboardInterrupt", "interrupted"),
    "own excepthook": ("import sys; sys.excepthook = lambda *a: print('hooked'); 1 / 0", "failed"),
    "atexit": ("import atexit; word = 'last'; atexit.register(lambda: print(word)); print('first')", "ok"),
    "closed streams": ("import sys; sys.stdout.close(); sys.stderr.close()", "ok"),
    "children ignored": ("import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "ok"),
    "moved away": ("import os; os.chdir('/')", "ok"),
    "latin-1": ("# coding: latin-1\r\nprint(ascii('é'))\r\n", "ok"),
    "fork": ("import os\nif os.fork(): os.wait()\nprint('done', flush=True)", "ok"),
}


def both(folder, *arguments):
    options = {"cwd": folder, "input": "typed\n"}
    bare = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    run = processes.cold("run", "-o", "run.obs", *arguments, **options)
    assert (run.returncode, run.stdout) == (bare.returncode, bare.stdout)
    assert run.stderr.startswith(bare.stderr)
    return run, observatory.open(folder / "run.obs")[-1]


@pytest.mark.parametrize(
    "how",
    [["my código/job.py"], ["-m", "pack.job"], ["-m", "pack"], ["pack"]],
    ids=["script", "module", "package", "folder"],
)
def test_a_script_sees_what_it_would_under_python(tmp_path, how):
    for name in ("my código/job.py", "pack/job.py", "pack/__main__.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(ABOUT)
    (tmp_path / (how[0].partition("/")[0] if len(how) == 1 else "") / "sibling.py").touch()
    run, session = both(tmp_path, *how, "-o", "x", "-m", "linear", "--set", "--", "--help", "a b", "")
    assert run.returncode == 0 and session.info["command"][-2:] == ["a b", ""]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_as_it_would_under_python(tmp_path, ending):
    code, status = ENDINGS[ending]
    (tmp_path / "job.py").write_bytes(code.encode("latin-1"))
    assert both(tmp_path, "job.py")[1].status == status


def test_a_module_fails_as_it_would_under_python(tmp_path):
    (tmp_path / "job.py").write_text("1 / 0")
    assert (
        both(tmp_path, "-m", "job")[0].returncode == both(tmp_path, "-m", "no_such_module")[0].returncode == 1
    )


def test_what_a_thread_does_after_the_script_is_recorded(tmp_path):
    (tmp_path / "job.py").write_text(
        "import observatory, threading\n"
        "threading.Thread(target=lambda: (threading.main_thread().join(), observatory.collect('late', 1))).start()"
    )
    run, session = both(tmp_path, "job.py")
    assert (session.status, session.records[0].name) == ("ok", "late")
    assert run.stderr == "observatory: 1 record, no findings. See `observatory show run.obs`.\n"


def test_the_archive_is_named_after_the_script_and_settings_reach_it(tmp_path):
    (tmp_path / "job.py").touch()
    run = processes.cold("run", "--set", "adb.enabled=off", "job.py", cwd=tmp_path, env=toy.environment())
    lenses = observatory.open(tmp_path / "job.obs").info["lenses"]
    assert run.returncode == 0 and "adb" not in lenses and "passes" in lenses


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a script"),
        (["gone.py"], "Cannot open gone.py"),
        (["--set", "adb.enable=0", "job.py"], "Did you mean 'enabled'?"),
        (["job.ipynb"], "%load_ext observatory"),
        (["-o", "job.py", "job.py"], "not an observatory archive"),
    ],
)
def test_a_mistake_is_named_before_the_script_runs(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    (tmp_path / "job.py").write_text("print('ran')")
    (tmp_path / "job.ipynb").write_text('{"cells": []}')
    run = command("run", *arguments)
    assert (run.code, run.out) == (2, "") and message in run.err
    assert (tmp_path / "job.py").read_text() == "print('ran')"


def test_modules_beside_the_script_are_the_scripts_and_not_observatorys(tmp_path):
    names = ["statistics", "rich", "psutil", "sqlite3", "argparse"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("print('my own', __name__)")
    (tmp_path / "job.py").write_text(f"import {', '.join(names)}\nimport os; os.abort()")
    run, _ = both(tmp_path, "job.py")
    assert "died of SIGABRT" in run.stderr
    (tmp_path / "job.py").write_text(f"import {', '.join(names)}")
    assert both(tmp_path, "job.py")[0].stdout.count("my own") == len(names)


@pytest.mark.parametrize(
    ("code", "severity", "title"),
    [
        ("ctypes.string_at(0)", "error", "The process died of SIGSEGV"),
        ("atexit.register(os.abort)", "error", "The process died of SIGABRT while Python was exiting"),
        ("os.kill(os.getpid(), 9)", "error", "The process died of SIGKILL"),
        ("os.kill(os.getpid(), 15)", "note", "Terminated by SIGTERM"),
    ],
)
def test_the_signal_that_ends_a_script_is_named(tmp_path, code, severity, title):
    (tmp_path / "job.py").write_text(f"import atexit, ctypes, os\n{code}")
    run, session = both(tmp_path, "job.py")
    assert [(it.severity, it.title) for it in session.findings] == [(severity, title)]
    assert session.status == "interrupted" and (title in run.stderr) == (severity == "error")


COUNTS_SIGNALS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMIN + 1])
print(os.getpid(), flush=True)
count = 0
while signal.sigwait([signal.SIGRTMIN, signal.SIGRTMIN + 1]) == signal.SIGRTMIN:
    count += 1
print(count)
"""


@pytest.fixture
def waiting(tmp_path):
    """A run whose script counts a signal of a kind that queues, until it gets the next."""
    (tmp_path / "job.py").write_text(COUNTS_SIGNALS)
    command = [sys.executable, "-m", "observatory", "run", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as run:
        run.stdout.readline()
        yield run
        run.kill()


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="no signals that queue")
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_for_the_process_or_its_group_reaches_the_script_once(waiting, send):
    send(waiting.pid, signal.SIGRTMIN)
    os.kill(waiting.pid, signal.SIGRTMIN + 1)
    assert (waiting.communicate(timeout=60)[0], waiting.returncode) == (b"1\n", 0)


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="no signals that queue")
def test_killing_the_command_kills_the_script(waiting):
    waiting.kill()
    assert waiting.communicate(timeout=60)[0] == b""  # The pipe ends only when the script has.
