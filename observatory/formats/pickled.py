"""Read the graphs of an ETRecord or a `.pt2`. Loading either can run code that is in it, so a worker does that."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from observatory.errors import ObservatoryError
from observatory.recording.snapshot import Snapshots, programs_in
from observatory.recording.worker import confined
from observatory.schema.graph import Graph

_SECONDS = 1800
"""A large model's graphs take minutes to load, so the limit only stops a hang."""


@dataclass
class Pickled:
    graphs: dict[str, dict[str, Graph]] = field(default_factory=dict)
    """The graphs are kept by stage, and then by method."""
    handles: dict[str, dict[int, int]] = field(default_factory=dict)
    """For each method's instructions, this has their debug handles in the `EDGE` graphs."""


EXPORTED, EDGE = "exported program", "edge program"


def kind_of_zip(path: Path) -> str | None:
    """Tells an ETRecord from a `.pt2` by the names in the zip file alone."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise ObservatoryError("it is a zip file that is cut short or damaged") from None
    if "ETRECORD_V0" in names:
        return "an ETRecord"
    return "a .pt2" if names & {"archive_format", "serialized_exported_program.json"} else None


def read_pickled(path: Path) -> Pickled:
    outcome = confined(lambda: _load(path), _SECONDS)
    if not outcome.results:
        raise ObservatoryError(f"the process that loads it {outcome}")
    return outcome.results[0]


def _load(path: Path) -> Iterator[Pickled]:
    import torch

    pickled = Pickled()
    stages: dict[str, Any]
    if kind_of_zip(path) == "a .pt2":
        stages = {EXPORTED: torch.export.load(path)}
    else:
        from executorch.devtools.etrecord import parse_etrecord

        record = parse_etrecord(str(path))
        stages = {
            EXPORTED: record.exported_program,
            EDGE: record.edge_dialect_program,
            **(record.graph_map or {}),
        }
        for method, handles in (record._debug_handle_map or {}).items():
            # A delegate's instruction has a list of them.
            pickled.handles[method] = {int(at): it for at, it in handles.items() if isinstance(it, int)}
    for stage, value in stages.items():
        if programs := programs_in(value):
            pickled.graphs[stage] = {method: Snapshots().take(it) for method, it in programs.items()}
    yield pickled


def with_places(graph: Graph, method: str, pickled: Pickled) -> Graph:
    """Returns a `.pte`'s instructions with the modules and source lines that its ETRecord knows."""
    handles = pickled.handles.get(method, {})
    edge = {
        node.handle: node for node in pickled.graphs.get(EDGE, {}).get(method, ()) if node.role != "getitem"
    }
    nodes = list(graph)
    for index, node in enumerate(nodes):
        origin = edge.get(handles.get(node.handle, -1))
        # The same operator, as another overload. Otherwise the record is of another program.
        if origin and node.op.split(".")[:2] == origin.op.split(".")[:2]:
            nodes[index] = node._replace(
                module=origin.module, module_type=origin.module_type, source=origin.source, code=origin.code
            )
    return Graph(nodes)
