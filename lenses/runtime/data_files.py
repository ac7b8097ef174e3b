"""Notice a program that is loaded with another `.ptd` than its own. The runtime takes any whose names fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from observatory.lens import Finding, FindingFacts, Record, Session, listed
from observatory.lens_internals import ladders
from observatory.schema.inference import LOAD
from observatory.schema.ladder import RUNTIME
from observatory.schema.programs import PROGRAM

WRONG_DATA = "runtime.wrong-data"

_RECENT_LOADS = 200
"""Findings are read after every cell, so a long loop is not read whole."""
_FIX = (
    "Each lowering gives its `.ptd` the same name by default, so a second one overwrites the first. Write each to a "
    "folder of its own, and pass every program its own file as `data_path`."
)


def wrong_data(session: Session) -> Iterator[Finding]:
    programs = [it for it in session.find(PROGRAM, status="ok") if it.data.get("data_digests")]
    recent = session.find(LOAD, last=_RECENT_LOADS) if programs else []
    if loads := [it for it in recent if it.data.get("data_digest") and it.sources]:
        yield from _shared_by_several(programs, loads)
        yield from _not_its_own(session, loads, failed=[it for it in recent if it.status == "failed"])


def _shared_by_several(programs: list[Record], loads: list[Record]) -> Iterator[Finding]:
    """Models that differ in their weights alone have the same `.pte`, so only the files' names tell them apart."""
    loaded = {it.data["data_digest"] for it in loads}
    unloaded = {it.data["digest"] for it in programs if loaded.isdisjoint(it.data["data_digests"])}
    by_content: defaultdict[tuple[str, str], dict[str, Record]] = defaultdict(dict)
    for load in loads:
        if "file" in load.data and load.data["digest"] in unloaded:
            by_content[load.data["digest"], load.data["data_digest"]][load.data["file"]] = load
    for files in by_content.values():
        if len(files) > 1:
            first = next(iter(files.values()))
            yield _finding(
                first,
                f"{listed(files, 3)} are loaded with the same `.ptd`, so they compute the same",
                "Their weights are external, and the models differ in nothing else. The weights of another of the "
                "models that were lowered were never loaded.",
            )


def _not_its_own(session: Session, loads: list[Record], failed: list[Record]) -> Iterator[Finding]:
    """Programs may share a `.ptd` on purpose, so this is told only of one that then fails or is wrong."""
    harmed = {program for load in failed for program in load.sources}
    for record, ladder in ladders(session):
        if any(drop.rung == RUNTIME for drop in ladder.drops):
            harmed.update(record.sources)
    for program, load in {it.sources[0]: it for it in loads}.items():
        own = session.record(program).data.get("data_digests")
        if program in harmed and own and load.data["data_digest"] not in own:
            yield _finding(
                load,
                "The program is loaded with a `.ptd` that is not its own",
                "The file has other weights than this lowering made, and the runtime does not check that.",
            )


def _finding(load: Record, title: str, detail: str) -> Finding:
    facts = FindingFacts(runs_another_program=True)
    return Finding(WRONG_DATA, "warning", "device", title, detail, _FIX, load.id, load.where(), facts=facts)
