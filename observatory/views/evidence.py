"""Write what stands behind a finding, as short blocks of plain text: source, figures and the backend's own words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from observatory.analysis.failures import errors_in
from observatory.analysis.layers import newest_layers, rows_that_stand_out, totals_of
from observatory.analysis.programs import calls_behind
from observatory.archive.codec import structure
from observatory.archive.records import Record
from observatory.schema.failures import Failure
from observatory.schema.findings import Excerpt, Finding
from observatory.schema.gaps import Gap, decibels, rank, worst
from observatory.schema.ladder import LADDER, Ladder
from observatory.schema.layers import LAYERS, Layers
from observatory.views.text import cell_text

if TYPE_CHECKING:
    from observatory.sessions import Session

_MOST_ROWS = 5
_MOST_LINES = 8
_LONGEST_LINE = 300
_LONGEST_CELL = 100
"""These four keep the evidence short enough to paste into a message."""
_RECORDS_READ = 50
"""A loop may make hundreds of programs, and the lineage of each would have to be read."""
_INNER_FRAMES = 3


class Section(NamedTuple):
    title: str
    text: str


def sections(session: Session, findings: Sequence[Finding]) -> Iterator[Section]:
    """Yields the evidence for a cause and its consequences."""
    records = [session.record(it.record) for it in findings if it.record]
    yield from _source(session, findings)
    ladder, layers = _ladder_of(session, records), _layers_of(session, records)
    if ladder:
        yield from _error_by_stage(ladder)
    if layers:
        yield from _standing_out(layers, findings)
    elif ladder:  # Without a program there is no table of layers.
        yield from _worst_layers(ladder)
    yield from _own_words(records)


def of_the_newest_program(session: Session) -> Iterator[Section]:
    if layers := newest_layers(session):
        yield from _standing_out(layers, [])


def _source(session: Session, findings: Sequence[Finding]) -> Iterator[Section]:
    excerpts = structure(list[Excerpt], session._reader.header().body.get("excerpts", []))
    shown: list[str] = []
    for where in (finding.where for finding in findings):
        for excerpt in excerpts:
            if (excerpt.file, excerpt.line) != (where.file, where.line) or excerpt.code in shown:
                continue
            shown.append(excerpt.code)
            lines = enumerate(textwrap.dedent(excerpt.code).split("\n"), excerpt.first)
            text = "\n".join(
                f"{'>' if at == excerpt.line else ' '}{at:4}  {line}".rstrip() for at, line in lines
            )
            yield Section(f"The source at `{excerpt.file}:{excerpt.line}`", text)


def _are_related(one: Record, other: Record) -> bool:
    """Says whether either was made from the other. A ladder stands for what it measured."""
    if one.kind == LADDER and any(it.root in calls_behind(other) for it in one.lineage()[:1]):
        return True
    return one.root in calls_behind(other) or other.root in calls_behind(one)


def _ladder_of(session: Session, records: list[Record]) -> Ladder | None:
    """Returns the findings' own, or else the newest that measures what they came from or what was made of it."""
    own = [it for it in records if it.kind == LADDER]
    for ladder in own or reversed(session.find(LADDER, last=_RECORDS_READ)):
        measured = [session.record(source) for source in ladder.sources]
        if own or any(_are_related(it, other) for it in records for other in measured):
            return ladder.read(Ladder)
    return None


def _error_by_stage(ladder: Ladder) -> Iterator[Section]:
    def figure(gaps: list[Gap]) -> str:
        gap = worst(gaps)
        return decibels(gap.sqnr) if gap else "not comparable"

    if len(ladder.rungs) > 1 and not ladder.is_random:
        rows = [[it.name, figure(it.against_first), figure(it.against_before)] for it in ladder.rungs[1:]]
        columns = ["stage", f"against {ladder.rungs[0].name}", "against the stage before"]
        yield Section(
            f"The error of `{ladder.method}` by stage, as SQNR on {ladder.inputs}", _table(columns, rows)
        )


def _layers_of(session: Session, records: list[Record]) -> Layers | None:
    """Returns the table of the newest program that the findings came from, or that was made of what they are about."""
    for table in reversed(session.find(LAYERS, status="ok", last=_RECORDS_READ)):
        if any(_are_related(it, table.root) for it in records):
            return table.read(Layers)
    return None


def _standing_out(layers: Layers, findings: Sequence[Finding]) -> Iterator[Section]:
    table = rows_that_stand_out(layers, _MOST_ROWS, [it.where.module or "" for it in findings]).to_json()
    kept = [at for at, name in enumerate(table["columns"]) if name not in ("type", "multiply-adds")]
    rows = [[cell_text(row[at], _LONGEST_CELL) for at in kept] for row in table["rows"]]
    if rows:
        text = _table([table["columns"][at] for at in kept], rows)
        yield Section(f"The layers that stand out. The whole program: {totals_of(layers)}", text)


def _worst_layers(ladder: Ladder) -> Iterator[Section]:
    if layers := sorted(ladder.layers, key=lambda it: rank(it.own))[:_MOST_ROWS]:
        rows = [[it.where.module or "", it.where.op or "", decibels(it.own)] for it in layers]
        yield Section("The layers that add the most error", _table(["module", "operator", "own SQNR"], rows))


def _own_words(records: list[Record]) -> Iterator[Section]:
    for record in dict.fromkeys(it for it in records if it.status == "failed"):
        lines = list(dict.fromkeys(errors_in(record.log)))[:_MOST_LINES]
        if error := record.error:
            lines += f"{error.cause.type}: {error.cause.message.strip()}".splitlines()[:_MOST_LINES]
        if lines:
            yield Section(f"What `{record.name}` said", "\n".join(line[:_LONGEST_LINE] for line in lines))


def _table(columns: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, cells)) for cells in zip(columns, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (columns, *rows))
    return "\n".join(lines)


def short_traceback(failure: Failure) -> str:
    """Returns the user's own frames, and the last few of the library's."""
    chain = []
    for raised in failure.chain:
        outer, inner = raised.frames[:-_INNER_FRAMES], raised.frames[-_INNER_FRAMES:]
        frames = [*(it for it in outer if "-packages" not in it.file), *inner]
        message = "\n".join(raised.message.splitlines()[:_MOST_LINES])
        chain.append(replace(raised, frames=frames, message=message))
    return Failure(chain).traceback()
