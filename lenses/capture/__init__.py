"""Record each export of a PyTorch model to an ExportedProgram."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from observatory.lens import (
    Aim,
    Call,
    Finding,
    Graph,
    Hook,
    Lens,
    Metric,
    Record,
    Session,
    Step,
    View,
    hook,
    listed,
)
from observatory.lens_internals import Unchecked, built_lines, loop_variables
from observatory.schema.export import EXPORT, HANDOVER, Export, Handover
from observatory.schema.lowering import LOWERING
from observatory.schema.passes import PASS
from observatory.schema.programs import PROGRAM
from observatory.schema.quantization import CONVERT, PREPARE

from . import inputs, state
from .assumptions import assumptions_after_lowering, assumptions_of, fixed_sizes_from_data
from .failures import blame, guard_here
from .findings import export_findings
from .views import export_views, handover_view, overview

_PROGRAM = "torch.export.exported_program:ExportedProgram"
_MOST_WARNINGS = 50
_MOST_GUARDS = 20
_LONGEST_WARNING = 2000
_RECENT_STAGES = 50
"""What was not checked is asked after every cell, so a long sweep is not read whole."""


class CaptureLens(Lens):
    """Records each `torch.export.export`, and what it lost on the way."""

    name = "capture"
    aims: ClassVar = dict.fromkeys(
        ("capture.train-mode", "capture.state-not-captured", "capture.constant-mutated"), Aim.RIGHT
    )
    provides = (EXPORT,)
    order = -5

    @dataclass
    class Config:
        state_seconds: float = 20.0
        """The worker has this long to look for state in plain attributes. 0 switches that off."""

    @hook("torch.export:export")
    def export(self, call: Call) -> Hook:
        model, args = call.argument(0, "mod"), call.argument(1, "args")
        kwargs = call.argument(2, "kwargs") or {}
        if not self._is_the_users(model):
            return
        data = Export(type(model).__name__, bool(call.kwargs.get("strict")), inputs.training_modules(model))
        data.state, data.state_unchecked = state.find(model, args, kwargs, self.config.state_seconds)
        data.built_at = built_lines(model)
        loop = loop_variables()
        data.loop, data.in_a_loop = loop or "", loop is not None
        step = self.step("export", "torch.export.export", data, kind=EXPORT)
        step.summary, data.parameters = data.model, inputs.parameter_count(model)
        for module in model.modules() if hasattr(model, "modules") else ():
            step.consumes(module)
        step.live.model, step.live.args, step.live.kwargs = model, args, kwargs
        with step:
            try:
                step.live.result = program = yield
            except Exception as error:
                data.blame = blame(error, model)
                raise
            step.stop_clock()
            step.produces(program)
            data.inputs = inputs.describe(program, model, args, kwargs, call.kwargs.get("dynamic_shapes"))
            data.assumptions = assumptions_of(program, (args, dict(kwargs)), data.inputs, data.guards)
            data.guards, data.sizes_from_data = [], fixed_sizes_from_data(program)
            data.outputs = inputs.output_keys(program)
            data.mutated_buffers = inputs.mutated_buffers(program)
            data.mutated_constants = inputs.mutated_constants(program)

    def on_begin(self, step: Step) -> None:
        if step.kind == LOWERING:  # The pipeline lens keeps the lowered graphs before this one hears of them.
            step.live.assumptions_of = assumptions_after_lowering

    def _is_the_users(self, model: Any) -> bool:
        """Quantizers and passes export little patterns of their own."""
        outer = self.current
        if type(model).__module__.startswith("torchao.quantization.pt2e."):
            return False  # `move_exported_model_to_eval` does so outside any recorded call.
        if outer is None or not self.inside(PREPARE, CONVERT, PASS, LOWERING, PROGRAM):
            return True
        given = outer.live.given if outer.kind == LOWERING else None
        return any(model is each for each in (given.values() if isinstance(given, dict) else [given]))

    @hook("torch.fx.experimental.symbolic_shapes:ShapeEnv._log_guard", optional=True)
    def guard(self, call: Call) -> Hook:
        """Export checks its constraints at the very end, when the line that broke one is no longer on the stack."""
        step = self.current
        if step and step.kind == EXPORT and len(step.data.guards) < _MOST_GUARDS:
            step.data.guards += filter(None, [guard_here(call.argument(1, "g"), step.live.model)])
        yield

    # A warning comes here once it has passed the user's filters. A hook on `warn` would shift its stack level.
    @hook("warnings:_showwarnmsg", optional=True)
    def warning(self, call: Call) -> Hook:
        step, message = self.inside(EXPORT), call.args[0]
        if step and len(step.data.warnings) < _MOST_WARNINGS:
            step.data.warnings.append(
                f"{message.category.__name__}: {str(message.message)[:_LONGEST_WARNING]}"
            )
        yield

    @hook(
        f"{_PROGRAM}.module",
        f"{_PROGRAM}.run_decompositions",
        "torch.fx.graph_module:GraphModule.__deepcopy__",
    )
    def derive(self, call: Call) -> Hook:
        """What is made from a recorded program descends from the same record."""
        if (maker := self.maker(call.instance)) is not None:
            self.attribute((yield), maker)

    @hook("executorch.backends.qualcomm.utils.utils:to_edge_transform_and_lower_to_qnn")
    def hand_over(self, call: Call) -> Hook:
        given = call.argument(0, "module")
        arguments = {
            "inputs": call.argument(1, "inputs"),
            "dynamic_shapes": call.argument(4, "dynamic_shapes"),
        }
        for method, program in given.items() if isinstance(given, dict) else [("forward", given)]:
            as_it_was = isinstance(program, sys.modules["torch"].export.ExportedProgram)
            passed = {
                name: value.get(method, value) if isinstance(value, dict) else value
                for name, value in arguments.items()
            }
            ignored = [name for name, value in passed.items() if as_it_was and value is not None]
            step = self._handover(Handover(method, type(program).__name__, not as_it_was, ignored))
            step.consumes(program)
            step.finish()
        yield

    def _handover(self, data: Handover) -> Step:
        step = self.step("edge", f"input of {data.method}", data, kind=HANDOVER)
        step.summary = "exported again" if data.exported_again else "taken as it was"
        return step

    def findings(self, session: Session) -> Iterator[Finding]:
        return export_findings(session)

    def unchecked(self, session: Session) -> Iterator[str]:
        for record in session.find(EXPORT, status="ok"):
            if (export := record.read(Export)).state_unchecked:
                yield Unchecked(f"`{export.model}` was not checked for state in plain attributes.", record.id)
            if export.sizes_from_data:
                yield Unchecked(
                    f"Export assumed a size for the result of {listed(export.sizes_from_data)} in `{export.model}`. "
                    "The program does not check it, and data that gives another size was not tried.",
                    record.id,
                )
        if unseen := min(_with_unseen_inputs(session), key=lambda it: it.id, default=None):
            yield Unchecked(
                f"What `{unseen.name}` was given was made out of this session's sight, so it was not compared with "
                "the model. It may come from a file, from before the session, or from a function that was stored "
                "before it.",
                unseen.id,
            )

    def views(self, session: Session) -> Iterator[View]:
        return overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        if record.kind == EXPORT:
            yield from export_views(record)
        elif record.kind == HANDOVER:
            yield handover_view(record.read(Handover))

    def metrics(self, session: Session) -> Iterator[Metric]:
        # The model's own export. What is exported again on the way to a backend has that backend's settings.
        for record in [it for it in session.find(EXPORT, status="ok") if not it.sources][-1:]:
            export = record.read(Export)
            yield Metric("Export", "strict", str(export.strict))
            for given in export.inputs:
                yield Metric("Export", f"dtype and shape of {given.name}", given.obtained)


def _with_unseen_inputs(session: Session) -> Iterator[Record]:
    """Yields the stages that lead back to no export. Some lowerings export the model themselves."""
    stages = (session.find(kind, status="ok", last=_RECENT_STAGES) for kind in (PREPARE, CONVERT, LOWERING))
    for stage in (it for it in itertools.chain(*stages) if it.parent is None):
        behind = [stage, *stage.lineage()]
        inside = (child for it in behind if it.kind == LOWERING for child in it.children)
        if any(it.kind == EXPORT for it in itertools.chain(behind, inside)):
            continue
        # An export of this session's that was saved and loaded again is still the same graph.
        given = list(map(_operators, behind[-1].before.values()))
        exports = [
            _operators(it.graph) for it in session.find(EXPORT, last=_RECENT_STAGES) if given and it.graph
        ]
        if not given or any(it not in exports for it in given):
            yield stage


def _operators(graph: Graph) -> list[str]:
    return [node.op for node in graph if node.role == "op"]
