"""An order of passes that was solved from constraints."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from observatory.lens import Hook, ObservatoryError, counted

PASS = "pass"
PIPELINE = "pipeline"
SCHEDULE = "schedule"

Edge = tuple[str, str]
"""The constraint that the first runs before the second."""

_QNN_LAST = "ResolveDebugHandle"


@dataclass
class Schedule:
    manager: str
    method: str
    passes: list[str] = field(default_factory=list)
    """In the order in which they were listed, which breaks the solver's ties."""
    constraints: list[Edge] = field(default_factory=list)
    default: list[Edge] | None = None
    """The backend's own constraints, where it has any."""
    order: list[str] = field(default_factory=list)
    """As solved, inactive passes included. Empty if there is no solution."""
    inactive: list[str] = field(default_factory=list)
    must_be_last: str | None = None
    remedy: list[Edge] = field(default_factory=list)
    """Dropped constraints that, put back, make the solver give a valid order again."""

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
        """The passes after the one that must be last."""
        active = self.active
        return active[active.index(self.must_be_last) + 1 :] if self.must_be_last in active else []

    @property
    def violated(self) -> list[Edge]:
        """The dropped constraints for want of which two active passes now run the other way round."""
        place = {name: index for index, name in enumerate(self.active)}
        backwards = [(then, first) for first, then in self.default or ()]

        def breaks(first: str, then: str) -> bool:
            earlier = [place[name] for name in reachable(first, backwards) if name in place]
            later = [place[name] for name in reachable(then, self.default or ()) if name in place]
            return self.order.index(first) > self.order.index(then) and max(earlier, default=-1) > min(
                later, default=len(place)
            )

        return [edge for edge in self.dropped if self.order and breaks(*edge)]

    def summary(self) -> str:
        changes = (
            f"{len(edges)} {what}"
            for what, edges in (("added", self.added), ("dropped", self.dropped))
            if edges
        )
        return ", ".join((counted(len(self.constraints), "constraint"), *changes))


def reachable(start: str, edges: Iterable[Edge]) -> list[str]:
    """`start`, and everything that the edges lead to from it."""
    edges, found = list(edges), [start]
    for name in found:
        found += [
            then
            for then in dict.fromkeys(then for first, then in edges if first == name)
            if then not in found
        ]
    return found


def name_of(member: Any) -> str:
    member = inspect.unwrap(member)
    member = getattr(member, "func", member)
    return str(getattr(member, "__name__", type(member).__name__))


def follow(manager: Any, schedule: Schedule) -> Hook:
    """Fills `schedule` in from a `torch.fx` pass manager, around its `solve_constraints`."""
    members, seen = list(manager.passes), Counter[str]()
    for name in map(name_of, members):
        seen[name] += 1
        schedule.passes.append(name if seen[name] == 1 else f"{name} #{seen[name]}")

    def label(member: Any) -> str:
        return schedule.passes[members.index(member)] if member in members else name_of(member)

    pairs = (pair for constraint in manager.constraints for pair in _pairs(constraint, members))
    schedule.constraints = list(dict.fromkeys((label(first), label(then)) for first, then in pairs))
    yield
    schedule.order = [label(member) for member in manager.passes]


def _pairs(constraint: Any, members: list[Any]) -> Iterator[tuple[Any, Any]]:
    closed_over = inspect.getclosurevars(constraint).nonlocals if inspect.isfunction(constraint) else {}
    if closed_over.keys() == {"this", "that"}:
        yield closed_over["this"], closed_over["that"]
    else:
        yield from ((b, a) for a in members for b in members if a != b and not constraint(a, b))


def for_qnn(manager: Any, method: str) -> Schedule:
    table = manager.get_passes_dependency_for_capture_program()
    default = [(name_of(this), name_of(that)) for that, these in table.items() for this in these]
    return Schedule(type(manager).__name__, method, default=default, must_be_last=_QNN_LAST)


def inactive_jobs(jobs: Mapping[Any, Any]) -> list[str]:
    return [name_of(job) for job, settings in jobs.items() if not settings.get("activate", True)]


def remedy_for(schedule: Schedule) -> list[Edge]:
    """Tried on the solver, since a dropped edge can move passes that it does not even name."""
    if not schedule.stragglers or not schedule.dropped:
        return []
    for edges in (*([edge] for edge in schedule.dropped), schedule.dropped):
        order = solve(schedule.passes, [*schedule.constraints, *edges])
        if order and not replace(schedule, order=order).stragglers:
            return edges
    return []


def solve(passes: list[str], edges: list[Edge]) -> list[str]:
    """The order that torch's own solver gives, or an empty list if the constraints form a cycle."""
    try:
        from torch.fx.passes.infra.pass_manager import PassManager, this_before_that_pass_constraint
    except ImportError:
        raise ObservatoryError("Solving another order takes torch, which is not installed here.") from None
    manager = PassManager(list(passes), [this_before_that_pass_constraint(*edge) for edge in edges])
    try:
        manager.solve_constraints()
    except RuntimeError:
        return []
    return list(manager.passes)
