"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import math

from benchmarks import (
    arm,
    commands,
    confinement,
    cures,
    drawing,
    large_log,
    large_model,
    layers,
    overhead,
    pretrained,
    small_costs,
)
from benchmarks.workloads import WORKLOADS

SINGLE = {
    "small-costs": small_costs,
    "large-model": large_model,
    "large-log": large_log,
    "cures": cures,
    "confinement": confinement,
    "arm": arm,
    "drawing": drawing,
    "layers": layers,
}
PARTS = ("overhead", "commands", "pretrained", *SINGLE)


def print_table(title, columns):
    rows = dict.fromkeys(name for figures in columns.values() for name in figures)
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in rows:
        values = (figures.get(name, math.nan) for figures in columns.values())
        print(
            f"| {name} | {' | '.join(f'{it:,.0f}' if it >= 100 else f'{it:.3g}' for it in values)} |",
            flush=True,
        )


parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append")
parser.add_argument("--repeats", type=int, default=1, help="of each pipeline; the median is printed")
options = parser.parse_args()
parts = options.only or PARTS
if "overhead" in parts:
    print_table("Pipeline", {name: overhead.measure(name, options.repeats) for name in WORKLOADS})
if "commands" in parts:
    print_table("commands", commands.measure())
if "pretrained" in parts:
    print_table("pretrained", {name: pretrained.measure(name) for name in pretrained.RECIPES})
for name in (name for name in SINGLE if name in parts):
    print_table(name, {"measured": SINGLE[name].measure()})
