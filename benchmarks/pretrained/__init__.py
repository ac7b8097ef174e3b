"""Measure what `fix` makes of a float pretrained model, beside ExecuTorch's own recipe for that kind of model."""

import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RECIPES = {
    "MiniLM": "PT2E_INT8_DYNAMIC_PER_CHANNEL",
    "DistilGPT-2": "PT2E_INT8_DYNAMIC_PER_CHANNEL",
    "ResNet-50": "PT2E_INT8_STATIC_PER_CHANNEL",
    "SmolLM2": "TORCHAO_INT8_DYNAMIC_ACT_INT4_WEIGHT_PER_TENSOR",
}
SHARES = (0.5, 0.75, 1.05)
"""Of the standard recipe's size. `fix` is asked for each in turn, until it gives a patch."""
_DIFF = re.compile(r"^--- a/.*\n(?:[-+@ ].*\n)+", re.MULTILINE)
"""A patch that is only tried is shown on stderr."""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def program_in(file):
    from observatory.pipeline.running import Built

    return Built(file.read_bytes())


def sqnr_of(file, unseen):
    import executorch.kernels.quantized  # noqa: F401
    import torch
    from executorch.runtime import Runtime

    method = Runtime.get().load_program(file).load_method("forward")
    got = torch.cat([method.execute([x])[0].clone() for x, _ in unseen])
    want = torch.cat([y for _, y in unseen])
    return float(10 * torch.log10(want.pow(2).sum() / (want - got).pow(2).sum()))


def measure(name, shares=SHARES):
    import torch

    from observatory.pipeline import Sample
    from observatory.pipeline.running import time_side_by_side

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(Path(__file__).parent / "project", Path(scratch, "project")))
        python(folder, "standard.py", name, RECIPES[name]).check_returncode()
        standard, ours, unseen = (
            folder / "standard.pte",
            folder / "ours.pte",
            torch.load(folder / "unseen.pt"),
        )
        figures = {"Recipe, MB": standard.stat().st_size / 1e6, "Recipe, dB": sqnr_of(standard, unseen)}
        for share in shares:
            # The search's samples are not the unseen ones, so it is given 1 dB to spare.
            least_db, most_mb = math.floor(figures["Recipe, dB"] - 1), share * figures["Recipe, MB"]
            targets = f"--target-db={least_db}", f"--target-mb={most_mb:.1f}"
            fix = python(folder, "-m", "observatory", "fix", *targets, "export.py", name)
            print(fix.stderr, fix.stdout, file=sys.stderr)
            if diff := _DIFF.search(fix.stdout + fix.stderr):
                break
        else:
            return figures
        subprocess.run(["git", "apply"], input=diff[0], cwd=folder, text=True, check=True)
        python(folder, "export.py", name).check_returncode()
        programs = [program_in(standard), program_in(ours)]
        [(theirs, own)] = time_side_by_side(programs, [Sample([unseen[0][0]])], 600).results
        return {
            **figures,
            "Recipe, ms": theirs.seconds * 1e3,
            "Patch, MB": ours.stat().st_size / 1e6,
            "Patch, dB": sqnr_of(ours, unseen),
            "Patch, ms": own.seconds * 1e3,
            "Patch, lines": sum(line.startswith("+") for line in diff[0].splitlines()) - 1,
            "Patch, proved": fix.returncode == 0,
        }
