"""Record each lowering of an ExportedProgram to a delegated edge program."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from observatory.lens import (
    Aim,
    Call,
    Facts,
    Finding,
    Hook,
    Lens,
    Link,
    Metric,
    Record,
    Session,
    Step,
    Table,
    Tone,
    View,
    Where,
    duration,
    hook,
    programs_in,
)
from observatory.pipeline import EXIR
from observatory.schema.lowering import LOWERING, MISSING_KERNELS, MissingKernels
from observatory.schema.passes import PASS
from observatory.schema.programs import PROGRAM

from .findings import lowering_findings
from .kernels import missing_kernels


class LoweringLens(Lens):
    """Records each lowering call, and the node at which one failed."""

    name = "lowering"
    provides = (LOWERING,)
    aims: ClassVar = {"lowering.no-kernel": Aim.RIGHT}
    order = -10

    def __init__(self) -> None:
        self._failed: list[int] = []

    @hook(f"{EXIR}:to_edge")
    def to_edge(self, call: Call) -> Hook:
        yield from self._lower("to_edge", call.argument(0, "programs"), call.argument(2, "compile_config"))

    @hook(f"{EXIR}:to_edge_transform_and_lower")
    def to_edge_transform_and_lower(self, call: Call) -> Hook:
        given, config = call.argument(0, "programs"), call.argument(4, "compile_config")
        yield from self._lower("to_edge_transform_and_lower", given, config)

    @hook("executorch.backends.qualcomm.utils.utils:to_edge_transform_and_lower_to_qnn")
    def to_qnn(self, call: Call) -> Hook:
        yield from self._lower("to_edge_transform_and_lower_to_qnn", call.argument(0, "module"))

    @hook(f"{EXIR}:EdgeProgramManager.transform")
    def transform(self, call: Call) -> Hook:
        yield from self._lower("transform", call.instance, call.argument(1, "compile_config"))

    @hook(f"{EXIR}:EdgeProgramManager.to_backend")
    def to_backend(self, call: Call) -> Hook:
        yield from self._lower("to_backend", call.instance)

    @hook("executorch.exir.backend.backend_api:to_backend")
    def to_backend_function(self, call: Call) -> Hook:
        if not self.inside(LOWERING):
            yield from self._lower("to_backend", next(filter(programs_in, call.args), None))

    def _lower(self, name: str, given: Any, config: Any = None) -> Hook:
        if self.inside(PASS):
            return  # Some passes lower a little module of their own, to splice it into the graph.
        data = {"verified": config._check_ir_validity} if hasattr(config, "_check_ir_validity") else {}
        step = self.step("edge", name, data, kind=LOWERING)
        step.consumes(given)
        step.before = step.snapshot(given)
        step.live.given = given
        with step:
            step.live.result = result = yield
            step.stop_clock()
            step.produces(result)
            step.summary = ", ".join(step.graphs) if len(step.graphs) > 1 else ""

    def on_record(self, step: Step) -> None:
        if step.status == "failed" and step.parent is None and step.kind in (LOWERING, PROGRAM):
            self._failed.append(step.id)

    def flush(self) -> None:
        while self._failed:
            failed = self.session.record(self._failed.pop(0))
            if (found := missing_kernels(failed)).operators:
                step = self.step("edge", "operators without a kernel", found, kind=MISSING_KERNELS)
                step.sources = [failed.id]
                step.finish()

    def findings(self, session: Session) -> Iterator[Finding]:
        return lowering_findings(session)

    def views(self, session: Session) -> Iterator[View]:
        if calls := session.find(LOWERING):
            rows = [
                [
                    "  " * len(it.ancestors()) + it.name,
                    it.status,
                    it.seconds,
                    ", ".join(it.graphs or it.before),
                ]
                for it in calls
            ]
            tones: list[Tone] = ["error" if it.status == "failed" else None for it in calls]
            yield Table(
                "Lowering calls",
                ["call", "status", "seconds", "methods"],
                rows,
                [Link(it.id) for it in calls],
                tones,
                ["seconds"],
            )

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == LOWERING:
            before = {method: len(graph) for method, graph in record.before.items()}
            facts = {
                f"Nodes of {method}": f"{before.get(method, '?')} → {len(graph)}"
                for method, graph in record.graphs.items()
            }
            if "verified" in record.data:
                facts["Operators verified"] = (
                    "yes" if record.data["verified"] else "no (`_check_ir_validity=False`)"
                )
            yield Facts("Lowering", facts or {"Duration": duration(record.seconds)})
        elif record.kind == MISSING_KERNELS:
            places = record.read(MissingKernels).operators
            rows = [[it.op, it.module, str(Where(file=it.file, line=it.line))] for it in places]
            yield Table("Operators without a kernel", ["operator", "first used in", "source"], rows)

    def metrics(self, session: Session) -> Iterator[Metric]:
        for record in [it for it in session.find(LOWERING, status="ok") if it.parent is None][-1:]:
            for method, graph in record.graphs.items():
                yield Metric("Operators", f"operators in {method}", sum(node.role == "op" for node in graph))
