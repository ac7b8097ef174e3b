"""Nodes that no module made are drawn in the module that they serve."""

import pytest

import observatory


def graph_after(archive, name):
    return [record for record in observatory.open(archive).find("pass") if record.name == name][-1].graph


def test_a_quantize_and_its_dequantize_are_never_split(record_case):
    records = observatory.open(record_case("ok_xnnpack_int8_conv")).find()
    pairs = {
        (graph[node.inputs[0]].module, node.module)
        for graph in {graph for record in records for graph in record.graphs.values()}
        for node in graph
        if node.role == "dequantize" and graph[node.inputs[0]].role == "quantize"
    }
    assert ("stem.1", "stem.1") in pairs and all(first == second for first, second in pairs)


@pytest.mark.parametrize(
    ("case", "name", "op"),
    [
        ("ok_xnnpack_int8_conv", "ChannelsLastTaggedReshapePass", "aten._to_copy.default"),
        pytest.param(
            "ok_qnn_8a8w_conv", "LayoutTransform", "aten.permute_copy.default", marks=pytest.mark.qnn
        ),
    ],
)
def test_changes_of_layout_go_with_the_first_and_the_last_layer_that_want_it(record_case, case, name, op):
    graph = graph_after(record_case(case), name)
    assert [node.module for node in graph if node.op == op] == ["stem.0", "head.0"]
