"""Follow the user's run, and keep it as pipelines: the calls, the programs and their inferences."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from observatory.archive.records import Record
from observatory.pipeline.invocations import Invocation, invocations_in
from observatory.pipeline.keeping.models import shared_buffers
from observatory.pipeline.keeping.shipped import ShippedMethod, in_order
from observatory.pipeline.keeping.stage_copies import StageCopies
from observatory.pipeline.keeping.tensors import TensorStore
from observatory.pipeline.pipeline import Loading, Pipeline
from observatory.pipeline.places import CallSite, here
from observatory.pipeline.running.building import stages_in
from observatory.pipeline.running.runners import AdbRunner, Runner
from observatory.pipeline.samples import NotReplayable, Omissions, Sample
from observatory.recording.hooks import Call
from observatory.recording.steps import Step
from observatory.schema.handovers import Run
from observatory.schema.inference import INFERENCE, LOAD
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CALIBRATION, CONVERT, PREPARE, QUANTIZE

if TYPE_CHECKING:
    from observatory.sessions import Session

_LARGEST_PROGRAM_KEPT = 2**27
"""A `.pte` is kept in memory. A larger one is built again when it is needed."""
_MOST_STAGES = 48
"""A loop over many models would otherwise keep every graph. This is about half a dozen quantized pipelines."""
_CONVERT = "torchao.quantization.pt2e.quantize_pt2e:convert_pt2e"


class Tracker:
    """Keeps one session's pipelines, within a budget of memory."""

    def __init__(self, session: Session, maker: Callable[[object], int | None], budget_bytes: float) -> None:
        self._session = session
        self.store = TensorStore(budget_bytes)
        self.omissions = Omissions()
        self.copies = StageCopies(session, maker, self.store, self.omissions)
        self.calls = self.copies.calls
        self.invocations: dict[int, Invocation] = {}
        """This has each stage's call by its record, oldest first."""
        self.device: AdbRunner | None = None
        self.runners: dict[int, Runner] = {}
        """For the record of a fault that shows only elsewhere, this has the runner that its trials must use."""
        self.before_forgetting: Callable[[], None] = lambda: None
        """This is called while the oldest pipelines are still there."""
        self._loadings: dict[int, Loading] = {}
        self.shipped: dict[tuple[int, str], ShippedMethod] = {}
        self._call: Invocation | None = None

    def make_room(self, given: Any) -> None:
        """Lets go of the oldest pipelines, but not of the one that is being carried on."""
        if self.store.used <= self.store.budget / 2 and len(self.invocations) <= _MOST_STAGES:
            return
        self.before_forgetting()
        older = {*self.copies.by_record, *self.invocations} - self.copies.records_behind(given)
        for record in sorted(older):
            if self.store.used <= self.store.budget / 2 and len(self.invocations) <= _MOST_STAGES // 2:
                break
            self.invocations.pop(record, None)
            self._loadings.pop(record, None)
            self.shipped = {key: it for key, it in self.shipped.items() if it.edge.record != record}
            self.copies.forget(record)
        if older and self.store.used > self.store.budget / 2:
            gc.collect()  # Graphs are cycles, and hold their weights until a collection.

    def call_began(self, call: Call, kind: str) -> None:
        with contextlib.suppress(NotReplayable):  # The copy of the model has already said why.
            self._call = self.calls.invocation(call, kind, in_place=kind == QUANTIZE)

    def call_ended(self) -> None:
        self._call = None
        self.copies.call_ended()

    def meet_device(self, adb: object) -> None:
        self.device = AdbRunner.like(adb)

    def follow(self, step: Step, is_outermost: bool) -> None:
        """Takes note of a record that any lens has finished."""
        for run in (*step.live.runs, *step.live.failed_runs):
            self._keep_run(run, failed=step.status != "ok" and not run.outputs)
        if step.kind == INFERENCE:
            return
        if is_outermost and (call := self._call) and call.kind == step.kind:
            self._note_call(call, step)
        if step.kind == LOAD and step.sources and not step.data.get("method"):
            site = CallSite("load_program", ("data",), here())
            self._loadings[step.sources[0]] = Loading(
                site,
                step.data.get("with_data", False),
                tuple(self._session.record(step.sources[0]).data["external"]),
            )
        self.copies.follow(step, is_outermost)
        if step.kind == PROGRAM and step.status == "ok" and is_outermost:
            self._keep_program(step)
        elif step.kind == CALIBRATION and step.status == "failed" and self.calls.knows(step.live.given):
            # The conversion that was to follow stands for it, as a calibration is no stage of its own.
            arguments = {"model": self.calls.described(step.live.given)}
            self.invocations[step.id] = Invocation(_CONVERT, arguments, kind=CONVERT, record=step.id)

    def _note_call(self, call: Invocation, step: Step) -> None:
        call.record, call.succeeded = step.id, step.status == "ok"
        self.invocations[step.id] = call
        if call.succeeded and step.kind == PREPARE:
            self.copies.now.batches = self.calls.awaiting_calibration(step.live.result, call)
        elif call.succeeded:
            made = {QUANTIZE: step.live.given, PROGRAM: step.live.manager}.get(step.kind, step.live.result)
            self.calls.note(made, call)

    def pipeline_of(self, record: Record | None) -> Pipeline | None:
        """Returns the pipeline of the call behind a record, or else the newest."""
        behind = [record.root, *record.root.lineage(), *record.lineage()] if record else []
        known = [each.root.id for each in behind if each.root.id in self.invocations]
        pipeline = self.pipeline_after(next(iter(known), 0) if record else max(self.invocations, default=0))
        if pipeline and record and record.id in self.runners:
            return replace(pipeline, runner=self.runners[record.id])
        return pipeline

    def pipeline_after(self, record: int) -> Pipeline | None:
        """Returns the pipeline from a stage's call on to the newest call that its product went into."""
        if (start := self.invocations.get(record)) is None:
            return None
        last = next(call for call in reversed(self.invocations.values()) if start in stages_in(call))
        loading = self._loadings.get(last.record or 0, Loading())
        return Pipeline(last, tuple(self.inferences_of(last.record or 0)), loading)

    def shared_buffers(self, pipeline: Pipeline) -> frozenset[str]:
        return next(
            (it.shared for it in self.shipped.values() if it.record == pipeline.last.record), frozenset()
        )

    def inferences_of(self, program: int) -> list[Sample]:
        return in_order(method for method in self.shipped.values() if method.record == program)

    def _keep_program(self, step: Step) -> None:
        manager, edges = step.live.manager, self.copies.now.parents
        shared = shared_buffers([model for edge in edges.values() for model in edge.models[-1:]])
        if any(call.arguments.get("share_mutable_buffers") for call in invocations_in(self._call)):
            shared |= {it.name for method in step.data.methods.values() for it in method.buffers}
        pte = manager.buffer if step.data.size < min(_LARGEST_PROGRAM_KEPT, self.store.budget / 4) else None
        for earlier in self.shipped.values():
            earlier.pte = None  # Only the newest is run on samples that the user supplies.
        for method, edge in edges.items():
            self.shipped[step.id, method] = ShippedMethod(
                step.id, edge, self.copies.now.trails[method], pte, shared, bool(step.data.external)
            )

    def _keep_run(self, run: Run, failed: bool) -> None:
        if shipped := self.shipped.get((run.program or 0, run.method)):
            if shipped.wants(run, failed):
                with self.omissions.noted(f"A call of `{run.method}`"):
                    shipped.keep(run, failed, self.store)
        elif run.program and run.inputs:  # A constant method has no graph.
            self.omissions.add(f"Calls of `{run.method}` were not checked: its graphs were not kept.")
