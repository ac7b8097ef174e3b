"""Define the records of passes, and of the schedules that put them in order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from observatory.schema.findings import Where
from observatory.schema.words import counted

PASS = "pass"
PIPELINE = "pipeline"
SCHEDULE = "schedule"


Edge = tuple[str, str]
"""An edge is the constraint that the first pass runs before the second."""


@dataclass
class Schedule:
    manager: str
    method: str
    passes: list[str] = field(default_factory=list)
    """They are in the order in which they were listed, which breaks the solver's ties."""
    constraints: list[Edge] = field(default_factory=list)
    default: list[Edge] | None = None
    """These are the backend's own constraints, where it has any."""
    order: list[str] = field(default_factory=list)
    """This is the solved order, inactive passes included. It is empty if there is no solution."""
    inactive: list[str] = field(default_factory=list)
    must_be_last: str | None = None
    remedy: list[Edge] = field(default_factory=list)
    """These are dropped constraints that, put back, make the solver give a valid order again."""
    table: str | None = None
    """This is the user's variable for the dependency table."""
    homes: dict[str, str] = field(default_factory=dict)
    """This gives the module from which each pass can be imported."""
    replaced_at: dict[str, Where] = field(default_factory=dict)
    """This gives the user's line that replaced a pass's entry in the table."""
    moved_last: list[str] = field(default_factory=list)
    """The manager puts these at the end, in this order, wherever the solver has placed them."""

    def as_run(self, solved: list[str]) -> list[str]:
        """Returns the order that the manager makes of the solver's."""
        return solved and [it for it in solved if it not in self.moved_last] + self.moved_last

    @property
    def dropped(self) -> list[Edge]:
        return [
            edge
            for edge in self.default or ()
            if edge not in self.constraints and set(edge) <= set(self.passes)
        ]

    @property
    def added(self) -> list[Edge]:
        return [] if self.default is None else [edge for edge in self.constraints if edge not in self.default]

    @property
    def active(self) -> list[str]:
        return [name for name in self.order if name not in self.inactive]

    @property
    def stragglers(self) -> list[str]:
        """Returns the passes after the one that must be last."""
        active = self.active
        return active[active.index(self.must_be_last) + 1 :] if self.must_be_last in active else []

    @property
    def violated(self) -> list[Edge]:
        """Returns the dropped constraints for want of which two active passes now run the other way round."""
        place = {name: index for index, name in enumerate(self.active)}
        backwards = [(then, first) for first, then in self.default or ()]

        def breaks(first: str, then: str) -> bool:
            earlier = [place[name] for name in reachable(first, backwards) if name in place]
            later = [place[name] for name in reachable(then, self.default or ()) if name in place]
            is_reversed = self.order.index(first) > self.order.index(then)
            return is_reversed and max(earlier, default=-1) > min(later, default=len(place))

        return [edge for edge in self.dropped if self.order and breaks(*edge)]

    def summary(self) -> str:
        changes = (
            f"{len(edges)} {what}"
            for what, edges in (("added", self.added), ("dropped", self.dropped))
            if edges
        )
        return ", ".join((counted(len(self.constraints), "constraint"), *changes))


def reachable(start: str, edges: Iterable[Edge]) -> list[str]:
    """Returns `start`, and everything that the edges lead to from it."""
    edges, found = list(edges), [start]
    for name in found:
        for first, then in edges:
            if first == name and then not in found:
                found.append(then)
    return found
