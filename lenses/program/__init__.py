"""What a `.pte` is made of and what it needs."""

from __future__ import annotations

from collections.abc import Iterator

from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    View,
    Where,
    hook,
    listed,
    size,
)
from observatory.schema.programs import PROGRAM, Buffer, Program

from .describe import describe
from .views import program_scores, program_views

_SIZE_TOLERANCE = 0.02


class ProgramLens(Lens):
    """Each `to_executorch`: sizes, operators, inputs, outputs and the memory plan."""

    name = "program"
    provides = ("program",)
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

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in _programs(session):
            if any(method["buffers"] for method in record.data["methods"].values()):
                yield from _lost_state(record)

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


def _lost_state(record: Record) -> Iterator[Finding]:
    methods = record.read(Program).methods.values()
    lost = list(
        {it.name: it for method in methods for it in method.buffers if it.read and not it.stored}.values()
    )
    if filled := [buffer for buffer in lost if not buffer.all_zero]:
        yield Finding(
            "program.initial-state-lost",
            "warning",
            "edge",
            f"The initial value of {listed((it.name for it in filled), 3)} is not in the .pte",
            "For a buffer that the model changes, ExecuTorch stores only shape and dtype. The first call reads "
            "whatever is in memory, where your model reads the values that you set.",
            _fix(filled),
            record.id,
            _where(record, filled[0]),
        )
    if zeros := [buffer for buffer in lost if buffer.all_zero]:
        yield Finding(
            "program.zeros-not-stored",
            "note",
            "edge",
            f"{listed((it.name for it in zeros), 3)} start{'s' * (len(zeros) == 1)} as zeros only if the "
            "runner clears its memory",
            "That is harmless for a cache whose entries are written before they count.",
            _fix(zeros),
            record.id,
            _where(record, zeros[0]),
        )


def _fix(buffers: list[Buffer]) -> str:
    # The pass matches parts of placeholder names, and the last part of a buffer's name is always one.
    patterns = ", ".join(
        f'"{name}"' for name in dict.fromkeys(it.name.rpartition(".")[2].lower() for it in buffers)
    )
    return (
        f"Call `to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([{patterns}])]))`."
    )


def _where(record: Record, buffer: Buffer) -> Where:
    node = next(filter(None, (graph.find(buffer.placeholder) for graph in record.graphs.values())), None)
    place = node.where if node else Where()
    return Where(
        buffer.name.rpartition(".")[0] or None, None, buffer.placeholder, None, place.file, place.line
    )
