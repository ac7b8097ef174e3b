"""Put a dropped constraint back into the user's table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from observatory.lens import Edit, Invocation, Pipeline, SetArgument, Snippet
from observatory.pipeline.editing.changes import Borrowed, Change, NewStatement
from observatory.pipeline.editing.source import snippet_of
from observatory.pipeline.pipeline import argument_for
from observatory.schema.passes import Schedule


@dataclass(frozen=True)
class RestoreConstraints(Edit):
    lowering: Invocation
    method: str | None
    """Where each method has a table of its own."""
    edges: list[tuple[type, type]]

    def apply(self, pipeline: Pipeline) -> Pipeline:
        table = dict(argument_for(self.lowering, "dep_table", self.method or ""))
        for first, then in self.edges:
            table[then] = [*table.get(then, ()), first]
        return SetArgument(self.lowering, "dep_table", table, self.method).apply(pipeline)

    def source(self) -> Change:
        table = f'$table["{self.method}"]' if self.method else "$table"
        lines = (
            f"{table}.setdefault({then.__name__}, []).append({first.__name__})" for first, then in self.edges
        )
        code = Snippet("\n".join(lines), snippet_of(self.edges).imports)
        return (
            NewStatement(
                self.lowering.site, code, borrowed={"table": Borrowed(self.lowering.site, "dep_table")}
            ),
        )

    def __str__(self) -> str:
        return " and ".join(f"`{first.__name__} → {then.__name__}` put back" for first, then in self.edges)


def constraint_remedies(pipeline: Pipeline, schedule: Schedule) -> Iterator[Edit]:
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls

    lowering = pipeline.lowering
    if lowering is None or not (given := lowering.value("dep_table")):
        return
    default = get_qnn_pass_manager_cls().get_passes_dependency_for_capture_program()
    passes = {each.__name__: each for then, firsts in default.items() for each in (then, *firsts)}
    edges = [(passes[first], passes[then]) for first, then in schedule.remedy or schedule.violated]
    advice = "Append to an entry of the table instead of assigning to it."
    yield RestoreConstraints(
        lowering, schedule.method if schedule.method in given else None, edges, advice=advice
    )
