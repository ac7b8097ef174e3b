"""Define what a session holds, as it is read back: records, their failures, and the regions around them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from observatory.archive import codec, migration
from observatory.archive.rows import RecordRow
from observatory.schema.failures import Failure, Site
from observatory.schema.findings import STAGES, Where
from observatory.schema.graph import Graph
from observatory.schema.printable import printable

if TYPE_CHECKING:
    from observatory.archive.session import StoredSession

T = TypeVar("T")


class Record:
    """A record is one thing that happened."""

    def __init__(self, session: StoredSession, row: RecordRow, status: str) -> None:
        self._session = session
        self._row = row
        self.id = row.id
        self.name = row.name
        self.kind = row.kind
        self.lens = row.lens
        self.parent = row.parent
        """This is the id of the record during which this one happened."""
        self.status = status
        """One of ok, failed and interrupted; or running, while its session is."""
        self.started = row.started_ns / 1e9
        """This counts the seconds after the session began."""
        self.seconds = None if row.duration_ns is None else row.duration_ns / 1e9

    def __repr__(self) -> str:
        return f"<Record {self.id} {self.name!r} in {'/'.join(self.region) or 'the session'}, {self.status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._row == other._row

    def __hash__(self) -> int:
        return hash(self._row)

    @functools.cached_property
    def _body(self) -> dict[str, Any]:
        return self._session._reader.body(self._row.body)

    @property
    def region(self) -> tuple[str, ...]:
        """Returns the names of the regions around it, outermost first."""
        return self._session._region_path(self._row.region)

    @property
    def stage(self) -> str | None:
        return next((name for name in reversed(self.region) if name in STAGES), None)

    @property
    def summary(self) -> str:
        return str(self._body.get("summary", ""))

    @property
    def site(self) -> Site | None:
        """Returns the user's line that set it off."""
        return codec.structure(Site, self._body["site"]) if "site" in self._body else None

    @property
    def error(self) -> Failure | None:
        return codec.structure(Failure, self._body["error"]) if "error" in self._body else None

    @property
    def sources(self) -> list[int]:
        """Returns the ids of the records whose products this one consumed."""
        return list(self._body.get("sources", ()))

    @functools.cached_property
    def data(self) -> Any:
        """Returns whatever its lens stored, as dicts, lists, text and numbers."""
        return migration.record_data(self.lens, self.kind, self._session._reader.data(self._body))

    def read(self, shape: type[T]) -> T:
        """Returns `data` as the dataclass that it was stored from."""
        return codec.structure(shape, self.data)

    @property
    def log(self) -> str:
        return self._session._reader.log(self.id)

    @property
    def graphs(self) -> dict[str, Graph]:
        """Returns the graphs that it produced, by method."""
        return {method: self._session._graph(key) for method, key in self._keys("graphs").items()}

    @property
    def before(self) -> dict[str, Graph]:
        """Returns the graphs that it was given, by method."""
        return {method: self._session._graph(key) for method, key in self._keys("before").items()}

    @property
    def graph(self) -> Graph | None:
        """Returns the first of `graphs`."""
        return next((self._session._graph(key) for key in self._keys("graphs").values()), None)

    def _keys(self, side: str) -> dict[str, str]:
        return dict(self._body.get(side, {}))

    @property
    def children(self) -> list[Record]:
        return self._session._find(parent=self.id, after=self.id)

    def ancestors(self) -> list[Record]:
        """Returns the records during which this one happened, innermost first."""
        if self.parent is None:
            return []
        parent = self._session.record(self.parent)
        return [parent, *parent.ancestors()]

    @property
    def root(self) -> Record:
        """Returns the call that the user made: the outermost ancestor, or this record."""
        return (self, *self.ancestors())[-1]

    def lineage(self) -> list[Record]:
        """Returns every record from which this one's input descends, newest first."""
        found: dict[int, Record] = {}
        waiting = self.sources
        while waiting:
            if (source := waiting.pop()) not in found:
                found[source] = self._session.record(source)
                waiting += found[source].sources
        return sorted(found.values(), key=lambda record: -record.id)

    def where(self) -> Where:
        """Returns the node at which it failed if that is known, and otherwise the call site."""
        if self.error and self.error.where != Where():
            return self.error.where
        return self.site.where if self.site else Where()


@dataclass
class Region:
    """A region is a named group of records and regions. A session's tree is the region that has the session's name."""

    name: str
    children: list[Region | Record] = field(default_factory=list)
    """These are in the order in which they began. Records that happened during another are its `children`."""

    def __getitem__(self, name: str) -> Region | Record:
        for child in self.children:
            if child.name == name:
                return child
        raise KeyError(f"{self.name!r} holds no {name!r}")

    def __iter__(self) -> Iterator[Region | Record]:
        return iter(self.children)

    def __str__(self) -> str:
        return printable("\n".join((self.name, *self._lines())))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _lines(self) -> Iterator[str]:
        for child in self.children:
            branch, stem = ("└── ", "    ") if child is self.children[-1] else ("├── ", "│   ")
            if isinstance(child, Region):
                yield f"{branch}{child.name}/"
                yield from (stem + line for line in child._lines())
            else:
                yield f"{branch}{child.name}" + ("" if child.status == "ok" else f" ({child.status})")


def grow_tree(name: str, records: list[Record]) -> Region:
    """Regions come from the records in them, so none is empty."""
    regions: dict[tuple[str, ...], Region] = {(): Region(name)}

    def region_at(path: tuple[str, ...]) -> Region:
        if path not in regions:
            regions[path] = Region(path[-1])
            region_at(path[:-1]).children.append(regions[path])
        return regions[path]

    for record in records:
        if record.parent is None:
            region_at(record.region).children.append(record)
    return regions[()]
