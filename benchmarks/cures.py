"""Measure the CPU time from a failure to its proved patch, for each case that has one."""

import json
import os
import resource
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import ROOT
from observatory import testbed
from observatory.cli import main
from observatory.commands.reduce import in_a_child

CASES = ROOT / "tests/cases"


def command(folder, *arguments):
    os.chdir(folder)
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    raise SystemExit(main(arguments))


def cpu_seconds(folder, *arguments):
    """With the exit code."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    code = in_a_child(command, folder, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, code


def measure():
    """`fix`, less a run that only records the fault. Both are forks of a process that has ExecuTorch imported."""
    testbed.qnn()
    import executorch.exir  # noqa: F401

    figures = {}
    for name, case in json.loads((CASES / "expected.json").read_text()).items():
        if "repair" in case:
            with tempfile.TemporaryDirectory() as folder:
                shutil.copy(CASES / f"{name}.py", Path(folder, "case.py"))
                fixing, code = cpu_seconds(folder, "fix", "case.py")
                failing, _ = cpu_seconds(folder, "run", "--set", "cures.automatic=false", "case.py")
            figures[name] = float("inf") if code else fixing - failing
    return {**figures, "median": statistics.median(figures.values())}
