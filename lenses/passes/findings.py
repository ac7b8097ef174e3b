"""Report a schedule that went wrong, and a pass that raised."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from observatory.lens import Finding, Record, Session, fenced, listed
from observatory.lens_internals import innermost, place_of
from observatory.schema.lowering import NO_OUT_VARIANT
from observatory.schema.passes import PASS, SCHEDULE, Edge, Schedule, reachable

_CHANNELS_LAST = re.compile(r"NHWC|channels.?last", re.IGNORECASE)


def problem(schedule: Schedule) -> str:
    """Says in a sentence what is wrong with an order, if anything is."""
    if not schedule.order:
        return f"The constraints form a cycle through {listed(_in_a_cycle(schedule), 8)}."
    if late := schedule.stragglers:
        follow = "follows" if len(late) == 1 else "follow"
        return f"{listed(late, 12)} now {follow} `{schedule.must_be_last}`, which must be last."
    return " ".join(f"`{then}` now runs before `{first}`." for first, then in schedule.violated)


def schedule_findings(record: Record) -> Iterator[Finding]:
    schedule, failed = record.read(Schedule), record.status == "failed"
    if edges := schedule.remedy if failed else schedule.violated:
        yield Finding(
            "passes.dropped-constraint",
            "error" if failed else "warning",
            "edge",
            f"The pass order lost the constraint {listed((f'{first} → {then}' for first, then in edges), 3)}",
            "The backend's default table has it and yours does not; assigning to an entry replaces what "
            f"was there. {problem(schedule)}"
            + ("" if failed else " Nothing checks this, so the program may be wrong without any error."),
            f"Append to the entry instead of assigning to it, or put back what it had{_appends(schedule, edges)}",
            record.id,
            replace(schedule.replaced_at.get(edges[0][1]) or record.where(), pass_=edges[0][1]),
        )
    elif failed:
        late = [(name, schedule.must_be_last or "") for name in schedule.stragglers]
        fix = (
            f"Tell the solver so{_appends(schedule, late)}"
            if late
            else ""
            if schedule.order
            else "Remove one constraint of the cycle."
        )
        detail = problem(schedule) if schedule.passes else ""
        title = (
            "The passes cannot be put in a valid order"
            if detail
            else f"Scheduling the passes failed: {record.error}"
        )
        yield Finding(
            "passes.schedule-failed", "error", "edge", title, detail, fix, record.id, record.where()
        )


def _appends(schedule: Schedule, edges: list[Edge]) -> str:
    """Returns the end of a sentence, and the code that adds these constraints."""
    table = schedule.table or "dep_table"
    names = sorted({name for edge in edges for name in edge} & set(schedule.homes))
    imports = [f"from {schedule.homes[name]} import {name}" for name in names]
    appends = [f"{table}.setdefault({then}, []).append({first})" for first, then in edges]
    given = "" if schedule.table else ", where `dep_table` is the table that you pass"
    code = "\n".join((*imports, "", *appends)).strip()
    return f" before you lower{given}:\n{fenced(code, 'python')}"


def _in_a_cycle(schedule: Schedule) -> list[str]:
    edges = [edge for edge in schedule.constraints if set(edge) <= set(schedule.passes)]
    return list(dict.fromkeys(first for first, then in edges if first in reachable(then, edges)))


def failed_passes(session: Session) -> Iterator[Finding]:
    for root in session.find(status="failed"):
        if (
            root.parent is not None
            or root.error is None
            or (record := innermost(root)).kind in (SCHEDULE, "export")
        ):
            continue
        if record.kind == PASS and not NO_OUT_VARIANT.search(root.error.cause.message):
            where, code = place_of(record, root.error)
            during = f"It ran in `{record.data['pipeline']}`. " if record.data.get("pipeline") else ""
            in_delegate = any(it.kind == "delegate" for it in record.ancestors())
            yield Finding(
                "passes.raised",
                "error",
                record.stage or "edge",
                f"The pass `{record.name}` failed{f' at `{where.op}`' if where.op else ''}: {root.error}",
                during
                + (f"The node comes from `{code}`. " if code else "")
                + _inputs_in_words(record, where.node, root.error.cause.message)
                + (
                    "The partitioner accepted this node, but the backend cannot handle it."
                    if in_delegate and where.op
                    else ""
                ),
                "Give that operation the form that the message asks for. "
                "`observatory reduce` shrinks this to a script for a bug report."
                if in_delegate
                else "Correct the pass, or change that operation so that the pass can handle it.",
                record.id,
                replace(where, pass_=record.name),
                ("passes.dropped-constraint", "lowering.no-kernel"),
            )


def _inputs_in_words(record: Record, name: str | None, message: str) -> str:
    for graph in record.before.values():
        if node := graph.find(name):
            inputs = [
                f"{graph[index].dtype}[{graph[index].shape}]" for index in node.inputs if graph[index].shape
            ]
            if not inputs:
                return ""
            words = f"Its input{' is' if len(inputs) == 1 else 's are'} {listed(inputs)}. "
            rank = len(graph[node.inputs[0]].sizes)
            if _CHANNELS_LAST.search(message) and rank != 4:
                words += f"The channels-last layout (NHWC) is for tensors of rank 4, and the first has rank {rank}. "
            return words
    return ""
