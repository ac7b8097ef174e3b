"""Edits of the model's own code. Each is a guess from the text, which a trial checks against the model as it was."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from observatory.lens import Pipeline, listed
from observatory.pipeline.editing.model_code import Recode
from observatory.pipeline.keeping.models import model_copy_in

from ..evidence import LIKELY, Candidate, Evidence
from ..inputs import exporting_calls
from ..shapes import declared_dimensions
from .bounds import with_bounds
from .branches import Branch
from .functions import Function, Rule, any_of, only_in
from .sizes import FixedSize, symbolic_sizes
from .state import in_buffers
from .values import as_tensors

_OF_DATA = r"data.dependent|unbacked|_local_scalar_dense|\bu\d+\b"
_OF_NUMPY = r"numpy|data pointer"
_OF_SIZES = r"speciali[sz]ed"
_PROMISE = LIKELY + 2.5


@dataclass(frozen=True)
class _Model:
    traced: list[Function]
    blamed: Function | None
    line: int

    def edits(self, rule: Rule, words: str, **how: Any) -> Iterator[Recode]:
        """The smallest first: of the blamed statement, of its function, and of every function."""
        if self.blamed and (statement := self.blamed.statement_at(self.line)):
            yield from _recoded(
                [self.blamed], only_in(statement, rule), f"{words} at line {self.line}", **how
            )
            yield from _recoded([self.blamed], rule, words, **how)
        yield from _recoded(self.traced, rule, words, **how)


def model_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[Candidate]:
    # A function that has been rewritten is read in its new text, to which the latest trial's lines refer.
    newest = {it: it for it in (*evidence.code.definitions, *pipeline.definitions)}
    functions = [function for it in newest.values() if (function := Function.of(it))]
    traced = [it for it in functions if it.node.name != "__init__"]
    blamed = ((it, where.line or 0) for where in evidence.blamed for it in traced if it.has(where))
    model = _Model(traced, *next(blamed, (None, 0)))
    distinct: dict[object, Recode] = {}
    for edit in (*_for_data(model, evidence), *_for_sizes(model, pipeline, evidence)):
        distinct.setdefault(tuple(it.text for it in edit.definitions), edit)
    yield from (Candidate(edit, _PROMISE, clears_an_obstacle=True) for edit in distinct.values())
    if evidence.code.state and (copy := model_copy_in(pipeline.last)):
        yield from (Candidate(edit, _PROMISE) for edit in in_buffers(copy, evidence.code.state, functions))


def _for_data(model: _Model, evidence: Evidence) -> Iterator[Recode]:
    if evidence.mentions(_OF_DATA):
        yield from _without_the_branch(model.blamed, model.line) if model.blamed else ()
        advice = (
            "Tell export the range of a size that comes from data, and keep to it when you call the program."
        )
        yield from model.edits(with_bounds, "`torch._check` on the size", advice=advice)
    if evidence.mentions(f"{_OF_DATA}|{_OF_NUMPY}"):
        advice = "Keep values in tensors, since export records only torch's operators."
        yield from model.edits(as_tensors, "torch operators for Python's and NumPy's", advice=advice)


def _without_the_branch(function: Function, line: int) -> Iterator[Recode]:
    statement = function.statement_at(line)
    if statement is None or not function.rewritten(branch := Branch(statement)):
        return
    if branch.is_a_check:
        advice = (
            "Leave a check of values out of the export. PyTorch still makes it, and the program does not."
        )
        yield from _recoded([function], branch, f"`{branch.test}` left untested by export", advice=advice)
    else:
        advice = (
            "Compute both ways and choose. They must give one shape, and the proof covers only the way that your "
            "inputs took. Where one way is costly, use `torch.cond`."
        )
        words = f"`torch.where` for the branch on `{branch.test}`"
        yield from _recoded([function], any_of(branch, as_tensors), words, advice=advice)


def _for_sizes(model: _Model, pipeline: Pipeline, evidence: Evidence) -> Iterator[Recode]:
    if not (evidence.facts.fixes_a_size or evidence.mentions(_OF_SIZES)):
        return
    yield from model.edits(symbolic_sizes, "a size that goes through neither `len` nor `int`")
    exports = (call for method in pipeline.methods for call in exporting_calls(pipeline, method))
    declared = (it for call in exports for it in declared_dimensions(call))
    for size, index in sorted({(it.slot.value.shape[it.index], it.index) for it in declared}):
        names = {name for name, value in evidence.code.integers if value == size}
        advice = f"Take the size from the input. Check that each {size} in the patch did stand for it."
        # Inside a model the dimension mostly keeps its place, or else is one of the first two.
        for dimension in dict.fromkeys((index, 1, 0)) if size > 1 else ():
            for first_only in (True, False):
                words = f"`.shape[{dimension}]` for {'the constant' if first_only else 'each'} {size}"
                yield from model.edits(FixedSize(size, names, dimension, first_only), words, advice=advice)


def _recoded(functions: list[Function], rule: Rule, words: str, **how: Any) -> Iterator[Recode]:
    if changed := [new for function in functions if (new := function.rewritten(rule))]:
        yield Recode(changed, f"{words} in {listed((it.shown_name for it in changed), 3)}", **how)
