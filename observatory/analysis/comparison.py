"""What differs between sessions."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from observatory.analysis.asking import ask
from observatory.analysis.diff import diff
from observatory.archive.records import Record
from observatory.schema.findings import SEVERITIES, Finding
from observatory.schema.graph import Graph
from observatory.schema.metrics import Metric
from observatory.schema.views import Diff, Facts, GraphPlace, Table, Tone, View

if TYPE_CHECKING:
    from observatory.sessions import Session


def labels(sessions: list[Session]) -> list[str]:
    """The shortest names that tell the sessions apart."""
    for names in (
        [session.name for session in sessions],
        [f"{session.path.name}: {session.name}" for session in sessions],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{number}: {session.name}" for number, session in enumerate(sessions, 1)]


def metrics_of(session: Session) -> dict[tuple[str, str], Metric]:
    info = session.info
    metrics = [Metric("Versions", name, version) for name, version in (info["versions"] or {}).items()]
    metrics.append(Metric("Versions", "platform", info["platform"] or ""))
    metrics.append(Metric("Outcome", "status", "ok" if session.status == "running" else session.status))
    for lens in session._lenses().values():
        metrics += ask(functools.partial(lens.metrics, session), Metric)
    return {(metric.section, metric.name): metric for metric in metrics}


def regressions(session: Session, baseline: Session) -> list[tuple[Metric, Metric]]:
    """Each figure that got worse by more than its tolerance, with what it was."""
    before = metrics_of(baseline)
    return [
        (now, before[key])
        for key, now in metrics_of(session).items()
        if key in before and now.regressed_from(before[key])
    ]


def comparison_views(sessions: list[Session]) -> Iterator[View]:
    names = labels(sessions)
    figures = side_by_side(sessions)
    differing = {key: values for key, values in figures.items() if len(set(map(str, values))) > 1}
    partings = {index: _parting(sessions[0], sessions[index]) for index in range(1, len(sessions))}
    sections = dict.fromkeys(section for section, _ in figures)
    changed = dict.fromkeys(section for section, _ in differing)
    yield Facts(
        "What differs",
        {
            "Differs": ", ".join(changed) or "no version, option or figure",
            "The same": ", ".join(section for section in sections if section not in changed) or "nothing",
            **{
                f"Graphs of {names[index]}": _in_words(parting, names[0], names[index])
                for index, parting in partings.items()
            },
        },
    )
    yield _findings_table(sessions, names)
    for section in changed:
        rows = [[name, *values] for (within, name), values in differing.items() if within == section]
        yield Table(section, ["", *names], rows, note="Only rows that differ are listed.")
    for index, parting in partings.items():
        yield from _pass_order(sessions[0], sessions[index], names[0], names[index])
        if parting and parting.left and parting.right:
            left = _place(0, parting.left, parting.methods[0], names[0])
            right = _place(index, parting.right, parting.methods[1], names[index])
            yield Diff(f"Where the graphs of {names[0]} and {names[index]} part", left, right)


def side_by_side(sessions: list[Session]) -> dict[tuple[str, str], list[Any]]:
    tables = [metrics_of(session) for session in sessions]
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: [table[key].value if key in table else None for table in tables] for key in keys}


def _findings_table(sessions: list[Session], names: list[str]) -> Table:
    found: dict[tuple[str, str], dict[int, Finding]] = {}
    for index, session in enumerate(sessions):
        for finding in session._findings():
            found.setdefault((finding.code, finding.where.module or ""), {}).setdefault(index, finding)
    rows: list[list[Any]] = []
    tones: list[Tone] = []
    for (code, module), each in found.items():
        worst = min(each.values(), key=lambda finding: SEVERITIES.index(finding.severity))
        rows.append(
            [worst.title, code, module, *(each[i].severity if i in each else "" for i in range(len(names)))]
        )
        tones.append("muted" if worst.severity == "note" else worst.severity)
    return Table("Findings", ["finding", "code", "module", *names], rows, tones=tones)


def _pass_order(first: Session, second: Session, first_name: str, second_name: str) -> Iterator[Table]:
    left, right = ([record.name for record in session.find("pass")] for session in (first, second))
    changes = difflib.SequenceMatcher(None, left, right, autojunk=False).get_opcodes()
    rows = [
        [start + 1, *pair]
        for change, start, end, other_start, other_end in changes
        if change != "equal"
        for pair in itertools.zip_longest(left[start:end], right[other_start:other_end], fillvalue="")
    ]
    if rows:
        note = f"{len(left)} passes against {len(right)}. Stretches that both ran in the same order are left out."
        yield Table(
            f"Pass order of {second_name}",
            ["at pass", f"only {first_name}", f"only {second_name}"],
            rows,
            note=note,
        )


def _graph_changes(session: Session) -> Iterator[Record]:
    """The records that left another graph than the one before, in the order in which they finished."""
    made = [record for record in session.find() if record.kind != "inference" and record._keys("graphs")]
    made.sort(key=lambda record: record.started + (record.seconds or 0))
    last: dict[str, Graph] = {}
    for record in made:
        graphs = record.graphs
        if not all(method in last and graph.same_as(last[method]) for method, graph in graphs.items()):
            yield record
        last |= graphs


class _Parting(NamedTuple):
    """A side is None where that session had come to its end, and both are where neither has a graph."""

    left: Record | None
    right: Record | None
    methods: tuple[str, str] = ("", "")


def _parting(first: Session, second: Session) -> _Parting | None:
    parting: _Parting | None = _Parting(None, None)
    for left, right in itertools.zip_longest(_graph_changes(first), _graph_changes(second)):
        if left is None or right is None:
            return _Parting(left, right)
        ours, theirs = left.graphs, right.graphs
        if ours.keys() != theirs.keys() and len(ours) + len(theirs) > 2:
            return _Parting(left, right, (next(iter(ours)), next(iter(theirs))))
        for method, graph in ours.items():
            other = method if method in theirs else next(iter(theirs))
            if not graph.same_as(theirs[other]):
                return _Parting(left, right, (method, other))
        parting = None
    return parting


def _in_words(parting: _Parting | None, first_name: str, name: str) -> str:
    if parting is None:
        return f"the same as those of {first_name} at every step"
    left, right, (ours, theirs) = parting
    if left is None or right is None:
        alone = left or right
        if alone is None:
            return "none were recorded"
        return f"the same until {first_name if left else name} goes on alone with {alone.name}"
    at = right.name if left.name == right.name else f"{right.name}, where {first_name} has {left.name}"
    change = diff(left.graphs[ours], right.graphs[theirs])
    within = f" of {theirs}" if len(right.graphs) > 1 else ""
    return f"part at {at} ({f'{change} nodes{within}' if change else 'other methods'})"


def _place(index: int, record: Record, method: str, name: str) -> GraphPlace:
    return GraphPlace(index, record.id, method, record._keys("graphs")[method], f"{name}: {record.name}")
