import math

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass

import observatory
from observatory.analysis.comparison import comparison_views
from observatory.lens import Metric
from tests.support import models, toy


class Idle(ExportPass):
    pass


class ReluToTanh(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        from executorch.exir.dialects._ops import ops

        return super().call_operator(
            ops.edge.aten.tanh.default if "relu" in op.__name__ else op, args, kwargs, meta
        )


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "runs.obs"
    for name, lower in {
        "portable": lambda exported: to_edge(exported).transform([Idle()]),
        "again": lambda exported: to_edge(exported).transform([Idle()]),
        "edited": lambda exported: to_edge(exported).transform([Idle(), ReluToTanh()]),
        "xnnpack": models.to_xnnpack,
    }.items():
        with observatory.session(name, path):
            models.load(lower(models.export()).to_executorch()).execute(models.example())
    return observatory.open(path)


def views(*runs):
    return {view.title: view for view in comparison_views(observatory.compare(*runs).sessions)}


def test_the_same_pipeline_twice_never_parts(archive):
    found = views(archive["portable"], archive["again"])
    assert found["What differs"].items["Graphs of again"] == "the same as those of portable at every step"
    assert found["What differs"].items["Differs"] == "no version, option or figure"
    assert not {"Size", "Versions", "Passes", "Pass order of again"} & set(found)


def test_the_first_pass_at_which_graphs_part_is_named(archive):
    found = views(archive["portable"], archive["edited"])
    assert found["What differs"].items["Graphs of edited"].startswith("part at ReluToTanh")
    assert [row[1:] for row in found["Pass order of edited"].rows] == [["", "ReluToTanh"]]
    place = found["Where the graphs of portable and edited part"].right
    assert "aten.tanh.default" in [node.op for node in archive["edited"].record(place.record).graph]


def test_xnnpack_against_portable(archive, tmp_path):
    runs = f"{archive.path}:portable", f"{archive.path}:xnnpack"
    assert {"Delegation", "Size", "Latency", "Pass order of xnnpack"} <= set(views(*runs))
    frame = observatory.compare(*runs).to_frame().set_index("name")
    assert frame.loc["backends of forward", "xnnpack"] == "XnnpackBackend"
    assert frame.loc["torch", "portable"] == frame.loc["torch", "xnnpack"]
    assert observatory.compare(archive).report(tmp_path / "all.html").stat().st_size > 10_000


@pytest.mark.qnn
def test_qnn_against_xnnpack_shows_compile_options(archive, record_case):
    found = views(archive["xnnpack"], record_case("ok_qnn_8a8w_conv"))
    assert "SM8650" in str(found["Compile options"].rows) and "QnnBackend" in str(found["Delegation"].rows)
    assert "part at torch.export.export" in found["What differs"].items["Graphs of ok_qnn_8a8w_conv"]


@pytest.mark.qnn
def test_two_backends_are_compared_stage_against_stage(record_case):
    found = views(record_case("ok_xnnpack_int8_conv"), record_case("ok_qnn_8a8w_conv"))
    facts = found["What differs"].items
    assert (
        facts["Graphs of ok_qnn_8a8w_conv"].startswith("part at prepare_pt2e")
        and "Export" in facts["The same"]
    )
    stages = [row[:2] for row in found["Stages of ok_qnn_8a8w_conv"].rows]
    assert ["to_edge_transform_and_lower", "to_edge_transform_and_lower_to_qnn"] in stages


def test_layers_that_changed_are_not_called_the_same(record_case):
    found = views(record_case("per_tensor_depthwise_weights"), record_case("uncalibrated_observers"))
    facts = found["What differs"].items
    assert found["Layers that changed"].rows
    assert "Layers" in facts["Differs"] and "Layers" not in facts["The same"]


def test_a_failure_comes_first():
    with pytest.raises(KeyError), toy.alone(name="broken") as broken:
        toy.work(toy.fail(KeyError("lost")))
    name, trouble = next(iter(views(toy.recorded(None, None), broken)["What differs"].items.items()))
    assert name == "broken" and "KeyError" in trouble


def test_a_difference_in_a_later_method_is_seen():
    sessions = []
    for block in (torch.nn.ReLU(), torch.nn.Tanh()):
        with toy.alone(name=type(block).__name__) as session:
            observatory.collect("both", {"first": models.export(), "second": models.export(block)})
        sessions.append(session)
    assert views(*sessions)["What differs"].items["Graphs of Tanh"].endswith("nodes of second)")


def test_sessions_of_one_name_are_told_apart_and_no_graphs_is_no_comfort(tmp_path):
    toy.recorded(tmp_path / "old.obs"), toy.recorded(tmp_path / "new.obs", {"code": "toy.new"})
    found = views(tmp_path / "old.obs", tmp_path / "new.obs")
    assert found["What differs"].items["Graphs of new.obs: toy"] == "none were recorded"
    assert found["Findings"].rows == [["toy.new", "toy.new", "", "", "warning"]]
    with pytest.raises(observatory.ObservatoryError, match="needs two sessions"):
        observatory.compare(tmp_path / "old.obs")


@pytest.mark.parametrize(
    ("better", "now", "worse"),
    [
        ("lower", 12, False),
        ("lower", 13, True),
        ("higher", 7, True),
        ("higher", math.nan, True),
        (None, 99, False),
    ],
)
def test_a_regression_is_a_move_the_wrong_way_past_the_tolerance(better, now, worse):
    assert Metric("s", "n", now, better, 2).regressed_from(Metric("s", "n", 10, better, 2)) is worse
