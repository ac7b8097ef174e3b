"""XNNPACK, the library of fast CPU kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.edits import Edit, SetArgument
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.gaps import FLOAT32
from observatory.schema.graph import Node

_PACKAGE = "executorch.backends.xnnpack"
_ALL_CONFIGS = f"from {_PACKAGE}.partition.config import ALL_PARTITIONER_CONFIGS"
_FLAGS_IN_KEYWORDS = ("enable_bf16", "force_non_static_weights_for_f32_linear")
"""The partitioner hands these on unnamed, so its signature does not show them."""


class Xnnpack(Backend):
    name = "XnnpackBackend"
    label = "XNNPACK"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partition.xnnpack_partitioner:XnnpackPartitioner.__init__",
        f"{_PACKAGE}.partition.xnnpack_partitioner:XnnpackDynamicallyQuantizedPartitioner.__init__",
        f"{_PACKAGE}.partition.xnnpack_partitioner:XnnpackFloatingPointPartitioner.__init__",
        f"{_PACKAGE}.partition.xnnpack_partitioner:XnnpackQuantizedPartitioner.__init__",
        f"{_PACKAGE}.quantizer.xnnpack_quantizer:XNNPACKQuantizer.__init__",
        f"{_PACKAGE}.quantizer.xnnpack_quantizer:get_symmetric_quantization_config",
    )

    def precision(self, specs: Specs) -> str:
        return FLOAT32

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        handled = getattr(asker, "target_partitioner_configs", {})
        return {
            node.name: f"{type(asker).__name__} does not handle this operator"
            for node in nodes
            if str(getattr(node.target, "__name__", "")).partition(".")[2] not in handled
        }

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        for call in pipeline.calls("XnnpackPartitioner"):
            for flag in _FLAGS_IN_KEYWORDS:
                yield SetArgument(call, flag, not call.value(flag))
            for op in dict.fromkeys(node.op for node in suspects):
                if names := _configs_for(op):
                    among = "$it" if call.value("configs") else "ALL_PARTITIONER_CONFIGS"
                    text = f"[c for c in {among} if c.target_name not in {names}]".replace("'", '"')
                    code = Snippet(text, () if call.value("configs") else (_ALL_CONFIGS,))
                    yield SetArgument(
                        call, "configs", code, words=f"`{op}` kept on the CPU", is_workaround=True
                    )


def _configs_for(op: str) -> tuple[str, ...]:
    """The targets of the partitioner's configs that claim this operator, under any of its overloads."""
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS

    family = op.split(".")[1:2]
    targets = (str(config.target_name) for config in ALL_PARTITIONER_CONFIGS)
    return tuple(dict.fromkeys(target for target in targets if target.split(".")[:1] == family))
