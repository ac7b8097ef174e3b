"""Measure what recording a whole pipeline costs, beside a bare run and beside ETRecord with Inspector."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import observatory
from benchmarks import ROOT
from benchmarks.memory import Peak
from benchmarks.workloads import WORKLOADS
from observatory.views.source import ViewSource


def side_by_side(name, modes, folder):
    """The runs share one core at the same time, so that whatever disturbs one disturbs all."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    core = {max(os.sched_getaffinity(0))} if hasattr(os, "sched_getaffinity") else None
    runs = {}
    for mode in modes:
        (folder / mode).mkdir(exist_ok=True)
        with open(folder / mode / "log", "w") as log:
            runs[mode] = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.workloads", name, mode],
                cwd=folder / mode,
                env=environment,
                stdout=log,
                stderr=log,
                preexec_fn=core and (lambda: os.sched_setaffinity(0, core)),
            )
    peaks = {mode: Peak(run.pid) for mode, run in runs.items()}
    for mode, run in runs.items():
        if run.wait():
            raise RuntimeError(
                f"{name} failed in mode {mode}:\n{(folder / mode / 'log').read_text()[-2000:]}"
            )
    return {
        mode: {**json.loads((folder / mode / "figures.json").read_text()), "peak_mb": peaks[mode].megabytes()}
        for mode in modes
    }


def measure(name, repeats=1, etrecord=True):
    modes = ["bare", "recorded", "everything", *["etrecord"] * etrecord]
    with tempfile.TemporaryDirectory() as scratch:
        rounds = []
        for number in range(repeats):
            (folder := Path(scratch, str(number))).mkdir()
            rounds.append(side_by_side(name, modes, folder))
        figures = {"bare CPU s": statistics.median(it["bare"]["cpu"] for it in rounds)}
        figures["bare peak MB"] = statistics.median(it["bare"]["peak_mb"] for it in rounds)
        for key, label in (("cpu", "CPU"), ("peak_mb", "peak memory")):
            for mode in modes[1:]:
                figures[f"{label} ×, {mode}"] = statistics.median(
                    it[mode][key] / it["bare"][key] for it in rounds
                )
        figures["warnings"] = len(rounds[-1]["everything"]["alarms"])
        figures |= reading(folder / "everything/everything.obs")
        if etrecord:
            figures["ETRecord MB"] = (folder / "etrecord/run.etrecord").stat().st_size / 1e6
            figures["Inspector opens, CPU s"] = rounds[-1]["etrecord"]["open"]
    return figures


def reading(archive):
    start = time.process_time()
    opened = observatory.open(archive)
    ViewSource(list(opened)).outline()
    seconds = time.process_time() - start
    return {
        "passes": opened[-1].count("pass"),
        "archive MB": archive.stat().st_size / 1e6,
        "report MB": opened.report(archive.with_suffix(".html")).stat().st_size / 1e6,
        "archive opens, CPU s": seconds,
    }


if __name__ == "__main__":
    for workload in sys.argv[1:] or WORKLOADS:
        print(workload, json.dumps(measure(workload), indent=1, ensure_ascii=False))
