"""Offer edits that go around a suspect operator: decompose it, or compute it in another dtype."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Aim, Edit, Invocation, Node, Pipeline, SetArgument, Snippet, listed
from observatory.pipeline import invocations_in
from observatory.pipeline.editing import Before, Together
from observatory.schema.graph import family_of
from observatory.schema.quantization import PREPARE
from observatory.schema.work import is_heavy

from .decomposing import decomposed, decompositions, folded, for_lacking_operators, rewritten
from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH
from .rewrites import FOR_INTEGERS
from .rewrites.layers import untied

_IN_ANOTHER_DTYPE = """def {name}(*args, **kwargs):
    if not any(getattr(it, "dtype", None) == torch.{old} for it in args):
        return NotImplemented
    args = [it.to(torch.{new}) if getattr(it, "dtype", None) == torch.{old} else it for it in args]
    return torch.ops.{op}(*args, **kwargs){back}"""

_WIDER_FLOATS = {"float16": "float32", "bfloat16": "float32", "float32": "float64"}
_NARROW_INTEGERS = {"uint8": (0, 255), "int8": (-128, 127), "int16": (-32768, 32767)}
"""float32 holds these dtypes exactly. Each has its range here."""
_PICKS_OR_BLENDS = re.compile("upsample|max_pool|relu|hardtanh|clamp|pad")
"""These operators saturate, or give a result among their operands. Arithmetic on integers wraps around."""

_OPERATOR_LEFT_UNQUANTIZED = {
    "set_filter_function": "lambda node: node.target != torch.ops.{op}",
    "add_discard_ops": "[torch.ops.{op}]",
}
"""Quantizers have these methods for leaving an operator out. Each has its argument here."""
_MODULE_LEFT_UNQUANTIZED = {
    "set_filter_function": 'lambda node: "{module}" not in dict(node.meta.get("nn_module_stack", {{}}).values())',
}


def operator_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    suspects = [it for it in evidence.exported_suspects if family_of(it.op)]  # Control flow is no operator.
    for node in suspects:
        yield from _left_unquantized(pipeline, node, evidence)
    if evidence.shared_weights:
        cause = (
            f"{listed(evidence.shared_weights, 2)} is shared by several calls, and each needs its own scale"
        )
        code = Snippet(f"{untied.__name__}($it)", TORCH, (inspect.getsource(untied).strip(),))
        for prepare in pipeline.of_kind(PREPARE):
            untying = SetArgument(
                prepare, "model", code, words="a copy of the weights for each call", cause=cause
            )
            yield RankedEdit(untying, LIKELY)
    if not (lowering := pipeline.lowering) or not lowering.name.startswith("to_edge"):
        return
    for node in suspects:
        yield from decompositions(lowering, node.op)
        yield from _in_other_dtypes(lowering, node, evidence)
    for node in evidence.lowered_suspects:
        yield from decompositions(lowering, node.op)
    yield from for_lacking_operators(lowering, evidence)
    for node in evidence.exported_bystanders:
        yield from (blaming(node, it.edit, evidence) for it in decompositions(lowering, node.op))
    if evidence.verdict and evidence.verdict.failure:
        edit = decomposed(lowering, "", "the program decomposed before it is lowered")
        yield RankedEdit(edit, 1.5 + 3 * evidence.mentions("not decomposed"))
    is_asked_for = evidence.mentions(r"\bstatic (param|weight)|(be|a) constant")
    yield RankedEdit(folded(lowering), 1.5 + 6 * is_asked_for)


def blaming(node: Node, edit: Edit, evidence: Evidence) -> RankedEdit:
    """Ranks an edit for an operator that nothing points at.

    If going around it cures the fault, then it was the cause.
    """
    cause = f"`{node.op}`{node.module and f' in `{node.module}`'} is the cause"
    is_named = evidence.names_operator(family_of(node.op).strip("_").removesuffix("_copy"))
    return RankedEdit(replace(edit, cause=cause, blames=node.where), 1.2 + 3.0 * is_named - is_heavy(node))


def _left_unquantized(pipeline: Pipeline, node: Node, evidence: Evidence) -> Iterator[RankedEdit]:
    """Leaves an operator unquantized. A product is left out only in its own module, as quantization is for those."""
    if evidence.aim not in (Aim.RIGHT, Aim.ACCURATE) or not node.op.startswith("aten."):
        return
    ways = _MODULE_LEFT_UNQUANTIZED if is_heavy(node) else _OPERATOR_LEFT_UNQUANTIZED
    words = f"`{node.module if is_heavy(node) else node.op}` left unquantized"
    for prepare in pipeline.of_kind(PREPARE):
        makers = [call.callee for call in invocations_in(prepare.value("quantizer"))]
        for method, argument in ways.items():
            if any(hasattr(maker, method) for maker in makers) and not pipeline.calls(method):
                code = Snippet(f"$it.{method}({argument.format(op=node.op, module=node.module)})", TORCH)
                edit = Together([Before(prepare, "quantizer", code)], words, is_workaround=True)
                yield RankedEdit(edit, (LIKELY if pipeline.lowering is None else 4.2) - is_heavy(node))


def _in_other_dtypes(lowering: Invocation, node: Node, evidence: Evidence) -> Iterator[RankedEdit]:
    result = node.dtype.partition(";")[0]
    if "int" in result and (rewrite := FOR_INTEGERS.get(node.op)):
        yield RankedEdit(rewritten(lowering, node.op, rewrite), 5.0)
    if ";" in node.dtype:  # Each of its several results would have to be cast back.
        return
    for old in dict.fromkeys(evidence.input_dtypes.get(node.op, ())):
        if old == "float32" and (is_heavy(node) or evidence.aim is not Aim.RIGHT):
            continue
        for new in _exact_dtypes(node.op, old, result):
            name = re.sub(r"\W", "", f"{family_of(node.op).strip('_')}_in_{new}")
            back = f".to(torch.{result})" if result not in (new, "bool", "") or result == old else ""
            if result == old and new == "float32" and old in _NARROW_INTEGERS:
                back = f".round().clamp{_NARROW_INTEGERS[old]}{back}"
            function = _IN_ANOTHER_DTYPE.format(name=name, op=node.op, old=old, new=new, back=back)
            words, advice = f"`{node.op}` computed in {new}", f"Cast its {old} operands to {new}."
            edit = decomposed(
                lowering, f"{{torch.ops.{node.op}: {name}}}", words, function, advice, f"with_{name}"
            )
            yield RankedEdit(edit, 3.5 if old == "float32" else 4.0 + evidence.names_dtype(old))


def _exact_dtypes(op: str, old: str, result: str) -> Iterator[str]:
    """Yields the dtypes in which the operator loses nothing of operands that are `old`, whatever their values."""
    if old in _WIDER_FLOATS:
        yield _WIDER_FLOATS[old]
    elif old == "bool" or "int" in old:
        # Where the result is a float, PyTorch itself begins with that cast.
        saturates = old in _NARROW_INTEGERS and _PICKS_OR_BLENDS.search(op)
        if result == "float32" or saturates:
            yield "float32"
        is_narrower = old == "int32" or old in _NARROW_INTEGERS or (old == "bool" and "bitwise" not in op)
        if is_narrower and not saturates:
            yield "int64"
