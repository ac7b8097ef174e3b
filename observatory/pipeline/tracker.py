"""Follow the user's pipeline, and keep what a replay needs of each stage."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from observatory.archive.records import Record
from observatory.pipeline.building import stages_in
from observatory.pipeline.calls import CallLog
from observatory.pipeline.graphs import CALL, GraphCopy
from observatory.pipeline.invocations import Invocation, invocations_in
from observatory.pipeline.models import ModelCopy, shared_buffers, tensors_of
from observatory.pipeline.pipeline import Loading, Pipeline
from observatory.pipeline.places import CallSite, here
from observatory.pipeline.runners import AdbRunner
from observatory.pipeline.samples import NotReplayable, Sample
from observatory.pipeline.stages import Intermediate, ShippedMethod, Stage
from observatory.pipeline.tensors import TensorStore, same
from observatory.recording.hooks import Call
from observatory.recording.snapshot import programs_in
from observatory.recording.steps import Step
from observatory.schema.export import EXPORT
from observatory.schema.handovers import Run
from observatory.schema.inference import LOAD
from observatory.schema.ladder import CONVERTED, EAGER, EDGE, EXPORTED
from observatory.schema.lowering import LOWERING
from observatory.schema.passes import PASS, PIPELINE
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CALIBRATION, CONVERT, PREPARE, QUANTIZE

if TYPE_CHECKING:
    from observatory.sessions import Session

MOST_CALLS = 16
_MOST_CALLS_WITH_STATE = 64
_LARGEST_PROGRAM_KEPT = 2**27
_MOST_STAGES = 48
_SWITCHES = {"train", "training"}
_TUNED = "The weights changed after `{}`, so the ladder starts from the changed ones."


@dataclass
class _Underway:
    """What is known of the user's current call before it has finished."""

    eager: ModelCopy | None = None
    parents: dict[str, Stage] = field(default_factory=dict)
    programs: dict[str, Any] = field(default_factory=dict)
    trails: defaultdict[str, list[Intermediate]] = field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = field(default_factory=list)
    trained: bool = False
    call: Invocation | None = None
    batches: list[Any] = field(default_factory=list)
    """For a `prepare` call, the calibration that follows it."""
    unfolded: GraphCopy | None = None


class Tracker:
    def __init__(self, session: Session, maker: Callable[[object], int | None], budget_bytes: float) -> None:
        self._session, self._maker = session, maker
        self.store = TensorStore(budget_bytes)
        self.calls = CallLog(self.store, self._copy_of)
        self.invocations: dict[int, Invocation] = {}
        """Each stage's call, by its record, oldest first."""
        self.device: AdbRunner | None = None
        self.before_forgetting: Callable[[], None] = lambda: None
        """Called while the oldest pipelines are still there."""
        self._loadings: dict[int, Loading] = {}
        self.stages: dict[int, dict[str, Stage]] = {}
        """By record and method, oldest first."""
        self.shipped: dict[tuple[int, str], ShippedMethod] = {}
        self.unchecked: list[Stage] = []
        self.skipped: dict[str, bool] = {}
        """What could not be kept, and whether the archive says so yet."""
        self._by_hand: dict[Stage, list[Intermediate]] = {}
        self._prepared: dict[int, _Underway] = {}
        self._now = _Underway()

    @contextlib.contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotReplayable as why:
            self.skipped.setdefault(f"{what} was not replayed: {why}.", False)

    def new_omissions(self) -> list[str]:
        new = [why for why, told in self.skipped.items() if not told]
        self.skipped.update(dict.fromkeys(new, True))
        return new

    def make_room(self, given: Any) -> None:
        """Lets go of the oldest pipelines, but not of the one that is being carried on."""
        if self.store.used <= self.store.budget / 2 and len(self.invocations) <= _MOST_STAGES:
            return
        self.before_forgetting()
        carried_on = (self._stage_of(each, name) for name, each in _by_method(given).items())
        needed = {stage.record for last in carried_on if last for stage in last.chain()}
        for record in sorted({*self.stages, *self.invocations} - needed):
            if self.store.used <= self.store.budget / 2 and len(self.invocations) <= _MOST_STAGES // 2:
                break
            self.invocations.pop(record, None)
            self._loadings.pop(record, None)
            gone = set(self.stages.pop(record, {}).values())
            self.shipped = {key: it for key, it in self.shipped.items() if it.edge not in gone}
            self._by_hand = {stage: trail for stage, trail in self._by_hand.items() if stage not in gone}
            self._prepared = {
                key: it for key, it in self._prepared.items() if gone.isdisjoint(it.parents.values())
            }
            del gone

    def _stage_of(self, value: Any, method: str = "forward") -> Stage | None:
        if (maker := self._maker(value)) is None:
            return None
        lineage = () if maker in self.stages else self._session.record(maker).lineage()
        for record in (maker, *(each.id for each in lineage)):
            if stages := self.stages.get(record):
                return stages.get(method) or (next(iter(stages.values())) if len(stages) == 1 else None)
        return None

    def _unchanged(self, value: Any, method: str = "forward") -> Stage | None:
        """The stage that made `value`, unless it has been trained or given other weights since."""
        if (stage := self._stage_of(value, method)) is None:
            return None
        if self._by_hand.get(stage):
            return stage  # A pass may have changed them, and then it is to be judged.
        kept = stage.form.weights
        for name, tensor in tensors_of(value).items():
            comparable = type(kept.get(name)) is torch.Tensor and type(tensor.detach()) is torch.Tensor
            if comparable and not tensor.is_meta and not same(kept[name], tensor.detach().cpu()):
                self._now.remarks.append(_TUNED.format(stage.name))
                return None
        return stage

    def _add(self, stage: Stage) -> Stage:
        stage.remarks += self._now.remarks
        stage.trail[:0] = self._by_hand.pop(stage.parent, []) if stage.parent else []
        self.stages.setdefault(stage.record, {})[stage.method] = stage
        self.unchecked.append(stage)
        return stage

    def _copy_of(self, model: torch.nn.Module) -> ModelCopy:
        return self._now.eager or ModelCopy(model, self.store)

    def call_began(self, call: Call, kind: str) -> None:
        with contextlib.suppress(NotReplayable):  # The copy of the model has already said why.
            self._now.call = self.calls.invocation(call, kind, in_place=kind == QUANTIZE)

    def call_ended(self) -> None:
        self._now = _Underway()

    def meet_device(self, adb: object) -> None:
        self.device = AdbRunner.like(adb)

    def follow(self, step: Step, is_outermost: bool) -> None:
        """Any lens has finished a record."""
        for run in (*step.live.runs, *step.live.failed_runs):
            self._run(run, failed=step.status != "ok" and not run.outputs)
        if is_outermost and (call := self._now.call) and call.kind == step.kind:
            self._note_call(call, step)
        if step.kind == LOAD and step.sources and not step.data.get("method"):
            site = CallSite("load_program", ("data",), here())
            self._loadings[step.sources[0]] = Loading(
                site,
                step.data.get("with_data", False),
                tuple(self._session.record(step.sources[0]).data["external"]),
            )
        followers = {
            EXPORT: self._export,
            PASS: self._graph_pass,
            QUANTIZE: self._quantize,
            PREPARE: self._prepare,
            CALIBRATION: self._calibration,
            CONVERT: self._convert,
            LOWERING: self._lowering,
            PROGRAM: self._program,
        }
        if step.status == "ok" and step.kind in followers and (is_outermost or step.kind in (EXPORT, PASS)):
            followers[step.kind](step)

    def _note_call(self, call: Invocation, step: Step) -> None:
        call.record, call.succeeded = step.id, step.status == "ok"
        self.invocations[step.id] = call
        if call.succeeded and step.kind == PREPARE:
            self._now.batches = self.calls.awaiting_calibration(step.live.result, call)
        elif call.succeeded:
            made = {QUANTIZE: step.live.given, PROGRAM: step.live.manager}.get(step.kind, step.live.result)
            self.calls.note(made, call)

    def pipeline_of(self, record: Record | None) -> Pipeline | None:
        """That of the call behind a record, or else the newest."""
        behind = [record.root, *record.root.lineage(), *record.lineage()] if record else []
        known = [each.root.id for each in behind if each.root.id in self.invocations]
        return self.pipeline_after(next(iter(known), 0) if record else max(self.invocations, default=0))

    def pipeline_after(self, record: int) -> Pipeline | None:
        """From a stage's call, on to the newest call that its product went into."""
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
        """The kept calls of all of a program's methods, in order, one loaded instance after another."""
        runs = [
            run for (record, _), method in self.shipped.items() if record == program for run in method.runs
        ]
        runs.sort(key=lambda run: (run.instance, run.inference))
        return [
            replace(run, fresh=not at or runs[at - 1].instance != run.instance) for at, run in enumerate(runs)
        ]

    def before_export(self, model: object) -> None:
        now = self._now
        if not isinstance(model, torch.nn.Module):
            return
        now.parents.pop("", None)
        now.eager = None
        with self._trying(f"`{type(model).__name__}`"):
            if parent := self._unchanged(model):
                now.parents[""] = parent
            if not isinstance(model, torch.fx.GraphModule):
                now.eager = ModelCopy(model, self.store, quantized=parent is not None)

    def _export(self, step: Step) -> None:
        now, program, model = self._now, step.live.result, step.live.model
        parent, eager = now.parents.pop("", None), now.eager
        example, spec = pytree.tree_flatten((tuple(step.live.args), dict(step.live.kwargs)))
        if eager:
            if parent and isinstance(parent.form, ModelCopy):  # The model as it was before `quantize_`.
                parent.form.spec = spec
                parent = Stage(CONVERTED, parent.record, parent.name, eager, parent)
            else:
                parent = Stage(EAGER, step.id, step.name, eager, None)
            eager.spec = spec
        with self._trying(f"The export of `{step.summary}`"):
            graph = GraphCopy(program, step.graphs.get("forward"), self.store.keep)
            stage = Stage(EXPORTED, step.id, step.name, graph, parent, parameters=_parameters(program))
            stage.example, stage.carries_state = self.store.values(example), bool(step.data.state)
            self._add(stage)
            given = _by_method(step.parent.live.given) if step.parent else {}
            for method in (name for name, each in given.items() if each is model):
                now.parents[method], now.programs[method] = stage, program

    def before_quantize_(self, model: object, config: object) -> None:
        if "QAT" not in type(config).__name__ and isinstance(model, torch.nn.Module):
            with self._trying(f"`{type(model).__name__}`"):
                earlier = self._unchanged(model)
                self._now.eager = (
                    earlier.form
                    if earlier and isinstance(earlier.form, ModelCopy)
                    else ModelCopy(model, self.store)
                )

    def _quantize(self, step: Step) -> None:
        if self._now.eager:
            self.stages[step.id] = {"forward": Stage(EAGER, step.id, step.name, self._now.eager, None)}

    def before_prepare(self, model: object) -> None:
        if parent := self._unchanged(model):
            self._now.parents["forward"] = parent

    def _prepare(self, step: Step) -> None:
        if step.data["qat"]:  # Training will change the weights, so the float model is no reference.
            self._now.trained = True
            self.unchecked = [stage for stage in self.unchecked if stage not in self._now.parents.values()]
        self._prepared[step.id] = self._now

    def _calibration(self, step: Step) -> None:
        if prepared := self._prepared.get(self._prepare_of(step)):
            with self._trying("A calibration batch"):
                prepared.batches += map(
                    self.calls.described, step.live.batches[: MOST_CALLS - len(prepared.batches)]
                )

    def _prepare_of(self, step: Step) -> int:
        lineage = self._session.record(step.id).lineage()
        return next((record.id for record in lineage if record.id in self._prepared), 0)

    def before_folding(self, module: Any) -> None:
        """Here the graph has its quantize nodes and still its float weights, so each can be switched off."""
        with self._trying("The converted model"):
            self._now.unfolded = GraphCopy(module, None, self.store.keep)

    def _convert(self, step: Step) -> None:
        before = self._prepared.get(self._prepare_of(step), _Underway())
        with self._trying("The converted model"):
            graph = self._now.unfolded or GraphCopy(step.live.result, None, self.store.keep)
            graph.recorded = step.graphs["forward"]
            parent = before.parents.get("forward")
            stage = Stage(CONVERTED, step.id, step.name, graph, parent)
            stage.batches, stage.remarks = (
                [stage.flattened(*batch) for batch in before.batches],
                list(before.remarks),
            )
            if parent and before.trained:
                stage.parent, stage.example, stage.parameters = None, parent.example, parent.parameters
                stage.trained = True
                _stop_training(graph)
            self._add(stage)

    def before_lowering(self, given: object) -> None:
        now = self._now
        for method, program in _by_method(given).items():
            if not hasattr(program, "graph_signature"):
                continue  # The lowering will export it.
            now.programs[method] = program
            with self._trying(f"`{method}`"):
                if parent := self._unchanged(program, method):
                    now.parents[method] = parent
                else:
                    now.parents[method] = self._stage_without_history(program, method)

    def _stage_without_history(self, program: Any, method: str) -> Stage:
        stage = Stage(
            EXPORTED, 0, "the lowering's input", GraphCopy(program, None, self.store.keep), None, method
        )
        if program.example_inputs:
            stage.parameters = _parameters(program)
            stage.example = self.store.values(stage.flattened(*program.example_inputs))
        return stage

    def _lowering(self, step: Step) -> None:
        now = self._now
        for method, program in programs_in(step.live.result).items():
            if (parent := now.parents.get(method)) is None:
                continue
            if not parent.record and isinstance(parent.form, GraphCopy):
                parent.record, parent.form.recorded = step.id, step.before.get(method, parent.form.recorded)
            with self._trying(f"The edge program of `{method}`"):
                graph = GraphCopy(program, step.graphs[method], self.store.keep)
                stage = Stage(EDGE, step.id, step.name, graph, parent, method)
                stage.trail = now.trails[method]
                self._add(stage)

    def _graph_pass(self, step: Step) -> None:
        """Keeps the graph after each pass that may have changed it, should the edge rung drop."""
        outer, callee, left = list(_ancestors(step)), step.live.graph_pass, step.live.result
        kinds = {each.kind for each in outer}
        home = getattr(getattr(callee, "func", callee), "__module__", None) or ""
        built_in = home.startswith(("executorch.", "torchao."))
        if left is None or len(step.graphs) != 1 or not kinds <= {LOWERING, PIPELINE, PROGRAM}:
            return
        [(method, recorded)] = step.graphs.items()
        [left] = programs_in(left).values()
        signed = left if hasattr(left, "graph_signature") else self._signed(outer, method)
        if built_in and (PROGRAM in kinds or not step.data.get("changed")):
            return
        if kinds <= {PIPELINE}:
            if (stage := self._stage_of(left) or self._stage_of_sources(step)) is None:
                return
            trail = self._by_hand.setdefault(stage, [])
        else:
            trail = self._now.trails[method]
        with contextlib.suppress(NotReplayable):
            graph = GraphCopy(left, recorded, functools.partial(self.store.keep, quickly=built_in), signed)
            trail.append(
                Intermediate(step.id, step.name, graph, True, home.startswith("executorch.backends."))
            )

    def _stage_of_sources(self, step: Step) -> Stage | None:
        return next((next(iter(self.stages[it].values())) for it in step.sources if it in self.stages), None)

    def _signed(self, outer: list[Step], method: str) -> Any:
        candidates = (programs_in(each.live.given).get(method) for each in outer)
        known = self._now.programs.get(method) if outer else None
        return next((each for each in candidates if hasattr(each, "graph_signature")), known)

    def before_program(self, edge: Any) -> None:
        for method, program in programs_in(edge).items():
            self._now.programs[method] = program
            if stage := self._stage_of(edge, method):
                self._now.parents[method] = stage

    def _program(self, step: Step) -> None:
        manager, edges = step.live.manager, self._now.parents
        models = (edge.chain()[0].form for edge in edges.values())
        shared = shared_buffers([model for model in models if isinstance(model, ModelCopy)])
        if any(call.arguments.get("share_mutable_buffers") for call in invocations_in(self._now.call)):
            shared |= {it.name for method in step.data.methods.values() for it in method.buffers}
        pte = manager.buffer if step.data.size < min(_LARGEST_PROGRAM_KEPT, self.store.budget / 4) else None
        for earlier in self.shipped.values():
            earlier.pte = None  # Only the newest is run on samples that the user supplies.
        for method, edge in edges.items():
            self.shipped[step.id, method] = ShippedMethod(
                step.id, edge, self._now.trails[method], pte, shared
            )

    def _run(self, run: Run, failed: bool) -> None:
        """Keeps a stateful program's first calls. Of others, those since the last ladder, the 32nd, the 64th…"""
        if (shipped := self.shipped.get((run.program or 0, run.method))) is None:
            if run.program and run.inputs:  # A constant method has no graph.
                self.skipped.setdefault(
                    f"Calls of `{run.method}` were not checked: its graphs were not kept.", False
                )
            return
        shipped.calls += 1
        shipped.new += 1
        instance = run.loaded or run.instance
        if shipped.has_state:
            earlier = sum(each.instance == instance for each in shipped.runs)
            is_full = earlier >= _MOST_CALLS_WITH_STATE or len(shipped.runs) >= 2 * _MOST_CALLS_WITH_STATE
            if is_full or instance in shipped.broken:
                shipped.broken.add(instance)
                shipped.new -= 1
                return
        elif shipped.new > MOST_CALLS and shipped.new & (shipped.new - 1) and (not failed or shipped.failed):
            return
        elif shipped.new == 1:
            shipped.runs, shipped.failed = [], False
        shipped.failed |= failed
        with self._trying(f"A call of `{run.method}`"):
            sample = Sample(
                self.store.values(run.inputs), inference=run.inference, instance=instance, method=run.method
            )
            sample.outputs = None if failed else self.store.values(run.outputs)
            sample.site = CallSite("execute", ("inputs",), here()) if run.loaded else None
            shipped.runs.append(sample)


def _parameters(program: Any) -> list[str]:
    return list(getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or ())


def _by_method(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else programs_in(given) or {"forward": given}


def _ancestors(step: Step) -> Iterator[Step]:
    while step.parent:
        step = step.parent
        yield step


def _stop_training(graph: GraphCopy) -> None:
    """What `move_exported_model_to_eval` will do to a model that comes from QAT."""
    for op in graph.ops:
        names = [argument.name for argument in op.schema.arguments] if op.kind == CALL and op.schema else []
        if not _SWITCHES.isdisjoint(names):
            op.args = tuple(
                False if name in _SWITCHES else it for name, it in zip(names, op.args, strict=False)
            )
