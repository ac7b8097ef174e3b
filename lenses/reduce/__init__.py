"""Shrink a fault to a script that a maintainer can run."""

from __future__ import annotations

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observatory.lens import (
    Call,
    Finding,
    Hook,
    Lens,
    ObservatoryError,
    Record,
    Session,
    Step,
    View,
    action,
    counted,
    hook,
)
from observatory.schema.reduction import BRACKET, REDUCTION, Bracket, Irreducible, Reduction

from . import output
from .model import hold, model_of
from .plans import Memory, plan
from .recipes import Device, Predicate, Stage
from .source import Construction, Constructions
from .views import views_of

__all__ = ["Irreducible", "ReduceLens", "Reduction"]

_EXIR = "executorch.exir.program._program"
_QNN = "executorch.backends.qualcomm"
_XNNPACK = "executorch.backends.xnnpack"
_MODELS_KEPT, _STAGES_KEPT, _INPUTS_KEPT = 4, 24, 6
_CALLS_SAMPLED = 3
_LARGEST_INPUT_KEPT = 2**24


class _Nesting(threading.local):
    constructing = False


class ReduceLens(Lens):
    """Keeps what it takes to repeat the newest pipelines on a part of their model."""

    name = "reduce"
    needs = ("export", "lowering")

    @dataclass
    class Config:
        keep_mb: float = 128.0
        """For each of the newest exports, the weights that are kept even after the user lets go of them."""
        trials: int = 100
        seconds: float = 900.0
        """For the search and the bracket together."""
        trial_seconds: float = 120.0
        """A trial that takes longer counts as a hang."""

    def __init__(self) -> None:
        self._memory = Memory()
        self._constructions = Constructions()
        self._nesting = _Nesting()
        self._calls: Counter[tuple[int | None, str, str]] = Counter()

    def stop(self) -> None:
        self._memory = Memory()

    @action
    def reduce(
        self,
        finding: Finding | Record | None = None,
        folder: str | os.PathLike[str] | None = None,
        *,
        predicate: Predicate | None = None,
        device: Any = None,
        variations: Mapping[str, Sequence[Any]] | None = None,
        bracket: bool = True,
        trials: int | None = None,
        seconds: float | None = None,
        trial_seconds: float | None = None,
    ) -> Reduction:
        """Cut the model down to the smallest part that still fails in the same way, and write it as a script.

        Args:
            finding: By default the first that can be reduced. With a predicate, a record will do.
            folder: For `repro.py`, `summary.json` and `report.md`. By default a new one, `repro`.
            predicate: Judges each trial: true while the fault is there. Its argument has `module`, `inputs`,
                `precision`, `export()` and `lower()`.
            device: A `SimpleADB` on whose device each trial runs.
            variations: More values for the bracket, such as `{"dilation": [30]}`.
            bracket: Whether to vary the remaining operator.
        """
        from .reducer import Budget, Reducer

        target = Path(folder) if folder is not None else output.free_folder()
        output.check_folder(target)
        budget = Budget(trials or self.config.trials, seconds or self.config.seconds)
        how = (predicate, device and Device.like(device), trial_seconds or self.config.trial_seconds)
        refusals = []
        for candidate in self._candidates(finding):
            try:
                choices, expected = plan(self.session, self._memory, candidate, *how)
                step = self.step(
                    candidate.stage, "reduction", Reduction(candidate.code, candidate.title), kind=REDUCTION
                )
                step.sources = [candidate.record] if candidate.record else []
                with step:
                    reducer = Reducer(step, budget)
                    try:
                        reducer.reproduce(choices, expected)
                        reducer.shrink(candidate)
                    except Irreducible as why:
                        step.data.problem, step.summary = str(why), "not reducible"
                    else:
                        self._finish(reducer, target, candidate, (variations or {}) if bracket else None)
                        step.summary = (
                            f"{counted(reducer.result.started_with, 'operator')} → {len(reducer.result.ops)}"
                        )
                        return reducer.result
                raise Irreducible(step.data.problem)
            except Irreducible as why:
                refusals.append(f"Cannot reduce {candidate.code}. {why}")
        raise Irreducible("\n".join(refusals) or "There is no warning or error to reduce.")

    def _finish(
        self, reducer: Any, folder: Path, finding: Finding, variations: Mapping[str, Sequence[Any]] | None
    ) -> None:
        try:
            if not reducer.interrupted:
                reducer.leave_out_user_data()
                if variations is not None and reducer.can_be_bracketed():
                    self._bracket(reducer, finding, variations)
        except KeyboardInterrupt:
            reducer.result.stopped = "by an interrupt"
        reducer.write(folder, self._constructions, self.session.info["versions"])

    def _bracket(self, reducer: Any, finding: Finding, variations: Mapping[str, Sequence[Any]]) -> None:
        with self.step(finding.stage, "bracket", Bracket(), kind=BRACKET) as step:
            try:
                reducer.bracket(step, variations)
            except (
                ObservatoryError
            ) as why:  # The search took minutes, and is not to be lost to a typing error.
                step.summary = str(why)
                print(f"observatory: {why}", file=sys.stderr)

    def _candidates(self, given: Finding | Record | None) -> list[Finding]:
        if isinstance(given, Record):
            return [
                Finding(
                    "record", "note", given.stage or "edge", f"A fault after `{given.name}`", record=given.id
                )
            ]
        if given is None:
            return [
                it
                for it in self.session.findings
                if it.severity != "note" or it.code == "session.interrupted"
            ]
        if not isinstance(given, Finding):
            raise ObservatoryError(f"reduce takes one of `session.findings`, or a record, not {given!r}.")
        return [given]

    def on_record(self, step: Step) -> None:
        if step.kind == "export" and step.status == "ok" and not self._derives_from_an_export(step):
            from torch.utils._pytree import tree_leaves

            example = tree_leaves((step.live.args, dict(step.live.kwargs)))
            model = model_of(
                step.live.result, example, step.graphs["forward"], int(self.config.keep_mb * 1e6)
            )
            _keep(self._memory.models, step.id, model, _MODELS_KEPT)
        for run in (*step.live.runs, *step.live.failed_runs):
            self._calls[call := (run.program, run.method, step.status)] += 1
            if self._calls[call] <= _CALLS_SAMPLED:
                held = [
                    hold(it, "input", it.nbytes <= _LARGEST_INPUT_KEPT)
                    for it in run.inputs
                    if hasattr(it, "detach")
                ]
                _keep(self._memory.inputs, run.inference, (run.program, held), _INPUTS_KEPT)

    def _derives_from_an_export(self, step: Step) -> bool:
        return bool(step.sources) and any(
            it.kind == "export" for it in self.session.record(step.id).lineage()
        )

    @hook(
        *(f"torchao.quantization.pt2e.quantize_pt2e:{name}" for name in ("prepare_pt2e", "prepare_qat_pt2e"))
    )
    @hook(
        f"{_EXIR}:to_edge",
        f"{_EXIR}:to_edge_transform_and_lower",
        f"{_QNN}.utils.utils:to_edge_transform_and_lower_to_qnn",
    )
    @hook(*(f"{_EXIR}:EdgeProgramManager.{name}" for name in ("transform", "to_backend", "to_executorch")))
    def stage(self, call: Call) -> Hook:
        step = self.current
        if (
            step
            and step.parent is None
            and step.id not in self._memory.stages
            and step.kind in ("prepare", "lowering", "program")
        ):
            args = call.args if call.instance is None else (call.instance, *call.args)
            _keep(self._memory.stages, step.id, Stage.of(step.name, args, call.kwargs), _STAGES_KEPT)
        yield

    @hook(
        f"{_XNNPACK}.partition.xnnpack_partitioner:XnnpackPartitioner.__init__",
        f"{_XNNPACK}.quantizer.xnnpack_quantizer:XNNPACKQuantizer.__init__",
        f"{_XNNPACK}.quantizer.xnnpack_quantizer:get_symmetric_quantization_config",
        f"{_QNN}.partition.qnn_partitioner:QnnPartitioner.__init__",
        f"{_QNN}.quantizer.quantizer:QnnQuantizer.__init__",
        f"{_QNN}.utils.utils:generate_htp_compiler_spec",
        f"{_QNN}.utils.utils:generate_qnn_executorch_compiler_spec",
        optional=True,
    )
    def construct(self, call: Call) -> Hook:
        """How the user made their set-up, so that the script can make it in the same words."""
        made = call.instance
        if (
            self.current
            or self._nesting.constructing
            or (made is not None and "__init__" not in vars(type(made)))
        ):
            return
        if made is not None and call.function.__qualname__ != f"{type(made).__name__}.__init__":
            return  # A subclass's own constructor was called with other arguments.
        result = yield from self._outermost()
        self._constructions.note(
            result if made is None else made,
            Construction(call.function if made is None else type(made), call.args, call.kwargs),
        )
        for name in vars(type(made)) if hasattr(made, "annotate") else ():
            if name.startswith(("set_", "add_")):
                self.watch(type(made), name, self._set_up)

    def _set_up(self, call: Call) -> Hook:
        if (
            not self.current
            and not self._nesting.constructing
            and (made := self._constructions.of(call.instance))
        ):
            yield from self._outermost()
            made.calls.append((call.function.__name__, call.args, call.kwargs))

    def _outermost(self) -> Any:
        self._nesting.constructing = True
        try:
            return (yield)
        finally:
            self._nesting.constructing = False

    @hook(f"{_QNN}.export_utils:SimpleADB.__init__", optional=True)
    def meet_device(self, call: Call) -> Hook:
        yield
        if hasattr(call.instance, "qnn_config"):
            self._memory.device = Device.like(call.instance)

    def views(self, session: Session) -> Iterator[View]:
        for record in session.find(REDUCTION, last=1):
            yield from views_of(record)

    def record_views(self, session: Session, record: Record) -> Iterator[View]:
        return views_of(record)


def _keep(store: dict[int, Any], record: int, value: Any, most: int) -> None:
    store[record] = value
    if len(store) > most:
        del store[next(iter(store))]
