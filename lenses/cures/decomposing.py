"""Offer edits in front of the lowering.

A table for `run_decompositions` changes an operator, and not the model's code.
"""

from __future__ import annotations

import inspect
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from observatory.lens import Edit, Invocation, SetArgument, Snippet
from observatory.pipeline.editing import Change, Together
from observatory.schema.graph import family_of
from observatory.schema.inference import MISSING_KERNEL
from observatory.schema.lowering import NO_OUT_VARIANT

from .evidence import LIKELY, Evidence, RankedEdit
from .inputs import TORCH
from .rewrites import REWRITES, definitions_of, imports_of

_CONSTANT_PROP = "from executorch.exir.passes.constant_prop_pass import constant_prop_pass"
_PYTHON_BODY = 'torch._library.custom_ops.OPDEFS["{name}"]._init_fn'
_NOT_CORE = re.compile(r"Operator torch\._ops\.(aten\.\w+\.\w+) is not")
_FIRST_FAMILY = re.compile(r"^'?aten::(\w+)")
_IN_CORE_OPERATORS = "$program.run_decompositions()"


def for_lacking_operators(lowering: Invocation, evidence: Evidence) -> Iterator[RankedEdit]:
    """Yields decompositions of the operators that the latest failure says ExecuTorch lacks.

    One may be hidden in another, as `sort` is in `quantile`.
    """
    lacking = list(dict.fromkeys(_lacking_in(evidence.said)))
    # `linalg` calls an operator's `_ex` twin and then checks for errors, which no runtime can.
    families = {family_of(op).removesuffix("_ex") for op in lacking}
    exported = [op for op in evidence.exported_ops if family_of(op) in families]
    for ops, is_hidden in ((exported, False), (lacking, True)):
        for candidate in (it for op in ops for it in decompositions(lowering, op, is_hidden)):
            yield RankedEdit(candidate.edit, LIKELY + (not is_hidden), clears_an_obstacle=True)


def _lacking_in(said: str) -> Iterator[str]:
    yield from _NOT_CORE.findall(said)
    kernels = *NO_OUT_VARIANT.findall(said), *MISSING_KERNEL.findall(said)
    # A kernel's name does not tell which overload it serves.
    for family in (it for named in kernels for it in _FIRST_FAMILY.findall(named)):
        overloads = (f"aten.{family}.{it}" for it in getattr(torch.ops.aten, family).overloads())
        yield from (op for op in overloads if not _operator(op)._schema.is_mutable)


def decompositions(lowering: Invocation, op: str, is_hidden: bool = False) -> Iterator[RankedEdit]:
    program, when = (_IN_CORE_OPERATORS, ", after the rest") if is_hidden else ("$program", "")
    qualified, words = "::".join(op.split(".")[:2]), f"`{op}` decomposed{when}"
    if qualified in torch._library.custom_ops.OPDEFS:
        table = f"{{torch.ops.{op}: {_PYTHON_BODY.format(name=qualified)}}}"
        advice = "The runtime has no kernel for it. Decompose it into core operators, by its own Python body."
        yield RankedEdit(decomposed(lowering, table, words, advice=advice, name=_result_name(op)), 9.0)
    elif rewrite := REWRITES.get(op):
        yield RankedEdit(rewritten(lowering, op, rewrite, is_hidden), LIKELY + 1)
    elif _has_a_decomposition(op):
        code = f"{program}.run_decompositions(torch._decomp.get_decompositions([torch.ops.{op}]))"
        yield RankedEdit(_before_lowering(lowering, Snippet(code, TORCH, (), _result_name(op)), words), 4.5)


def rewritten(lowering: Invocation, op: str, rewrite: Callable[..., object], is_hidden: bool = False) -> Edit:
    """Returns an edit whose patch brings `rewrite`, which computes the operator from others."""
    program, when = (_IN_CORE_OPERATORS, ", after the rest") if is_hidden else ("$program", "")
    text = f"{program}.run_decompositions({{torch.ops.{op}: {rewrite.__name__}}})"
    imports = imports_of(rewrite)
    if "weight" in inspect.signature(rewrite).parameters:
        # A backend takes a part of a weight only once it is a constant of its own.
        text, imports = f"constant_prop_pass({text})", (*imports, _CONSTANT_PROP)
    change = Snippet(text, imports, definitions_of(rewrite), _result_name(op))
    return _before_lowering(lowering, change, f"`{op}` rewritten{when}")


def _result_name(op: str) -> str:
    return f"without_{op.split('.')[1].strip('_')}"


def decomposed(
    lowering: Invocation,
    table: str,
    words: str,
    definition: str = "",
    advice: str = "",
    name: str = "decomposed",
) -> Edit:
    code = Snippet(f"$program.run_decompositions({table})", TORCH, (definition,) if definition else (), name)
    return _before_lowering(lowering, code, words, advice)


def folded(lowering: Invocation) -> Edit:
    code = Snippet("constant_prop_pass($program.run_decompositions({}))", (_CONSTANT_PROP,), (), "folded")
    return _before_lowering(lowering, code, "constants folded before it is lowered")


def _operator(op: str) -> torch._ops.OpOverload:
    found: torch._ops.OpOverload = operator.attrgetter(op)(torch.ops)
    return found


def _has_a_decomposition(op: str) -> bool:
    """PyTorch writes its elementwise core operators in `prims`, for which no runtime has kernels."""
    if not op.startswith("aten."):
        return False
    target = _operator(op)
    is_primitive = {torch.Tag.core, torch.Tag.pointwise} <= set(target.tags)
    return not is_primitive and bool(torch._decomp.get_decompositions([target]))


@dataclass(frozen=True)
class _ForEachMethod(Together):
    """Edits each method apart in a trial, and all of them with one comprehension in the source."""

    written: Edit = field(kw_only=True)

    def source(self) -> Change:
        return self.written.source()


def _before_lowering(lowering: Invocation, change: Snippet, words: str, advice: str = "") -> Edit:
    """`change` is made to each `$program` on its way into the lowering."""
    parameter, given = lowering.first_parameter, lowering.subject

    def changed(subject: object, key: str) -> Snippet:
        exports_by_itself = lowering.value("inputs") is not None and not _is_a_program(subject)
        program = _its_own_export(lowering, key) if exports_by_itself else Snippet("$it")
        imports = (*change.imports, *program.imports)
        return replace(change, text=change.filled({"program": program.text}), imports=imports)

    how: dict[str, Any] = {"advice": advice, "is_workaround": True}
    if not isinstance(given, dict):
        return Together([SetArgument(lowering, parameter, changed(given, '"forward"'))], words, **how)
    edits = [SetArgument(lowering, parameter, changed(it, f'"{name}"'), name) for name, it in given.items()]
    each, *others = {changed(it, "name") for it in given.values()}
    if others:
        return Together(edits, words, **how)
    text = f"{{name: {each.filled({'it': 'each'})} for name, each in $it.items()}}"
    return _ForEachMethod(
        edits, words, written=SetArgument(lowering, parameter, replace(each, text=text)), **how
    )


def _is_a_program(subject: object) -> bool:
    """Says whether an argument is an exported program: the user's, or one that an earlier edit has made."""
    if not isinstance(subject, Invocation):
        return False
    earlier = getattr(subject.function, "__self__", None)
    made_by = earlier.text if isinstance(earlier, Snippet) else subject.name
    return made_by == "export" or "run_decompositions" in made_by


def _its_own_export(lowering: Invocation, key: str) -> Snippet:
    """Writes the export that a lowering of modules would make. `key` is the code for the method's name."""
    methods = lowering.subject.keys() if isinstance(lowering.subject, dict) else {"forward"}

    def argument(name: str) -> str:
        value = lowering.value(name)
        return f"${name}[{key}]" if isinstance(value, dict) and value.keys() == methods else f"${name}"

    shapes = f", dynamic_shapes={argument('dynamic_shapes')}" if lowering.value("dynamic_shapes") else ""
    return Snippet(f"torch.export.export($it, {argument('inputs')}{shapes}, strict=True)", TORCH)
