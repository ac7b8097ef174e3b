"""Show where a run's time goes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from observatory.lens import Facts, Link, Overlay, Span, Table, View, counted, duration
from observatory.schema.profile import CPU, Operator, Profile

_MOST_ROWS = 2000
"""A longer table would make the report large, and its last rows take next to no time."""
_ESTIMATE = (
    "The backend counts cycles: an operator's ms is its share of them, and fused operators count as one."
)


def profile_views(profile: Profile, note: str = "") -> Iterator[View]:
    if profile.problem:
        yield Facts("Profile", {"From": profile.source, "Unavailable": profile.problem}, note=note)
        return
    on_cpu = profile.outside_ms
    facts = {
        "From": profile.source,
        "Method": profile.method,
        "Run time": duration(profile.total_ms / 1e3),
        "Median of": profile.runs > 1 and f"the last {profile.runs_used} of {counted(profile.runs, 'run')}",
        "CPU fallbacks": profile.delegates and f"{duration(on_cpu / 1e3)}, {profile.share(on_cpu)}%",
        "Graph": profile.program is None and "unavailable: no program of this session fits",
    }
    stand_in = f"Times are not a phone's: {profile.label}. " if profile.label else ""
    yield Facts("Profile", {name: value for name, value in facts.items() if value}, note=stand_in + note)
    if profile.delegates:
        yield _by_delegate(profile)
    if profile.operators:
        yield _by_operator(profile)
        yield _grouped(profile, "operator type", lambda it: it.op or re.sub(r"( #|_)\d+$", "", it.name))
    if any(it.module for it in profile.operators):
        yield _grouped(profile, "module", lambda it: it.module or ("(top level)" if it.node else "(no node)"))
    figures = [
        [it.instruction, name, value] for it in profile.delegates for name, value in it.figures.items()
    ]
    if figures:
        yield Table("The backend's own figures", ["instruction", "figure", "value"], figures)


def _link(profile: Profile, node: str) -> Link | None:
    return Link(profile.program, node, profile.method) if profile.program and node else None


def _by_delegate(profile: Profile) -> Table:
    calls, kernels = profile.delegates, profile.kernels
    rows: list[tuple[str, int | None, float]] = [
        (f"{call.backend}, instruction {call.instruction}", len(profile.inside(call)) or None, call.ms)
        for call in calls
    ]
    rows.append(("CPU fallbacks", len(kernels), profile.outside_ms))
    rows.append(("the runtime itself", None, max(0.0, profile.total_ms - sum(ms for *_, ms in rows))))
    return Table(
        "Time by delegate",
        ["part", "operators", "ms", "%"],
        [[*row, profile.share(row[-1])] for row in rows],
        [*(_link(profile, call.node) for call in calls), None, None],
        [*[None] * len(calls), "warning" if kernels else "muted", "muted"],
        bars=["ms"],
    )


def _by_operator(profile: Profile) -> Table:
    slowest = sorted(profile.operators, key=lambda it: -it.ms)[:_MOST_ROWS]
    columns, notes = ["operator", "module", "runs on", "ms", "%"], []
    if any(it.cycles is not None for it in slowest):
        columns.append("cycles")
        notes.append(_ESTIMATE)
    if len(slowest) < len(profile.operators):
        notes.append(f"The slowest {len(slowest):,} of {len(profile.operators):,}.")
    rows = [[it.name, it.module, it.backend, it.ms, profile.share(it.ms), it.cycles] for it in slowest]
    return Table(
        "Time by operator",
        columns,
        [row[: len(columns)] for row in rows],
        [_link(profile, it.node) for it in slowest],
        ["warning" if it.backend == CPU and profile.delegates else None for it in slowest],
        bars=["ms"],
        note=" ".join(notes),
    )


def _grouped(profile: Profile, what: str, key: Callable[[Operator], str]) -> Table:
    groups: dict[str, list[Operator]] = {}
    for operator in sorted(profile.operators, key=lambda it: -it.ms):
        groups.setdefault(key(operator), []).append(operator)
    sums = ((sum(it.ms for it in group), name) for name, group in groups.items())
    totals = sorted(sums, reverse=True)[:_MOST_ROWS]
    rows = [
        [
            name,
            len(groups[name]),
            ms,
            profile.share(ms),
            sum(it.ms for it in groups[name] if it.backend == CPU),
        ]
        for ms, name in totals
    ]
    columns = [what, "operators", "ms", "%"]
    if profile.delegates:
        columns.append("ms in CPU fallbacks")
    links = [_link(profile, groups[name][0].node) for _, name in totals]
    return Table(f"Time by {what}", columns, [row[: len(columns)] for row in rows], links, bars=["ms"])


def overlay(profile: Profile) -> Overlay:
    """A delegate keeps whatever of its time no node inside it accounts for, so that a folded sum is right."""
    values = {it.node: it.ms for it in profile.operators if it.node}
    for call in profile.delegates:
        if call.node:
            values[call.node] = max(0.0, call.ms - sum(it.ms for it in profile.inside(call) if it.node))
    return Overlay(
        "Run time", values, profile.method, "ms", note=profile.label and f"Not a phone's: {profile.label}."
    )


def spans(profile: Profile, start: float) -> Iterator[Span]:
    """Lays one typical run end to end, since the device's clock is not the session's."""
    lane = f"operators ({profile.label})" if profile.label else "operators"
    for part in profile.parts:
        if isinstance(part, Operator):
            yield Span(
                _label(part), start, part.ms / 1e3, lane, tone="warning" if profile.delegates else None
            )
        else:
            yield Span(part.backend, start, part.ms / 1e3, lane)
            inner, at = profile.inside(part), start
            # Perfetto drops a slice that sticks out of its parent, even by rounding.
            scale = min(1.0, 0.999 * part.ms / (sum(it.ms for it in inner) or 1)) / 1e3
            for operator in inner:
                yield Span(_label(operator), at, max(0.0, operator.ms * scale - 2e-9), lane)
                at += operator.ms * scale
        start += part.ms / 1e3 + 2e-9


def _label(operator: Operator) -> str:
    return f"{operator.name} ({operator.module})" if operator.module else operator.name
