"""Measure whether a model with 2 GB of weights and a wrong pass is checked, and what that costs in memory."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import ROOT
from benchmarks.memory import Peak

WIDTH, LAYERS = 4096, 32


def pipeline():
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass
    from executorch.runtime import Runtime

    class WrongPass(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            wrong = ops.edge.aten.tanh.default if op == ops.edge.aten.sigmoid.default else op
            return super().call_operator(wrong, args, kwargs, meta)

    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)]
    model, inputs = torch.nn.Sequential(*layers, torch.nn.Sigmoid()).eval(), (torch.randn(1, WIDTH),)
    exported = torch.export.export(model, inputs)
    edge = to_edge_transform_and_lower(exported, [WrongPass()], [XnnpackPartitioner()])
    program = edge.to_executorch()
    with open("model.pte", "wb") as file:
        program.write_to_file(file)
    loaded = Runtime.get().load_program("model.pte")
    method = loaded.load_method("forward")
    method.execute(inputs)
    return model, exported, edge, program, loaded, method  # A script's variables are alive to its end.


def main(mode):
    recording = contextlib.nullcontext()
    if mode == "recorded":
        import observatory

        recording = observatory.session("large", "large.obs", {"accuracy": {"seconds": 900}})
    with recording as session:
        _held = pipeline()
        named = [it.where.pass_ for it in session.findings if it.code == "accuracy.pass"] if session else []
    Path("named.json").write_text(json.dumps(named))


def measure():
    """One after the other, as both at once would not fit."""
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        for mode in ("bare", "recorded"):
            command = [sys.executable, "-m", "benchmarks.large_model", mode]
            run = subprocess.Popen(command, cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})
            peak = Peak(run.pid)
            if run.wait():
                raise RuntimeError(f"The {mode} run failed.")
            peaks[mode] = peak.megabytes()
        named = json.loads(Path(folder, "named.json").read_text())
    return {
        "weights MB": LAYERS * (WIDTH + 1) * WIDTH * 4 / 1e6,
        "bare peak MB": peaks["bare"],
        "peak memory ×": peaks["recorded"] / peaks["bare"],
        "wrong pass named": int(named == ["WrongPass"]),
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
