"""Describe XNNPACK, the library of fast CPU kernels."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from observatory.backends.xnnpack_knobs import XnnpackKnobs
from observatory.formats.xnnpack import XNNPACK
from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.edits import Before, Edit, ReplaceCall, SetArgument
from observatory.pipeline.editing.settings import Knobs
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.running.patterns import skip_needless_tracing, trace_patterns_once
from observatory.schema.gaps import FLOAT32
from observatory.schema.graph import Node, family_of
from observatory.schema.quantization import PREPARE, QUANTIZE
from observatory.schema.words import listed

_PACKAGE = "executorch.backends.xnnpack"
_ALL_CONFIGS = f"from {_PACKAGE}.partition.config import ALL_PARTITIONER_CONFIGS"
_PARTITIONER = f"from {_PACKAGE}.partition.xnnpack_partitioner import XnnpackPartitioner"
_CONFIG = f"from {_PACKAGE}.quantizer.xnnpack_quantizer import get_symmetric_quantization_config"
_NARROW_PARTITIONERS = (
    "XnnpackDynamicallyQuantizedPartitioner",
    "XnnpackFloatingPointPartitioner",
    "XnnpackQuantizedPartitioner",
)
_FLAGS_IN_KEYWORDS = ("enable_bf16", "force_non_static_weights_for_f32_linear")
"""The partitioner hands these on unnamed, so its signature does not show them."""


class Xnnpack(Backend):
    name = XNNPACK
    label = "XNNPACK"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partition.xnnpack_partitioner:XnnpackPartitioner.__init__",
        *(f"{_PACKAGE}.partition.xnnpack_partitioner:{name}.__init__" for name in _NARROW_PARTITIONERS),
        f"{_PACKAGE}.quantizer.xnnpack_quantizer:XNNPACKQuantizer.__init__",
        f"{_PACKAGE}.quantizer.xnnpack_quantizer:get_symmetric_quantization_config",
    )
    has_asymmetric_weights = False

    def precision(self, specs: Specs) -> str:
        return FLOAT32

    def skip_needless_work(self) -> None:
        """Its quantizer spends seconds on tracing the same conv-BatchNorm patterns in every `prepare_pt2e`."""
        annotators = sys.modules.get(f"{_PACKAGE}.quantizer.xnnpack_quantizer_utils")
        if annotators and inspect.isfunction(slow := getattr(annotators, "_do_annotate_conv_bn", None)):
            vars(annotators)[slow.__name__] = functools.partial(_only_where_it_can_match, slow)
            trace_patterns_once(annotators)

    def warm_up(self, imports: Sequence[str]) -> None:
        """The first lowering in a process spends about six seconds on tracing the patterns of two passes."""
        if any("partition" in it for it in imports):
            importlib.import_module(f"{_PACKAGE}.partition.xnnpack_partitioner")
            for patterns in ("bilinear_2d", "sdpa"):
                importlib.import_module(f"{_PACKAGE}.partition.graphs.{patterns}").get_graphs()
        if any("quantizer" in it for it in imports):
            importlib.import_module(f"{_PACKAGE}.quantizer.xnnpack_quantizer")
            importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
            skip_needless_tracing()
            self.skip_needless_work()

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        handled = getattr(asker, "target_partitioner_configs", {})
        return {
            node.name: f"{type(asker).__name__} does not handle this operator"
            for node in nodes
            if str(getattr(node.target, "__name__", "")).partition(".")[2] not in handled
        }

    def knobs(self, prepare: Invocation, quantizer: Any, pipeline: Pipeline) -> Knobs:
        return XnnpackKnobs(prepare, quantizer)

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        yield from _of_torchao(pipeline)
        for call in pipeline.of_kind(PREPARE):
            if getattr(call.value("quantizer"), "name", "") == "XNNPACKQuantizer":
                flags = "is_per_channel=True, is_qat=True" if "qat" in call.name else "is_per_channel=True"
                setting = Snippet(f"$it.set_global(get_symmetric_quantization_config({flags}))", (_CONFIG,))
                yield Before(
                    call,
                    "quantizer",
                    setting,
                    cause="The quantizer was given no config, so it quantizes nothing",
                )
        for call in pipeline.calls(*_NARROW_PARTITIONERS):
            cause = f"`{call.name}` takes only one kind of operator"
            yield ReplaceCall(call, Snippet("XnnpackPartitioner()", (_PARTITIONER,)), cause=cause)
        for call in pipeline.calls("XnnpackPartitioner"):
            for flag in _FLAGS_IN_KEYWORDS:
                yield SetArgument(call, flag, not call.value(flag))
            ops = list(dict.fromkeys(node.op for node in suspects if _configs_for(node.op)))
            if names := tuple(name for op in ops for name in _configs_for(op)):
                among = "$it" if call.value("configs") else "ALL_PARTITIONER_CONFIGS"
                text = f"[c for c in {among} if c.target_name not in {names}]".replace("'", '"')
                code = Snippet(text, () if call.value("configs") else (_ALL_CONFIGS,))
                words = f"{listed(ops, 4)} kept on the CPU"
                yield SetArgument(call, "configs", code, words=words, is_workaround=True)


def _only_where_it_can_match(annotate: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    """Every pattern has a convolution whose result goes to a BatchNorm and nowhere else."""
    norms = [node for node in module.graph.nodes if "batch_norm" in str(node.target)]
    if norms and module.graph.eliminate_dead_code():  # The annotator does this before it matches.
        module.recompile()
    sources = (source for norm in norms for source in norm.all_input_nodes)
    if any("conv" in str(source.target) and len(source.users) == 1 for source in sources):
        return annotate(module, *args, **kwargs)
    return []


def _of_torchao(pipeline: Pipeline) -> Iterator[Edit]:
    """Of `quantize_`'s many schemes for linears, XNNPACK takes one."""
    for call in pipeline.of_kind(QUANTIZE):
        import torch
        from torchao.quantization import Int8DynamicActivationIntxWeightConfig as Taken
        from torchao.quantization.granularity import PerAxis, PerGroup

        given = call.value("config")
        if isinstance(given, Invocation) and given.callee is not Taken:
            dtype = given.value("weight_dtype") or (torch.int4 if "Int4" in given.name else torch.int8)
            groups = given.value("granularity") if given.name.startswith("Intx") else None
            if (
                dtype != torch.int4
            ):  # It takes groups only with four bits, though they are the default for any.
                groups = Invocation(PerAxis, {"axis": 0})
            groups = groups or Invocation(PerGroup, {"group_size": 32})
            arguments = {"weight_dtype": dtype, "weight_granularity": groups}
            cause = f"XNNPACK does not take the linears that `{given.name}` makes"
            yield SetArgument(call, "config", Invocation(Taken, arguments), cause=cause)


def _configs_for(op: str) -> tuple[str, ...]:
    """Returns the targets of the partitioner's configs that claim this operator, under any of its overloads."""
    from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS

    targets = (str(config.target_name) for config in ALL_PARTITIONER_CONFIGS)
    return tuple(dict.fromkeys(target for target in targets if target.partition(".")[0] == family_of(op)))
