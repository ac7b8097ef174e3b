"""Find a recorded program, and the nodes in it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from observatory.archive.records import Record
from observatory.schema.graph import Node
from observatory.schema.programs import PROGRAM

if TYPE_CHECKING:
    from observatory.sessions import Session


def program_with(session: Session, digest: str) -> Record | None:
    """The newest `to_executorch` of the session that made these very bytes."""
    made = reversed(session.find(PROGRAM, status="ok")) if digest else ()
    return next((record for record in made if record.data.get("digest") == digest), None)


def nodes_calling(program: Record, kernel: str) -> Iterator[Node]:
    """The nodes of a program's graphs that call a kernel such as `aten::add.out`."""
    op = kernel.replace("::", ".")
    for graph in program.graphs.values():
        yield from (node for node in graph if node.op in (op, f"{op}.default"))
