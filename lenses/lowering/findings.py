"""Explain why a lowering failed. Where an operator was left behind, the cause is the backend's reason for that."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from observatory.lens import Failure, Finding, FindingFacts, Node, Record, Session, Where, listed
from observatory.lens_internals import innermost, place_of
from observatory.schema.delegation import DELEGATE, NO_REASON, PARTITION, Partitioning
from observatory.schema.export import EXPORT
from observatory.schema.graph import family_of
from observatory.schema.lowering import (
    LOWERING,
    MISSING_KERNELS,
    NO_OUT_VARIANT,
    QUANTIZATION_NAMESPACES,
    MissingKernels,
)
from observatory.schema.passes import PASS, SCHEDULE
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import QUANTIZE, QuantizedModel
from observatory.schema.registry import LOOKUP
from observatory.schema.work import is_heavy

_NOT_CORE = re.compile(r"not in Core ATen opset|not Aten Canonical", re.IGNORECASE)
_KEPT_WHOLE = re.compile(r"was not decomposed or delegated")
_LACKS_AN_OPERATOR = ("lowering.not-core-aten", "lowering.no-kernel")
_MAKE_COMPLEX_NUMBERS = ("complex", "polar", "view_as_complex")
_DOING = {PARTITION: "Partitioning", DELEGATE: "Compiling a delegate"}
_REDUCE = "`observatory reduce` shrinks this to the operator behind it, in a script for a bug report."
_EARLIER_CAUSES = ("passes.", "capture.constant-mutated", "capture.train-mode")
_ABOUT_SCALES = re.compile(r"quant|scale|zero.point|qparam", re.IGNORECASE)
_CAUSES_OF_BAD_SCALES = ("quantization.uncalibrated",)


def lowering_findings(session: Session) -> Iterator[Finding]:
    return (_with_its_quantization(session, finding) for finding in _of_failures(session))


def _with_its_quantization(session: Session, finding: Finding) -> Finding:
    """A weight that `quantize_` has swapped brings operators of its own, which are in no line of the user's."""
    if finding.code not in _LACKS_AN_OPERATOR or not finding.record:
        return finding
    calls = (it for it in session.record(finding.record).root.lineage() if it.kind == QUANTIZE)
    for model in (it.read(QuantizedModel) for it in calls):
        if any(it.scheme and it.module == finding.where.module for it in model.weights):
            return replace(
                finding,
                detail=f"{finding.detail} `quantize_` with `{model.config}` made that layer's operators.",
                fix="Quantize with a config that your backend takes, as many of torchao's are only for servers. For "
                "XNNPACK's linears that is `Int8DynamicActivationIntxWeightConfig`, or PT2E with `XNNPACKQuantizer`.",
            )
    return finding


def _of_failures(session: Session) -> Iterator[Finding]:
    lacking = {it.sources[0]: it.read(MissingKernels).operators for it in session.find(MISSING_KERNELS)}
    for record in session.find(status="failed"):
        if record.parent is None and record.kind in (LOWERING, PROGRAM, PARTITION, DELEGATE) and record.error:
            culprit, operators = innermost(record), lacking.get(record.id, [])
            if missing := NO_OUT_VARIANT.search(record.error.cause.message):
                yield _with_the_rest(
                    _no_out_variant(session, record, re.findall(r"[\w:]+", missing[1])), operators
                )
            elif culprit.kind not in (PASS, SCHEDULE, EXPORT, LOOKUP):  # Other lenses know more of their own.
                yield _with_the_rest(_failure(session, culprit, record.error), operators)
            elif culprit.kind == PASS and record.kind == PROGRAM:
                yield from _no_kernel(culprit, record.error, operators)


def _with_the_rest(finding: Finding, lacking: list[Where]) -> Finding:
    """Adds the other operators without a kernel, since to learn of them one at a time would take a run for each."""
    others = [it for it in lacking if it.op != finding.where.op]
    if not others:
        return finding
    places = "; ".join(
        _at(it) + (f" ({PurePath(it.file).name}:{it.line})" if it.file else "") for it in others
    )
    more = f"Unless a delegate takes them, the runtime also lacks a kernel for: {places}."
    facts = replace(finding.facts, operators=(*finding.facts.operators, *(it.op for it in others if it.op)))
    return replace(finding, detail=f"{finding.detail} {more}", facts=facts)


def _no_kernel(record: Record, error: Failure, lacking: list[Where]) -> Iterator[Finding]:
    """To get such an operator past the pass that stumbled over it would lead nowhere."""
    where, code = place_of(record, error)
    if any(it.op == where.op for it in lacking):
        finding = Finding(
            "lowering.no-kernel",
            "error",
            "edge",
            f"The runtime has no kernel for {_at(where)}",
            f"No delegate took it, and `{record.name}` stopped at it."
            + (f" It comes from `{code}`." if code else ""),
            "Rewrite that step in core operators, with results of a fixed or bounded size, or do it outside the "
            "program. Or register an out variant and a kernel for it.",
            record.id,
            where,
        )
        yield _with_the_rest(finding, lacking)


def _refusals(session: Session, record: Record) -> dict[str, str]:
    """Returns, by node, what the partitioners on the way to a record said."""
    calls = {record.root, *record.root.lineage()}
    choices = (it.read(Partitioning) for it in session.find(PARTITION) if it.root in calls)
    return {name: why.rstrip(".") for it in choices for name, why in it.reasons.items() if why != NO_REASON}


def _at(where: Where) -> str:
    return f"`{where.op or 'an operator'}`" + (f" in `{where.module}`" if where.module else "")


def _failure(session: Session, record: Record, error: Failure) -> Finding:
    where, code = place_of(record, error)
    at = f" It comes from `{code}`." if code else ""
    causes = _EARLIER_CAUSES + (_CAUSES_OF_BAD_SCALES if _ABOUT_SCALES.search(error.cause.message) else ())
    finding = Finding("lowering.failed", "error", "edge", "", record=record.id, where=where, caused_by=causes)
    if family_of(where.op or "") in _MAKE_COMPLEX_NUMBERS:
        return replace(
            finding,
            title=f"{_at(where)} makes complex numbers, and the runtime has no kernel for it",
            detail=f"The lowering stopped there, with {str(error).rstrip('.')}.{at}",
            fix="Keep the real and imaginary parts as two real tensors. A rotation, as in a rotary embedding, "
            "is then `(a * cos - b * sin, a * sin + b * cos)`.",
        )
    if _NOT_CORE.search(error.cause.message):
        return replace(
            finding,
            code="lowering.not-core-aten",
            title=f"`{where.op or 'An operator'}` is not a core ATen operator, and nothing decomposes it",
            detail=f"The edge verifier stopped the lowering there.{at}",
            fix="Write that step with simpler torch calls. If your runtime or delegate does have this operator, "
            "list it in `EdgeCompileConfig(_core_aten_ops_exception_list=[...])`.",
        )
    if _KEPT_WHOLE.search(error.cause.message) and (why := _refusals(session, record).get(where.node or "")):
        detail = f"It had been kept whole for that backend, so it was neither decomposed nor delegated.{at}"
        fix = "Give it the dtypes, shapes and quantization that the backend takes on your chip."
        if operand := _dynamic_operand(record, where):
            finding = replace(finding, facts=FindingFacts(settings=("dynamic_shapes",)))
            detail += f" Its input has a dynamic size, `{operand.dtype}[{operand.shape}]`."
            fix = "Export with static shapes first: a backend may not take a dynamic size for this operator."
        return replace(finding, title=f"The backend refused {_at(where)}: {why}", detail=detail, fix=fix)
    raised_in = error.cause.frames[-1].function if error.cause.frames else record.name
    doing = _DOING.get(record.kind, f"`{record.root.name}`")
    operands = [it for it in _operands(record, where) if it.shape]
    if operands:
        at += f" It is given {listed((f'{it.dtype}[{it.shape}]' for it in operands), 4)}."
    if record.kind == DELEGATE and where.op:
        at += (
            " The partitioner took it, but the backend's compiler cannot build it as it is. "
            "It must take another form or dtype, or stay on the CPU."
        )
    fix = f"Give that operation the form that the message asks for. {_REDUCE}" if where.op else _REDUCE
    if any(it.dtype.startswith("complex") for it in operands):
        fix = "Few operators take complex numbers here. Compute with the two parts that `torch.view_as_real` gives."
    return replace(
        finding,
        title=f"{doing} failed{f' at `{where.op}`' if where.op else ''}: {error}",
        detail=f"It was raised in `{raised_in}`, during `{record.name}`.{at}",
        fix=fix,
    )


def _dynamic_operand(record: Record, where: Where) -> Node | None:
    operands = _operands(record, where)
    return next((it for it in operands if any(isinstance(size, str) for size in it.sizes)), None)


def _operands(record: Record, where: Where) -> list[Node]:
    """Reads an operator's inputs from the export, as a backend that asks for a size may have fixed it since."""
    exports = [it for it in (*record.root.children, *record.root.lineage()) if it.kind == EXPORT]
    for graph in filter(None, (it.graph for it in exports)):
        wanted = where.module, family_of(where.op or "")
        alike = [it for it in graph if it.role == "op" and (it.module or None, family_of(it.op)) == wanted]
        if alike:
            node = next((it for it in alike if it.where.line == where.line), alike[0])
            return [graph[at] for at in node.inputs]
    return []


def _no_out_variant(session: Session, record: Record, kernels: list[str]) -> Finding:
    nodes = [node for graph in record.before.values() for node in graph if node.parent < 0]
    stems = tuple(f"{kernel.replace('::', '.')}." for kernel in kernels)
    lacking = next((node for node in nodes if node.op.startswith(stems)), None)
    where = lacking.where if lacking else record.where()
    consequence = (
        f"{listed(kernels, 3)} stayed on the CPU, where the runtime calls only operators with an out variant."
    )
    finding = Finding("lowering.no-out-variant", "error", "edge", "", record=record.id, where=where)
    if not all(kernel.startswith(QUANTIZATION_NAMESPACES) for kernel in kernels):
        return replace(
            finding,
            title=f"The runtime has no kernel for {_at(where)}: it has no out variant",
            detail=consequence + (f" It comes from `{lacking.code}`." if lacking and lacking.code else ""),
            fix="Decompose it or rewrite it in core operators. Or register an `.out` overload, with a kernel for it.",
        )
    refusals = _refusals(session, record)
    if refused := _first_refused(nodes, refusals):
        return replace(
            finding,
            title=f"The backend refused the quantized {_at(refused.where)}: {refusals[refused.name]}",
            detail=f"So {consequence}",
            fix="Quantize that layer in a way that the backend takes.",
            where=refused.where,
        )
    return replace(
        finding,
        title=f"The quantize operators around {_at(where)} were not delegated, and have no out variant",
        detail=consequence,
        fix="Delegate them, or `import executorch.kernels.quantized` for the `quantized_decomposed` ones.",
    )


def _first_refused(nodes: list[Node], refusals: dict[str, str]) -> Node | None:
    """The heavy operators are what the quantize operators are there for."""
    return next((node for node in nodes if is_heavy(node) and node.name in refusals), None)
