"""Put a dropped constraint back into the user's table."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import Edit, Pipeline, Snippet
from observatory.pipeline.editing import Before, Together, snippet_of
from observatory.schema.passes import Schedule


def constraint_remedies(pipeline: Pipeline, schedule: Schedule) -> Iterator[Edit]:
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls

    lowering = pipeline.lowering
    if lowering is None or not (given := lowering.value("dep_table")):
        return
    default = get_qnn_pass_manager_cls().get_passes_dependency_for_capture_program()
    passes = {each.__name__: each for then, firsts in default.items() for each in (then, *firsts)}
    edges = [(passes[first], passes[then]) for first, then in schedule.remedy or schedule.violated]
    advice = "Append to an entry of the table instead of assigning to it."
    # Each method may have a table of its own.
    table = f'$it["{schedule.method}"]' if schedule.method in given else "$it"
    lines = (f"{table}.setdefault({then.__name__}, []).append({first.__name__})" for first, then in edges)
    restoring = Before(lowering, "dep_table", Snippet("\n".join(lines), snippet_of(edges).imports))
    words = " and ".join(f"`{first.__name__} → {then.__name__}` put back" for first, then in edges)
    yield Together([restoring], words, advice=advice)
