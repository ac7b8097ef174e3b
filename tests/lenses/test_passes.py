import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch.fx.passes.infra.pass_manager import PassManager, this_before_that_pass_constraint

import observatory
from observatory.views.source import ViewSource
from tests.support.models import alarms, example, export, finding, mended_in_1_7, qnn_spec, to_qnn


class ReluToTanh(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        swapped = ops.edge.aten.tanh.default if op == ops.edge.aten.relu.default else op
        return super().call_operator(swapped, args, kwargs, meta)


def rename_everything(module):
    for node in module.graph.find_nodes(op="call_function", target=ops.edge.aten.addmm.default):
        node._rename(f"renamed_{node.name}")
    return PassResult(module, True)


def refuse_relu(module):
    for node in module.graph.nodes:
        if "relu" in node.name:
            raise ValueError("no ReLU here")


def runs(session, name):
    return [record for record in session.find("pass") if record.name == name]


def test_a_pass_is_judged_by_the_graph_and_not_by_its_word(session):
    passes = [ReluToTanh(), rename_everything]
    to_edge(export()).transform(passes)

    [swap], [rename] = runs(session, "ReluToTanh"), runs(session, "rename_everything")
    assert (swap.data["changed"], swap.summary) == (True, "~1")
    assert (rename.data["changed"], rename.summary) == (False, "no change")
    assert swap.parent == rename.parent and swap.id < rename.id
    assert [it.name for it in swap.ancestors()] == ["ExportedProgramPassManager", "transform"]
    assert passes[1] is rename_everything


def test_every_pass_that_executorch_runs_is_listed_even_if_it_is_torchs(session):
    model = torch.nn.Flatten(0)
    model.unused = torch.nn.Parameter(torch.ones(1))
    to_edge(torch.export.export(model, (torch.ones(2, 2),))).to_executorch()

    assert [it.data["removed"] for it in runs(session, "remove_unused_parameters_pass")] == [1]
    assert runs(session, "unsafe_remove_auto_functionalized_pass")
    [run] = runs(session, "ReplaceViewOpsWithViewCopyOpsPass")
    operators = [[node.op for node in it["forward"] if node.role == "op"] for it in (run.before, run.graphs)]
    assert operators == [["aten.view.default"], ["aten.view_copy.default"]] and run.data["changed"]


def test_a_loose_function_is_recorded_through_observe_pass(session):
    @observatory.observe_pass
    def drop_relu(module):
        [relu] = module.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default)
        relu.replace_all_uses_with(relu.args[0])
        module.graph.erase_node(relu)
        return "done"

    assert drop_relu(export().graph_module) == "done"
    [run] = runs(session, "drop_relu")
    assert (run.data["removed"], run.region) == (1, ("edge",))


def test_a_pass_that_raises_is_an_error_naming_pass_and_node(session):
    with pytest.raises(Exception, match="refuse_relu"):
        to_edge(export()).transform([refuse_relu])

    [found] = alarms(session)
    assert found.code == "passes.raised"
    assert (found.where.pass_, found.where.module, found.where.op) == (
        "refuse_relu",
        "mix.1",
        "aten.relu.default",
    )


def test_passes_inside_a_delegate_are_recorded(record_case):
    session = observatory.open(record_case("ok_xnnpack_fp32_transformer"))[-1]
    layout = runs(session, "ChannelsLastTaggedReshapePass")
    assert len(layout) == len(session.find("delegate")) > 1
    assert {run.data["pipeline"] for run in layout} == {"XnnpackBackend.preprocess"}
    assert len(runs(session, "SpecPropPass")) == len(runs(session, "MemoryPlanningPass")) == 1


def test_any_manager_with_constraints_has_its_schedule_recorded(session):
    def first(module):
        return PassResult(module, False)

    def second(module):
        return PassResult(module, False)

    manager = PassManager([second, first], [this_before_that_pass_constraint(first, second)])
    manager(export().graph_module)

    [schedule] = session.find("schedule")
    assert (schedule.data["constraints"], schedule.data["order"]) == (
        [["first", "second"]],
        ["first", "second"],
    )
    assert [record.name for record in session.find("pass")] == ["first", "second"]
    assert [type(each) for each in manager.passes] == [type(first)] * 2


@pytest.mark.qnn
@mended_in_1_7
def test_the_sharded_schedule_is_explained_and_can_be_mended_without_lowering(record_case):
    session = observatory.open(record_case("sharded_pass_order"))[-1]
    found = finding(session, "passes.dropped-constraint")
    assert "`LayoutTransform → TagQuantIO`" in found.title
    assert "`AnnotateGetAttr`" in found.detail and "follow `ResolveDebugHandle`" in found.detail
    assert "order.setdefault(TagQuantIO, []).append(LayoutTransform)" in found.fix

    schedule = session.record(found.record).data
    assert schedule["inactive"]
    arcs = [*schedule["constraints"], ["LayoutTransform", "TagQuantIO"]]
    question = {"lens": "passes", "record": found.record, "arcs": arcs}
    mended = ViewSource([session]).answer("respond", {"session": 0, "question": question})
    healthy = observatory.open(record_case("ok_qnn_sharded")).find("schedule")[0].data
    assert mended["problem"] == ""
    assert [item["name"] for item in mended["items"]] == healthy["order"]


def default_table():
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls

    return get_qnn_pass_manager_cls().get_passes_dependency_for_capture_program()


@pytest.mark.qnn
def test_a_dropped_constraint_that_nothing_asserts_is_a_warning(session):
    from executorch.backends.qualcomm._passes import FixedLinearKeepDim

    to_qnn(export(), None, qnn_spec(), dep_table={**default_table(), FixedLinearKeepDim: []})

    found = finding(session, "passes.dropped-constraint")
    assert found.severity == "warning" and "FoldQDQ → FixedLinearKeepDim" in found.title
    order = session.view("passes").to_frame("Schedule for forward")
    assert set(order["state"]) <= {"changed", "unchanged", "inactive"}


@pytest.mark.qnn
def test_the_schedule_has_the_order_in_which_the_passes_ran(session):
    to_qnn(export(), None, qnn_spec())
    order = session.view("passes").to_frame("Schedule for forward")
    active = list(order["name"][order["state"] != "inactive"])
    ran = [it.name for it in session.find("pass")]
    assert len(active) > 30 and " ".join(active) in " ".join(ran)


@pytest.mark.qnn
def test_a_cycle_names_its_passes(session):
    from executorch.backends.qualcomm._passes import FoldQDQ, LayoutTransform

    table = default_table()
    table[FoldQDQ].append(LayoutTransform)
    with pytest.raises(RuntimeError, match="Circular"):
        to_qnn(export().module(), example(), dep_table=table)

    detail = finding(session, "passes.schedule-failed").detail
    assert "cycle" in detail and "`FoldQDQ`" in detail and "TagQuantIO" not in detail
