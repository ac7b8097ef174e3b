"""Time everything that a user calls, on a small and a large model, against the CPU time of their own script."""

import difflib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import observatory
from benchmarks import cpu_seconds
from benchmarks.cells import cell_seconds
from observatory.views.report import _records
from observatory.views.source import ViewSource, packed

SIZES = {"small": {"blocks": 1, "calls": 1}, "large": {"blocks": 16, "calls": 500}}
SCRIPT = """\
from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.spread = nn.Conv2d(32, 32, 3, padding=1, groups=32)
        self.widen, self.narrow = nn.Conv2d(32, 128, 1), nn.Conv2d(128, 32, 1)

    def forward(self, x):
        return x + self.narrow(nn.functional.hardswish(self.widen(self.spread(x))))


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 32, 4, 4), *(Block() for _ in range({blocks}))).eval()
image = {image}
exported = torch.export.export(model, (image,))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
Path("model.pte").write_bytes(program.buffer)
method = Runtime.get().load_program(program.buffer).load_method("forward")
for _ in range({calls}):
    method.execute([image])
"""
FAULTY = "torch.randn(1, 3, 32, 32).rot90(1, (2, 3))"
"""The program reads this strided input as if it were contiguous, and gives a wrong answer."""
REFUSED = """\
model[-1].register_forward_hook(lambda module, inputs, output: output.lgamma())
exported ="""
"""The lowering refuses this operator, which gives `reduce` a failure to shrink."""

SCRIPT_COMMANDS = {
    "run, healthy": "run mended.py",
    "run, faulty": "run faulty.py",
    "fix": "fix faulty.py",
    "prove": "prove --patch mend.diff faulty.py",
    "reduce": "reduce -o reduced refused.py",
}
READING_COMMANDS = {
    "--help": "--help",
    "inspect": "inspect model.pte",
    "show": "show faulty.obs",
    "report": "report faulty.obs",
    "compare": "compare faulty.obs mended.obs",
}
BARE = "the script, bare"


def write_scripts(folder, size):
    faulty = SCRIPT.format(image=FAULTY, **size)
    mended = SCRIPT.format(image=f"{FAULTY}.contiguous()", **size)
    patch = difflib.unified_diff(
        faulty.splitlines(True), mended.splitlines(True), "a/faulty.py", "b/faulty.py"
    )
    (folder / "faulty.py").write_text(faulty)
    (folder / "mended.py").write_text(mended)
    (folder / "refused.py").write_text(mended.replace("exported =", REFUSED))
    (folder / "mend.diff").write_text("".join(patch))


def python_seconds(folder, *arguments):
    """Runs Python in a new process, and returns the CPU time of its whole process tree."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    start = cpu_seconds()
    run = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if run.returncode:
        raise RuntimeError(f"`python {' '.join(arguments)}` failed:\n{run.stdout}{run.stderr[-2000:]}")
    return cpu_seconds() - start


def command_seconds(folder, commands):
    return {
        name: python_seconds(folder, "-m", "observatory", *line.split()) for name, line in commands.items()
    }


def page_seconds(archive):
    """Times the widget's first answer for each page. Of the records and the graphs, it keeps the slowest."""
    source = ViewSource(list(observatory.open(archive)))
    source.sessions[0]._lenses()  # A kernel has imported them by then.

    def seconds(what, **params):
        start = time.process_time()
        packed(source.answer(what, {"session": 0, **params}))
        return time.process_time() - start

    figures = {"page: outline": seconds("outline"), "page: session": seconds("session")}
    [session] = source.outline()["sessions"]
    records = list(_records(session["tree"]))
    graphs = {key for record in records for key in record["graphs"].values()}
    figures["page: slowest record"] = max(seconds("record", record=record["id"]) for record in records)
    figures["page: slowest graph"] = max(seconds("graph", key=key) for key in graphs)
    return figures | {f"page: {lens}": seconds("lens", lens=lens) for lens in session["lenses"]}


def measure():
    """Returns two columns for each size: the CPU time, and its ratio to the bare script's."""
    columns = {}
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_scripts(folder, size)
            seconds = {BARE: python_seconds(folder, "mended.py")}
            seconds |= command_seconds(folder, SCRIPT_COMMANDS | READING_COMMANDS)
            seconds |= cell_seconds(folder, (folder / "mended.py").read_text())
            seconds |= page_seconds(folder / "faulty.obs")
        columns[f"{name}, CPU s"] = seconds
        columns[f"{name}, × bare"] = {what: each / seconds[BARE] for what, each in seconds.items()}
    return columns
