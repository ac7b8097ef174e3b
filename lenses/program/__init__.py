"""Record what a `.pte` is made of and what it needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from observatory.lens import (
    Aim,
    Call,
    Edit,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    View,
    hook,
    pipeline_of,
    size,
)
from observatory.schema.programs import PROGRAM, Program

from .describe import describe
from .findings import STATE_LOST, initializing, lost_buffers, lost_state, memory_for_bounds
from .views import program_scores, program_views

_SIZE_TOLERANCE = 0.02
"""Padding and names move a size a little between any two builds, which is no regression."""


class ProgramLens(Lens):
    """Records each `to_executorch`, with its sizes, operators, inputs, outputs and memory plan."""

    name = "program"
    aims: ClassVar = {"program.memory-for-bounds": Aim.SMALL}
    provides = (PROGRAM,)
    order = -10

    @hook("executorch.exir.program._program:EdgeProgramManager.to_executorch")
    def to_executorch(self, call: Call) -> Hook:
        step = self.step("edge", "to_executorch", kind=PROGRAM)
        step.consumes(call.instance)
        step.before = step.snapshot(call.instance)
        with step:
            step.live.manager = manager = yield
            step.stop_clock()
            step.produces(manager)
            step.data = describe(manager, step.graphs)
            step.summary = size(step.data.size)

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        """A buffer that starts as zeros is not cleared either, which may be what makes the results wrong."""
        says_so = finding.code in (STATE_LOST, "generation.state-unwritten")
        pipeline = pipeline_of(session, finding) if says_so or finding.code == "accuracy.runtime" else None
        made = pipeline and pipeline.last.kind == PROGRAM and pipeline.last.succeeded and pipeline.last.record
        if pipeline and made and (buffers := lost_buffers(session.record(made))):
            cause = f"The initial value of `{buffers[0].name}` is not in the .pte"
            yield replace(initializing(pipeline, buffers), cause="" if says_so else cause)

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in _programs(session):
            if any(method["buffers"] for method in record.data["methods"].values()):
                yield from lost_state(record)
            yield from memory_for_bounds(session, record)

    def views(self, session: Session) -> Iterator[View]:
        programs = _programs(session)
        for record in programs[-1:]:
            note = (
                f"The newest of {len(programs)} programs. The tree has the others."
                if len(programs) > 1
                else ""
            )
            yield from program_views(record, note)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == PROGRAM and "digest" in record.data:
            yield from program_views(record)

    def scores(self, session: Session) -> Iterator[Score]:
        for record in _programs(session)[-1:]:
            yield from program_scores(record)

    def metrics(self, session: Session) -> Iterator[Metric]:
        for record in _programs(session)[-1:]:
            program = record.read(Program)
            yield Metric("Size", ".pte bytes", program.size, "lower", _SIZE_TOLERANCE * program.size)
            yield from (Metric("Size", f"{part}, bytes", count) for part, count in program.parts.items())
            for name, method in program.methods.items():
                if planned := sum(method.arenas):
                    yield Metric(
                        "Size",
                        f"planned memory of {name}, bytes",
                        planned,
                        "lower",
                        _SIZE_TOLERANCE * planned,
                    )


def _programs(session: Session) -> list[Record]:
    return [record for record in session.find(PROGRAM, status="ok") if "digest" in record.data]
