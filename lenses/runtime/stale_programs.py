"""Notice that an older program was run in the place of the one that was just lowered."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import Any

from observatory.lens import Finding, FindingFacts, Record, Session
from observatory.schema.export import EXPORT
from observatory.schema.inference import INFERENCE, LOAD, Inference
from observatory.schema.programs import PROGRAM, Program, Value

STALE_PROGRAM = "runtime.stale-program"

_RECENT_CALLS = 200
"""Findings are read after every cell, so a long loop is not read whole."""


def file_facts(pte: object) -> dict[str, Any]:
    """Returns the path and the age of the file that a program is loaded from, if it is a file."""
    if not (isinstance(pte, (str, os.PathLike)) and os.path.isfile(pte)):
        return {}
    return {"file": os.fspath(pte), "age_seconds": time.time() - os.path.getmtime(pte)}


def stale_program(session: Session) -> Iterator[Finding]:
    """A script that runs both programs compares them, so the newest must never have been loaded."""
    for newest in session.find(PROGRAM, status="ok", last=1):
        loads = [it for it in session.find(LOAD, last=_RECENT_CALLS) if it.id > newest.id]
        runs = [it for it in session.find(INFERENCE, last=_RECENT_CALLS) if it.id > newest.id]
        is_all_seen = max(len(loads), len(runs)) < _RECENT_CALLS
        if (
            not is_all_seen
            or "digest" not in newest.data
            or any(newest.id in it.sources for it in loads + runs)
        ):
            return
        run_of = {it.data.get("digest"): it for it in runs}
        for load in loads:
            run = run_of.get(load.data.get("digest"))
            if run and "file" in load.data and (why := _why_stale(session, load, run, newest)):
                yield Finding(
                    STALE_PROGRAM,
                    "warning",
                    "device",
                    f"An older program is run, from `{load.data['file']}`, and not the one just lowered",
                    f"{why} The new program was never loaded, so the outputs say nothing of it.",
                    "Write the new program to this file before it is loaded, or load the file that it was written to.",
                    load.id,
                    load.where(),
                    facts=FindingFacts(runs_another_program=True),
                )
                return


def _why_stale(session: Session, load: Record, run: Record, newest: Record) -> str:
    program = newest.read(Program)
    if load.sources:
        earlier = session.record(load.sources[0])
        older = earlier.read(Program)
        # A script may well run only one build of a sweep, such as that of its best epoch.
        is_a_sweep = older.parts != program.parts or _loop_rounds(earlier) != _loop_rounds(newest)
        if not is_a_sweep and older.digest != program.digest:
            return "It holds an earlier lowering of the same size, with other weights."
        return ""
    call = run.read(Inference)
    method = program.methods.get(call.method)
    is_its_like = method and _forms(call.inputs + call.outputs) == _forms(method.inputs + method.outputs)
    if is_its_like and load.started - load.data["age_seconds"] < newest.started:
        return "The file is from before this lowering, and takes and returns the same shapes."
    return ""


def _loop_rounds(program: Record) -> set[str | int]:
    """Where a loop has no variable that tells its rounds apart, each export counts as a round."""
    exports = (it for it in program.lineage() if it.kind == EXPORT and it.data.get("in_a_loop"))
    return {it.data["loop"] or it.id for it in exports}


def _forms(values: list[Value]) -> list[tuple[str, list[int] | None]]:
    return [(it.dtype, it.shape) for it in values]
