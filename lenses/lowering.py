"""From an ExportedProgram to a delegated edge program."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from observatory.lens import (
    Call,
    Facts,
    Failure,
    Finding,
    Hook,
    Lens,
    Link,
    Metric,
    Record,
    Session,
    Table,
    Tone,
    View,
    Where,
    duration,
    hook,
    innermost,
    place_of,
    programs_in,
)
from observatory.schema.lowering import LOWERING

_EXIR = "executorch.exir.program._program"
_NOT_CORE = re.compile(r"not in Core ATen opset|not Aten Canonical", re.IGNORECASE)
_NO_OUT_VARIANT = re.compile(r"Missing out variants: \{'([\w:]+)")
_EXPLAINED = (LOWERING, "program", "partition", "delegate")
_DOING = {"partition": "Partitioning", "delegate": "Compiling a delegate"}


class LoweringLens(Lens):
    """Each lowering call, and the node at which one failed."""

    name = "lowering"
    provides = ("lowering",)
    order = -10

    @hook(f"{_EXIR}:to_edge")
    def to_edge(self, call: Call) -> Hook:
        yield from self._lower("to_edge", call.argument(0, "programs"), call.argument(2, "compile_config"))

    @hook(f"{_EXIR}:to_edge_transform_and_lower")
    def to_edge_transform_and_lower(self, call: Call) -> Hook:
        given, config = call.argument(0, "programs"), call.argument(4, "compile_config")
        yield from self._lower("to_edge_transform_and_lower", given, config)

    @hook("executorch.backends.qualcomm.utils.utils:to_edge_transform_and_lower_to_qnn")
    def to_qnn(self, call: Call) -> Hook:
        yield from self._lower("to_edge_transform_and_lower_to_qnn", call.argument(0, "module"))

    @hook(f"{_EXIR}:EdgeProgramManager.transform")
    def transform(self, call: Call) -> Hook:
        yield from self._lower("transform", call.instance, call.argument(1, "compile_config"))

    @hook(f"{_EXIR}:EdgeProgramManager.to_backend")
    def to_backend(self, call: Call) -> Hook:
        yield from self._lower("to_backend", call.instance)

    @hook("executorch.exir.backend.backend_api:to_backend")
    def to_backend_function(self, call: Call) -> Hook:
        if not self.inside(LOWERING):
            yield from self._lower("to_backend", next(filter(programs_in, call.args), None))

    def _lower(self, name: str, given: Any, config: Any = None) -> Hook:
        if self.inside("pass"):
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

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(status="failed"):
            if record.parent is None and record.kind in _EXPLAINED and record.error:
                culprit = innermost(record)
                # Other lenses know more about their own records.
                if culprit.kind not in ("pass", "schedule", "export", "manager lookup"):
                    yield _failure(culprit, record.error)

    def views(self, session: Session) -> Iterator[View]:
        if calls := session.find(LOWERING):
            rows = [["  " * len(it.ancestors()) + it.name, it.status, it.seconds, it.summary] for it in calls]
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

    def metrics(self, session: Session) -> Iterator[Metric]:
        for record in [it for it in session.find(LOWERING, status="ok") if it.parent is None][-1:]:
            for method, graph in record.graphs.items():
                yield Metric("Operators", f"operators in {method}", sum(node.role == "op" for node in graph))


def _failure(record: Record, error: Failure) -> Finding:
    where, code = place_of(record, error)
    at = f" It comes from `{code}`." if code else ""
    if _NOT_CORE.search(error.cause.message):
        return Finding(
            "lowering.not-core-aten",
            "error",
            "edge",
            f"`{where.op or 'An operator'}` is not a core ATen operator, and nothing decomposes it",
            f"The edge verifier stopped the lowering there.{at}",
            "Write that step with simpler torch calls. If your runtime or delegate does have this operator, "
            "list it in `EdgeCompileConfig(_core_aten_ops_exception_list=[...])`.",
            record.id,
            where,
        )
    if _NO_OUT_VARIANT.search(error.cause.message):
        return _no_out_variant(record, where, at)
    raised_in = error.cause.frames[-1].function if error.cause.frames else record.name
    return Finding(
        "lowering.failed",
        "error",
        "edge",
        f"{_DOING.get(record.kind, f'`{record.root.name}`')} failed{f' at `{where.op}`' if where.op else ''}: {error}",
        f"It was raised in `{raised_in}`, during `{record.name}`.{at}",
        "Rewrite that operation, or keep it out of the delegate. `observatory reduce` shrinks this to a "
        "script for a bug report."
        if where.op
        else "The record has the whole traceback. `observatory reduce` can find the operator behind it.",
        record.id,
        where,
        ("passes.", "capture.constant-mutated"),
    )


def _no_out_variant(record: Record, where: Where, at: str) -> Finding:
    return Finding(
        "lowering.no-out-variant",
        "error",
        "edge",
        f"`{where.op or 'An operator'}` stayed on the CPU and has no out variant",
        f"The runtime calls only operators that write into planned memory.{at}",
        "Delegate it or register an `.out` overload. For `quantized_decomposed` operators, `import "
        "executorch.kernels.quantized`.",
        record.id,
        where,
    )
