"""Why a lowering failed. Where an operator was left behind, the cause is the backend's reason for that."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Failure, Finding, Node, Record, Session, Where, listed
from observatory.lens_internals import innermost, place_of
from observatory.schema.delegation import DELEGATE, NO_REASON, PARTITION, Partitioning
from observatory.schema.export import EXPORT
from observatory.schema.graph import family_of
from observatory.schema.lowering import LOWERING, NO_OUT_VARIANT
from observatory.schema.passes import PASS, SCHEDULE
from observatory.schema.programs import PROGRAM
from observatory.schema.registry import LOOKUP
from observatory.schema.work import is_heavy

_NOT_CORE = re.compile(r"not in Core ATen opset|not Aten Canonical", re.IGNORECASE)
_KEPT_WHOLE = re.compile(r"was not decomposed or delegated")
_MAKE_COMPLEX_NUMBERS = ("complex", "polar", "view_as_complex")
_DOING = {PARTITION: "Partitioning", DELEGATE: "Compiling a delegate"}
_QUANTIZATION = ("quantized_decomposed", "torchao")
_REDUCE = "`observatory reduce` shrinks this to the operator behind it, in a script for a bug report."
_EARLIER_CAUSES = ("passes.", "capture.constant-mutated", "capture.train-mode")


def lowering_findings(session: Session) -> Iterator[Finding]:
    for record in session.find(status="failed"):
        if record.parent is None and record.kind in (LOWERING, PROGRAM, PARTITION, DELEGATE) and record.error:
            culprit = innermost(record)
            if missing := NO_OUT_VARIANT.search(record.error.cause.message):
                yield _no_out_variant(session, record, re.findall(r"[\w:]+", missing[1]))
            elif culprit.kind not in (PASS, SCHEDULE, EXPORT, LOOKUP):  # Other lenses know more of their own.
                yield _failure(session, culprit, record.error)


def _refusals(session: Session, record: Record) -> dict[str, str]:
    """By node, what the partitioners on the way to a record said."""
    calls = {record.root, *record.root.lineage()}
    choices = (it.read(Partitioning) for it in session.find(PARTITION) if it.root in calls)
    return {name: why.rstrip(".") for it in choices for name, why in it.reasons.items() if why != NO_REASON}


def _at(where: Where) -> str:
    return f"`{where.op or 'an operator'}`" + (f" in `{where.module}`" if where.module else "")


def _failure(session: Session, record: Record, error: Failure) -> Finding:
    where, code = place_of(record, error)
    at = f" It comes from `{code}`." if code else ""
    finding = Finding(
        "lowering.failed", "error", "edge", "", record=record.id, where=where, caused_by=_EARLIER_CAUSES
    )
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
        return replace(
            finding,
            title=f"The backend refused {_at(where)}: {why}",
            detail=f"It had been kept whole for that backend, so it was neither decomposed nor delegated.{at}",
            fix="Give it the dtypes, shapes and quantization that the backend takes on your chip.",
        )
    raised_in = error.cause.frames[-1].function if error.cause.frames else record.name
    doing = _DOING.get(record.kind, f"`{record.root.name}`")
    return replace(
        finding,
        title=f"{doing} failed{f' at `{where.op}`' if where.op else ''}: {error}",
        detail=f"It was raised in `{raised_in}`, during `{record.name}`.{at}",
        fix=f"Give that operation the form that the message asks for. {_REDUCE}" if where.op else _REDUCE,
    )


def _no_out_variant(session: Session, record: Record, kernels: list[str]) -> Finding:
    nodes = [node for graph in record.before.values() for node in graph if node.parent < 0]
    stems = tuple(f"{kernel.replace('::', '.')}." for kernel in kernels)
    lacking = next((node for node in nodes if node.op.startswith(stems)), None)
    where = lacking.where if lacking else record.where()
    consequence = (
        f"{listed(kernels, 3)} stayed on the CPU, where the runtime calls only operators with an out variant."
    )
    finding = Finding("lowering.no-out-variant", "error", "edge", "", record=record.id, where=where)
    if not all(kernel.startswith(_QUANTIZATION) for kernel in kernels):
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
