"""Work out what differs between sessions."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from observatory.analysis.asking import ask
from observatory.analysis.layer_changes import changed_rows
from observatory.analysis.layers import newest_layers
from observatory.analysis.readable import ReadableSession
from observatory.analysis.stages import paired_stages, parting_of, pass_order, stage_table
from observatory.archive.records import Record
from observatory.schema.findings import SEVERITIES, Finding
from observatory.schema.metrics import Metric
from observatory.schema.views import Diff, Facts, GraphPlace, Table, Tone, View

S = TypeVar("S", bound=ReadableSession)

_TOO_FEW = "These vary from run to run, and so few runs do not show a difference."


def labels(sessions: Sequence[ReadableSession]) -> list[str]:
    """Returns the shortest names that tell the sessions apart."""
    for names in (
        [session.name for session in sessions],
        [f"{session.path.name}: {session.name}" for session in sessions],
    ):
        if len(set(names)) == len(names):
            return names
    return [f"{number}: {session.name}" for number, session in enumerate(sessions, 1)]


def metrics_of(session: ReadableSession) -> dict[tuple[str, str], Metric]:
    info = session.info
    metrics = [Metric("Versions", name, version) for name, version in (info["versions"] or {}).items()]
    metrics.append(Metric("Versions", "platform", info["platform"] or ""))
    metrics.append(Metric("Outcome", "status", session.status))
    for lens in session._lenses().values():
        metrics += ask(functools.partial(lens.metrics, session), Metric)
    return {(metric.section, metric.name): metric for metric in metrics}


def regressions(session: ReadableSession, baseline: ReadableSession) -> list[tuple[Metric, Metric]]:
    """Returns each figure that got worse by more than its tolerance, with what it was."""
    before = metrics_of(baseline)
    return [
        (now, before[key])
        for key, now in metrics_of(session).items()
        if key in before and now.regressed_from(before[key])
    ]


def worst_first(sessions: Sequence[S]) -> list[S]:
    def health(session: ReadableSession) -> tuple[int, bool]:
        severities = (SEVERITIES.index(finding.severity) for finding in session._findings())
        return min([SEVERITIES.index("note"), *severities]), session.status in ("ok", "running")

    return sorted(sessions, key=health)


def comparison_views(sessions: Sequence[ReadableSession]) -> Iterator[View]:
    names = labels(sessions)
    tables = [metrics_of(session) for session in sessions]
    figures = _values_by_key(tables)
    verdicts = {key: _differs([table.get(key) for table in tables]) for key in figures}
    sections = dict.fromkeys(section for section, _ in figures)
    changed = dict.fromkeys(section for (section, _), differs in verdicts.items() if differs)
    changed_layers = list(_changed_layers(sessions, names))
    differing = {**changed, **({"Layers": None} if changed_layers else {})}
    unsure = dict.fromkeys(
        key[0] for key, differs in verdicts.items() if differs is None and key[0] not in changed
    )
    pairs = {index: paired_stages(sessions[0], sessions[index]) for index in range(1, len(sessions))}
    partings = {index: parting_of(stages, names[0], names[index]) for index, stages in pairs.items()}
    facts = {
        **{names[sessions.index(it)]: _trouble(it) for it in worst_first(sessions)},
        "Differs": ", ".join(differing) or "no version, option or figure",
        "The same": ", ".join(it for it in sections if it not in differing and it not in unsure) or "nothing",
        "Too few runs to tell": ", ".join(unsure),
        **{f"Graphs of {names[index]}": parting.words for index, parting in partings.items()},
    }
    yield Facts("What differs", {name: text for name, text in facts.items() if text})
    yield _findings_table(sessions, names)
    for index, stages in pairs.items():
        if stages:
            yield stage_table(stages, names[0], names[index])
    yield from changed_layers
    for section in (*changed, *unsure):
        rows = [
            [key[1], *row] for key, row in figures.items() if key[0] == section and verdicts[key] is not False
        ]
        note = "Only rows that differ are listed." if section in changed else _TOO_FEW
        yield Table(section, ["", *names], rows, note=note)
    for index, parting in partings.items():
        yield from pass_order(pairs[index], names[0], names[index])
        if parting.left and parting.right:
            left, right = _place(0, *parting.left, names[0]), _place(index, *parting.right, names[index])
            yield Diff(f"Where the graphs of {names[0]} and {names[index]} part", left, right)


def _changed_layers(sessions: Sequence[ReadableSession], names: list[str]) -> Iterator[Table]:
    first, *others = map(newest_layers, sessions)
    for name, other in zip(names[1:], others, strict=True):
        # A bare `.pte` names its rows by instruction, and a recorded program by module.
        if first and other and first.is_bare == other.is_bare:
            table = changed_rows(first, other, (names[0], name))
            if table.rows:
                yield replace(table, title=f"{table.title} in {name}") if len(others) > 1 else table


def _differs(metrics: list[Metric | None]) -> bool | None:
    """Says whether a figure differs. It is None for timings that were taken too seldom to tell from chance."""
    present = [metric for metric in metrics if metric]
    if len(present) < len(metrics):
        return True
    if len({str(metric.value) for metric in present}) == 1:
        return False
    if not present[0].noisy:
        return True
    if not all(metric.better for metric in present):
        return None
    return any(one.regressed_from(other) for one in present for other in present)


def _trouble(session: ReadableSession) -> str:
    """Returns what is most wrong with it, or nothing."""
    for finding in session._findings():
        if finding.severity != "note":
            return f"{finding.severity}: {finding.title}"
    return "" if session.status in ("ok", "running") else session.status


def side_by_side(sessions: Sequence[ReadableSession]) -> dict[tuple[str, str], list[Any]]:
    return _values_by_key([metrics_of(session) for session in sessions])


def _values_by_key(tables: list[dict[tuple[str, str], Metric]]) -> dict[tuple[str, str], list[Any]]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: [table[key].value if key in table else None for table in tables] for key in keys}


def _findings_table(sessions: Sequence[ReadableSession], names: list[str]) -> Table:
    found: dict[tuple[str, str], dict[int, Finding]] = {}
    for index, session in enumerate(sessions):
        for finding in session._findings():
            found.setdefault((finding.code, finding.where.module or ""), {}).setdefault(index, finding)
    rows: list[list[Any]] = []
    tones: list[Tone] = []

    def rank(finding: Finding) -> int:
        return SEVERITIES.index(finding.severity)

    for (code, module), each in sorted(found.items(), key=lambda item: min(map(rank, item[1].values()))):
        worst = min(each.values(), key=rank)
        rows.append(
            [worst.title, code, module, *(each[i].severity if i in each else "" for i in range(len(names)))]
        )
        tones.append("muted" if worst.severity == "note" else worst.severity)
    return Table("Findings", ["finding", "code", "module", *names], rows, tones=tones)


def _place(index: int, record: Record, method: str, name: str) -> GraphPlace:
    return GraphPlace(index, record.id, method, record._keys("graphs")[method], f"{name}: {record.name}")
