"""Measure speed, memory and size, as ratios within one run. docs/performance.md has the method and the figures."""

import compileall
import resource
from pathlib import Path

ROOT = Path(__file__).parent.parent

# An installed package has its bytecode, which a checkout may lack.
for package in ("observatory", "lenses"):
    compileall.compile_dir(ROOT / package, quiet=1)


def cpu_seconds():
    """Returns the CPU time of this process and of all its children that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
