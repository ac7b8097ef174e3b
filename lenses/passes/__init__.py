"""Record every graph pass, and the schedules that put them in order."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from observatory.lens import (
    Call,
    Edit,
    Finding,
    Hook,
    Lens,
    Metric,
    Record,
    Session,
    View,
    diff,
    hook,
    pipeline_of,
    programs_in,
)
from observatory.lens_internals import method_at_hand
from observatory.schema.passes import PASS, PIPELINE, SCHEDULE, Schedule

from . import schedules, views
from .findings import failed_passes, schedule_findings
from .remedies import constraint_remedies
from .tables import describe_table

_FX = "torch.fx.passes.infra"
_EXIR = "executorch.exir"
_BASES = ((f"{_FX}.pass_base", "PassBase"), (f"{_EXIR}.pass_base", "ExportedProgramPassBase"))
_CALLED_DIRECTLY = (
    f"{_EXIR}.program._program:lift_constant_tensor_pass",
    f"{_EXIR}.passes.constant_prop_pass:constant_prop_pass",
    f"{_EXIR}.passes.convert_constant_dim_order_pass:convert_constant_dim_order_pass",
    f"{_EXIR}.passes.external_constants_pass:external_constants_pass",
    f"{_EXIR}.passes.external_constants_pass:external_mutable_weights_pass",
    f"{_EXIR}.passes.insert_write_back_for_buffers_pass:insert_write_back_for_buffers_pass",
    f"{_EXIR}.passes.quant_fusion_pass:quant_fusion_and_const_prop_pass",
    f"{_EXIR}.passes.reinplace:reinplace_pass",
    f"{_EXIR}.passes.remove_unused_parameters_pass:remove_unused_parameters_pass",
    f"{_EXIR}.passes.weights_to_outputs_pass:weights_to_outputs_pass",
    "torch.export._remove_auto_functionalized_pass:unsafe_remove_auto_functionalized_pass",
)


class PassesLens(Lens):
    """Records each pass's order, time and effect on the graph."""

    name = "passes"
    provides = ("pass",)
    needs = ("lowering",)

    def __init__(self) -> None:
        self._watched: set[type] = set()
        """These are the pass classes whose own `__call__` has been hooked."""

    def stop(self) -> None:
        self._watched.clear()

    @hook(f"{_FX}.pass_base:PassBase.__call__")
    @hook(f"{_EXIR}.pass_base:ExportedProgramPassBase.__call__", optional=True)
    @hook(f"{_EXIR}.passes.memory_planning_pass:MemoryPlanningPass.run", optional=True)
    def pass_object(self, call: Call) -> Hook:
        yield from self._run(call.instance, call)

    @hook(*_CALLED_DIRECTLY, optional=True)
    def observed_pass(self, call: Call, name: str | None = None) -> Hook:
        """Records a pass that is a function. `observatory.observe_pass` calls this too."""
        yield from self._run(call.function, call, name)

    def _run(self, callee: Any, call: Call, name: str | None = None) -> Hook:
        callee, outer = inspect.unwrap(callee), self.current
        # One run may come through several hooks, as when `__call__` calls `super().__call__`.
        if (outer and outer.live.graph_pass is callee) or not self._is_of_interest(callee):
            return
        given = next(filter(programs_in, (*call.args, *call.kwargs.values())), None)
        step = self.step(
            "edge", name or schedules.name_of(callee), {"pipeline": outer.name if outer else ""}, kind=PASS
        )
        step.live.graph_pass = callee
        step.before = self._by_method(step.snapshot(given))
        if outer is None:
            step.consumes(given)
        with step:
            result = yield
            step.stop_clock()
            step.live.result = left = _graph_in(result, given)
            step.graphs = self._by_method(step.snapshot(left))
            changes = [
                diff(graph, step.graphs[method])
                for method, graph in step.before.items()
                if method in step.graphs
            ]
            counts = {
                kind: sum(len(getattr(each, kind)) for each in changes)
                for kind in ("added", "removed", "altered")
            }
            step.data.update(counts, changed=any(changes))
            step.summary = ", ".join(map(str, changes))
            if outer is None:
                self.attribute(left, step.id)

    def _by_method(self, graphs: dict[str, Any]) -> dict[str, Any]:
        return {method_at_hand(self.current): graphs["forward"]} if list(graphs) == ["forward"] else graphs

    def _is_of_interest(self, callee: Any) -> bool:
        """torch's own passes are part of tracing, unless it is ExecuTorch or the user that runs them."""
        home = getattr(getattr(callee, "func", callee), "__module__", None) or ""
        outer = self.inside(PASS)
        if self.inside("export") or (outer and outer.live.get("on_a_pattern")):
            return False
        return not (home.startswith("torch.") and _is_called_by_torch())

    @hook(f"{_EXIR}.program._program:to_edge", f"{_EXIR}.program._program:EdgeProgramManager.transform")
    def lower_a_pattern(self, call: Call) -> Hook:
        """Some passes lower a little module of their own to match against. Its passes are not the user's."""
        if (outer := self.inside(PASS)) and not outer.live.get("on_a_pattern"):
            outer.live["on_a_pattern"] = True
            try:
                yield
            finally:
                del outer.live["on_a_pattern"]

    @hook(f"{_FX}.pass_manager:PassManager.__call__")
    @hook(f"{_EXIR}.pass_manager:ExportedProgramPassManager.__call__", optional=True)
    def pipeline(self, call: Call) -> Hook:
        manager, listed = call.instance, call.instance.passes
        members = [each for each in map(inspect.unwrap, listed) if self._is_of_interest(each)]
        for member in members:
            self._watch_overrides(type(member).__mro__)
        stand_ins = self._hook_functions(listed) if members and isinstance(listed, list) else {}
        try:
            if len(members) < 2:
                yield
            else:
                with self.step("edge", _pipeline_name(manager), kind=PIPELINE):
                    yield
        finally:
            for entries in (listed, manager.passes) if stand_ins else ():
                entries[:] = [stand_ins.get(id(each), (None, each))[1] for each in entries]

    def _hook_functions(self, entries: list[Any]) -> dict[int, tuple[Any, Any]]:
        """A function in a list has no attribute to hook, so for one run the list holds it wrapped."""
        stand_ins = {}
        for index, entry in enumerate(entries):
            inner = inspect.unwrap(entry)
            if not isinstance(inner, _bases()) and not hasattr(inner, "solve_constraints"):
                entries[index] = self.wrap(entry, self.observed_pass)
                stand_ins[id(entries[index])] = entries[index], entry
        return stand_ins

    @hook(
        *(
            f"{_EXIR}.program._program:{name}"
            for name in ("_generate_edge_program", "EdgeProgramManager.to_executorch")
        ),
        optional=True,
    )
    def find_overrides(self, call: Call) -> Hook:
        """These call their passes one by one, with no manager to ask."""
        kinds = list(_bases())
        for kind in kinds:
            kinds += kind.__subclasses__()
        self._watch_overrides(kinds)
        yield

    def _watch_overrides(self, kinds: Any) -> None:
        for kind in kinds:
            if kind not in self._watched and "__call__" in vars(kind) and issubclass(kind, _bases()):
                self.watch(kind, "__call__", self.pass_object)
                self._watched.add(kind)

    @hook("executorch.backends.qualcomm._passes.qnn_pass_manager:QnnPassManager.get_to_edge_transform_passes")
    def qnn_schedule(self, call: Call) -> Hook:
        schedule = schedules.for_qnn(call.instance, method_at_hand(self.current))
        with self.step("edge", "pass schedule", schedule, kind=SCHEDULE) as step:
            try:
                yield
            finally:
                # Read afterwards: the call itself may switch a job on.
                jobs = call.argument(1, "passes_job") or call.instance.get_capture_program_passes()
                schedule.inactive = schedules.inactive_jobs(jobs)
                schedule.remedy = schedules.remedy_for(schedule)
                describe_table(schedule, call.argument(2, "dep_table"), list(jobs))
                step.summary = schedule.summary()

    @hook(f"{_FX}.pass_manager:PassManager.solve_constraints")
    def solve(self, call: Call) -> Hook:
        manager, outer = call.instance, self.current
        if outer and outer.kind == SCHEDULE:
            yield from schedules.follow(manager, outer.data)
        elif manager.constraints and not self.inside("export"):
            schedule = Schedule(type(manager).__name__, method_at_hand(outer))
            with self.step("edge", "pass schedule", schedule, kind=SCHEDULE) as step:
                yield from schedules.follow(manager, schedule)
                step.summary = schedule.summary()

    def remedies(self, session: Session, finding: Finding) -> Iterator[Edit]:
        if (
            finding.code == "passes.dropped-constraint"
            and finding.record
            and (pipeline := pipeline_of(session, finding))
        ):
            yield from constraint_remedies(pipeline, session.record(finding.record).read(Schedule))

    def findings(self, session: Session) -> Iterator[Finding]:
        for record in session.find(SCHEDULE):
            yield from schedule_findings(record)
        yield from failed_passes(session)

    def views(self, session: Session) -> Iterator[View]:
        return views.overview(session)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views.of_record(session, record)

    def respond(self, session: Session, question: dict[str, Any]) -> View:
        return views.what_if(
            session, session.record(question["record"]), [(a, b) for a, b in question["arcs"]]
        )

    def metrics(self, session: Session) -> Iterator[Metric]:
        if runs := session.find(PASS):
            yield Metric("Passes", "passes run", len(runs))
            yield Metric(
                "Passes", "passes that changed a graph", sum(bool(it.data.get("changed")) for it in runs)
            )


def _bases() -> tuple[type, ...]:
    return tuple(filter(None, (getattr(sys.modules.get(module), name, None) for module, name in _BASES)))


def _is_called_by_torch() -> bool:
    """Judges by the nearest caller that is neither ours nor the machinery that runs a list of passes."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("observatory.", "contextlib", _FX)):
            return bool(module.startswith("torch."))
    return False


def _graph_in(result: Any, given: Any) -> Any:
    """Passes return a result object, a program, a tuple that begins with one, or nothing if they work in place."""
    if programs_in(result):
        return result
    candidates = (getattr(result, "exported_program", None), getattr(result, "graph_module", None))
    return next(filter(programs_in, (*candidates, *(result[:1] if isinstance(result, tuple) else ()))), given)


def _pipeline_name(manager: Any) -> str:
    """A backend's manager runs several pipelines, each from a method of its own."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))][:16]
    methods = [
        frame.f_code.co_name
        for frame in frames
        if frame.f_code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") is manager
    ]
    return ".".join((type(manager).__name__, *methods[-1:]))
