import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from torch import nn

import observatory
from tests.support.models import Apply, alarms, export, finding, mended_in_1_7, to_qnn, to_xnnpack


class ToyBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        for node in edge_program.graph.nodes:
            if "tanh" in node.name and node.op == "call_function":
                raise NotImplementedError("no visitor")
        return PreprocessResult(b"toy")


class ToyPartitioner(Partitioner):
    def __init__(self, *names):
        super().__init__()
        self.names = names

    def partition(self, exported_program):
        tags = {}
        for node in exported_program.graph.nodes:
            if node.op == "call_function" and any(name in node.name for name in self.names):
                node.meta["delegation_tag"] = node.name
                tags[node.name] = DelegationSpec("ToyBackend", [])
        return PartitionResult(exported_program, tags)


def test_a_healthy_transformer_has_fallbacks_with_reasons_and_no_warning(record_case):
    session = observatory.open(record_case("ok_xnnpack_fp32_transformer"))[-1]
    view = session.view("delegation")
    left = view.to_frame("Left on the CPU in forward").set_index("operator")
    partitions = view.to_frame("Partitions of forward")

    assert set(left.loc["aten.native_layer_norm.default", "module"]) == {"mix.0.norm1", "mix.0.norm2"}
    assert all(left["why"])
    assert partitions["% of work"].sum() + left["% of work"].sum() == pytest.approx(100, abs=0.2)
    assert left["% of work"].sum() < 10


@mended_in_1_7
def test_a_product_with_a_weight_is_told_to_use_linear(record_case):
    found = finding(observatory.open(record_case("matmul_not_delegated")), "delegation.costly-fallback")
    assert "static param" in found.detail and "functional.linear" in found.fix


def test_a_convolution_that_xnnpack_lacks_is_a_costly_fallback(session):
    model = nn.Sequential(nn.Conv3d(2, 8, 3), nn.Flatten(), nn.Linear(64, 2)).eval()
    to_xnnpack(torch.export.export(model, (torch.ones(1, 2, 4, 4, 4),)))
    found = finding(session, "delegation.costly-fallback")
    assert found.where.module == "0" and "96%" in found.title


@pytest.mark.qnn
def test_qnn_gives_its_reasons_and_a_skip_on_request_is_no_warning(session):
    block = Apply(lambda x: x.cumsum(0).digamma().reshape(3, 1, 1, 2, 2, 2).sin().reshape(3, 8))
    to_qnn(export(block), None, skip_node_op_set={"aten.cumsum.default"})

    left = session.view("delegation").to_frame("Left on the CPU in forward").set_index("operator")["why"]
    assert left["aten.cumsum.default"] == "it is skipped on request"
    assert "No node visitor" in left["aten.digamma.default"]
    assert left["aten.sin.default"].startswith("QNN's validator refused it: ")
    assert alarms(session) == []


def test_any_other_partitioner_gets_the_generic_view(session):
    to_edge(export()).to_backend(ToyPartitioner("addmm"))

    partitions = session.view("delegation").to_frame("Partitions of forward")
    assert list(partitions["modules"]) == ["stem", "mix.0", "head"]
    assert set(partitions["backend"]) == {"ToyBackend"}
    assert [record.data["size"] for record in session.find("delegate")] == [3, 3, 3]


def test_a_partitioner_that_takes_nothing_is_a_warning(session):
    to_edge(export()).to_backend(ToyPartitioner())
    assert "ToyPartitioner" in finding(session, "delegation.nothing-delegated").detail


def test_a_node_visitor_that_fails_is_traced_to_the_users_line(session):
    with pytest.raises(NotImplementedError):
        to_edge(export(Apply(lambda x: x.tanh()))).to_backend(ToyPartitioner("tanh"))

    [found] = alarms(session)
    assert (found.code, found.where.module, found.where.op) == (
        "lowering.failed",
        "mix.1",
        "aten.tanh.default",
    )
    assert "`return self.function(x)`" in found.detail and session.record(found.record).kind == "delegate"


def test_a_partitioner_that_fails_is_traced_to_its_node(session):
    class Picky(ToyPartitioner):
        def partition(self, exported_program):
            for node in exported_program.graph.nodes:
                assert "relu" not in node.name

    with pytest.raises(AssertionError):
        to_edge(export()).to_backend(Picky())

    [found] = alarms(session)
    assert found.title.startswith("Partitioning failed") and found.where.module == "mix.1"


@mended_in_1_7
def test_a_weight_that_a_parametrization_computes_is_named(session):
    convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(16, 16, 7))
    to_xnnpack(torch.export.export(nn.Sequential(convolution, nn.ReLU()).eval(), (torch.randn(1, 16, 200),)))
    found = finding(session, "delegation.costly-fallback")
    assert "`0.parametrizations.weight.0`" in found.detail and "remove_parametrizations" in found.fix
