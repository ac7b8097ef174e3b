"""Describe Apple's Core ML. It lowers anywhere, and runs only on Apple's systems."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.edits import Edit, SetArgument, extend
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.delegation import ON_REQUEST
from observatory.schema.gaps import FLOAT16
from observatory.schema.graph import Node

_PACKAGE = "executorch.backends.apple.coreml"
_PRECISION, _TARGET = "model_compute_precision", "min_deployment_target"
_IMPORTS = ("import coremltools as ct", f"from {_PACKAGE}.compiler import CoreMLBackend")
_SPECS_TO_TRY = (
    "compute_precision=ct.precision.FLOAT32",
    # State, and quantization by blocks, need it.
    "minimum_deployment_target=ct.target.iOS18",
)


class CoreMl(Backend):
    name = "CoreMLBackend"
    label = "Core ML"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partition.coreml_partitioner:CoreMLPartitioner.__init__",
        f"{_PACKAGE}.compiler.coreml_preprocess:CoreMLBackend.generate_compile_specs",
        f"{_PACKAGE}.quantizer.coreml_quantizer:CoreMLQuantizer.__init__",
    )
    aims = frozenset({"compute_unit", "model_type"})
    support_calls = (
        f"{_PACKAGE}.partition.coreml_partitioner:_OperatorsSupportedForCoreMLBackend.is_node_supported",
    )
    forks = sys.platform != "darwin"  # There Core ML itself is loaded, and it aborts in a forked child.

    def precision(self, specs: Specs) -> str:
        return str(self.options(specs)[_PRECISION])

    def options(self, specs: Specs) -> dict[str, Any]:
        import coremltools

        options = {"compute_units": "all", _PRECISION: FLOAT16, **super().options(specs)}
        if target := options.get(_TARGET):
            options[_TARGET] = coremltools.target(int(target)).name
        return options

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        """It logs each reason once, with no node, so a copy is asked about one node at a time."""
        if not hasattr(asker, "is_node_supported"):
            return {}
        twin, reasons = copy.copy(asker), {}
        for node in nodes:
            said: list[str] = []
            twin.log_once = said.append
            twin.is_node_supported(None, node)
            if said:
                reasons[node.name] = _in_words(said[0])
        return reasons

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        for call in pipeline.calls("CoreMLPartitioner"):
            if not call.value("compile_specs"):
                for setting in _SPECS_TO_TRY:
                    code = Snippet(f"CoreMLBackend.generate_compile_specs({setting})", _IMPORTS)
                    words = f"`{setting}` in Core ML's compile specs"
                    yield SetArgument(call, "compile_specs", code, words=words)
            if call.value("lower_full_graph"):
                continue
            for op in dict.fromkeys(node.op for node in suspects):
                # The partitioner compares in lower case.
                name, words = Snippet(f'"{op.lower()}"'), f"`{op}` kept on the CPU"
                yield extend(
                    call, (), "skip_ops_for_coreml_delegation", name, words=words, is_workaround=True
                )
        for call in pipeline.calls("generate_compile_specs"):
            for parameter, _, value in (setting.partition("=") for setting in _SPECS_TO_TRY):
                if Snippet(value, _IMPORTS[:1]).evaluated() != call.value(parameter):
                    yield SetArgument(call, parameter, Snippet(value, _IMPORTS[:1]))


def _in_words(said: str) -> str:
    if "skip_ops_for_coreml_delegation" in said:
        return ON_REQUEST
    if said.startswith("Skipping op"):
        return "Core ML does not support this operator"
    return said.partition("  Overriding")[0]
