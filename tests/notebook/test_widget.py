import io
import json
import zlib

import ipywidgets
import pytest
from matplotlib.figure import Figure

import observatory
from observatory import ObservatoryError
from tests.support import toy

CASES = [
    "ok_xnnpack_fp32_transformer",
    "var_mean_not_core_aten",
    "uncalibrated_observers",
    pytest.param("ok_qnn_8a8w_conv", marks=pytest.mark.qnn),
    pytest.param("device_watchdog", marks=pytest.mark.qnn),
]


def outline(widget):
    return json.loads(zlib.decompress(widget.outline))


@pytest.mark.parametrize("case", CASES)
def test_every_lens_gives_a_frame_and_a_figure(record_case, case):
    session = observatory.open(record_case(case))[-1]
    lenses = outline(session.view())["sessions"][0]["lenses"]
    assert "capture" in lenses
    for lens in (None, *lenses):
        widget = session.view(lens)
        assert len(widget.to_frame().columns) > 1, lens
        widget.plot().savefig(io.BytesIO(), format="svg")
    assert list(session.view().to_frame()["id"]) == [record.id for record in session.records]


def test_select_goes_to_a_finding_a_record_or_a_module(record_case):
    session = observatory.open(record_case("var_mean_not_core_aten"))[-1]
    widget, seen = session.view(), []
    widget.observe(lambda change: seen.append(change.new), "selection")
    assert widget.selection is widget.selected is None
    widget.select(session.findings[0])
    assert "var_mean" in widget.selection["node"]
    for target in (1, "torch.export.export", session.records[0]):
        widget.select(target)
        assert widget.selected == session.records[0] and widget.selection["node"] is None
    widget.select(node="mix.1")
    assert widget.selected.graph.find(widget.selection["node"]).module == "mix.1"
    assert len(seen) == 3
    with pytest.raises(ObservatoryError, match=r"Did you mean 'mix\.\d'"):
        widget.select(node="mix.7")
    with pytest.raises(ObservatoryError, match="not in this explorer"):
        widget.select("no such record")


def test_a_click_in_the_browser_reaches_python_and_requests_are_answered():
    widget, sent = toy.recorded(None, 1, 2).view(), []
    assert ipywidgets.VBox([widget]).children == (widget,)
    widget.set_state({"selection": {"session": 0, "record": 2}})
    assert widget.selected.name == "work #2"
    widget.send = lambda content, buffers=(): sent.append((content, buffers))
    for number in (1, 99):
        widget._handle_custom_msg(
            {"id": number, "what": "record", "params": {"session": 0, "record": number}}, []
        )
    assert json.loads(zlib.decompress(sent[0][1][0]))[0]["items"] == [["name", "work #1"]]
    assert "has no record 99" in sent[1][0]["error"]


def test_views_are_picked_by_title_and_drawn_on_the_users_axes():
    session, figure = toy.recorded(None, 1), Figure()
    assert session.view("toy").plot("work", ax=figure.add_subplot()) is figure
    with pytest.raises(ObservatoryError, match="Did you mean 'Work'"):
        session.view("toy").to_frame("works")
    with pytest.raises(ObservatoryError, match="Did you mean 'toy'"):
        session.view("toys")
    with pytest.raises(ObservatoryError, match="has no table to give yet"):
        toy.recorded(None).view("toy").to_frame()
