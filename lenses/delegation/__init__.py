"""What went into a delegate, what stayed on the CPU, and why."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from observatory.backends.compile_specs import options_of
from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Session,
    View,
    counted,
    hook,
    method_at_hand,
    size,
)
from observatory.schema.delegation import DELEGATE, PARTITION, Delegate, Partitioning

from . import reasons, views
from .findings import fallback_findings
from .split import final_splits

_BACKEND = "executorch.exir.backend"


class DelegationLens(Lens):
    """Each partitioner's choices, and each delegate's compilation."""

    name = "delegation"
    provides = ("partition", "delegate")
    needs = ("lowering",)
    order = -5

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
            known = data.reasons | reasons.from_qnn(
                step.live.get("support"), step.live.get("unsupported", [])
            )
            data.reasons = {
                node.name: known.get(node.name) or reasons.unsaid(call.instance, node) for node in left
            }
            step.summary = counted(
                len({node.meta.get("delegation_tag") for node in nodes} - {None}), "partition"
            )

    @hook(f"{_BACKEND}.utils:WhyNoPartition.__call__")
    @hook(f"{_BACKEND}.utils:WhyNoPartitionReporter.report_reject", optional=True)
    def reason(self, call: Call) -> Hook:
        if step := self.inside(PARTITION):
            step.data.reasons.setdefault(call.argument(0, "node").name, str(call.argument(1, "reason")))
        yield

    @hook("executorch.backends.qualcomm.partition.qnn_partitioner:QnnOperatorSupport.is_node_supported")
    def qnn_verdict(self, call: Call) -> Hook:
        step, node = self.inside(PARTITION), call.argument(1, "node")
        if step and node.op == "call_function":
            if (yield):
                step.data.reasons[node.name] = reasons.DROPPED  # Holds only if it is then left out.
            else:
                step.live["support"] = call.instance
                step.live.setdefault("unsupported", []).append(node)

    @hook(f"{_BACKEND}.backend_api:to_backend")
    def find_backends(self, call: Call) -> Hook:
        """ExecuTorch, too, finds its backends among the subclasses."""
        backends = sys.modules[f"{_BACKEND}.backend_details"].BackendDetails.__subclasses__()
        for backend in backends:
            backends += backend.__subclasses__()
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
        yield from self._delegate(call, {method: program}, Delegate([method], options_of(specs)))

    def _compile_together(self, call: Call) -> Hook:
        programs, specs = call.argument(0, "edge_programs"), call.argument(1, "compile_specs")
        parts = {
            f"{method}, partition {index}" if len(each) > 1 else method: program
            for method, each in programs.items()
            for index, program in enumerate(each)
        }
        first = next((spec for each in specs.values() for spec in each), ())
        yield from self._delegate(call, parts, Delegate(list(programs), options_of(first)))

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
            yield from fallback_findings(split)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views.of_record(session, record)

    def metrics(self, session: Session) -> Iterator[Metric]:
        for split in {split.method: split for split in final_splits(session)}.values():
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
