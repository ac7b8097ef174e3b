"""Offer edits of the model's own code, where export cannot follow it. None changes what PyTorch itself computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst

from observatory.lens import Pipeline, listed
from observatory.patching.functions import Function, text_of
from observatory.pipeline import Definition
from observatory.pipeline.editing import Recode

from ..evidence import LIKELY, Evidence, RankedEdit
from .bounds import has_a_sliding_window, with_bounds
from .branches import condition_of, is_a_check, unchecked_by_export, without_the_branch
from .sizes import with_symbolic_sizes
from .state import in_buffers
from .values import with_tensors
from .variables import FunctionVariables

Rewrite = Callable[[FunctionVariables, Sequence[cst.BaseStatement]], "Definition | None"]
"""A rewrite gives the function with those statements written anew, or None where it has nothing for them."""

_OF_DATA = r"data.dependent|unbacked|_local_scalar_dense|\bu\d+\b"
_OF_NUMPY = r"numpy|data pointer"
_OF_SIZES = r"speciali[sz]ed"
_PROMISE = LIKELY + 2.5
_INSIDE = "Make sure that the slice always lies inside its tensor, since the program fails where it does not."


@dataclass(frozen=True)
class _Model:
    """Knows the model's functions, and the statement that the evidence blames."""

    pipeline: Pipeline
    evidence: Evidence

    @functools.cached_property
    def traced(self) -> list[FunctionVariables]:
        # A function that has been rewritten is read in its new text, to which the latest trial's lines refer.
        newest = {it: it for it in (*self.evidence.code.definitions, *self.pipeline.definitions)}
        functions = (Function.of(it) for it in newest.values() if it.name != "__init__")
        return [FunctionVariables(it) for it in functions if it]

    @functools.cached_property
    def blamed(self) -> tuple[FunctionVariables, cst.BaseStatement] | None:
        for where in self.evidence.blamed:
            for variables in (it for it in self.traced if it.function.has(where)):
                if statement := variables.function.statement_at(where.line or 0):
                    return variables, statement
        return None

    def edits(self, rewrite: Rewrite, words: str, **how: Any) -> Iterator[Recode]:
        """Yields the smallest edit first: that of the blamed statement, of its function, and of every function."""
        if self.blamed:
            variables, statement = self.blamed
            place = f"line {variables.function.lines_of(statement)[0]}"
            if variables.function.definition in self.pipeline.definitions:
                # An earlier edit has moved the lines, so their numbers are no longer those of the user's file.
                place = f"`{text_of(statement).strip().splitlines()[0]}`"
            yield from _recoded([rewrite(variables, [statement])], f"{words} at {place}", **how)
            yield from _recoded([rewrite(variables, variables.function.exported_statements)], words, **how)
        yield from _recoded(
            [rewrite(it, it.function.exported_statements) for it in self.traced], words, **how
        )


def model_edits(pipeline: Pipeline, evidence: Evidence) -> Iterator[RankedEdit]:
    model = _Model(pipeline, evidence)
    distinct: dict[object, Recode] = {}
    for edit in (*_for_data(model, evidence), *_for_sizes(model, evidence)):
        distinct.setdefault(tuple(it.text for it in edit.definitions), edit)
    yield from (RankedEdit(edit, _PROMISE, clears_an_obstacle=True) for edit in distinct.values())
    if evidence.code.state:
        yield from (RankedEdit(edit, _PROMISE) for edit in in_buffers(pipeline, evidence.code.state))


def _for_data(model: _Model, evidence: Evidence) -> Iterator[Recode]:
    if evidence.mentions(_OF_DATA):
        if model.blamed:
            yield from _for_a_branch(*model.blamed)
        advice = (
            "Tell export the range of a size that comes from data, and keep to it when you call the program."
        )
        for edit in model.edits(with_bounds, "a size that export can follow", advice=advice):
            changed = (it for it in model.traced if it.function.definition in edit.definitions)
            yield replace(edit, supposes=_INSIDE) if any(map(has_a_sliding_window, changed)) else edit
    if evidence.mentions(f"{_OF_DATA}|{_OF_NUMPY}"):
        advice = "Keep values in tensors, since export records only torch's operators."
        yield from model.edits(with_tensors, "torch operators for Python's and NumPy's", advice=advice)


def _for_a_branch(variables: FunctionVariables, statement: cst.BaseStatement) -> Iterator[Recode]:
    if (condition := condition_of(statement)) is None:
        return
    test = " ".join(text_of(condition).split())
    if is_a_check(statement):
        advice = (
            "Leave a check of values out of the export. PyTorch still makes it, and the program does not."
        )
        unchecked = unchecked_by_export(variables, statement)
        yield from _recoded([unchecked], f"`{test}` left untested by export", advice=advice)
        return
    by_cond, by_where = (without_the_branch(variables, statement, it) for it in (False, True))
    if by_where and by_where.text != (by_cond and by_cond.text):
        advice = "For export, compute both ways and choose between them. PyTorch goes on running your `if`."
        yield from _recoded([by_where], f"`torch.where` for the branch on `{test}`", advice=advice)
    advice = "Give export both ways, of which the program runs one. PyTorch goes on running your `if`."
    yield from _recoded([by_cond], f"`torch.cond` for the branch on `{test}`", advice=advice)


def _for_sizes(model: _Model, evidence: Evidence) -> Iterator[Recode]:
    if not (evidence.facts.fixes_a_size or evidence.mentions(_OF_SIZES)):
        return
    yield from model.edits(with_symbolic_sizes, "a size that goes through neither `len` nor `int`")


def _recoded(definitions: list[Definition | None], words: str, **how: Any) -> Iterator[Recode]:
    if changed := [it for it in definitions if it]:
        yield Recode(changed, f"{words} in {listed((it.shown_name for it in changed), 3)}", **how)
