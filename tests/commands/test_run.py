"""`observatory run` against `python` itself."""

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
        (["-o", "job.py", "job.py"], "not an observatory archive"),
    ],
)
def test_a_mistake_is_named_before_the_script_runs(command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    (tmp_path / "job.py").write_text("print('ran')")
    run = command("run", *arguments)
    assert (run.code, run.out) == (2, "") and message in run.err
    assert (tmp_path / "job.py").read_text() == "print('ran')"
