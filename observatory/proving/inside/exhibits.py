"""Hold the models and programs that a run made in its process, so that they can be run on other inputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from observatory.analysis.layers import layer_tables
from observatory.pipeline.invocations import Invocation
from observatory.pipeline.judging.verdicts import Ending, Verdict
from observatory.pipeline.judging.wishes import wishes_of
from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.models import HALVES, ModelCopy, model_copy_in
from observatory.pipeline.keeping.stages import Stage
from observatory.pipeline.keeping.tensors import same
from observatory.pipeline.keeping.tracker import Tracker
from observatory.pipeline.pipeline import Origin, Pipeline, argument_for
from observatory.pipeline.running.attempt import float_module, read_program, run_built
from observatory.pipeline.running.building import Builder, stages_in
from observatory.pipeline.running.runners import Built, EmulatorRunner, HostRunner, Runner
from observatory.pipeline.running.trials import verdict_of
from observatory.pipeline.samples import NotReplayable
from observatory.proving.differences import is_float
from observatory.proving.inside.arguments import declared_sizes, leaves_of
from observatory.proving.inside.witness import Witness
from observatory.proving.observations import Model, ObservedProgram
from observatory.proving.sizes import DynamicSize
from observatory.recording import worker
from observatory.schema.arm import ARM_CHECK, ArmCheck
from observatory.schema.export import EXPORT
from observatory.schema.gaps import FLOAT32, coarsest, rank
from observatory.schema.lowering import LOWERING
from observatory.schema.model import LEFT_OUT, RESET
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE, Conversion
from observatory.sessions import Session

_RUNNERS = {HostRunner: "the host runtime", EmulatorRunner: "the HTP emulator"}
_VALUES_SAMPLED = 4096
"""So many values of a calibration batch show its range, and are quick to send to the judge."""


@dataclass
class HeldProgram:
    pipeline: Pipeline
    builder: Builder = field(default_factory=Builder)
    built: Built = field(default_factory=Built)
    runner: Runner | None = None
    manager: Any = None


@dataclass
class HeldModel:
    program: HeldProgram
    method: str
    origin: Origin
    exports: list[Invocation]
    """These are the calls that exported the model, in order. A lowering may have done so by itself."""
    graph: GraphCopy | None = None
    """It is the last graph of it that computes in float32."""
    original: tuple[str, ModelCopy] | None = None
    meant: dict[str, Any] = field(default_factory=dict)
    """These are the values that the user gave it, and that did not reach its program."""

    @functools.cached_property
    def example(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = Builder().evaluate((self.origin.args, self.origin.kwargs))
        # Export refuses an example that is no tuple, but it is clear what was meant.
        return tuple(args) if isinstance(args, (tuple, list)) else (args,), dict(kwargs)


class Exhibits:
    def __init__(self, session: Session, tracker: Tracker, witness: Witness) -> None:
        self._session, self._tracker, self._witness = session, tracker, witness
        self.programs = [self._held(it) for it in _pipelines_that_count(tracker)]
        models = (model for program in self.programs for model in self._models_of(program))
        self.models = sorted(models, key=lambda it: it.exports[0].record or 0)

    def _held(self, pipeline: Pipeline) -> HeldProgram:
        held = HeldProgram(pipeline)
        for method in pipeline.methods:
            stage = self._last_stage(pipeline, method)
            if stage and any(isinstance(it.form, GraphCopy) for it in stage.chain()):
                held.built.graphs[method] = stage.exported.form  # type: ignore[assignment]
        if (product := self._witness.products.get(pipeline.last.record or 0)) is None:
            return held
        held.builder.results[pipeline.last] = product
        with contextlib.suppress(Exception):  # The user did not ask for this step, so it may fail.
            completed = pipeline.completed()
            held.manager, held.pipeline = held.builder.evaluate(completed.last), completed
            held.runner = read_program(completed, held.manager, held.built, Verdict())
        return held

    def _last_stage(self, pipeline: Pipeline, method: str) -> Stage | None:
        calls = [*stages_in(pipeline.methods[method]), *pipeline.of_kind(LOWERING)]
        for stages in (self._tracker.copies.by_record.get(call.record or 0, {}) for call in reversed(calls)):
            if stage := stages.get(method) or stages.get("forward"):
                return stage
        return None

    def _models_of(self, program: HeldProgram) -> Iterator[HeldModel]:
        pipeline = program.pipeline
        for method, given in pipeline.methods.items():
            exports = [it for it in stages_in(given) if it.kind == EXPORT] or pipeline.of_kind(LOWERING)[:1]
            try:
                origin = pipeline.origin(method)
            except NotReplayable:
                continue
            if not model_copy_in(origin.model) and (first := self._export_before(exports)):
                # A step that no lens records has come between the model and this program.
                origin = Origin(first.subject, first.value("args"), first.value("kwargs") or {})
                exports = [first, *exports]
            stage = self._last_stage(pipeline, method)
            graphs = [it.form for it in (stage.chain() if stage else ()) if isinstance(it.form, GraphCopy)]
            exact = [it for it in graphs if it.runtime_precision == FLOAT32]
            # A graph after quantization was trained or calibrated, so of a quantized model the first one counts.
            graph = exact[-1 if len(exact) == len(graphs) else 0] if exact else None
            if exports:
                record = exports[0].record or 0
                original, meant = self._witness.originals.get(record), self._witness.meant.get(record, {})
                yield HeldModel(program, method, origin, exports, graph, original, meant)

    def _export_before(self, calls: list[Invocation]) -> Invocation | None:
        limit = (calls[0].record or 0) if calls else 0
        earlier = (it for at, it in reversed(self._tracker.invocations.items()) if at < limit)
        return next((it for it in earlier if it.kind == EXPORT and model_copy_in(it.subject)), None)

    def describe_model(self, held: HeldModel) -> Model:
        module, first = float_module(held.origin), held.exports[0]
        shapes = Builder().evaluate(argument_for(first, "dynamic_shapes", held.method))
        declared = declared_sizes(shapes, module.forward, *held.example)
        exported = [self._witness.sizes[it.record] for it in held.exports if it.record in self._witness.sizes]
        live = None if held.original else self._witness.models.get(first.record or 0)
        held_values = [*module.parameters(), *module.buffers()]
        return Model(
            type(module).__name__,
            held.method,
            next(at for at, it in enumerate(self.programs) if it is held.program),
            leaves_of(held.example),
            _within_the_plan(exported[-1], held) if exported else declared,
            {it.place for it in declared},
            is_exported=bool(exported),
            has_graph=held.graph is not None,
            precision=coarsest(HALVES.get(it.dtype, FLOAT32) for it in module.parameters()),
            weights=sum(it.numel() for it in module.parameters()),
            integer_weights=sum(it.numel() for it in held_values if it.dtype in (torch.int8, torch.uint8)),
            is_training=any(it.training for it in module.modules()),
            changed_later=_changed_parameters(module, live),
            lacks_values=bool(held.meant),
            misses_a_reset=any(
                it.data["cause"] == RESET and first.record in it.sources
                for it in self._session.find(LEFT_OUT)
            ),
            table_sizes=list(dict.fromkeys(len(it) for it in held_values if it.dim() == 2)),
        )

    def describe_program(self, held: HeldProgram, seconds: float) -> ObservedProgram:
        pipeline = held.pipeline
        records = {stage.record for stage in pipeline.stages}
        constants = pipeline.lowering and pipeline.lowering.arguments.get("constant_methods")
        return ObservedProgram(
            wishes_of(pipeline),
            self._verdict(held, seconds),
            is_built=held.manager is not None,
            runner=_RUNNERS.get(type(held.runner), getattr(held.runner, "place", "its backend's runner")),
            runs_on_the_host=isinstance(held.runner, HostRunner),
            calls=[replace(it, outputs=it.outputs and []) for it in pipeline.inferences],
            call_count=sum(it.calls for it in self._tracker.shipped.values() if it.record in records),
            constant_methods=list(constants or ()),
            layers=next((it for _, it in layer_tables(self._session) if it.program in records), None),
            calibration=[
                _sample_of(it) for batch in _batches_of(pipeline) for it in list(filter(is_float, batch))[:1]
            ],
            is_calibrated_on_its_example=self._is_calibrated_on_its_example(held),
            is_trained_quantized=bool(pipeline.calls("prepare_qat_pt2e")),
            arm_db=self._arm_db(records),
        )

    def _is_calibrated_on_its_example(self, held: HeldProgram) -> bool:
        conversions = (self._session.record(it.record) for it in held.pipeline.of_kind(CONVERT) if it.record)
        observers = [tensor for it in conversions for tensor in it.read(Conversion).tensors]
        if observers and all(it.weight or it.scheme == "dynamic" for it in observers):
            return False  # No scale depends on what it was calibrated on.
        batches = _batches_of(held.pipeline)
        examples = [leaves_of(it.example) for it in self.models if it.program is held]
        return bool(batches) and all(any(_are_equal(batch, it) for it in examples) for batch in batches)

    def _arm_db(self, records: set[int | None]) -> float | None:
        checks = (it.read(ArmCheck) for it in self._session.find(ARM_CHECK) if records & set(it.sources))
        return min(
            (rank(it.on_arm.sqnr) for check in checks for it in check.cores if it.on_arm), default=None
        )

    def _verdict(self, held: HeldProgram, seconds: float) -> Verdict:
        """Measures what the user's own code has built, just as a trial is measured at its end."""
        pipeline, last = held.pipeline, held.pipeline.last
        if held.manager is None and last.record and not last.succeeded:
            return Verdict(Ending.RAISED, reached=last.name, failure=self._session.record(last.record).error)
        if last.kind == PREPARE or (last.kind == PROGRAM and held.manager is None):
            return Verdict(reached=last.name)
        work = functools.partial(run_built, pipeline, held.builder, held.built, Verdict())
        return verdict_of(worker.confined(work, seconds))


def _batches_of(pipeline: Pipeline) -> list[list[Any]]:
    return [leaves_of(it) for call in pipeline.calls("calibrated") for it in call.arguments["batches"]]


def _sample_of(tensor: torch.Tensor) -> torch.Tensor:
    """An odd stride does not fall in step with the channels."""
    return tensor.flatten()[:: tensor.numel() // _VALUES_SAMPLED | 1].float().clone()


def _pipelines_that_count(tracker: Tracker) -> list[Pipeline]:
    """Returns the pipelines that were lowered, and one that failed last. An export that was only looked at is no
    product."""
    found = (tracker.pipeline_after(record) for record in tracker.invocations)
    ends = sorted({it.last: it for it in found if it}.values(), key=lambda it: it.last.record or 0)
    standing = [it for it in ends if it.last.succeeded or it is ends[-1]]
    lowered = [it for it in standing if it.lowering]
    if not lowered:
        return [it for it in standing if it.of_kind(EXPORT)]
    return [it for it in standing if it.lowering or not it.last.succeeded]


def _within_the_plan(sizes: list[DynamicSize], held: HeldModel) -> list[DynamicSize]:
    """A size with no bound gets one when memory is planned."""
    plans = held.program.manager._emitter_output.program.execution_plan if held.program.manager else ()
    for plan in (it for it in plans if it.name == held.method):
        return [replace(it, most=plan.values[plan.inputs[it.input]].val.sizes[it.dimension]) for it in sizes]
    return sizes


def _changed_parameters(exported: torch.nn.Module, live: torch.nn.Module | None) -> list[str]:
    now = dict(live.named_parameters()) if live else {}
    plain = (
        (name, it) for name, it in exported.named_parameters() if type(now.get(name)) is torch.nn.Parameter
    )
    return [name for name, it in plain if not same(it.detach(), now[name].detach().cpu())]


def _are_equal(one: list[Any], other: list[Any]) -> bool:
    pairs = [
        pair for pair in zip(one, other, strict=False) if all(isinstance(it, torch.Tensor) for it in pair)
    ]
    return bool(pairs) and all(
        first.dtype == second.dtype and torch.equal(first, second) for first, second in pairs
    )
