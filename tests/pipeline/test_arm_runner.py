"""ExecuTorch's real Arm runtime under qemu: what it takes, how it fails, and which kernels each core gets."""

import platform
import re

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from observatory import testbed
from observatory.formats import linking
from observatory.pipeline.running import arm_kit
from observatory.pipeline.running.arm import ArmRunFailed, ArmRunner, ArmRunTimedOut
from observatory.pipeline.running.runners import Built
from observatory.pipeline.samples import Sample
from tests.support import arm, models
from tests.support.models import Apply, Net, example, to_xnnpack

pytestmark = [pytest.mark.arm, pytest.mark.usefixtures("arm_runner")]
emulated = pytest.mark.skipif(arm_kit.host_is_arm(), reason="an Arm host emulates no core")


def run(program, *calls, runner=None):
    runner = runner or ArmRunner(arm_kit.core_named("cortex-a76"))
    data = {name: bytes(content) for name, content in (program._tensor_data or {}).items()}
    return list(runner.run(Built(program.buffer, data), calls))


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) * 1


def test_methods_have_state_across_calls_and_lose_it_when_loaded_again():
    x = torch.ones(2)
    exported = {name: torch.export.export(Total(), (x,)) for name in ("add", "also")}
    config = ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])])
    program = to_edge(exported, constant_methods={"width": 7}).to_executorch(config)
    calls = [Sample([x], method=name) for name in ("add", "add", "also")]
    results = run(program, *calls, Sample([], method="width"), Sample([x], fresh=True, method="add"))
    assert [it[0].tolist() for it in results] == [[1, 1], [2, 2], [1, 1], 7, [1, 1]]


def test_methods_that_were_planned_to_share_a_buffer_do():
    x = torch.ones(2)
    planning = MemoryPlanningPass(share_mutable_buffers=True)
    config = ExecutorchBackendConfig(memory_planning_pass=planning, emit_mutable_buffer_names=True)
    program = to_edge({name: torch.export.export(Total(), (x,)) for name in "ab"}).to_executorch(config)
    [[first], [second]] = run(program, Sample([x], method="a"), Sample([x], method="b"))
    assert torch.equal(second, first + 1)


def test_dynamic_shapes_weights_in_a_ptd_and_outputs_that_the_caller_allocates():
    torch.manual_seed(0)
    model = Net().eval()
    exported = torch.export.export(model, example(), dynamic_shapes=({0: torch.export.Dim("rows", max=9)},))
    planning = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    program = to_edge(exported).to_executorch(
        ExecutorchBackendConfig(external_constants=True, memory_planning_pass=planning)
    )
    inputs = [torch.randn(2, 4), torch.randn(9, 4)]
    assert program._tensor_data
    for x, [result] in zip(inputs, run(program, *(Sample([x]) for x in inputs)), strict=True):
        torch.testing.assert_close(result, model(x))


def test_values_of_every_kind_arrive_and_come_back():
    class Echo(nn.Module):
        def forward(self, image, flags, scalar, brain, number: int, share: float):
            return image + image, ~flags, scalar + number, brain * share

    image = torch.randn(1, 3, 2, 4).to(memory_format=torch.channels_last)
    inputs = (image, torch.tensor([True, False]), torch.tensor(2**40), torch.randn(3).bfloat16(), 3, 0.5)
    [results] = run(to_edge(torch.export.export(Echo(), inputs)).to_executorch(), Sample(list(inputs)))
    torch.testing.assert_close(results, list(Echo()(*inputs)), check_stride=True)


def test_a_refusal_keeps_the_earlier_results_and_has_the_runtimes_words():
    program = to_edge(models.export()).to_executorch()
    results = ArmRunner(arm_kit.core_named("cortex-a76")).run(
        Built(program.buffer), [Sample(list(example())), Sample([torch.zeros(5, 4)])]
    )
    assert next(results)[0].shape == (3, 2)
    with pytest.raises(
        ArmRunFailed, match=r"(?s)resize.*Execution of method forward failed with status 0x10"
    ):
        next(results)


@emulated
def test_a_crash_and_a_hang_are_results():
    model, inputs = arm.counter()
    program, call = to_xnnpack(torch.export.export(model, inputs)).to_executorch(), Sample(list(inputs))
    indices = (torch.tensor([1]),)
    unreadable = to_edge(torch.export.export(arm.PackedEmbedding(version=99), indices)).to_executorch()
    with pytest.raises(ArmRunFailed, match=r"(?s)crashes with SIGABRT.*not compatible with the kernel"):
        run(unreadable, Sample(list(indices)))
    with pytest.raises(ArmRunTimedOut):
        run(program, call, runner=ArmRunner(seconds=0.01))


# The masks and opcodes of the vector and by-element forms, from Arm's A64 instruction set.
INSTRUCTIONS = {
    "float16 fmla": [(0xFFE0FC00, 0x4E400C00), (0xFFC0F400, 0x4F001000)],
    "sdot": [(0xFFE0FC00, 0x4E809400), (0xFFC0F400, 0x4F80E000)],
    "smmla": [(0xFFE0FC00, 0x4E80A400)],
}


@emulated
def test_each_core_gets_the_kernels_of_its_generation(tmp_path, monkeypatch):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.integers, self.halves = (
                arm.in_4_bits(nn.Sequential(nn.Linear(64, 32))),
                nn.Linear(64, 32).half(),
            )

        def forward(self, x, y):
            return self.integers(x), self.halves(y)

    inputs = torch.rand(8, 64), torch.rand(8, 64).half()
    program = to_xnnpack(torch.export.export(Both(), inputs)).to_executorch()
    monkeypatch.setenv("QEMU_LOG", "in_asm")
    monkeypatch.setenv("QEMU_LOG_FILENAME", str(tmp_path / "executed"))
    seen = {}
    for name, core in arm_kit.CORES.items():
        run(program, Sample(list(inputs)), runner=ArmRunner(core))
        log = (tmp_path / "executed").read_text()
        words = {int(it, 16) for it in re.findall(r"^0x\w+:\s+([0-9a-f]{8})", log, re.MULTILINE)}
        seen[name] = {
            instruction
            for instruction, forms in INSTRUCTIONS.items()
            if any(word & mask == opcode for word in words for mask, opcode in forms)
        }
    assert seen == {
        "cortex-a53": set(),
        "cortex-a76": {"float16 fmla", "sdot"},
        "cortex-a710": {"float16 fmla", "smmla"},
    }


IN_THE_WHEEL = {
    "xnnpack_backend": "backend_xnnpack",
    "portable_ops_lib": "kernels_optimized",
    "optimized_native_cpu_ops_lib": "kernels_optimized",
    "quantized_ops_lib": "kernels_quantized",
    "torchao_ops_executorch": "kernels_torchao",
}
"""The wheel's library for each CMake target. Its optimized kernels include the portable ones."""


def test_a_program_loads_with_just_the_libraries_that_are_named_and_not_without_any():
    class Everything(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.linear = arm.PackedEmbedding(), nn.Linear(32, 4)

        def forward(self, indices):
            other = torch.ops.quantized_decomposed.embedding_byte(
                self.table.values, self.table.scales[:, 0], None, -128, 127, indices
            )
            return self.linear(self.table(indices) + other).cumsum(0)

    import executorch.kernels.quantized  # noqa: F401

    call = Sample([torch.tensor([1, 4])])
    program = to_xnnpack(torch.export.export(Everything(), tuple(call.inputs))).to_executorch()
    [plan] = program.executorch_program.execution_plan
    named = {linking.library_of_kernel(f"{it.name}.{it.overload}") for it in plan.operators}
    named |= {linking.library_of_backend(it.id) for it in plan.delegates}
    libraries = {IN_THE_WHEEL[it.target] for it in named - {linking.CORE}}
    assert libraries == set(arm_kit.LIBRARIES)
    core = arm_kit.core_named("cortex-a76")
    assert run(program, call, runner=ArmRunner(core, tuple(libraries)))[0][0].shape == (2, 4)
    for library in libraries:
        with pytest.raises(ArmRunFailed, match=r"Missing operator|Backend XnnpackBackend is not registered"):
            run(program, call, runner=ArmRunner(core, tuple(libraries - {library})))


@emulated
def test_on_an_arm_host_it_is_built_on_the_installed_wheel_and_not_emulated(monkeypatch):
    """This machine stands in for one: the same source builds on its own wheel."""
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(arm_kit, "EMULATOR", "no-such-emulator")
    testbed.arm()
    program = to_edge(torch.export.export(Apply(torch.neg), example())).to_executorch()
    assert torch.equal(run(program, Sample(list(example())))[0][0], -example()[0])
