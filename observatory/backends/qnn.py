"""Describe Qualcomm's QNN, whose HTP computes float graphs in fp16."""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from observatory.pipeline.backend import Backend, Specs
from observatory.pipeline.editing.changes import Borrowed, Change, NewCall
from observatory.pipeline.editing.edits import Edit, SetArgument, set_up
from observatory.pipeline.editing.settings import Knobs
from observatory.pipeline.invocations import Invocation, Snippet
from observatory.pipeline.pipeline import Pipeline
from observatory.pipeline.running.runners import EmulatorRunner, Runner
from observatory.recording.worker import confined
from observatory.schema.delegation import ON_REQUEST
from observatory.schema.gaps import FLOAT16_MAX
from observatory.schema.graph import Node
from observatory.schema.programs import QNN
from observatory.schema.words import listed

TO_QNN = "to_edge_transform_and_lower_to_qnn"
_PACKAGE = "executorch.backends.qualcomm"
_UTILS = f"{_PACKAGE}.utils.utils"
_MOST_ASKED = 100
"""Each question builds an operator in QNN, so only this many kinds of node are asked about."""
_SECONDS = 20
"""The user's lowering waits while the worker asks again."""
_MARK = "observatory asks about "
_NATIVE_ERROR = re.compile(r"\[ERROR\] (?:\[Qnn ExecuTorch\]: )?(?:Qnn\w+ <E> )?\s*(.+)")
_TOO_LOW = re.compile(r"has incorrect Value (\d+), expected >= (\d+)")
_QNN_SAYS = {
    "Skipped": ON_REQUEST,
    "Forced Fallback": ON_REQUEST,
    "False": "QNN's validator refused it",
    # It did refuse the first time. Building the operator for that question can fix a size that was dynamic.
    "True": "QNN's validator refused it",
}
_QUANTIZATIONS = ("use_16a8w", "use_8a8w")


class Qnn(Backend):
    name = QNN
    label = "QNN"
    package = _PACKAGE
    makers = (
        f"{_PACKAGE}.partition.qnn_partitioner:QnnPartitioner.__init__",
        f"{_PACKAGE}.quantizer.quantizer:QnnQuantizer.__init__",
        f"{_UTILS}:generate_htp_compiler_spec",
        f"{_UTILS}:generate_qnn_executorch_compiler_spec",
    )
    aims = frozenset({"soc_model", "backend"})
    support_calls = (f"{_PACKAGE}.partition.qnn_partitioner:QnnOperatorSupport.is_node_supported",)

    def largest_float(self, specs: Specs) -> float | None:
        return FLOAT16_MAX if "Htp" in str(self.options(specs).get("backend_options.backend_type")) else None

    def runner(self) -> Runner:
        return EmulatorRunner()

    def refusals(self, asker: Any, nodes: Sequence[Any]) -> dict[str, str]:
        """QNN's reasons go to a quiet logger and to native stderr, so a worker asks again and reads both."""
        if not hasattr(asker, "is_node_supported"):
            return {}
        alike = {_kind(node): node for node in reversed(nodes)}
        outcome = confined(lambda: _ask_again(asker, list(alike.values())[-_MOST_ASKED:]), _SECONDS)
        sections = dict(section.partition("\n")[::2] for section in outcome.log.split(_MARK)[1:])
        answers, by_name = {}, {node.name: node for node in nodes}
        for name, said in outcome.results:
            native = [
                it for it in _NATIVE_ERROR.findall(sections.get(name, "")) if "GraphHtpSettings" not in it
            ]
            reason = _QNN_SAYS.get(said, said) or "QNN does not support this operator"
            answers[name] = ": ".join((reason, *(_in_plain_words(it, by_name[name]) for it in native[:1])))
        return {node.name: answers.get(alike[_kind(node)].name, "QNN refused it") for node in nodes}

    def knobs(self, prepare: Invocation, quantizer: Any, pipeline: Pipeline) -> Knobs:
        from observatory.backends.qnn_knobs import QnnKnobs, RecipeKnobs

        return (RecipeKnobs if getattr(quantizer, "recipe", None) else QnnKnobs)(prepare, quantizer, pipeline)

    def edits(self, pipeline: Pipeline, suspects: Sequence[Node]) -> Iterator[Edit]:
        for call in pipeline.calls("prepare_pt2e", "prepare_qat_pt2e"):
            if pipeline.calls("QnnQuantizer") and not pipeline.calls("set_default_quant_config"):
                yield from _default_configs(call)
        for call in pipeline.calls("set_default_quant_config"):
            yield from _usual_configs(call)
        for call in pipeline.calls(TO_QNN, "QnnPartitioner"):
            if ops := list(dict.fromkeys(node.op for node in suspects)):
                given = ["*$it"] if call.value("skip_node_op_set") else []
                code = Snippet(f"{{{', '.join([*given, *map(json.dumps, ops)])}}}")
                words = f"{listed(ops, 4)} kept on the CPU"
                yield SetArgument(call, "skip_node_op_set", code, words=words, is_workaround=True)
        for call in pipeline.calls("generate_qnn_executorch_compiler_spec"):
            yield from _newer_chip(call)
        yield from _with_qnns_passes(pipeline)


@dataclass(frozen=True)
class LowerWithQnnsPasses(Edit):
    lowering: Invocation
    partitioner: Invocation

    @property
    def _arguments(self) -> dict[str, tuple[Invocation, str]]:
        """Returns the new call's arguments, each with the call and parameter that it is taken from."""
        export = self.lowering.subject
        taken = {
            "module": (export, "mod"),
            "inputs": (export, "args"),
            "dynamic_shapes": (export, "dynamic_shapes"),
            "constant_methods": (self.lowering, "constant_methods"),
            **{name: (self.partitioner, name) for name in self.partitioner.arguments},
        }
        return {name: (call, own) for name, (call, own) in taken.items() if own in call.arguments}

    def apply(self, pipeline: Pipeline) -> Pipeline:
        arguments = {name: call.value(own) for name, (call, own) in self._arguments.items()}
        new = replace(self.lowering, function=f"{_UTILS}:{TO_QNN}", arguments=arguments, succeeded=False)
        return pipeline.rewritten(lambda call: new if call.is_written_at(self.lowering) else call)

    def source(self) -> Change:
        borrowed = {name: Borrowed(call.site, own) for name, (call, own) in self._arguments.items()}
        text = f"{TO_QNN}({', '.join(f'{name}=${name}' for name in borrowed)})"
        return (
            NewCall(
                self.lowering.site, Snippet(text, (f"from {_UTILS} import {TO_QNN}",)), borrowed=borrowed
            ),
        )

    def __str__(self) -> str:
        return f"`{TO_QNN}` in place of `{self.lowering.name}`"


def _with_qnns_passes(pipeline: Pipeline) -> Iterator[Edit]:
    lowering, partitioners = pipeline.lowering, pipeline.calls("QnnPartitioner")
    if not (lowering and partitioners and lowering.name == "to_edge_transform_and_lower"):
        return
    if getattr(lowering.subject, "name", "") == "export" and not lowering.value("transform_passes"):
        cause = f"`QnnPartitioner` was used without QNN's own passes, which `{TO_QNN}` runs"
        yield LowerWithQnnsPasses(lowering, partitioners[0], cause=cause)


def _default_configs(prepare: Invocation) -> Iterator[Edit]:
    """A bare `QnnQuantizer()` has no argument to vary."""
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype

    for name in _QUANTIZATIONS:
        arguments = {
            "quant_dtype": QuantDtype[name],
            "is_conv_per_channel": True,
            "is_linear_per_channel": True,
        }
        if "qat" in prepare.name:
            arguments["is_qat"] = True
        yield set_up(prepare, "quantizer", "set_default_quant_config", arguments)


def _usual_configs(config: Invocation) -> Iterator[Edit]:
    from executorch.backends.qualcomm.quantizer.quantizer import QuantDtype
    from torchao.quantization.pt2e import MinMaxObserver

    for dtype in (QuantDtype[name] for name in _QUANTIZATIONS):
        if dtype != config.value("quant_dtype"):
            yield SetArgument(config, "quant_dtype", dtype)
    if config.value("act_observer") is not MinMaxObserver:
        yield SetArgument(config, "act_observer", MinMaxObserver)


def _newer_chip(spec: Invocation) -> Iterator[Edit]:
    from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset

    if spec.value("soc_model") != QcomChipset.SM8750:
        yield SetArgument(spec, "soc_model", QcomChipset.SM8750, is_probe=True)


def _in_plain_words(error: str, node: Any) -> str:
    """The validator tells of a chip that is too old by two bare numbers."""
    from executorch.backends.qualcomm.serialization.qc_schema import HtpArch

    found = _TOO_LOW.search(error)
    if not (found and {int(it) for it in found.groups()} <= {it.value for it in HtpArch if it.value}):
        return error
    words = f"it needs HTP V{found[2]} or newer, and the chip has V{found[1]}"
    has_16_bits = node.meta.get("quant_attrs", {}).get("quant_max", 0) > 255
    return f"with this 16-bit `quant_dtype` {words}, which takes `use_8a8w`" if has_16_bits else words


def _kind(node: Any) -> tuple[str, ...]:
    """Nodes with the same operator, constants and input types get the same answer."""
    return (str(node.target), *(str(getattr(value, "meta", {}).get("val", value)) for value in node.args))


def _ask_again(support: Any, nodes: list[Any]) -> Iterator[tuple[str, str]]:
    said: list[str] = []
    handler = logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())  # type: ignore[method-assign]
    logging.disable(logging.NOTSET)
    logger = logging.getLogger(type(support).__module__)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    for node in nodes:
        said.clear()
        print(f"{_MARK}{node.name}", file=sys.stderr)
        support.is_node_supported(None, node)
        yield node.name, said[-1].rpartition("| ")[2] if said else ""
