"""Copy the model as each stage of the user's run leaves it."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import _pytree as pytree

from observatory.errors import ObservatoryError
from observatory.pipeline.keeping.calls import CallLog
from observatory.pipeline.keeping.graphs import GraphCopy
from observatory.pipeline.keeping.models import ModelCopy, tensors_of
from observatory.pipeline.keeping.ops import CALL
from observatory.pipeline.keeping.quantized_layers import QuantizeCall, QuantizedLayers, has_quantized_weights
from observatory.pipeline.keeping.stages import Intermediate, Stage
from observatory.pipeline.keeping.tensors import TensorStore, same
from observatory.pipeline.samples import MOST_CALLS, NotReplayable, Omissions
from observatory.recording.snapshot import programs_in
from observatory.recording.steps import Step
from observatory.schema.export import EXPORT
from observatory.schema.gaps import QUANTIZED
from observatory.schema.ladder import CONVERTED, EAGER, EDGE, EXPORTED, TRANSFORMED
from observatory.schema.lowering import LOWERING
from observatory.schema.passes import PASS, PIPELINE
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CALIBRATION, CONVERT, PREPARE, QUANTIZE
from observatory.schema.transforms import OPTIMUM, TRANSFORM

if TYPE_CHECKING:
    from observatory.sessions import Session

_SWITCHES = {"train", "training"}
_RESCALED = "Scales were changed after `{}`, and the quantized model is judged with the new ones."
_TUNED = "The weights changed after `{}`, so accuracy is measured against the changed ones."
_NO_FLOAT_FORM = "What quantization costs `{}` was not measured: the float form of its weights was not seen."


@dataclass
class _CallInProgress:
    """Holds what is known of the user's current call before it has finished."""

    eager: ModelCopy | None = None
    parents: dict[str, Stage] = field(default_factory=dict)
    programs: dict[str, Any] = field(default_factory=dict)
    trails: defaultdict[str, list[Intermediate]] = field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = field(default_factory=list)
    trained: bool = False
    batches: list[Any] = field(default_factory=list)
    """For a `prepare` call, this is the calibration that follows it."""
    unfolded: GraphCopy | None = None


class StageCopies:
    """Keeps a `Stage` for each of the user's calls that made a new form of the model."""

    def __init__(
        self,
        session: Session,
        maker: Callable[[object], int | None],
        store: TensorStore,
        omissions: Omissions,
    ) -> None:
        self._session, self._maker, self.store, self.omissions = session, maker, store, omissions
        self.calls = CallLog(store, self._copy_of)
        self.by_record: dict[int, dict[str, Stage]] = {}
        """The stages are kept by record and then by method, oldest first."""
        self.unchecked: list[Stage] = []
        self.now = _CallInProgress()
        self._users_passes: dict[Stage, list[Intermediate]] = {}
        self._prepared: dict[int, _CallInProgress] = {}
        self._layers = QuantizedLayers(store)

    def follow(self, step: Step, is_outermost: bool) -> None:
        followers = {
            EXPORT: self._export,
            PASS: self._graph_pass,
            TRANSFORM: self._transform,
            QUANTIZE: self._quantize,
            PREPARE: self._prepare,
            CONVERT: self._convert,
            LOWERING: self._lowering,
        }
        if step.kind == CALIBRATION and is_outermost:  # Where it failed, a trial must fail on the same batch.
            self._calibration(step)
        elif step.status == "ok" and step.kind in followers and (is_outermost or step.kind in (EXPORT, PASS)):
            followers[step.kind](step)

    def call_ended(self) -> None:
        self.now = _CallInProgress()

    def newest(self, method: str | None, rung: str | None = None) -> Stage:
        """Returns the newest stage that can be run. With `rung`, it must have that rung behind it."""
        kept = [it for stages in self.by_record.values() for it in stages.values() if it.example or it.parent]
        for stage in reversed(kept):
            if method in (None, stage.method) and rung in (None, *(each.rung for each in stage.chain())):
                return stage
        what = f"{rung or 'exported'} model" if method is None else f"{rung or 'lowered'} method {method!r}"
        raise ObservatoryError(" ".join((f"This session has no {what} to replay.", *self.omissions.reasons)))

    def records_behind(self, given: Any) -> set[int]:
        lasts = (self._stage_of(each, name) for name, each in _by_method(given).items())
        return {stage.record for last in lasts if last for stage in last.chain()}

    def forget(self, record: int) -> None:
        gone = set(self.by_record.pop(record, {}).values())
        self._users_passes = {
            stage: trail for stage, trail in self._users_passes.items() if stage not in gone
        }
        self._prepared = {
            key: it for key, it in self._prepared.items() if gone.isdisjoint(it.parents.values())
        }

    def _stage_of(self, value: Any, method: str = "forward") -> Stage | None:
        if (maker := self._maker(value)) is None:
            return None
        lineage = () if maker in self.by_record else self._session.record(maker).lineage()
        for record in (maker, *(each.id for each in lineage)):
            if stages := self.by_record.get(record):
                return stages.get(method) or (next(iter(stages.values())) if len(stages) == 1 else None)
        return None

    def _unchanged(self, value: Any, method: str = "forward") -> Stage | None:
        """Returns the stage that made `value`, unless it has been trained or given other weights since."""
        if (stage := self._stage_of(value, method)) is None:
            return None
        if self._users_passes.get(stage):
            return stage  # A pass may have changed them, and then it is to be judged.
        is_converted = stage.rung == CONVERTED and isinstance(value, torch.fx.GraphModule)
        if is_converted and isinstance(stage.form, GraphCopy) and stage.form.take_scales_from(value):
            stage.remarks.append(_RESCALED.format(stage.name))
            stage.batches = []  # The scales no longer come from them.
        kept = stage.form.weights
        for name, tensor in tensors_of(value).items():
            comparable = type(kept.get(name)) is torch.Tensor and type(tensor.detach()) is torch.Tensor
            if comparable and not isinstance(tensor, torch.nn.Parameter) and kept[name].shape != tensor.shape:
                continue  # A cache in another layout comes of no training.
            if comparable and not tensor.is_meta and not same(kept[name], tensor.detach().cpu()):
                self.now.remarks.append(_TUNED.format(stage.name))
                return None
        return stage

    def _add(self, stage: Stage) -> Stage:
        stage.remarks += self.now.remarks
        if stage.parent:
            stage.trail[:0] = self._users_passes.pop(stage.parent, [])
        self.by_record.setdefault(stage.record, {})[stage.method] = stage
        self.unchecked.append(stage)
        return stage

    def _copy_of(self, model: torch.nn.Module) -> ModelCopy:
        return self.now.eager or ModelCopy(model, self.store)

    def before_export(self, model: object) -> None:
        now = self.now
        if not isinstance(model, torch.nn.Module):
            return
        now.parents.pop("", None)
        now.eager = None
        with self.omissions.noted(f"`{type(model).__name__}`"):
            if not isinstance(model, torch.fx.GraphModule):
                now.parents[""] = self._stage_of_module(model)
                now.eager = now.parents[""].models[-1]
            elif parent := self._unchanged(model):
                now.parents[""] = parent
            elif not self._stage_of(model, "forward") and any(map(_dequantizes, model.graph.nodes)):
                self.omissions.add(_NO_FLOAT_FORM.format(type(model).__name__))

    def _stage_of_module(self, model: torch.nn.Module) -> Stage:
        """Returns a stage with the float model, source transforms and `quantize_` behind it.

        The first has no record yet.
        """
        stage = self._unchanged(model)
        stage = stage if stage and isinstance(stage.form, ModelCopy) else None
        is_quantized = bool(stage and stage.form.precision == QUANTIZED)
        rungs = self._layers.rungs_behind(model, stage.record if stage else 0)
        if not (rungs or is_quantized) and has_quantized_weights(model):
            self.omissions.add(_NO_FLOAT_FORM.format(type(model).__name__))
        first, *later = [*(stand_ins for _, stand_ins in rungs), None]
        form = ModelCopy(model, self.store, is_quantized, first)
        if stage:
            stage = replace(stage, form=form)
        else:
            record, name = (rungs[0][0].record, rungs[0][0].name) if rungs else (0, "")
            stage = Stage(EAGER, record, name, form, None)
        for (call, _), stand_ins in zip(rungs, later, strict=True):
            form = ModelCopy(model, self.store, True, stand_ins)
            stage = Stage(CONVERTED, call.record, call.name, form, stage, label=call.label)
        return stage

    def _export(self, step: Step) -> None:
        now, program, model = self.now, step.live.result, step.live.model
        parent, eager = now.parents.pop("", None), now.eager
        example, spec = pytree.tree_flatten((tuple(step.live.args), dict(step.live.kwargs)))
        if parent and eager:
            parent.record, parent.name = parent.record or step.id, parent.name or step.name
            for model_copy in parent.models:
                model_copy.spec = spec
                if parent.label and model_copy.has_halves and not eager.has_halves:
                    model_copy.widen()
        with self.omissions.noted(f"The export of `{step.summary}`"):
            graph = GraphCopy(program, step.graphs.get("forward"), self.store.keep)
            stage = Stage(EXPORTED, step.id, step.name, graph, parent, parameters=_parameters(program))
            stage.example, stage.carries_state = self.store.values(example), bool(step.data.state)
            stage.assumptions = step.data.assumptions
            self._add(stage)
            given = _by_method(step.parent.live.given) if step.parent else {}
            for method in (name for name, each in given.items() if each is model):
                now.parents[method], now.programs[method] = stage, program

    def before_transform(self, step: Step) -> None:
        self.call_ended()
        if step.data.exporter == OPTIMUM:
            # Each of its transforms is one `quantize_`, of any part of the model.
            self.before_quantize_(step.live.given)
            return
        with self.omissions.noted(f"`{type(step.live.given).__name__}`"):
            stage = self.now.parents[TRANSFORM] = self._stage_of_module(step.live.given)
            if not stage.record:
                stage.name, stage.label = step.name, EAGER
                stage.remarks = self.now.remarks

    def _transform(self, step: Step) -> None:
        stage, data = self.now.parents.get(TRANSFORM), step.data
        self._quantize(step, data.label)
        self.call_ended()
        if stage is None:
            return
        stage.record = stage.record or step.id
        with self.omissions.noted(f"The model after `{step.name}`"):
            if data.changed:
                is_quantized = data.quantizes or stage.form.precision == QUANTIZED
                form = ModelCopy(step.live.result, self.store, is_quantized)
                rung = CONVERTED if data.quantizes else TRANSFORMED
                stage = Stage(rung, step.id, step.name, form, stage, label=data.label)
            self.by_record[step.id] = {"forward": stage}

    def before_quantize_(self, model: object, config: object = None) -> None:
        if "QAT" not in type(config).__name__ and isinstance(model, torch.nn.Module):
            with self.omissions.noted(f"`{type(model).__name__}`"):
                self.now.eager = ModelCopy(model, self.store)

    def _quantize(self, step: Step, label: str = "") -> None:
        if self.now.eager:
            with self.omissions.noted(f"The model after `{step.name}`"):
                self._layers.note(QuantizeCall(step.id, step.name, label), self.now.eager, step.live.given)

    def before_prepare(self, model: object) -> None:
        if parent := self._unchanged(model):
            self.now.parents["forward"] = parent

    def _prepare(self, step: Step) -> None:
        if step.data["qat"]:  # Training will change the weights, so the float model is no reference.
            self.now.trained = True
            self.unchecked = [stage for stage in self.unchecked if stage not in self.now.parents.values()]
        self._prepared[step.id] = self.now

    def _calibration(self, step: Step) -> None:
        if prepared := self._prepared.get(self._prepare_of(step)):
            with self.omissions.noted("A calibration batch"):
                prepared.batches += map(
                    self.calls.described, step.live.batches[: MOST_CALLS - len(prepared.batches)]
                )

    def _prepare_of(self, step: Step) -> int:
        lineage = self._session.record(step.id).lineage()
        return next((record.id for record in lineage if record.id in self._prepared), 0)

    def before_folding(self, module: Any) -> None:
        """Here the graph has its quantize nodes and still its float weights, so each can be switched off."""
        with self.omissions.noted("The converted model"):
            self.now.unfolded = GraphCopy(module, None, self.store.keep)

    def _convert(self, step: Step) -> None:
        before = self._prepared.get(self._prepare_of(step), _CallInProgress())
        with self.omissions.noted("The converted model"):
            graph = self.now.unfolded or GraphCopy(step.live.result, None, self.store.keep)
            graph.recorded = step.graphs["forward"]
            parent = before.parents.get("forward")
            stage = Stage(CONVERTED, step.id, step.name, graph, parent)
            stage.batches = [stage.flattened(*batch) for batch in before.batches]
            stage.remarks = list(before.remarks)
            if parent and before.trained:
                stage.parent, stage.example, stage.parameters = None, parent.example, parent.parameters
                stage.trained = True
                _stop_training(graph)
            self._add(stage)

    def before_lowering(self, given: object) -> None:
        now = self.now
        for method, program in _by_method(given).items():
            if not hasattr(program, "graph_signature"):
                continue  # The lowering will export it.
            now.programs[method] = program
            with self.omissions.noted(f"`{method}`"):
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
        now = self.now
        for method, program in programs_in(step.live.result).items():
            if (parent := now.parents.get(method)) is None:
                continue
            if not parent.record and isinstance(parent.form, GraphCopy):
                parent.record, parent.form.recorded = step.id, step.before.get(method, parent.form.recorded)
            with self.omissions.noted(f"The edge program of `{method}`"):
                graph = GraphCopy(program, step.graphs[method], self.store.keep)
                stage = Stage(EDGE, step.id, step.name, graph, parent, method)
                stage.trail = now.trails[method]
                is_dynamic = any(it.assumptions for it in parent.chain())
                if is_dynamic and step.live.assumptions_of and hasattr(program, "graph_signature"):
                    stage.assumptions = step.live.assumptions_of(program)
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
            trail = self._users_passes.setdefault(stage, [])
        else:
            trail = self.now.trails[method]
        with contextlib.suppress(NotReplayable):
            graph = GraphCopy(left, recorded, functools.partial(self.store.keep, quickly=built_in), signed)
            trail.append(
                Intermediate(step.id, step.name, graph, True, home.startswith("executorch.backends."))
            )

    def _stage_of_sources(self, step: Step) -> Stage | None:
        return next(
            (next(iter(self.by_record[it].values())) for it in step.sources if it in self.by_record), None
        )

    def _signed(self, outer: list[Step], method: str) -> Any:
        candidates = (programs_in(each.live.given).get(method) for each in outer)
        known = self.now.programs.get(method) if outer else None
        return next((each for each in candidates if hasattr(each, "graph_signature")), known)

    def before_program(self, edge: Any) -> None:
        for method, program in programs_in(edge).items():
            self.now.programs[method] = program
            if stage := self._stage_of(edge, method):
                self.now.parents[method] = stage


def _parameters(program: Any) -> list[str]:
    return list(getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or ())


def _by_method(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else programs_in(given) or {"forward": given}


def _ancestors(step: Step) -> Iterator[Step]:
    while step.parent:
        step = step.parent
        yield step


def _stop_training(graph: GraphCopy) -> None:
    """Does what `move_exported_model_to_eval` will do to a model that comes from QAT."""
    for op in graph.ops:
        names = [argument.name for argument in op.schema.arguments] if op.kind == CALL and op.schema else []
        if not _SWITCHES.isdisjoint(names):
            op.args = tuple(
                False if name in _SWITCHES else it for name, it in zip(names, op.args, strict=False)
            )


def _dequantizes(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and ".dequantize_" in str(node.target)
