"""Measure what the table of layers costs, as a share of the CPU time of the same run.

Two runs differ by as much as the table may cost, so the lens's own calls are timed, with the workers that they start.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ROOT, cpu_seconds

PIPELINES = ("resnet18-xnnpack", "transformer-1", "transformer-10")


def run(name):
    import observatory
    from benchmarks import workloads
    from observatory import lens_internals  # noqa: F401 - every lens needs the core, so it is not this one's cost

    began = cpu_seconds()
    from observatory.lenses.layers import LayersLens

    spent, depth = cpu_seconds() - began, 0

    def timed(method):
        @functools.wraps(method)
        def call(*arguments):
            nonlocal spent, depth
            start, depth = cpu_seconds(), depth + 1
            result = method(*arguments)
            result = result if result is None else list(result)
            depth -= 1
            spent += 0 if depth else cpu_seconds() - start
            return result

        return call

    for method in ("on_record", "flush", "findings", "unchecked"):
        setattr(LayersLens, method, timed(getattr(LayersLens, method)))
    with observatory.session(name, "run.obs") as session:
        workloads.run(name, etrecord=False)
        assert not [it for it in session.findings if it.severity != "note"] and not session.unchecked
    Path("figures.json").write_text(json.dumps({"lens": spent, "all": cpu_seconds()}))


def measure(names=PIPELINES):
    figures = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
            command = [sys.executable, "-m", "benchmarks.layers", name]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            seconds = json.loads(Path(folder, "figures.json").read_text())
        figures[f"{name}, CPU s"] = seconds["lens"]
        figures[f"{name}, % of the run"] = 100 * seconds["lens"] / seconds["all"]
    return figures


if __name__ == "__main__":
    run(sys.argv[1])
