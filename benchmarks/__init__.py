"""Speed, memory and size, as ratios within one run. docs/performance.md has the method and the figures."""

import compileall
from pathlib import Path

ROOT = Path(__file__).parent.parent

# An installed package has its bytecode, which a checkout may lack.
for package in ("observatory", "lenses"):
    compileall.compile_dir(ROOT / package, quiet=1)
