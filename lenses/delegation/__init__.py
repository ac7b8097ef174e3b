"""Record what went into a delegate, what stayed on the CPU, and why."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, ClassVar

from observatory.lens import (
    Aim,
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Score,
    Session,
    View,
    counted,
    hook,
    size,
)
from observatory.lens_internals import method_at_hand
from observatory.pipeline import backend_of_package, backends, options_of
from observatory.schema.delegation import DELEGATE, NO_REASON, PARTITION, Delegate, Partitioning
from observatory.schema.lowering import LOWERING

from . import views
from .findings import fallback_findings, no_partitioner
from .split import final_splits, newest_splits

_BACKEND = "executorch.exir.backend"


class DelegationLens(Lens):
    """Records each partitioner's choices, and each delegate's compilation."""

    name = "delegation"
    aims: ClassVar = {
        "delegation.costly-fallback": Aim.FAST,
        "delegation.nothing-delegated": Aim.FAST,
        "delegation.no-partitioner": Aim.FAST,
    }
    provides = (PARTITION, DELEGATE)
    needs = (LOWERING,)
    order = -5

    _support: object = None
    """The partitioner at work asks this object whether a node is supported."""

    @hook(f"{_BACKEND}.partitioner:Partitioner.__call__")
    def partition(self, call: Call) -> Hook:
        data = Partitioning(method_at_hand(self.current))
        with self.step("edge", type(call.instance).__name__, data, kind=PARTITION) as step:
            result = yield
            step.stop_clock()
            nodes = [
                node
                for module in result.tagged_exported_program.graph_module.modules()
                if hasattr(module, "graph")
                for node in module.graph.nodes
            ]
            left = [
                node for node in nodes if node.op == "call_function" and "delegation_tag" not in node.meta
            ]
            data.reasons = self._reasons(call.instance, left, data.reasons)
            step.summary = counted(
                len({node.meta.get("delegation_tag") for node in nodes} - {None}), "partition"
            )

    def _reasons(self, partitioner: object, left: list[Any], said: dict[str, str]) -> dict[str, str]:
        """Where the partitioner has said nothing, its backend is asked."""
        asker, self._support = self._support or partitioner, None
        backend = backend_of_package(type(asker).__module__)
        silent = [node for node in left if node.name not in said]
        known = said | (backend.refusals(asker, silent) if backend and silent else {})
        return {node.name: known.get(node.name, NO_REASON) for node in left}

    @hook(f"{_BACKEND}.utils:WhyNoPartition.__call__")
    @hook(f"{_BACKEND}.utils:WhyNoPartitionReporter.report_reject", optional=True)
    @hook(*(target for backend in backends() for target in backend.refusal_calls), optional=True)
    def reason(self, call: Call) -> Hook:
        if step := self.inside(PARTITION):
            step.data.reasons.setdefault(call.argument(0, "node").name, str(call.argument(1, "reason")))
        yield

    @hook(*(target for backend in backends() for target in backend.support_calls), optional=True)
    def verdict(self, call: Call) -> Hook:
        step, node = self.inside(PARTITION), call.argument(1, "node")
        if step and node.op == "call_function":
            self._support = call.instance
            backend = backend_of_package(type(call.instance).__module__)
            if (yield) and backend:  # This holds only if the node is then left out.
                step.data.reasons[node.name] = f"{backend.label} supports it, but its partition was dropped"

    @hook(f"{_BACKEND}.backend_api:to_backend")
    def find_backends(self, call: Call) -> Hook:
        """ExecuTorch, too, finds its backends among the subclasses."""
        kinds = sys.modules[f"{_BACKEND}.backend_details"].BackendDetails.__subclasses__()
        for backend in kinds:
            kinds += backend.__subclasses__()
            for name, compiling in (
                ("preprocess", self._compile),
                ("preprocess_multimethod", self._compile_together),
            ):
                if name in vars(backend):
                    self.watch(backend, name, compiling)
        yield

    def _compile(self, call: Call) -> Hook:
        program, specs = [*call.args, *call.kwargs.values()][:2]
        method = method_at_hand(self.current)
        yield from self._delegate(
            call, {method: program}, Delegate([method], options_of(_backend_of(call), specs))
        )

    def _compile_together(self, call: Call) -> Hook:
        programs, specs = call.argument(0, "edge_programs"), call.argument(1, "compile_specs")
        parts = {
            f"{method}, partition {index}" if len(each) > 1 else method: program
            for method, each in programs.items()
            for index, program in enumerate(each)
        }
        first = next((spec for each in specs.values() for spec in each), ())
        yield from self._delegate(call, parts, Delegate(list(programs), options_of(_backend_of(call), first)))

    def _delegate(self, call: Call, programs: dict[str, Any], data: Delegate) -> Hook:
        step = self.step("edge", call.function.__qualname__, data, kind=DELEGATE)
        step.before = step.snapshot(programs)
        with step:
            result = yield
            step.stop_clock()
            step.graphs = step.before
            results = (
                [each for part in result.values() for each in part] if isinstance(result, dict) else [result]
            )
            data.size = sum(
                {id(each.processed_bytes): len(each.processed_bytes) for each in results}.values()
            )
            step.summary = size(data.size)

    def findings(self, session: Session) -> Iterator[Finding]:
        for split in final_splits(session):
            yield from fallback_findings(session, split)
        yield from no_partitioner(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views.of_record(session, record)

    def scores(self, session: Session) -> Iterator[Score]:
        return views.scores(session)

    def metrics(self, session: Session) -> Iterator[Metric]:
        for split in newest_splits(session):
            yield Metric(
                "Delegation",
                f"backends of {split.method}",
                ", ".join(sorted({it.backend for it in split.partitions})),
            )
            yield Metric("Delegation", f"partitions of {split.method}", len(split.partitions), "lower")
            yield Metric("Delegation", f"operators of {split.method} on the CPU", len(split.fallbacks))
            yield Metric(
                "Delegation",
                f"% of the work of {split.method} delegated",
                round(100 * (1 - split.cpu_share), 1),
                "higher",
                1,
            )
        for record in session.find(DELEGATE, last=1):
            yield from (
                Metric("Compile options", name, str(value))
                for name, value in record.read(Delegate).options.items()
            )


def _backend_of(call: Call) -> str:
    """`preprocess` is a static or a class method."""
    return str(
        call.instance.__name__
        if isinstance(call.instance, type)
        else call.function.__qualname__.split(".")[-2]
    )
