"""Only a proof's runs have this lens. It holds on to what the judge will ask about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from observatory.pipeline.keeping.kept import tracker_of
from observatory.pipeline.keeping.models import ModelCopy
from observatory.pipeline.samples import NotReplayable
from observatory.proving.inside.arguments import exported_sizes
from observatory.proving.inside.tracing import LineTracer
from observatory.proving.sizes import DynamicSize
from observatory.recording.hooks import Call, Hook, hook
from observatory.recording.lens_base import Lens
from observatory.recording.steps import Step
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE

_MOST_ORIGINALS = 2000
"""A script may copy modules in a loop, and each original that is remembered stays in memory."""


class Witness(Lens):
    name = "witness"
    order = 50

    def __init__(self, helpers: Mapping[str, set[int]]) -> None:
        """`helpers` has each changed file, with those of its changed lines that may run inside a stage."""
        self.tracer = LineTracer(helpers)
        self.products: dict[int, Any] = {}
        """It holds what each lowering and each `to_executorch` returned, by its record."""
        self.sizes: dict[int, list[DynamicSize]] = {}
        """It holds the dynamic sizes of each export that succeeded, by the record of the user's call."""
        self.models: dict[int, torch.nn.Module] = {}
        """It holds the live model that each export was given."""
        self.originals: dict[int, tuple[str, ModelCopy]] = {}
        """Where an export was given a copy, it holds the user's own model and the path at which the copy stands."""
        self.meant: dict[int, dict[str, Any]] = {}
        """It holds, for each export, the values that the user gave its model and that its program lacks."""
        self.training_steps: list[float] = []
        self.trains_in_eval_mode = False
        """It says whether an optimizer went on with an exported model while that was in eval mode."""
        self.is_watching = True
        self._helpers = helpers
        self._copied: dict[int, torch.nn.Module] = {}

    def start(self) -> None:
        register_optimizer_step_post_hook(self._after_a_step)

    def _after_a_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        self.training_steps.append(sum(float(it.detach().abs().sum(dtype=torch.float64)) for it in weights))
        trained = set(map(id, weights))
        exported = (it for model in self.models.values() for it in (model, *model.children()))
        for model in (it for it in exported if not it.training):
            if not trained.isdisjoint(map(id, model.parameters())):
                self.trains_in_eval_mode = True

    @hook("torch.nn.modules.module:Module.__getstate__", optional=True)
    def copied(self, call: Call) -> Hook:
        """`deepcopy` asks each module for its state, the outermost first."""
        if not self.current and len(self._copied) < _MOST_ORIGINALS:
            self._copied[id(call.instance)] = call.instance
        yield

    def on_begin(self, step: Step) -> None:
        # Tracing would make a stage half as slow again, so it goes on only for a changed pass, quantizer or operator.
        if step.parent is None and step.kind in (EXPORT, PREPARE, CONVERT, LOWERING, PROGRAM):
            ran = {(name, line) for name, _, line in self.tracer.arcs}
            waiting = any((name, line) not in ran for name, lines in self._helpers.items() for line in lines)
            if not waiting:
                self.tracer.pause()

    def on_record(self, step: Step) -> None:
        if step.kind == EXPORT:
            self._after_an_export(step)
        elif step.live.meant:
            self.meant.setdefault(self.session.record(step.sources[0]).root.id, {}).update(step.live.meant)
        elif step.parent is None and step.status == "ok" and step.kind in (LOWERING, PROGRAM):
            self.products[step.id] = step.live.manager if step.kind == PROGRAM else step.live.result
        if step.parent is None and self.is_watching:
            self.tracer.start()

    def _after_an_export(self, step: Step) -> None:
        call = step
        while call.parent:
            call = call.parent
        if step.status == "ok":
            self.sizes[call.id] = exported_sizes(step.live.result)
        if isinstance(model := step.live.model, torch.nn.Module) and not isinstance(
            model, torch.fx.GraphModule
        ):
            self.models[call.id] = model
            self._keep_the_original(call.id, model)

    def _keep_the_original(self, record: int, model: torch.nn.Module) -> None:
        exported = dict(model.named_modules())
        parts = {id(part) for whole in self._copied.values() for part in list(whole.modules())[1:]}
        wholes = [it for key, it in self._copied.items() if key not in parts]
        for path, module in exported.items():
            original = next((it for it in reversed(wholes) if type(it) is type(module)), None)
            if original is not None and not any(it is original for it in exported.values()):
                try:
                    self.originals[record] = path, ModelCopy(original, tracker_of(self.session).store)
                except NotReplayable:  # Then the exported copy is judged in its place.
                    return
                return
