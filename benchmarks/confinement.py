"""Measure the CPU time that confinement adds to a worker, from a project folder of 100,000 files."""

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import cpu_seconds
from observatory import confinement
from observatory.lens import confined, isolated

FILES = 100_000


def write_and_read():
    Path("model.pte").write_bytes(b"new")
    yield Path("0.jpg").read_bytes()


def seconds(start):
    times = []
    for _ in range(9):
        began = cpu_seconds()
        assert start(write_and_read, 60).results == [b""]
        times.append(cpu_seconds() - began)
    return statistics.median(times)


def measure():
    import executorch.exir  # noqa: F401 - a worker is a fork of a process of this size

    figures, home = {}, Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for number in range(FILES):
            Path(f"{number}.jpg").touch()
        bare = seconds(isolated)
        for kind in (confinement.Kind.OVERLAY, confinement.Kind.DENY):
            os.environ["OBSERVATORY_CONFINEMENT"] = kind.value
            if confinement.available() is kind:
                figures[f"ms that `{kind.value}` adds"] = 1e3 * (seconds(confined) - bare)
        del os.environ["OBSERVATORY_CONFINEMENT"]
        os.chdir(home)
    return {"ms for a worker that is not confined": 1e3 * bare, **figures}
