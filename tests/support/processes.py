"""Run the `observatory` command in a process of its own."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path

import pytest

from observatory.lens_code import unhooked

_CONFINEMENT = "OBSERVATORY_CONFINEMENT"
_WARM = multiprocessing.get_context("forkserver")
_WARM.set_forkserver_preload(["tests.support.warm"])


def cold(*arguments, **options):
    """As a user would, with nothing imported yet."""
    command = [sys.executable, "-m", "observatory", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def warm(*arguments, cwd):
    """With torch and ExecuTorch imported already. stdout and stderr both come back as `stdout`."""
    # Unhooked, since the server and its forks are no children of a session that the test has open.
    with pytest.MonkeyPatch.context() as patch, unhooked():
        patch.chdir(Path(__file__).parents[2])  # Only from there can the server import what it preloads.
        forkserver.ensure_running()
    settings = {name: value for name, value in os.environ.items() if name == _CONFINEMENT}
    with tempfile.NamedTemporaryFile() as log:
        child = _WARM.Process(target=_main, args=(list(map(str, arguments)), cwd, log.name, settings))
        with unhooked():
            child.start()
        child.join(600)
        child.kill()
        output = Path(log.name).read_text(errors="replace")
    return subprocess.CompletedProcess(arguments, child.exitcode, output)


def _main(arguments, cwd, log, settings):
    from observatory.cli import main

    os.environ.pop(_CONFINEMENT, None)  # The server has the value that was set when it started.
    os.environ.update(settings)
    os.chdir(cwd)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.exit(main(arguments))
