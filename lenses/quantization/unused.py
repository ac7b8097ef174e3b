"""Find quantization that was asked for, and is not in the program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from observatory.lens import (
    Edit,
    Finding,
    Graph,
    Invocation,
    Pipeline,
    Record,
    Session,
    SetArgument,
    Snippet,
    pipeline_of,
)
from observatory.pipeline.editing import Borrowed, Change, NewArgument
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.quantization import CONVERT
from observatory.schema.work import is_heavy

FLOAT_LOWERED = "quantization.float-lowered"
NOTHING_QUANTIZED = "quantization.nothing-quantized"


def unused_findings(session: Session, converts: list[Record]) -> Iterator[Finding]:
    for convert in converts:
        if convert.graph and not _is_quantized(convert.graph) and any(map(is_heavy, convert.graph)):
            yield Finding(
                NOTHING_QUANTIZED,
                "warning",
                "quantization",
                "The quantizer annotated no operator, so the converted model is still in float",
                "That happens when it has no config, when its module names or filters match nothing, and when the "
                "graph was decomposed before it was prepared.",
                "Give the quantizer a global config, and prepare `torch.export.export(model, example).module()`.",
                convert.id,
                convert.where(),
            )
    for _, lowering in _float_lowerings(session, converts):
        yield Finding(
            FLOAT_LOWERED,
            "warning",
            "quantization",
            "The float model was lowered, and the quantized one was never used",
            "`convert_pt2e` returns the quantized model and leaves the float one as it was. "
            f"`{lowering.name}` was given the float one, so the program is neither smaller nor faster.",
            "Lower `torch.export.export(converted, example)`, where `converted` is what `convert_pt2e` returned.",
            lowering.id,
            lowering.where(),
        )


@dataclass(frozen=True)
class LowerConverted(Edit):
    lowering: Invocation
    export: Invocation
    """This is the float model's export. The converted one is exported as that was."""
    convert: Invocation

    def apply(self, pipeline: Pipeline) -> Pipeline:
        converted = self.convert if self._exports_by_itself else self.export.with_arguments(mod=self.convert)
        return SetArgument(self.lowering, self.lowering.first_parameter, converted).apply(pipeline)

    @property
    def _exports_by_itself(self) -> bool:
        return self.lowering.value("inputs") is not None

    def source(self) -> Change:
        code, borrowed = Snippet("$converted"), {"converted": Borrowed(self.convert.site)}
        if not self._exports_by_itself:
            given = [name for name in self.export.arguments if name != "mod"]
            rest = ", ".join(f"${name}" if name == "args" else f"{name}=${name}" for name in given)
            code = Snippet(f"torch.export.export($converted, {rest})", ("import torch",))
            borrowed |= {name: Borrowed(self.export.site, name) for name in given}
        return (NewArgument(self.lowering.site, code, self.lowering.first_parameter, borrowed=borrowed),)

    def __str__(self) -> str:
        return "the converted model lowered"


def remedies(session: Session, finding: Finding) -> Iterator[Edit]:
    for convert, lowering in _float_lowerings(session, session.find(CONVERT, status="ok")):
        if (finding.code, finding.record) == (FLOAT_LOWERED, lowering.id):
            lowered, quantized = pipeline_of(session, lowering), pipeline_of(session, convert)
            if lowered and lowered.lowering and quantized and (exports := quantized.of_kind(EXPORT)):
                yield LowerConverted(lowered.lowering, exports[0], quantized.of_kind(CONVERT)[-1])


def _is_quantized(graph: Graph) -> bool:
    return any(node.quant for node in graph)


def _weights(record: Record) -> set[tuple[str, str]]:
    """Returns the weights of the first export behind a record. Two exports of one model have the same."""
    exports = [it for it in (*record.children, *record.lineage()) if it.kind == EXPORT]
    first = min(exports, key=lambda it: it.id, default=None)
    return {(node.label, node.shape) for node in (first and first.graph) or () if node.role == "weight"}


def _float_lowerings(session: Session, converts: list[Record]) -> Iterator[tuple[Record, Record]]:
    """Yields each conversion whose float model was lowered in its place, with that lowering."""
    if not converts:
        return
    lowerings = [record for record in session.find(LOWERING, status="ok") if record.parent is None]
    quantized = [it for it in lowerings if any(map(_is_quantized, it.graphs.values()))]
    for convert in converts:
        was_used = any(it.id > convert.id for it in quantized)
        if was_used or not (convert.graph and _is_quantized(convert.graph)):
            continue
        later = (it for it in lowerings if it.id > convert.id and convert not in it.lineage())
        if lowering := next((it for it in later if _weights(it) == _weights(convert)), None):
            yield convert, lowering
