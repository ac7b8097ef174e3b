"""What differs between sessions."""

from __future__ import annotations

import difflib
import functools
import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from observatory.analysis.asking import ask
from observatory.analysis.metrics import Metric
from observatory.errors import ObservatoryError
from observatory.findings import SEVERITIES, Finding
from observatory.graphs.diff import diff
from observatory.records import Record
from observatory.sessions import Archive, Session, Shown
from observatory.views.types import Diff, Facts, GraphPlace, Table, Tone, View

if TYPE_CHECKING:
    import pandas


class Comparison(Shown):
    """Two or more sessions, each set against the first. Displays as the explorer."""

    _comparing = True

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(labels(self.sessions))}>"

    def to_frame(self) -> pandas.DataFrame:
        """Every version, option and figure, with a column for each session."""
        import pandas

        rows = [[*key, *values] for key, values in _side_by_side(self.sessions).items()]
        return pandas.DataFrame(rows, columns=["section", "name", *labels(self.sessions)])

    def _shown(self) -> list[Session]:
        return self.sessions


def compare(*runs: Session | Archive | str | os.PathLike[str]) -> Comparison:
    """Compare sessions. An archive stands for its newest session, or, given alone, for all of them.

    `"run.obs:NAME"` picks a session of an archive by name.
    """
    opened = [run if isinstance(run, (Session, Archive)) else open_named(os.fspath(run)) for run in runs]
    if len(opened) == 1 and isinstance(opened[0], Archive):
        opened = list(opened[0])
    if len(opened) < 2:
        raise ObservatoryError(
            "A comparison needs two sessions, and this is one." if opened else "Nothing to compare."
        )
    return Comparison([run if isinstance(run, Session) else run[-1] for run in opened])


def open_named(address: str) -> Session | Archive:
    path, _, name = address.rpartition(":")
    if not os.path.exists(address) and os.path.isfile(path):
        session: Session = Archive(path)[name]
        return session
    return Archive(address)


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
    for lens in session._lenses().values():
        metrics += ask(functools.partial(lens.metrics, session))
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
    figures = _side_by_side(sessions)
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
                f"Graphs of {names[index]}": _in_words(parting, names[0])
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
        if parting and parting[0] and parting[1]:
            left, right = _place(0, parting[0], names[0]), _place(index, parting[1], names[index])
            yield Diff(f"Where the graphs of {names[0]} and {names[index]} part", left, right)


def _side_by_side(sessions: list[Session]) -> dict[tuple[str, str], list[Any]]:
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
    rows = [
        [start + 1, ", ".join(left[start:end]), ", ".join(right[other_start:other_end])]
        for change, start, end, other_start, other_end in difflib.SequenceMatcher(
            None, left, right, False
        ).get_opcodes()
        if change != "equal"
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
    last = None
    for record in made:
        graph = record.graph
        if graph is not None and (last is None or not graph.same_as(last)):
            yield record
        last = graph


def _parting(first: Session, second: Session) -> tuple[Record | None, Record | None] | None:
    for left, right in itertools.zip_longest(_graph_changes(first), _graph_changes(second)):
        if not (left and right and left.graph and right.graph and left.graph.same_as(right.graph)):
            return left, right
    return None


def _in_words(parting: tuple[Record | None, Record | None] | None, first_name: str) -> str:
    if parting is None:
        return f"the same as those of {first_name} at every step"
    left, right = parting
    if left is None or right is None:
        return f"the same until one goes on alone with {next(filter(None, parting)).name}"
    assert left.graph is not None and right.graph is not None
    at = right.name if left.name == right.name else f"{right.name}, where {first_name} has {left.name}"
    return f"part at {at} ({diff(left.graph, right.graph)} nodes)"


def _place(index: int, record: Record, name: str) -> GraphPlace:
    method, key = next(iter(record._keys("graphs").items()))
    return GraphPlace(index, record.id, method, key, f"{name}: {record.name}")
