"""Keep the user's pipelines as values, for the lenses that run them again."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from observatory import confinement
from observatory.lens import Call, Hook, Lens, Step, hook, programs_in
from observatory.pipeline import EXIR, backends, simple_adb
from observatory.pipeline.keeping import PIPELINE_KEPT, forget_tracker, has_tracker, tracker_of
from observatory.schema.export import EXPORT
from observatory.schema.lowering import LOWERING
from observatory.schema.passes import PASS
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE, QUANTIZE
from observatory.schema.transforms import TRANSFORM

if TYPE_CHECKING:
    from observatory.pipeline.keeping import Tracker

_PT2E = "torchao.quantization.pt2e"
_EXPORTED = "torch.export.exported_program:ExportedProgram"
_STAGES = (EXPORT, PREPARE, CONVERT, QUANTIZE, LOWERING, PASS, PROGRAM, TRANSFORM)
_MAKERS = (
    "torch.export.dynamic_shapes:Dim.__init__",
    "torch.export.dynamic_shapes:_DimHint.__call__",
    "executorch.exir.passes.memory_planning_pass:MemoryPlanningPass.__init__",
    *(target for backend in backends() for target in backend.makers),
)


class _Nesting(threading.local):
    inside = False


class PipelineLens(Lens):
    """Keeps each stage's call with its arguments, the model as each stage left it, and the inferences."""

    name = "pipeline"
    provides = (PIPELINE_KEPT,)
    needs = (EXPORT, PREPARE, CONVERT, LOWERING, PROGRAM)
    order = -20  # Its copies are taken before a stage's clock starts.

    def __init__(self) -> None:
        self._nesting = _Nesting()

    @property
    def tracker(self) -> Tracker:
        return tracker_of(self.session)

    @hook("torch.export:export")
    def export(self, call: Call) -> Hook:
        model, outer = call.argument(0, "mod"), self.current
        given = outer.live.given if outer and outer.kind == LOWERING else None
        if any(model is each for each in (given.values() if isinstance(given, dict) else [given])):
            self.tracker.copies.before_export(model)
            yield
        elif not type(model).__module__.startswith(f"{_PT2E}."):  # It exports little patterns of its own.
            yield from self._stage(call, EXPORT, model, lambda: self.tracker.copies.before_export(model))

    @hook(f"{_PT2E}.quantize_pt2e:prepare_pt2e", f"{_PT2E}.quantize_pt2e:prepare_qat_pt2e")
    def prepare(self, call: Call) -> Hook:
        model = call.argument(0, "model")
        yield from self._stage(call, PREPARE, model, lambda: self.tracker.copies.before_prepare(model))

    @hook(f"{_PT2E}.quantize_pt2e:convert_pt2e")
    def convert(self, call: Call) -> Hook:
        yield from self._stage(call, CONVERT, call.argument(0, "model"))

    @hook(f"{_PT2E}.constant_fold:constant_fold", optional=True)
    def fold(self, call: Call) -> Hook:
        if self.current and self.current.kind == CONVERT and not self.current.parent:
            self.tracker.copies.before_folding(call.argument(0, "gm"))
        yield

    @hook("torchao.quantization.quant_api:quantize_")
    def quantize_(self, call: Call) -> Hook:
        model, config = call.argument(0, "model"), call.argument(1, "config")
        yield from self._stage(
            call, QUANTIZE, model, lambda: self.tracker.copies.before_quantize_(model, config)
        )

    @hook(*(f"{EXIR}:{name}" for name in ("to_edge", "to_edge_transform_and_lower")))
    @hook(*(f"{EXIR}:EdgeProgramManager.{name}" for name in ("transform", "to_backend")))
    @hook("executorch.backends.qualcomm.utils.utils:to_edge_transform_and_lower_to_qnn")
    @hook("executorch.exir.backend.backend_api:to_backend")
    def lower(self, call: Call) -> Hook:
        first = call.argument(0, "programs", call.kwargs.get("module"))
        given = next(filter(programs_in, (call.instance, *call.args[:2])), first)
        yield from self._stage(call, LOWERING, given, lambda: self.tracker.copies.before_lowering(given))

    @hook(f"{EXIR}:EdgeProgramManager.to_executorch")
    def to_executorch(self, call: Call) -> Hook:
        yield from self._stage(
            call, PROGRAM, call.instance, lambda: self.tracker.copies.before_program(call.instance)
        )

    def _stage(self, call: Call, kind: str, given: object, before: Callable[[], None] | None = None) -> Hook:
        if self.inside(*_STAGES):
            return
        self.tracker.make_room(given)
        try:
            if before:
                before()
            self.tracker.call_began(call, kind)
            yield
        finally:
            self.tracker.call_ended()

    @hook(
        f"{_EXPORTED}.module",
        f"{_EXPORTED}.run_decompositions",
        f"{EXIR}:EdgeProgramManager.exported_program",
    )
    def derive(self, call: Call) -> Hook:
        """Calls between the stages that are no records, but that a replay must make too."""
        if self._is_the_users() and self.tracker.calls.knows(call.instance):
            made_by = self.tracker.calls.invocation(call)
            self.tracker.calls.note((yield from self._outermost()), made_by)

    @hook("torch.fx.graph_module:GraphModule.__deepcopy__", optional=True)
    def copy(self, call: Call) -> Hook:
        if self._is_the_users() and self.tracker.calls.knows(call.instance):
            self.tracker.calls.note_copy((yield from self._outermost()), call.instance)

    @hook(f"{_PT2E}.export_utils:_move_exported_model_to_eval", optional=True)
    def switch_mode(self, call: Call) -> Hook:
        if self._is_the_users() and self.tracker.calls.knows(model := call.argument(0, "model")):
            made_by = self.tracker.calls.invocation(call, in_place=True)
            yield from self._outermost()
            self.tracker.calls.note(model, made_by)

    @hook(*_MAKERS, optional=True)
    def construct(self, call: Call) -> Hook:
        """Keeps how the user made a partitioner, a quantizer or a spec, so that a trial can make it another way."""
        is_constructor = call.function.__name__ == "__init__"
        if not self._is_the_users() or (is_constructor and _is_a_bases_constructor(call)):
            return
        made_by = self.tracker.calls.invocation(call)
        result = yield from self._outermost()
        self.tracker.calls.note(
            call.instance if is_constructor else result, made_by, is_set_up=is_constructor
        )
        if is_constructor and hasattr(call.instance, "annotate"):
            for kind in type(call.instance).__mro__:
                for name in [name for name in vars(kind) if name.startswith(("set_", "add_"))]:
                    self.watch(kind, name, self._set_up)

    def _set_up(self, call: Call) -> Hook:
        if self._is_the_users() and self.tracker.calls.knows(call.instance):
            made_by = self.tracker.calls.invocation(call, in_place=True)
            yield from self._outermost()
            self.tracker.calls.note(call.instance, made_by, is_set_up=True)

    @hook(simple_adb.method("__init__"), optional=True)
    def meet_device(self, call: Call) -> Hook:
        yield
        if hasattr(call.instance, "qnn_config"):
            self.tracker.meet_device(call.instance)

    def _is_the_users(self) -> bool:
        return not self._nesting.inside and not self.inside(*_STAGES)

    def _outermost(self) -> Any:
        self._nesting.inside = True
        try:
            return (yield)
        finally:
            self._nesting.inside = False

    def on_begin(self, step: Step) -> None:
        if step.kind == TRANSFORM and not self.inside(*_STAGES):
            self.tracker.make_room(step.live.given)
            self.tracker.copies.before_transform(step)

    def on_record(self, step: Step) -> None:
        if has_tracker(self.session):
            self.tracker.follow(step, is_outermost=not self.inside(*_STAGES))

    def flush(self) -> None:
        if has_tracker(self.session):
            self._recording().note(confinement=confinement.available().description)

    def stop(self) -> None:
        forget_tracker(self.session)


def _is_a_bases_constructor(call: Call) -> bool:
    """A subclass's own constructor was called with other arguments."""
    owner = next(kind for kind in type(call.instance).__mro__ if "__init__" in vars(kind))
    return bool(call.function.__qualname__ != f"{owner.__qualname__}.__init__")
