"""Describe Arm's TOSA, which runs on its reference model, and the Ethos-U NPUs, which are compiled for through TOSA."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.edits import Edit, SetArgument, extend
from observatory.pipeline.editing.source import edge_operator
from observatory.pipeline.judging.measure import leaves
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.running.runners import Built, Runner
from observatory.pipeline.samples import NotReplayable, Sample, by_instance
from observatory.schema.gaps import FLOAT32, QUANTIZED
from observatory.schema.graph import Node

if TYPE_CHECKING:
    from torch import Tensor

_ARM = "executorch.backends.arm"
_QUANTIZER = f"{_ARM}.quantizer.arm_quantizer"
_FLAGS = "compile_flags"
_DONT_PARTITION = "from executorch.exir.backend.operator_support import DontPartition"
_MEMORY_MODES = ("Shared_Sram", "Sram_Only", "Dedicated_Sram_384KB")
_NEWEST_NPU = "ethos-u85-256"


class _Arm(Backend):
    """Its partitioners give their reasons to ExecuTorch's reporter, which the delegation lens hears."""

    partitioner: ClassVar[str]
    aims = frozenset({"target", "tosa_spec", "compile_spec", "compile_spec_or_tosa_spec"})

    def precision(self, specs: Specs) -> str:
        """The FP profile computes in the graph's own dtypes."""
        return FLOAT32 if "+FP" in self.options(specs).get("tosa_spec", "") else QUANTIZED

    def options(self, specs: Specs) -> dict[str, Any]:
        options = super().options([spec for spec in specs if spec.key != _FLAGS])
        for flag in (flag for spec in specs if spec.key == _FLAGS for flag in spec.value.decode().split()):
            name, _, value = flag.partition("=")
            options[name] = value or True
        return options

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        for call in pipeline.calls(self.partitioner):
            for op in dict.fromkeys(node.op for node in suspects):
                code, words = edge_operator(op), f"`{op}` kept on the CPU"
                check = replace(
                    code, text=f"DontPartition({code.text})", imports=(*code.imports, _DONT_PARTITION)
                )
                yield extend(call, (), "additional_checks", check, words=words, is_workaround=True)


class Tosa(_Arm):
    name = "TOSABackend"
    label = "TOSA"
    package = f"{_ARM}.tosa"
    partitioner = "TOSAPartitioner"
    makers = (
        f"{package}.partitioner:TOSAPartitioner.__init__",
        f"{package}.compile_spec:TosaCompileSpec.__init__",
        f"{_QUANTIZER}:TOSAQuantizer.__init__",
        f"{_QUANTIZER}:get_symmetric_quantization_config",
        f"{_QUANTIZER}:get_symmetric_a16w8_quantization_config",
    )

    def runner(self) -> Runner | None:
        return ReferenceModelRunner() if importlib.util.find_spec("tosa_reference_model") else None

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        yield from super().edits(pipeline, suspects)
        for call in pipeline.calls("TosaCompileSpec"):
            if "+FP" not in (spec := str(call.value("tosa_spec"))):
                yield SetArgument(call, "tosa_spec", f"{spec}+FP", is_probe=True)


class EthosU(_Arm):
    name = "EthosUBackend"
    label = "Ethos-U"
    package = f"{_ARM}.ethosu"
    partitioner = "EthosUPartitioner"
    makers = (
        f"{package}.partitioner:EthosUPartitioner.__init__",
        f"{package}.compile_spec:EthosUCompileSpec.__init__",
        f"{_QUANTIZER}:EthosUQuantizer.__init__",
    )

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        yield from super().edits(pipeline, suspects)
        for call in pipeline.calls("EthosUCompileSpec"):
            if call.value("memory_mode"):
                for mode in _MEMORY_MODES:
                    if mode != call.value("memory_mode"):
                        yield SetArgument(call, "memory_mode", mode)
            if "u85" not in call.value("target").lower() and not call.value("system_config"):
                yield SetArgument(call, "target", _NEWEST_NPU, is_probe=True)


class ReferenceModelRunner:
    """Runs the delegates on TOSA's reference model, and what was left on the CPU in PyTorch."""

    def run(self, built: Built, calls: Sequence[Sample]) -> Iterator[list[Tensor]]:
        from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch
        from torch.utils import _pytree as pytree

        from observatory.pipeline.keeping.tensors import copies

        if not built.programs:
            raise NotReplayable(
                "TOSA's reference model needs the lowered graph, and only the .pte is at hand"
            )
        for series in by_instance(calls):
            methods = {name: program.module() for name, program in built.programs.items()}
            for method in methods.values():  # Each instance has state of its own.
                for name, buffer in list(method.named_buffers()):
                    owner, _, leaf = name.rpartition(".")
                    setattr(method.get_submodule(owner), leaf, buffer.clone())
            for call in series:
                spec = built.programs[call.method].call_spec.in_spec
                args, kwargs = pytree.tree_unflatten(copies(call.inputs), spec)
                with TosaReferenceModelDispatch() as dispatch:
                    outputs = methods[call.method](*args, **kwargs)
                    dispatch.ran_tosa_dispatch = True  # Or it refuses a method that has no delegate.
                yield [value.clone() for value in leaves(outputs)]
