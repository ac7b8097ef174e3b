"""Set observatory's verdicts beside an outside judge's, those of ExecuTorch's own backend test suite.

python -m benchmarks.backend_suite [--minutes 15] [--only PATTERN] [--output FOLDER]
"""

import argparse
import collections
import contextlib
import copy
import faulthandler
import importlib
import json
import os
import pkgutil
import random
import re
import signal
import tempfile
import time
from pathlib import Path

import observatory
from observatory import testbed

SUITE = "executorch.backends.test.suite"
OPERATORS = f"{SUITE}.operators"
FLOWS = {
    "portable": "portable:PORTABLE_TEST_FLOW",
    "xnnpack": "xnnpack:XNNPACK_TEST_FLOW",
    "xnnpack_static_int8_per_channel": "xnnpack:XNNPACK_STATIC_INT8_PER_CHANNEL_TEST_FLOW",
    "qnn": "qualcomm:QNN_TEST_FLOW",
    "qnn_8a8w": "qualcomm:QNN_8A8W_TEST_FLOW",
}
TEST_SECONDS = 300
CONFIG = {"cures": {"enabled": False}}


class Collector:
    """Stands in for the suite's pytest fixture, and keeps the models that a test would have run."""

    _flow = None

    def __init__(self):
        self.cases = []

    def lower_and_run_model(self, model, inputs, **options):
        self.cases.append((model, inputs, options))


def tests():
    """The same order on every run. Operators take turns, so that a short run still meets many."""
    chance, turns = random.Random(0), []
    for found in pkgutil.iter_modules(importlib.import_module(OPERATORS).__path__):
        module = importlib.import_module(f"{OPERATORS}.{found.name}")
        own = [
            (name, function, flow)
            for name, function in sorted(vars(module).items())
            if name.startswith("test_") and "dtype" not in name and function.__code__.co_argcount == 1
            for flow in FLOWS
        ]
        chance.shuffle(own)
        turns += [(turn, chance.random(), test) for turn, test in enumerate(own)]
    return [test for *_, test in sorted(turns, key=lambda each: each[:2])]


def watched_calls():
    """The list that will take the inputs and outputs of each run of a program."""
    from executorch.backends.test.harness.stages.serialize import Serialize

    calls, run = [], Serialize.run_artifact

    def watched(stage, inputs):
        calls.append((inputs, run(stage, inputs)))
        return calls[-1][1]

    Serialize.run_artifact = watched
    return calls


def own_sqnr(model, inputs, outputs):
    """Of the worst output against the float model, with none of observatory's code, to confirm a warning by."""
    from torch.utils._pytree import tree_leaves

    pairs = (
        (a.double().flatten(), b.double().flatten())
        for a, b in zip(tree_leaves(model(*inputs)), outputs, strict=True)
    )
    return min(float(20 * (exact.norm() / (exact - actual).norm()).log10()) for exact, actual in pairs)


def run_one(name, function, flow, archive):
    """The test's first model, recorded. The suite's verdict is written beside the archive."""
    import torch
    from executorch.backends.test.suite.runner import run_test

    random.seed(0)
    torch.manual_seed(0)
    function(collector := Collector())
    model, inputs, options = collector.cases[0]
    exact, calls = copy.deepcopy(model).eval(), watched_calls()
    with observatory.session(name, archive, CONFIG):
        result = run_test(model, inputs, flow, name, name, 0, None, **options).result
        verdict = "passes" if result.is_success() else "fails" if result.is_backend_failure() else "skipped"
        archive.with_suffix(".verdict").write_text(f"{verdict} {result.name}")
    archive.with_suffix(".db").write_text(f"{own_sqnr(exact, *calls[-1]):.1f}")


def judged(name, function, flow, folder):
    """In a fork, as some tests bring their process down."""
    archive = folder / f"{name}-{flow.name}.obs"
    if not (pid := os.fork()):
        try:
            log = os.open(archive.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.chdir(folder)
            faulthandler.enable()
            signal.alarm(TEST_SECONDS)
            run_one(name, function, flow, archive)
        finally:
            os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    verdict = "fails CRASH" if code < 0 and code != -signal.SIGALRM else "skipped UNFINISHED"
    with contextlib.suppress(FileNotFoundError):
        verdict = archive.with_suffix(".verdict").read_text()
    findings = observatory.open(archive).findings if archive.exists() else []
    alarms = [(it.code, it.where.op, it.title) for it in findings if it.severity != "note"]
    decibels = archive.with_suffix(".db").read_text() if archive.with_suffix(".db").exists() else None
    return {"test": name, "flow": flow.name, "suite": verdict, "own dB": decibels, "alarms": alarms}


def outcome(row):
    verdict = row["suite"].split()[0]
    if verdict == "skipped":
        return "skipped"
    if not row["alarms"]:
        return f"{verdict}, silent"
    named = any(op for _, op, _ in row["alarms"])
    return (
        "passes, warned" if verdict == "passes" else f"fails, {'operator named' if named else 'no operator'}"
    )


def print_tables(rows):
    columns = (
        "passes, silent",
        "passes, warned",
        "fails, operator named",
        "fails, no operator",
        "fails, silent",
        "skipped",
    )
    counts = collections.Counter((flow, outcome(row)) for row in rows for flow in (row["flow"], "all"))
    print(f"\n| Flow | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for flow in (*FLOWS, "all"):
        print(f"| {flow} | {' | '.join(str(counts[flow, column]) for column in columns)} |")


def warm_up(flows, folder):
    """A first lowering spends seconds on imports, which each fork would spend again. Nothing is run here."""
    import torch
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer

    # Tracing these takes longer than all the rest of a test, and no test of an operator has a BatchNorm.
    XNNPACKQuantizer.SUPPORTED_PATTERNS = [
        it for it in XNNPACKQuantizer.SUPPORTED_PATTERNS if "bn" not in it.name
    ]
    with observatory.session("warm-up", folder / "warm-up.obs", CONFIG):
        for flow in flows:
            tester = flow.tester_factory(torch.nn.Linear(2, 2).eval(), (torch.ones(1, 2),))
            if flow.quantize:
                tester.quantize(flow.quantize_stage_factory())
            tester.export().to_edge_transform_and_lower(generate_etrecord=True).to_executorch()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--only", default="", help="a regular expression for TEST-FLOW")
    parser.add_argument("--output", type=Path, help="a folder in which to keep each archive and log")
    options = parser.parse_args()
    testbed.qnn()
    flows = {name: pkgutil.resolve_name(f"{SUITE}.flows.{path}") for name, path in FLOWS.items()}
    chosen = [test for test in tests() if re.search(options.only, f"{test[0]}-{test[2]}")]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.output or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        warm_up([flows[name] for name in FLOWS if any(test[2] == name for test in chosen)], folder)
        deadline = time.monotonic() + options.minutes * 60
        for name, function, flow in chosen:
            if time.monotonic() > deadline:
                break
            rows.append(row := judged(name, function, flows[flow], folder))
            if outcome(row) not in ("passes, silent", "skipped"):
                print(json.dumps(row), flush=True)
    print_tables(rows)


if __name__ == "__main__":
    main()
