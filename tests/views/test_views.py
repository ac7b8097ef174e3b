import contextlib
import io
import json
import math

import numpy
import pytest
import torch

import observatory
from observatory.lens import Box, Chart, Facts, Flow, Order, OrderItem, Series, Span, Table, Timeline
from observatory.schema import words
from observatory.schema.findings import Finding, Where
from observatory.schema.views import Link, Overlay
from observatory.views import frames, outline, plots, text
from observatory.views.source import ViewSource, packed, record_views
from tests.support import toy

MATH = "$\\not math$"
VIEWS = [
    Table(MATH, [MATH, "n"], [[MATH, 1], ["none", None], ["text", "n/a"], ["nan", math.nan]], bars=["n"]),
    Table("Words", ["a"], [[MATH * 9]] * 30),
    Table("Empty", ["a"], []),
    Facts("Facts", {MATH: {"nested": [math.inf]}}),
    Chart("Bars", [Series("a", [MATH, "y"], [1, math.nan]), Series(MATH, ["y"], [None])], "bar"),
    Chart("Line", [Series("a", [1, 2], [-math.inf, 2], tones=[None, "error"])]),
    Timeline("Time", [Span("a", 0, 1, MATH), Span("b", 1, 2, band=(0, 4))]),
    Order("Order", [OrderItem(MATH, "changed", seconds=1), OrderItem("b", "pending")]),
    Flow("Flow", ["x", "y"], [Box("a", 0, MATH), Box("b", 1, "b")], [("a", "b", None)]),
    Flow("Nothing", ["x"], [], []),
]


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.title)
def test_every_view_is_strict_json_and_can_be_drawn(view):
    json.dumps(view.to_json(), allow_nan=False)
    plots.plot(view).savefig(io.BytesIO(), format="svg")


def test_a_series_takes_a_range_or_an_array():
    [series] = Chart("Depth", [Series("a", range(1, 3), numpy.array([0.5, 2]))]).to_json()["series"]
    assert (series["x"], series["y"]) == ([1, 2], [0.5, 2])


def test_nan_stays_nan():
    assert VIEWS[0].to_json()["rows"][-1] == ["nan", "NaN"]
    assert math.isnan(frames.to_frame(VIEWS[4])["y"][1])
    assert [label.get_text() for label in plots.plot(VIEWS[5]).axes[0].texts] == ["-inf"]


def test_a_long_loop_is_abridged_but_keeps_its_failures_and_findings():
    with toy.alone() as session:
        for number in range(1, 401):
            with contextlib.suppress(KeyError):
                toy.work({200: {"code": "toy.odd"}, 300: toy.fail(KeyError())}.get(number))
    [region] = outline.tree_json(session)
    shown = [it["record"]["id"] if it["type"] == "record" else -it["count"] for it in region["children"]]
    assert shown == [*range(1, 51), -149, 200, -149, 300, *range(351, 401)]
    lines = ["".join(piece for piece, _ in line) for line in text.tree_lines(session)]
    assert len(lines) == 15 and "… 387 more toy records" in lines[7]
    assert len(list(text.tree_lines(session, everything=True))) == 401


def test_a_view_that_cannot_be_sent_costs_only_its_lens(monkeypatch):
    monkeypatch.setenv("OBSERVATORY_STRICT", "0")
    lens = type(
        "Broken", (toy.ToyLens,), {"views": lambda *_: [Facts("Fine", {}), Table("Bad", ["a"], None)]}
    )
    with toy.alone(None, lens) as session:
        answer = ViewSource([session]).answer("lens", {"session": 0, "lens": "toy"})
    assert packed(answer) and [view["title"] for view in answer] == [
        "Fine",
        "The toy lens failed to make its views",
    ]


def test_figures_in_words():
    assert [words.duration(it) for it in (0.0123, 0.9999, 12.34, 120)] == [
        "12.3 ms",
        "1 s",
        "12.3 s",
        "2.0 min",
    ]
    assert [words.size(it) for it in (999, 999_999, 1.5e9)] == ["999 B", "1 MB", "1.5 GB"]
    assert [words.counted(*it) for it in ((1, "pass"), (2, "batch"), (1000, "node"))] == [
        "1 pass",
        "2 batches",
        "1,000 nodes",
    ]
    assert words.listed("abcd", 2) == "`a`, `b` and 2 more"


def test_a_figure_has_its_views_note():
    chart = Chart("Loss", [Series("loss", [1, 2], [3, 4])], note="Too high to be drawn: 121 dB.")
    assert [text.get_text() for text in plots.plot(chart).axes[0].texts] == [chart.note]


def test_a_blamed_layer_is_painted_as_the_worst(record_case):
    session = observatory.open(record_case("per_tensor_depthwise_weights"))[-1]
    [convert] = session.find("convert")
    painted = [it for it in record_views(session, convert.id) if isinstance(it, Overlay) and it.unit == "dB"]
    worst = [convert.graph.find(min(it.values, key=it.values.get)).module for it in painted]
    assert worst == [session.findings[0].where.module] * 3 == ["mix.0"] * 3


def test_a_finding_leads_to_the_graph_of_its_own_method(tmp_path):
    class Both(toy.ToyLens):
        def findings(self, session):
            [record] = session.find("both")
            yield Finding("toy.odd", "warning", "edge", "Odd", record=record.id, where=Where(node="relu"))

    with toy.alone(tmp_path / "both.obs", Both) as session:
        step = session._lenses()["toy"].step("edge", "both", {"method": "second"}, kind="both")
        [graph] = step.snapshot(torch.export.export(torch.nn.ReLU(), (torch.ones(1),))).values()
        step.graphs = {"first": graph, "second": graph}
        step.finish()
        assert outline.link_of(session, session.findings[0]) == Link(step.id, "relu", "second")
