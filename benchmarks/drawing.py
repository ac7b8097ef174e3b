"""Measure how fast the report draws a large graph in Chromium, and in how much memory.

The graphs are made up, so that their size can be chosen, but they go through a real archive and report.
"""

from __future__ import annotations

import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, CDPSession, sync_playwright

import observatory
from observatory.recording import active
from observatory.recording.steps import Step
from observatory.schema.graph import Graph, Node

SIZES = (3_500, 30_000)
REPEATS = 3

# Resolves one frame after the count of boxes has changed, with the page's clock in seconds.
_WHEN_DRAWN = """(act) => new Promise((resolve) => {
  const count = () => document.querySelectorAll(".obs-graph-box").length;
  const [start, before] = act ? [performance.now(), count()] : [0, 0];
  const shut = [...document.querySelectorAll('.obs-graph-box[aria-expanded="false"]')];
  if (act && !shut.length) return resolve(null);
  if (act) shut[0].dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const painted = () => setTimeout(() => resolve((performance.now() - start) / 1000));
  const look = () => (count() === before ? requestAnimationFrame(look) : painted());
  requestAnimationFrame(look);
})"""


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, op: str, module: str, *inputs: int, role: str = "op", label: str = "") -> int:
        name = f"{op}_{len(self.nodes)}"
        target = f"aten.{op}.default" if role == "op" else op
        place = (module, "Module", "model.py:1", "x = self.step(x)", name)
        self.nodes.append(
            Node(name, "", target, role, label, "", "1,128,512", "float32", "", *place, inputs, -1, 0)
        )
        return len(self.nodes) - 1

    def linear(self, module: str, x: int) -> int:
        weight = self.add("placeholder", module, role="weight", label=f"{module}.weight")
        return self.chain("view", module, self.add("linear", module, self.chain("view", module, x), weight))

    def chain(self, ops: str, module: str, x: int) -> int:
        for op in ops.split():
            x = self.add(op, module, x)
        return x


def transformer(size: int, *, flat: bool = False) -> Graph:
    """Layers of attention that share a mask and rotary tables. `flat` leaves out every module path."""
    graph = _Builder()
    x, mask, rotary = (
        graph.add("placeholder", "", role="input", label=name) for name in ("x", "mask", "rotary")
    )
    layers = 0
    while len(graph.nodes) < size:
        layer = f"model.layers.{layers}"
        attention, mlp = f"{layer}.attention", f"{layer}.mlp"
        normed = graph.chain("pow mean add rsqrt mul", f"{layer}.norm1", x)
        q, k, v = (graph.linear(f"{attention}.{name}", normed) for name in "qkv")
        q, k = (
            graph.add("mul", attention, graph.chain("permute slice neg", attention, it), rotary)
            for it in (q, k)
        )
        scores = graph.add("add", attention, graph.add("bmm", attention, q, k), mask)
        mixed = graph.add("bmm", attention, graph.chain("softmax expand view", attention, scores), v)
        x = graph.add("add", layer, x, graph.linear(f"{attention}.out", mixed))
        normed = graph.chain("pow mean add rsqrt mul", f"{layer}.norm2", x)
        gate = graph.chain("sigmoid", mlp, graph.linear(f"{mlp}.gate", normed))
        gated = graph.add("mul", mlp, gate, graph.linear(f"{mlp}.up", normed))
        x = graph.add("add", layer, x, graph.linear(f"{mlp}.down", gated))
        layers += 1
    graph.add("output", "", x, role="output")
    return Graph([node._replace(module="") for node in graph.nodes] if flat else graph.nodes)


SHAPES: dict[str, Callable[[int], Graph]] = {
    "transformer": transformer,
    "flat": lambda size: transformer(size, flat=True),
}


def write_report(graph: Graph, path: Path) -> Path:
    with observatory.session("drawing", path.with_suffix(".obs")) as session:
        recorder = active.recorder()
        assert recorder is not None
        step = Step(recorder, "observatory", None, "graph", "graph", None)
        step.graphs = {"forward": graph}
        step.finish()
    session.report(path)
    return path


def _metric(devtools: CDPSession, name: str) -> float:
    metrics: list[dict[str, Any]] = devtools.send("Performance.getMetrics")["metrics"]
    return float(next(each["value"] for each in metrics if each["name"] == name))


def _visit(browser: Browser, report: Path) -> dict[str, float]:
    """Loads the report afresh, then opens group after group and keeps the slowest."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        devtools = context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(f"{report.as_uri()}#record=1", wait_until="commit")
        figures = {"first draw s": page.evaluate(_WHEN_DRAWN, False)}
        figures["first draw CPU s"] = _metric(devtools, "ThreadTime")
        openings = []
        for _ in range(6):
            before = _metric(devtools, "ThreadTime")
            if (seconds := page.evaluate(_WHEN_DRAWN, True)) is not None:
                openings.append((seconds, _metric(devtools, "ThreadTime") - before))
        figures["group opening s"], figures["group opening CPU s"] = map(max, zip(*openings, strict=True))
        devtools.send("HeapProfiler.collectGarbage")
        figures["JS heap MB"] = _metric(devtools, "JSHeapUsedSize") / 1e6
        return figures


def measure() -> dict[str, float]:
    """Medians of three visits. CPU time is that of the page's main thread."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        reports = {
            f"{shape}, {size:,} nodes": write_report(make(size), Path(folder, f"{shape}{size}.html"))
            for shape, make in SHAPES.items()
            for size in SIZES
        }
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
            for name, report in reports.items():
                visits = [_visit(browser, report) for _ in range(REPEATS)]
                for figure in visits[0]:
                    figures[f"{name}: {figure}"] = statistics.median(visit[figure] for visit in visits)
    return figures


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<52}{value:8.3f}")
