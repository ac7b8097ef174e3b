"""The commands that only read load none of the large libraries."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format-1.obs"
HEAVY = {"torch", "executorch", "numpy", "pandas", "matplotlib", "libcst", "IPython", "anywidget"}
LIST_THE_MODULES = """
import atexit, json, sys
atexit.register(lambda: print(json.dumps(list(sys.modules))))
from observatory import cli
sys.exit(cli.main(sys.argv[1:]))
"""


def modules_loaded_by(command, folder):
    arguments = [sys.executable, "-c", LIST_THE_MODULES, *command.split()]
    return set(json.loads(subprocess.check_output(arguments, cwd=folder).splitlines()[-1]))


@pytest.mark.parametrize("command", ["show a.obs", "report a.obs", "compare a.obs b.obs"])
def test_reading_an_archive_loads_no_large_library(command, tmp_path):
    for name in ("a.obs", "b.obs"):
        shutil.copy(ARCHIVE, tmp_path / name)
    assert not modules_loaded_by(command, tmp_path) & HEAVY


def test_help_does_not_load_the_recorder(tmp_path):
    assert not modules_loaded_by("--help", tmp_path) & {*HEAVY, "observatory.sessions", "rich"}
