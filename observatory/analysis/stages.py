"""Set two sessions stage against stage, and find the place at which their graphs part."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from observatory.analysis.diff import diff
from observatory.analysis.readable import ReadableSession
from observatory.archive.records import Record
from observatory.schema.lowering import LOWERING
from observatory.schema.passes import PASS
from observatory.schema.views import Table, Tone

_ENDINGS = {"failed": "failed", "interrupted": "was cut short", "running": "is still running"}


@dataclass
class RecordedStage:
    """Describes a call of the user's that makes a graph.

    Lowering calls in a row are one, as they can be made as one.
    """

    calls: list[Record]
    passes: list[Record]

    @property
    def name(self) -> str:
        return ", ".join(call.name for call in self.calls)

    @property
    def last(self) -> Record:
        return self.calls[-1]


Pair = tuple[RecordedStage | None, RecordedStage | None]


class Parting(NamedTuple):
    words: str
    left: tuple[Record, str] | None = None
    """Each side has a record and a method, where there are two graphs to set side by side."""
    right: tuple[Record, str] | None = None


def paired_stages(first: ReadableSession, second: ReadableSession) -> list[Pair]:
    """Pairs the stages by their kinds, in order. A stage that only one session has is paired with None."""
    left, right = _stages(first), _stages(second)
    kinds = ([stage.last.kind for stage in stages] for stages in (left, right))
    pairs: list[Pair] = []
    for change, start, end, other_start, other_end in _aligned(*kinds):
        ours, theirs = left[start:end], right[other_start:other_end]
        if change == "equal":
            pairs += zip(ours, theirs, strict=True)
        else:
            pairs += [*((it, None) for it in ours), *((None, it) for it in theirs)]
    return pairs


def _aligned(left: list[str], right: list[str]) -> list[tuple[str, int, int, int, int]]:
    return list(difflib.SequenceMatcher(None, left, right, autojunk=False).get_opcodes())


def _stages(session: ReadableSession) -> list[RecordedStage]:
    stages: list[RecordedStage] = []
    owners: dict[int | None, RecordedStage] = {}
    for record in session.find():
        if record.parent in owners:
            owners[record.id] = owners[record.parent]
            if record.kind == PASS:
                owners[record.id].passes.append(record)
        elif record.parent is None and _is_a_stage(record):
            if (
                stages
                and record.kind == stages[-1].last.kind == LOWERING
                and stages[-1].last.id in record.sources
            ):
                stages[-1].calls.append(record)
            else:
                stages.append(RecordedStage([record], []))
            owners[record.id] = stages[-1]
    return stages


def _is_a_stage(record: Record) -> bool:
    """A call that failed early has no graph at all."""
    return record.stage != "device" and (bool(record._keys("graphs")) or record.status != "ok")


def _differing_methods(left: Record, right: Record) -> tuple[str, str] | None:
    ours, theirs = left.graphs, right.graphs
    if not ours or not theirs:
        return None
    if ours.keys() != theirs.keys() and len(ours) + len(theirs) > 2:
        return next(iter(ours)), next(iter(theirs))
    for method, graph in ours.items():
        other = method if method in theirs else next(iter(theirs))
        if not graph.same_as(theirs[other]):
            return method, other
    return None


def _change(left: Record, right: Record, methods: tuple[str, str]) -> str:
    change = diff(left.graphs[methods[0]], right.graphs[methods[1]])
    within = f" of {methods[1]}" if len(right.graphs) > 1 else ""
    return f"{change} nodes{within}" if change else "other methods"


def _unfinished(left: RecordedStage, right: RecordedStage, first_name: str, name: str) -> str:
    ended = {first_name: left.last.status, name: right.last.status}
    return ", ".join(f"{_ENDINGS[status]} in {who}" for who, status in ended.items() if status != "ok")


def parting_of(pairs: list[Pair], first_name: str, name: str) -> Parting:
    if not pairs:
        return Parting("none were recorded")
    for left, right in pairs:
        if left is None or right is None:
            continue
        if (left.last.status == "ok") != (right.last.status == "ok"):
            return Parting(f"part at {right.last.name}, which {_unfinished(left, right, first_name, name)}")
        if methods := _differing_methods(left.last, right.last):
            at = _first_unlike_pass(left, right, first_name, name) or _naming(
                left.name, right.name, first_name
            )
            words = f"part at {at} ({_change(left.last, right.last, methods)})"
            return Parting(words, (left.last, methods[0]), (right.last, methods[1]))
    if not any(left and right for left, right in pairs):
        return Parting(f"no stage in common with {first_name}")
    for pair in pairs:
        if None in pair:
            who, stage = first_name if pair[0] else name, next(filter(None, pair))
            return Parting(f"the same at every stage that both have; only {who} has {stage.name}")
    return Parting(f"the same as those of {first_name} at every step")


def _naming(ours: str, theirs: str, first_name: str) -> str:
    return theirs if ours == theirs else f"{theirs}, where {first_name} has {ours}"


def _first_unlike_pass(left: RecordedStage, right: RecordedStage, first_name: str, name: str) -> str:
    """Names a pass only if it changed a graph that was the same in both sessions until then."""
    changing = ([it for it in stage.passes if it.data.get("changed")] for stage in (left, right))
    for ours, theirs in itertools.zip_longest(*changing):
        if ours and theirs and not _differing_methods(ours, theirs):
            continue
        own, who, other = (theirs, name, left) if theirs else (ours, first_name, right)
        given = ours.before if ours and theirs else other.last.graphs
        if not any(graph.same_as(it) for graph in own.before.values() for it in given.values()):
            return ""
        if ours and theirs:
            return _naming(ours.name, theirs.name, first_name)
        return f"{own.name}, which changes only the graph of {who}"
    return ""


def stage_table(pairs: list[Pair], first_name: str, name: str) -> Table:
    rows, tones = [], list[Tone]()
    for left, right in pairs:
        tone: Tone
        if left is None or right is None:
            result, tone = f"only in {first_name if left else name}", "muted"
        elif unfinished := _unfinished(left, right, first_name, name):
            result, tone = unfinished, "error"
        else:
            methods = _differing_methods(left.last, right.last)
            result, tone = _change(left.last, right.last, methods) if methods else "the same", None
        rows.append([left.name if left else "", right.name if right else "", result])
        tones.append(tone)
    note = f"+ nodes that only {name} has, - nodes that only {first_name} has, ~ altered."
    return Table(f"Stages of {name}", [first_name, name, "graphs"], rows, tones=tones, note=note)


def pass_order(pairs: list[Pair], first_name: str, name: str) -> Iterator[Table]:
    rows = []
    for stages in pairs:
        left, right = ([it.name for it in stage.passes] if stage else [] for stage in stages)
        during = next(stage.last.name for stage in stages if stage)
        for change, start, end, other_start, other_end in _aligned(left, right):
            if change != "equal":
                rows += [[during, it, ""] for it in left[start:end]]
                rows += [[during, "", it] for it in right[other_start:other_end]]
    if rows:
        note = "Stretches of a stage that both ran in the same order are left out."
        yield Table(f"Pass order of {name}", ["stage", f"only {first_name}", f"only {name}"], rows, note=note)
