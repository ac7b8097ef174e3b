"""Measure the cost of storing a graph, and of one inference in a long loop."""

import tempfile
import time
from pathlib import Path

import psutil

import observatory
from benchmarks.workloads import transformer
from observatory.views.source import ViewSource


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def storing(folder, layers):
    import torch

    model, batches = transformer(layers)
    exported = torch.export.export(model, tuple(batches))
    times = []
    for number in range(5):  # A new archive each time, so that the graph is new to it.
        with observatory.session(path=folder / f"{layers}-{number}.obs"):
            times.append(cpu_seconds(lambda: observatory.collect("graph", exported)))
    nodes = len(exported.graph.nodes)
    return {f"µs a node to store a new graph of {nodes:,}": 1e6 * min(times) / nodes}


def looping(folder, calls=100_000):
    import torch
    from executorch.exir import to_edge
    from executorch.runtime import Runtime

    inputs = [torch.ones(1, 4)]

    def lowered():
        program = to_edge(torch.export.export(torch.nn.Linear(4, 2).eval(), tuple(inputs))).to_executorch()
        return Runtime.get().load_program(program.buffer).load_method("forward")

    def loop(method, count):
        for _ in range(count):
            method.execute(inputs)

    method = lowered()
    bare = cpu_seconds(lambda: loop(method, calls))
    with observatory.session(path=folder / "loop.obs") as session:
        method, tenth = lowered(), calls // 10
        recorded = cpu_seconds(lambda: loop(method, tenth))
        resident = psutil.Process().memory_info().rss
        recorded += cpu_seconds(lambda: loop(method, calls - tenth))
        grown = psutil.Process().memory_info().rss - resident
    return {
        "µs added to an inference": 1e6 * (recorded - bare) / calls,
        f"MB grown from call {tenth:,} to {calls:,}": grown / 1e6,
        "archive bytes an inference": session.path.stat().st_size / calls,
        f"archive of {calls:,} opens, CPU s": min(opening(session.path) for _ in range(3)),
    }


def opening(archive):
    return cpu_seconds(lambda: ViewSource(list(observatory.open(archive))).outline())


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return storing(folder, 4) | storing(folder, 40) | looping(folder)


if __name__ == "__main__":
    print(measure())
