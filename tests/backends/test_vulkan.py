import pytest
import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.serialization.vulkan_graph_schema import VkStorageType
from executorch.exir.dialects._ops import ops as exir_ops
from torch import nn

from observatory.pipeline.backend import backend_named
from observatory.schema.delegation import ON_REQUEST
from tests.backends.lowering import Step, alarms, edit_of, lower, model, options, reasons, tried


def test_a_healthy_lowering_computes_in_float32_until_it_is_edited(session):
    given = {"storage_type_override": VkStorageType.TEXTURE_3D, "texture_limits": (2048, 2048, 256)}
    lower(model(Step(torch.sigmoid)), VulkanPartitioner(given))
    assert not alarms(session)
    assert (
        options(session).items() >= {"storage_type_override": "TEXTURE_3D", "texture_limits_x": 2048}.items()
    )
    specs = VulkanPartitioner(given).delegation_spec.compile_specs
    assert backend_named("VulkanBackend").precision(specs) == "float32"
    halved = edit_of(session, "VulkanBackend", "force_fp16=True")
    edited = tried(session, halved, edit_of(session, "VulkanBackend", "on the CPU", "aten.sigmoid.default"))
    assert edited.precision == "float16" and 0 < edited.delegated < 1


def test_a_refused_convolution_is_a_warning_with_its_reason_and_a_blocked_operator_is_a_request(session):
    faulty = model(Step(torch.sigmoid), Step(lambda x: x.unsqueeze(1)), nn.Conv3d(1, 8, 3))
    lower(faulty, VulkanPartitioner(operator_blocklist=[exir_ops.edge.aten.sigmoid.default]))
    (finding,) = alarms(session)
    assert (finding.code, finding.where.module) == ("delegation.costly-fallback", "4")
    assert "high dim tensors" in finding.detail and reasons(session)["2"] == ON_REQUEST


def write_etdump(path, events):
    """With ExecuTorch's own serializer. No runtime here has Vulkan, so the events are as its source writes them."""
    from executorch.devtools.etdump import schema_flatcc as schema
    from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

    def event(name, start, end):
        is_own, instruction = name in ("DELEGATE_CALL", "Method::execute"), -(name == "Method::execute")
        timed = schema.ProfileEvent(name * is_own, 0, instruction, -1, name * (not is_own), b"", start, end)
        return schema.Event(timed, None, None)

    run = schema.RunData("Execute", -1, [], [event(*each) for each in events])
    path.write_bytes(serialize_to_etdump_flatcc(schema.ETDumpFlatCC(0, [run])))
    return path


def shader(op, kernel, number):
    arguments = '[{"type": "DOUBLE", "value": inf}]'
    operator = f'{{"name": "{op}", "args": {arguments}}}'
    return f'{{"operator": {operator}, "kernel_name": "{kernel}", "dispatch_id": {number}}}'


def test_nested_events_count_once(session, tmp_path):
    ms = 10**6
    steps = [
        ("ETVK_COPY_INPUTS", 0, 1 * ms),
        ("ETVK_COMPUTE_GRAPH_EXECUTE", 1 * ms, 8 * ms),
        ("ETVK_COPY_OUTPUTS", 8 * ms, 10 * ms),
        *((name, 0, 10 * ms) for name in ("ETVK_EXECUTE", "DELEGATE_CALL", "Method::execute")),
    ]
    shaders = [
        (shader("aten.convolution.default", "conv2d_float", 0), 900 * ms, 904 * ms),
        (shader("aten.relu.default", "clamp_float", 1), 904 * ms, 906 * ms),
    ]
    profile = session.attach_etdump(
        write_etdump(tmp_path / "gpu.etdp", [*steps[:2], *shaders, *steps[2:]])
    ).data
    assert [(it["name"], it["op"], it["ms"]) for it in profile["operators"]] == [
        ("ETVK_COPY_INPUTS", "", 1),
        ("conv2d_float #1", "aten.convolution.default", 4),
        ("clamp_float #2", "aten.relu.default", 2),
        ("ETVK_COPY_OUTPUTS", "", 2),
    ]
    assert profile["total_ms"] == 10 and profile["delegates"][0]["figures"]["ETVK_EXECUTE (ms)"] == 10
    untimed = session.attach_etdump(write_etdump(tmp_path / "steps.etdp", steps)).data
    assert sum(it["ms"] for it in untimed["operators"]) == pytest.approx(10)
