"""Describe an order of passes that was solved from constraints."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from observatory.lens import Hook, ObservatoryError
from observatory.schema.passes import Edge, Schedule

_QNN_LAST = "ResolveDebugHandle"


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
    if moved := _moved_last(manager, members):
        schedule.moved_last, schedule.must_be_last = list(map(label, moved)), None
    yield
    schedule.order = schedule.as_run([label(member) for member in manager.passes])


def _moved_last(manager: Any, members: list[Any]) -> list[Any]:
    """Since ExecuTorch 1.7, QNN's manager moves some passes to the end. They are there from any order."""
    if (move := getattr(manager, "_move_terminal_passes_to_end", None)) is None:
        return []
    ends = zip(move(members)[::-1], move(members[::-1])[::-1], strict=True)
    return [one for one, _ in takewhile(lambda pair: pair[0] is pair[1], ends)][::-1]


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
    """Tries each remedy on the solver, since a dropped edge can move passes that it does not even name."""
    if not schedule.stragglers or not schedule.dropped:
        return []
    for edges in (*([edge] for edge in schedule.dropped), schedule.dropped):
        order = solve(schedule.passes, [*schedule.constraints, *edges])
        if order and not replace(schedule, order=order).stragglers:
            return edges
    return []


def solve(passes: list[str], edges: list[Edge]) -> list[str]:
    """Returns the order that torch's own solver gives, or an empty list if the constraints form a cycle."""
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
