"""Describe Vulkan, the backend for mobile GPUs."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.edits import Edit, SetArgument, extend
from observatory.pipeline.editing.source import edge_operator
from observatory.pipeline.invocations import Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.schema.delegation import ON_REQUEST
from observatory.schema.gaps import FLOAT16, FLOAT32
from observatory.schema.graph import Node

_PACKAGE = "executorch.backends.vulkan"
_SCHEMA = f"{_PACKAGE}.serialization.vulkan_graph_schema"
_FLAGS = {
    "force_fp16": False,
    "downcast_64_bit": True,
    "skip_bool_tensors": False,
    "require_dynamic_shapes": False,
    "small_texture_limits": False,
}
"""These are its flags with their defaults. They go in a dict, so the partitioner's signature does not show them."""


class Vulkan(Backend):
    name = "VulkanBackend"
    label = "Vulkan"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partitioner.vulkan_partitioner:VulkanPartitioner.__init__",
        f"{_PACKAGE}.quantizer.vulkan_quantizer:VulkanQuantizer.__init__",
        f"{_PACKAGE}.quantizer.vulkan_quantizer:get_symmetric_quantization_config",
    )
    support_calls = (f"{_PACKAGE}.partitioner.vulkan_partitioner:VulkanSupportedOperators.is_node_supported",)

    def precision(self, specs: Specs) -> str:
        return FLOAT16 if self.options(specs)["force_fp16"] else FLOAT32

    def options(self, specs: Specs) -> dict[str, Any]:
        """Each is a number, whose bytes may happen to read as text."""
        from executorch.backends.vulkan.serialization.vulkan_graph_schema import VkMemoryLayout, VkStorageType

        enums = {"storage_type_override": VkStorageType, "memory_layout_override": VkMemoryLayout}
        options: dict[str, Any] = {"force_fp16": False}
        for spec in specs:
            number = int.from_bytes(spec.value, "little")
            flag_or_number = bool(number) if len(spec.value) == 1 else number
            options[spec.key] = enums[spec.key](number).name if spec.key in enums else flag_or_number
        return options

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        """A copy is asked again, so that what the user's own lists left out is known for a request."""
        if not hasattr(asker, "log_skip"):
            return {}
        twin, said = copy.copy(asker), dict[str, str]()
        twin._node_support, twin.log_skip = {}, lambda node, reason: said.setdefault(node.name, reason)
        for node in nodes:
            twin.is_node_supported({}, node)
        return {
            name: ON_REQUEST if it.endswith(("blocklist", "allowlist")) else it for name, it in said.items()
        }

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        for call in pipeline.calls("VulkanPartitioner"):
            given = call.value("compile_options") or {}
            changes = {flag: Snippet(str(not given.get(flag, default))) for flag, default in _FLAGS.items()}
            if "storage_type_override" not in given:
                buffers = Snippet("VkStorageType.BUFFER", (f"from {_SCHEMA} import VkStorageType",))
                changes["storage_type_override"] = buffers
            for name, value in changes.items():
                entry = f"{json.dumps(name)}: {value.text}"
                code = Snippet(f"{{**$it, {entry}}}" if given else f"{{{entry}}}", value.imports)
                yield SetArgument(
                    call, "compile_options", code, words=f"`{name}={value.text}` in Vulkan's options"
                )
            for op in dict.fromkeys(node.op for node in suspects):
                words = f"`{op}` kept on the CPU"
                yield extend(
                    call, (), "operator_blocklist", edge_operator(op), words=words, is_workaround=True
                )
