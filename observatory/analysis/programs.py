"""Find a recorded program, what it was made from, its accuracy checks and its nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.delegation import PARTITION
from observatory.schema.export import EXPORT
from observatory.schema.graph import Node
from observatory.schema.ladder import LADDER, Ladder
from observatory.schema.programs import PROGRAM
from observatory.schema.transforms import EXPORT_LLM, TRANSFORM, Transform

_USUAL_SECONDS = 30.0
"""The lenses' time limits suit a pipeline that takes up to this long."""


def program_with(session: ReadableSession, digest: str, data_digest: str = "") -> Record | None:
    """Returns the newest `to_executorch` of the session that made these very bytes.

    Models whose weights are external may have the same `.pte`, and then the `.ptd` tells them apart.
    """
    made = reversed(session.find(PROGRAM, status="ok")) if digest else ()
    alike = [it for it in made if it.data.get("digest") == digest]
    with_the_data = [it for it in alike if data_digest in it.data.get("data_digests", ())]
    return next(iter(with_the_data or alike), None)


def ladders(session: ReadableSession) -> list[tuple[Record, Ladder]]:
    return [(record, record.read(Ladder)) for record in session.find(LADDER)]


def exporter_of(record: Record) -> str:
    """Returns the exporter that the record's model went through, or an empty string."""
    transforms = (it for it in record.lineage() if it.kind == TRANSFORM and it.data["setting"])
    return next((it.read(Transform).exporter for it in transforms), "")


def came_from_export_llm(record: Record) -> bool:
    return exporter_of(record) == EXPORT_LLM


def records_behind(record: Record) -> list[Record]:
    """Returns the record, the user's call that it is part of, and all that either was made from."""
    return [it for start in (record, record.root) for it in (start, *start.lineage())]


def calls_behind(record: Record) -> set[Record]:
    """Returns the user's own calls that led to a record."""
    return {it.root for it in records_behind(record)}


def seconds_behind(record: Record) -> float:
    """Returns how long the user's own calls took to get there. One that they interrupted may have hung."""
    return sum(it.seconds or 0 for it in calls_behind(record) if it.status != "interrupted")


def slowness_of(record: Record) -> float:
    """Returns how many times longer than usual a trial of these calls may take, so that a long lowering is no hang."""
    return max(1.0, seconds_behind(record) / _USUAL_SECONDS)


def partitionings_behind(session: ReadableSession, record: Record) -> list[Record]:
    """Returns the partitioners' choices that went into a lowering or a program."""
    family = {each.root.id for each in (record, *record.root.lineage())}
    return [it for it in session.find(PARTITION) if it.root.id in family]


def line_that_built(record: Record, modules: Iterable[str]) -> dict[str, str]:
    """Returns `file:line` for those of the modules that are, or are in, the layers of a top-level Sequential."""
    exports = (it for it in records_behind(record) if it.kind == EXPORT)
    known = [lines for export in exports if (lines := export.data.get("built_at"))]
    if not known or any(lines != known[0] for lines in known):  # Several models may have the same paths.
        return {}
    found = {}
    for module in modules:
        path = module
        while path and path not in known[0]:
            path = path.rpartition(".")[0]
        if path:
            found[module] = known[0][path]
    return found


def nodes_calling(program: Record, kernel: str) -> Iterator[Node]:
    """Yields the nodes of a program's graphs that call a kernel such as `aten::add.out`."""
    op = kernel.replace("::", ".")
    for graph in program.graphs.values():
        yield from (node for node in graph if node.op in (op, f"{op}.default"))
