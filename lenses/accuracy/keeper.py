"""Follow the user's pipeline, and keep what a replay needs of each stage."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from observatory.lens import Call, Lens, Step, programs_in
from observatory.schema.handovers import Run
from observatory.schema.ladder import CONVERTED, EAGER, EDGE, EXPORTED

from .replica import CALL, Replica
from .stages import Change, Eager, Sample, Shipped, Stage, tensors_of
from .vault import NotReplayable, Vault, same

MOST_CALLS = 16
_MOST_STAGES = 48
_SWITCHES = {"train", "training"}
_TUNED = "The weights changed after `{}`, so the ladder starts from the changed ones."


@dataclass
class _Underway:
    """What is known of the user's current call before it has finished."""

    eager: Eager | None = None
    parents: dict[str, Stage] = field(default_factory=dict)
    programs: dict[str, Any] = field(default_factory=dict)
    trails: defaultdict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))
    remarks: list[str] = field(default_factory=list)
    recipe: Any = None
    unfolded: Replica | None = None


class Keeper:
    def __init__(self, lens: Lens, budget_bytes: float) -> None:
        self._lens = lens
        self.vault = Vault(budget_bytes)
        self.stages: dict[int, dict[str, Stage]] = {}
        """By record and method, oldest first."""
        self.shipped: dict[tuple[int, str], Shipped] = {}
        self.unchecked: list[Stage] = []
        self.skipped: dict[str, bool] = {}
        """What could not be kept, and whether the archive says so yet."""
        self._by_hand: dict[Stage, list[Change]] = {}
        self._prepared: dict[int, _Underway] = {}
        self._batches: dict[int, list[list[Any]]] = {}
        self._now = _Underway()

    @contextlib.contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotReplayable as why:
            self.skipped.setdefault(f"{what} was not replayed: {why}.", False)

    def is_crowded(self) -> bool:
        return self.vault.used > self.vault.budget / 2 or len(self.stages) > _MOST_STAGES

    def make_room(self, given: Any) -> None:
        """Lets go of the oldest pipelines, but not of the one that is being carried on."""
        carried_on = (self._stage_of(each, name) for name, each in _by_method(given).items())
        needed = {stage.record for last in carried_on if last for stage in last.chain()}
        for record in [record for record in self.stages if record not in needed]:
            if self.vault.used <= self.vault.budget / 2 and len(self.stages) <= _MOST_STAGES // 2:
                break
            gone = set(self.stages.pop(record).values())
            self.shipped = {key: it for key, it in self.shipped.items() if it.edge not in gone}
            self._by_hand = {stage: trail for stage, trail in self._by_hand.items() if stage not in gone}
            self._prepared = {
                key: it for key, it in self._prepared.items() if gone.isdisjoint(it.parents.values())
            }
            self._batches = {key: it for key, it in self._batches.items() if key in self._prepared}
            del gone

    def _stage_of(self, value: Any, method: str = "forward") -> Stage | None:
        if (maker := self._lens.maker(value)) is None:
            return None
        lineage = () if maker in self.stages else self._lens.session.record(maker).lineage()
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

    def call_ended(self) -> None:
        self._now = _Underway()

    def before_export(self, call: Call) -> None:
        model, now = call.argument(0, "mod"), self._now
        if not isinstance(model, torch.nn.Module):
            return
        now.parents.pop("", None)
        now.eager = None
        with self._trying(f"`{type(model).__name__}`"):
            if parent := self._unchanged(model):
                now.parents[""] = parent
            if not isinstance(model, torch.fx.GraphModule):
                now.eager = Eager(model, self.vault, quantized=parent is not None)

    def export(self, step: Step) -> None:
        now, program, model = self._now, step.live.result, step.live.model
        parent, eager = now.parents.pop("", None), now.eager
        example, spec = pytree.tree_flatten((tuple(step.live.args), dict(step.live.kwargs)))
        if eager:
            if parent and isinstance(parent.form, Eager):  # The model as it was before `quantize_`.
                parent.form.spec = spec
                parent = Stage(CONVERTED, parent.record, parent.name, eager, parent)
            else:
                parent = Stage(EAGER, step.id, step.name, eager, None)
            eager.spec = spec
        with self._trying(f"The export of `{step.summary}`"):
            replica = Replica(program, step.graphs.get("forward"), self.vault.keep)
            stage = Stage(EXPORTED, step.id, step.name, replica, parent, parameters=_parameters(program))
            stage.example, stage.carries_state = self.vault.values(example), bool(step.data.state)
            stage.recipe = {"strict": step.data.strict}
            self._add(stage)
            given = _by_method(step.parent.live.given) if step.parent else {}
            for method in (name for name, each in given.items() if each is model):
                now.parents[method], now.programs[method] = stage, program

    def before_quantize_(self, call: Call) -> None:
        model = call.argument(0, "model")
        if "QAT" not in type(call.argument(1, "config")).__name__ and isinstance(model, torch.nn.Module):
            with self._trying(f"`{type(model).__name__}`"):
                earlier = self._unchanged(model)
                self._now.eager = (
                    earlier.form if earlier and isinstance(earlier.form, Eager) else Eager(model, self.vault)
                )

    def quantize(self, step: Step) -> None:
        if self._now.eager:
            self.stages[step.id] = {"forward": Stage(EAGER, step.id, step.name, self._now.eager, None)}

    def before_prepare(self, call: Call) -> None:
        self._now.recipe = call.argument(1, "quantizer")
        if parent := self._unchanged(call.argument(0, "model")):
            self._now.parents["forward"] = parent

    def prepare(self, step: Step) -> None:
        if step.data["qat"]:  # Training will change the weights, so the float model is no reference.
            self._now.recipe = None
            self.unchecked = [stage for stage in self.unchecked if stage not in self._now.parents.values()]
        self._prepared[step.id] = self._now
        self._batches[step.id] = []

    def calibration(self, step: Step) -> None:
        prepare = self._prepare_of(step)
        parent = self._prepared[prepare].parents.get("forward") if prepare else None
        with self._trying("A calibration batch"):
            for args, kwargs in step.live.batches if prepare else ():
                flat = parent.flattened(args, kwargs) if parent else pytree.tree_leaves((args, kwargs))
                self._batches[prepare] = [*self._batches[prepare], self.vault.values(flat)][:MOST_CALLS]

    def _prepare_of(self, step: Step) -> int:
        lineage = self._lens.session.record(step.id).lineage()
        return next((record.id for record in lineage if record.id in self._prepared), 0)

    def before_folding(self, module: Any) -> None:
        """Here the graph has its quantize nodes and still its float weights, so each can be switched off."""
        with self._trying("The converted model"):
            self._now.unfolded = Replica(module, None, self.vault.keep)

    def convert(self, step: Step) -> None:
        prepare = self._prepare_of(step)
        before = self._prepared.get(prepare, _Underway())
        with self._trying("The converted model"):
            replica = self._now.unfolded or Replica(step.live.result, None, self.vault.keep)
            replica.graph = step.graphs["forward"]
            parent = before.parents.get("forward")
            stage = Stage(CONVERTED, step.id, step.name, replica, parent, recipe=before.recipe)
            stage.batches, stage.remarks = self._batches.get(prepare, []), list(before.remarks)
            if parent and before.recipe is None:
                stage.parent, stage.example, stage.parameters = None, parent.example, parent.parameters
                stage.trained = True
                _stop_training(replica)
            self._add(stage)

    def before_lowering(self, call: Call, given: Any) -> None:
        now = self._now
        now.recipe = {
            key: value
            for key, value in call.kwargs.items()
            if key in ("skip_node_op_set", "convert_linear_to_conv2d")
        }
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
            EXPORTED, 0, "the lowering's input", Replica(program, None, self.vault.keep), None, method
        )
        if program.example_inputs:
            stage.parameters = _parameters(program)
            stage.example = self.vault.values(stage.flattened(*program.example_inputs))
        return stage

    def lowering(self, step: Step) -> None:
        now = self._now
        for method, program in programs_in(step.live.result).items():
            if (parent := now.parents.get(method)) is None:
                continue
            if not parent.record and isinstance(parent.form, Replica):
                parent.record, parent.form.graph = step.id, step.before.get(method, parent.form.graph)
            with self._trying(f"The edge program of `{method}`"):
                replica = Replica(program, step.graphs[method], self.vault.keep)
                stage = Stage(EDGE, step.id, step.name, replica, parent, method, recipe=now.recipe)
                stage.trail = now.trails[method]
                self._add(stage)

    def graph_pass(self, step: Step) -> None:
        """Keeps the graph after each pass that may have changed it, should the edge rung drop."""
        outer, callee, left = list(_ancestors(step)), step.live.graph_pass, step.live.result
        kinds = {each.kind for each in outer}
        home = getattr(getattr(callee, "func", callee), "__module__", None) or ""
        built_in = home.startswith(("executorch.", "torchao."))
        if left is None or len(step.graphs) != 1 or not kinds <= {"lowering", "pipeline", "program"}:
            return
        [(method, graph)] = step.graphs.items()
        [left] = programs_in(left).values()
        signed = left if hasattr(left, "graph_signature") else self._signed(outer, method)
        if built_in and ("program" in kinds or not step.data.get("changed")):
            return
        if kinds <= {"pipeline"}:
            if (stage := self._stage_of(left) or self._stage_of_sources(step)) is None:
                return
            trail = self._by_hand.setdefault(stage, [])
        else:
            trail = self._now.trails[method]
        with contextlib.suppress(NotReplayable):
            replica = Replica(left, graph, functools.partial(self.vault.keep, quickly=built_in), signed)
            trail.append(Change(step.id, step.name, replica, True, home.startswith("executorch.backends.")))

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

    def program(self, step: Step) -> None:
        manager = step.live.manager
        planning = getattr(getattr(manager, "_backend_config", None), "memory_planning_pass", None)
        shares = bool(getattr(planning, "share_mutable_buffers", False)) and len(self._now.parents) > 1
        pte = manager.buffer if self.vault.used + step.data.size < self.vault.budget / 2 else None
        for earlier in self.shipped.values():
            earlier.pte = None  # Only the newest is run on samples that the user supplies.
        for method, edge in self._now.parents.items():
            self.shipped[step.id, method] = Shipped(step.id, edge, self._now.trails[method], pte, shares)

    def run(self, run: Run) -> None:
        """Keeps the first calls since the last ladder, and then the 32nd, the 64th and so on."""
        if (shipped := self.shipped.get((run.program or 0, run.method))) is None:
            if run.program:
                self.skipped.setdefault(
                    f"Calls of `{run.method}` were not checked: its graphs were not kept.", False
                )
            return
        shipped.calls += 1
        shipped.new += 1
        if is_stateful(shipped.edge):
            earlier = sum(each.instance == run.instance for each in shipped.runs)
            if earlier >= MOST_CALLS or len(shipped.runs) >= 2 * MOST_CALLS or run.instance in shipped.broken:
                shipped.broken.add(run.instance)
                shipped.new -= 1
                return
        elif shipped.new > MOST_CALLS and shipped.new & (shipped.new - 1):
            return
        with self._trying(f"A call of `{run.method}`"):
            inputs, outputs = self.vault.values(run.inputs), self.vault.values(run.outputs)
            shipped.runs.append(Sample(inputs, False, outputs, run.inference, run.instance))


def is_stateful(stage: Stage) -> bool:
    return isinstance(stage.form, Replica) and bool(stage.form.state)


def _parameters(program: Any) -> list[str]:
    return list(getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or ())


def _by_method(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else programs_in(given) or {"forward": given}


def _ancestors(step: Step) -> Iterator[Step]:
    while step.parent:
        step = step.parent
        yield step


def _stop_training(replica: Replica) -> None:
    """What `move_exported_model_to_eval` will do to a model that comes from QAT."""
    for op in replica.ops:
        names = [argument.name for argument in op.schema.arguments] if op.kind == CALL and op.schema else []
        if not _SWITCHES.isdisjoint(names):
            op.args = tuple(
                False if name in _SWITCHES else it for name, it in zip(names, op.args, strict=False)
            )
