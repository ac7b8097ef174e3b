"""Describe Intel's OpenVINO. With its package installed, the host runtime runs it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.edits import Edit, SetArgument
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.recording.worker import confined
from observatory.schema.gaps import BFLOAT16, FLOAT16, FLOAT32
from observatory.schema.graph import Node

_PACKAGE = "executorch.backends.openvino"
_DEVICE, _PRECISION = "device", "inference_precision"
_PRECISIONS = {"f32": FLOAT32, "f16": FLOAT16, "bf16": BFLOAT16}
_COMPILE_SPEC = "from executorch.exir.backend.compile_spec_schema import CompileSpec"
_SECONDS = 20
"""The user's lowering waits while the worker asks again."""


class OpenVino(Backend):
    name = "OpenvinoBackend"
    label = "OpenVINO"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partitioner:OpenvinoPartitioner.__init__",
        f"{_PACKAGE}.quantizer.quantizer:OpenVINOQuantizer.__init__",
    )
    support_calls = (f"{_PACKAGE}.partitioner:OpenvinoOperatorsSupport.is_node_supported",)

    def precision(self, specs: Specs) -> str:
        return _PRECISIONS.get(self.options(specs)[_PRECISION], FLOAT16)

    def options(self, specs: Specs) -> dict[str, Any]:
        """ExecuTorch asks a CPU for float32, and leaves the choice to a GPU or an NPU."""
        options = {_DEVICE: "CPU", **super().options(specs)}
        options.setdefault(_PRECISION, "f32" if options[_DEVICE].startswith("CPU") else "the device's own")
        return options

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        """It prints its reasons, so a worker asks again."""
        if not hasattr(asker, "is_node_supported"):
            return {}
        return dict(confined(lambda: _ask_again(asker, nodes), _SECONDS).results)

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        """Offers no edit for a suspect, as the partitioner reads its lists of skips only once it has refused a node."""
        for call in pipeline.calls("OpenvinoPartitioner"):
            specs = [
                it.callee(**it.arguments) if isinstance(it, Invocation) else it
                for it in call.value("compile_spec")
            ]
            if self.precision(specs) != FLOAT32:
                yield _with_spec(call, _PRECISION, "f32")
            if not self.options(specs)[_DEVICE].startswith("CPU"):
                yield _with_spec(call, _DEVICE, "CPU", is_probe=True)


def _with_spec(partitioner: Invocation, key: str, value: str, is_probe: bool = False) -> Edit:
    text = f'[*(spec for spec in $it if spec.key != "{key}"), CompileSpec("{key}", b"{value}")]'
    words = f"`{key}={value}` in OpenVINO's compile specs"
    return SetArgument(
        partitioner, "compile_spec", Snippet(text, (_COMPILE_SPEC,)), words=words, is_probe=is_probe
    )


def _ask_again(support: Any, nodes: Sequence[Any]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        with contextlib.redirect_stdout(io.StringIO()) as said:
            support.is_node_supported(None, node)
        if reason := said.getvalue().partition(":")[0]:
            yield node.name, reason.replace("Op not supported", "OpenVINO does not support this operator")
