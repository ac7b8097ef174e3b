"""Edits that go around a suspect operator: decompose it, or compute it in another dtype."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator

import torch

from observatory.lens import Edit, Invocation, Node, Pipeline, SetArgument, Snippet
from observatory.pipeline.edits import Together

from .evidence import Candidate, Evidence
from .inputs import TORCH

_IN_ANOTHER_DTYPE = """def {name}(*args, **kwargs):
    if not any(getattr(it, "dtype", None) == torch.{old} for it in args):
        return NotImplemented
    args = [it.to(torch.{new}) if getattr(it, "dtype", None) == torch.{old} else it for it in args]
    return torch.ops.{op}(*args, **kwargs){back}"""

_PYTHON_BODY = 'torch._library.custom_ops.OPDEFS["{name}"]._init_fn'


def operator_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[Candidate]:
    if not (lowering := pipeline.lowering) or not lowering.name.startswith("to_edge"):
        return
    for node in evidence.exported_suspects:
        target = operator.attrgetter(node.op)(torch.ops)
        qualified = "::".join(node.op.split(".")[:2])
        if qualified in torch._library.custom_ops.OPDEFS:
            table = f"{{torch.ops.{node.op}: {_PYTHON_BODY.format(name=qualified)}}}"
            advice = (
                "The runtime has no kernel for it. Decompose it into core operators, by its own Python body."
            )
            yield Candidate(_decomposed(lowering, table, f"`{node.op}` decomposed", advice=advice), 9.0)
        elif torch._decomp.get_decompositions([target]):
            table = f"torch._decomp.get_decompositions([torch.ops.{node.op}])"
            yield Candidate(_decomposed(lowering, table, f"`{node.op}` decomposed"), 4.5)
        yield from _in_other_dtypes(lowering, node, evidence)
    if evidence.verdict and evidence.verdict.failure:
        yield Candidate(_decomposed(lowering, "", "the program decomposed before it is lowered"), 1.5)


def _in_other_dtypes(lowering: Invocation, node: Node, evidence: Evidence) -> Iterator[Candidate]:
    result = node.dtype.partition(";")[0]
    for old in dict.fromkeys(evidence.input_dtypes.get(node.op, ())):
        if old == "float32":
            continue
        for new in ("float32", "int64") if old == "int32" else ("float32",):
            name = re.sub(r"\W", "", f"{node.op.split('.')[1].strip('_')}_in_{new}")
            rounded = ".round()" if new == "float32" and "int" in result else ""
            back = f"{rounded}.to(torch.{result})" if result == old and ";" not in node.dtype else ""
            function = _IN_ANOTHER_DTYPE.format(name=name, op=node.op, old=old, new=new, back=back)
            words, advice = f"`{node.op}` computed in {new}", f"Cast its {old} operands to {new}."
            edit = _decomposed(lowering, f"{{torch.ops.{node.op}: {name}}}", words, function, advice)
            yield Candidate(edit, 4.0 + evidence.mentions(old))


def _decomposed(lowering: Invocation, table: str, words: str, definition: str = "", advice: str = "") -> Edit:
    """A table for `run_decompositions` changes an operator with no change to the model's code."""
    parameter, given = next(iter(lowering.parameters)), lowering.subject
    exports_by_itself = lowering.value("inputs") is not None and getattr(given, "name", "") != "export"
    program = "torch.export.export($it, $inputs, strict=True)" if exports_by_itself else "$it"
    code = Snippet(f"{program}.run_decompositions({table})", TORCH, (definition,) if definition else ())
    edits = [
        SetArgument(lowering, parameter, code, item)
        for item in (given if isinstance(given, dict) else [None])
    ]
    return Together(edits, words, advice=advice, is_workaround=True)
