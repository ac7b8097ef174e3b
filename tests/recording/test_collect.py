import enum
import math
from pathlib import PurePosixPath

import numpy
import pytest
import torch
from executorch.exir import to_edge
from torch._subclasses.fake_tensor import FakeTensorMode

import observatory
from tests.support import models, toy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = torch.tensor([[1.0, 2.0], [3.0, 6.0]])


def collected(value):
    with toy.alone():
        return observatory.collect("value", value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: NUMBERS,
        NUMBERS.bfloat16,
        NUMBERS.long,
        NUMBERS.t,
        NUMBERS.to_sparse,
        NUMBERS.to_sparse_csr,
        NUMBERS.numpy,
        lambda: NUMBERS.to(torch.float8_e4m3fn),
        lambda: NUMBERS * 1j,
        lambda: torch.nn.Parameter(NUMBERS),
        lambda: torch.quantize_per_tensor(NUMBERS, 0.5, 0, torch.qint8),
        lambda: torch.nested.nested_tensor([NUMBERS[0], NUMBERS[1]], layout=torch.jagged),
    ],
)
def test_a_tensor_is_kept_as_statistics(make):
    data = collected(make()).data
    assert [data[key] for key in ("min", "max", "mean", "nan", "inf")] == [1, 6, 3, 0, 0]
    assert data["std"] == pytest.approx(3.5**0.5) and data["shape"] in ([2, 2], ["ragged"])


def test_nan_is_counted_and_stays_nan():
    data = collected(torch.tensor([math.nan, math.inf, -math.inf, 4])).data
    assert (data["nan"], data["inf"], data["mean"]) == (1, 2, 4)
    for hollow in (torch.full((2,), math.nan), torch.empty(0)):
        assert math.isnan(collected(hollow).data["mean"])


def test_a_tensor_without_readable_values_says_so():
    with FakeTensorMode():
        fake = torch.ones(2, 2)
    for tensor in (fake, NUMBERS.to("meta"), torch.empty(2, 2, dtype=torch.uint4)):
        record = collected(tensor)
        assert (record.kind, record.data["shape"]) == ("tensor", [2, 2])
        assert record.data["values"].startswith("unavailable") and "mean" not in record.data


def test_plain_data_of_every_sort():
    class Private:
        def __repr__(self):
            return "the user's data"

    loop = []
    loop.append(loop)
    value = {
        1: {2, 1},
        "numpy": (numpy.float32(0.5), numpy.int64(2), numpy.bool_(True), numpy.longdouble(1), numpy.array(3)),
        "named": [enum.Enum("Kind", "A").A, torch.int8, PurePosixPath("a/b")],
        "hidden": [b"weights", Private(), loop],
    }
    data = collected(value).data
    assert (data["1"], data["numpy"], data["named"]) == (
        [1, 2],
        [0.5, 2, True, 1, 3],
        ["A", "torch.int8", "a/b"],
    )
    assert data["hidden"][0] == "<7 bytes>" and data["hidden"][1].endswith("Private>")
    assert data["hidden"][2] == ["<nested too deeply>"]
    assert [collected(empty).data for empty in (None, 0, "", [])] == [None, 0, "", []]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="has no graph yet"):
        collected(models.Net())
    with pytest.raises(TypeError, match="takes the name first"):
        observatory.collect(NUMBERS, "name")


def test_every_kind_of_program_gives_its_graphs():
    exported = models.export()
    edge = to_edge({"one": exported, "two": models.export(torch.nn.Tanh())})
    for value in (exported, exported.module(), exported.graph, torch.fx.symbolic_trace(models.Net())):
        record = collected(value)
        assert record.kind == "graph" and sum(node.module == "mix.1" for node in record.graph) == 1
    for value in (edge, edge.to_executorch()):
        graphs = collected(value).graphs
        assert {name: any("tanh" in node.op for node in it) for name, it in graphs.items()} == {
            "one": False,
            "two": True,
        }


def test_a_node_has_its_arguments_shape_and_place():
    exported = models.export(torch.nn.Softmax(dim=1), dynamic_shapes=({0: torch.export.Dim("batch")},))
    graph = collected(to_edge(exported)).graph
    [node] = (node for node in graph if node.module == "mix.1")
    assert (node.op, node.module_type, node.dtype) == ("aten._softmax.default", "Softmax", "float32")
    assert node.arguments["dim"] == 1 and isinstance(node.sizes[0], str) and node.sizes[1] == 8
    assert graph.argument(node, "self").module == "mix.0"
    assert node.where.file == models.__file__ and node.code.startswith("return self.head(")
    assert node.origin == "softmax" and node.handle > 0
    assert {it.label: it.module for it in graph if it.role == "weight"}["mix.0.weight"] == "mix.0"


def test_the_bodies_of_cond_and_map_are_included():
    from functorch.experimental.control_flow import map as map_rows

    def block(x):
        return map_rows(
            lambda row: row.exp(), torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
        )

    graph = collected(models.export(models.Apply(block))).graph
    inner = {node.op.split(".")[1]: node for node in graph if node.body and node.role == "op"}
    assert {op: graph[node.parent].op for op, node in inner.items()} == {
        "sin": "cond",
        "cos": "cond",
        "exp": "map_impl",
    }
    assert {node.module for node in inner.values()} == {"mix.1"}
    assert len({node.id for node in graph}) == len(graph)


@pytest.mark.parametrize("strict", [False, True])
def test_collect_inside_a_model_does_not_change_its_export(strict):
    def block(x):
        observatory.collect("inside", x)
        return x.relu()

    with toy.alone():
        watched = models.export(models.Apply(block), strict=strict)
    assert [node.target for node in watched.graph.nodes] == [
        node.target for node in models.export().graph.nodes
    ]


def test_observe_pass_records_a_loose_function(session):
    @observatory.observe_pass(name="relu to tanh")
    def swap(module):
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
            node.target = torch.ops.aten.tanh.default
        return module

    module = models.export().module()
    assert swap(module) is module
    [record] = session.find("pass")
    assert record.name == "relu to tanh" and record.data["changed"]
