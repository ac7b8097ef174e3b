"""Gather what a reduction starts from: the exported graphs, and the calls that show the fault."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from observatory.lens import Where
from observatory.pipeline import Sample
from observatory.schema.graph import family_of, is_within

from .statements import GETITEM, Statement, statements_of

if TYPE_CHECKING:
    from observatory.pipeline.keeping import GraphCopy


@dataclass(frozen=True)
class FailingCase:
    graphs: dict[str, GraphCopy]
    examples: dict[str, list[Any]]
    """Each method was exported with these inputs, and lowered for their layout in memory."""
    calls: list[Sample]
    """The last is the one that goes wrong. Those before it leave the state that it needs."""
    shared: frozenset[str] = frozenset()

    @functools.cached_property
    def statements(self) -> dict[str, dict[int, Statement]]:
        return {
            method: statements_of(self.graphs[method])
            for method in dict.fromkeys(it.method for it in self.calls)
        }

    @functools.cached_property
    def operators(self) -> dict[str, Statement]:
        """Returns the operators that can be cut, by their unit. A `getitem` goes wherever its source does."""
        return {
            operator_unit(method, statement): statement
            for method, statements in self.statements.items()
            for statement in statements.values()
            if statement.function != GETITEM
        }

    def units(self) -> list[str]:
        """Returns all that the search may leave out."""
        return [*map(call_unit, range(len(self.calls) - 1)), *self.operators]

    def suspects(self, where: Where) -> list[list[str]]:
        """Returns the operators of that kind in that module, and then all of the module's."""
        inside = {unit: op for unit, op in self.operators.items() if is_within(op.module, where.module or "")}
        family = family_of(where.op or "")  # Lowering renames operators, but mostly within their family.
        alike = [unit for unit, op in inside.items() if family and family_of(op.label) == family]
        return [units for units in (alike, list(inside) if where.module else []) if units]


def operator_unit(method: str, statement: Statement) -> str:
    return f"{method}:{statement.name}"


def call_unit(number: int) -> str:
    return f"call {number}"
